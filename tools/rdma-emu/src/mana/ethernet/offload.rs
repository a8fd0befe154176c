// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet offloads: TX and RX checksums, and TCP segmentation (TSO).
//!
//! The driver asks for them in `struct mana_tx_short_oob`.

use super::{ETHERTYPE, VLAN_ETHERTYPE, VLAN_TAG};
use mana_wire::eth::{RxFlags, TxShortOob};
use std::ops::Range;

pub(super) const TCP: u8 = 6;
pub(in crate::mana) const UDP: u8 = 17;
pub(in crate::mana) const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;
const TCP_HEADER: usize = 20;
const UDP_HEADER: usize = 8;
// Offsets of the checksums in their headers.
const IPV4_CHECKSUM: usize = 10;
const TCP_CHECKSUM: usize = 16;
const UDP_CHECKSUM: usize = 6;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// The Internet checksum of `parts`, of which only the last may have an odd length.
pub(in crate::mana) fn checksum(parts: &[&[u8]]) -> u16 {
    let mut sum = 0;
    for part in parts {
        let (words, rest) = part.as_chunks();
        sum += words
            .iter()
            .map(|&word| u64::from(u16::from_be_bytes(word)))
            .sum::<u64>();
        sum += rest.first().map_or(0, |&byte| u64::from(byte) << 8);
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

fn get(frame: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

fn put(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// Where the headers of an IP packet are in a frame.
pub(super) struct Headers {
    pub(super) ipv6: bool,
    /// The IP header, without IPv6's extensions.
    pub(super) ip: Range<usize>,
    /// The source address and then the destination address.
    pub(super) addresses: Range<usize>,
    /// The transport protocol, or `None` for a fragment.
    pub(super) protocol: Option<u8>,
    /// Where the IP header says that the packet ends.
    end: usize,
}

impl Headers {
    pub(super) fn parse(frame: &[u8]) -> Option<Self> {
        let mut at = ETHERTYPE;
        while get(frame, at)?.to_be_bytes() == VLAN_ETHERTYPE {
            at += VLAN_TAG;
        }
        let (ethertype, at) = (get(frame, at)?, at + 2);
        let ip = frame[at..].first_chunk::<IPV4_HEADER>()?;
        let headers = match (ethertype, ip[0] >> 4) {
            (0x0800, 4) => Self {
                ipv6: false,
                ip: at..at + IPV4_HEADER.max(4 * usize::from(ip[0] & 0xf)),
                addresses: at + 12..at + IPV4_HEADER,
                protocol: (get(ip, 6)? & 0x3fff == 0).then_some(ip[9]),
                end: at + usize::from(get(ip, 2)?),
            },
            (0x86dd, 6) => Self {
                ipv6: true,
                ip: at..at + IPV6_HEADER,
                addresses: at + 8..at + IPV6_HEADER,
                protocol: Some(ip[6]),
                end: at + IPV6_HEADER + usize::from(get(ip, 4)?),
            },
            _ => return None,
        };
        (headers.ip.end <= frame.len()).then_some(headers)
    }

    /// Parses a TX frame. Returns `None` unless it has the IP version that `oob` gives.
    fn of_send(frame: &[u8], oob: TxShortOob) -> Option<Self> {
        Self::parse(frame).filter(|ip| (oob.ipv4(), oob.ipv6()) == (!ip.ipv6, ip.ipv6))
    }

    fn fill_ip_checksum(&self, frame: &mut [u8]) {
        if !self.ipv6 {
            put(frame, self.ip.start + IPV4_CHECKSUM, 0);
            let sum = checksum(&[&frame[self.ip.clone()]]);
            put(frame, self.ip.start + IPV4_CHECKSUM, sum);
        }
    }

    /// Verifies the checksums of an RX frame, and adds the results to `flags`.
    pub(super) fn verify(&self, frame: &[u8], mut flags: RxFlags) -> RxFlags {
        if !self.ipv6 {
            let good = checksum(&[&frame[self.ip.clone()]]) == 0;
            flags = flags.with_ip_ok(good).with_ip_bad(!good);
        }
        let Some((protocol, payload)) = self.protocol.zip(frame.get(self.ip.end..self.end)) else {
            return flags;
        };
        let length = (payload.len() as u16).to_be_bytes();
        let good = || {
            checksum(&[
                &frame[self.addresses.clone()],
                &[0, protocol],
                &length,
                payload,
            ]) == 0
        };
        match protocol {
            TCP if payload.len() >= TCP_HEADER => {
                let good = good();
                flags.with_tcp_ok(good).with_tcp_bad(!good)
            }
            UDP if get(payload, UDP_CHECKSUM).is_some_and(|sum| sum != 0) => {
                let good = good();
                flags.with_udp_ok(good).with_udp_bad(!good)
            }
            _ => flags,
        }
    }
}

/// Fills in the checksums that `oob` asks for. Returns `None` if the headers do not match `oob`.
///
/// The TCP or UDP checksum field must hold the sum of the pseudo-header.
pub(super) fn finish_checksums(frame: &mut [u8], oob: TxShortOob) -> Option<()> {
    if !(oob.ip_checksum() || oob.tcp_checksum() || oob.udp_checksum()) {
        return Some(());
    }
    let headers = Headers::of_send(frame, oob)?;
    if oob.ip_checksum() {
        headers.fill_ip_checksum(frame);
    }
    let (start, size, field) = match (oob.tcp_checksum(), oob.udp_checksum()) {
        (false, false) => return Some(()),
        (true, false) => (oob.transport_offset().into(), TCP_HEADER, TCP_CHECKSUM),
        (false, true) if headers.protocol == Some(UDP) => {
            (headers.ip.end, UDP_HEADER, UDP_CHECKSUM)
        }
        _ => return None,
    };
    if start < headers.ip.end || start + size > frame.len() {
        return None;
    }
    // To UDP, a checksum of 0 means that there is none.
    let sum = match checksum(&[&frame[start..]]) {
        0 if oob.udp_checksum() => 0xffff,
        sum => sum,
    };
    put(frame, start + field, sum);
    Some(())
}

/// Cuts a TCP packet that has `header_size` bytes of headers into frames with `mss` of payload.
pub(super) fn segment(
    packet: &[u8],
    oob: TxShortOob,
    header_size: usize,
    mss: usize,
) -> Option<Vec<Vec<u8>>> {
    let (template, payload) = packet.split_at_checked(header_size)?;
    let (headers, tcp) = (
        Headers::of_send(template, oob)?,
        usize::from(oob.transport_offset()),
    );
    let tcp_header = template.get(tcp..)?.first_chunk::<TCP_HEADER>()?;
    let whole = tcp >= headers.ip.end && tcp + 4 * usize::from(tcp_header[12] >> 4) == header_size;
    if !whole || !oob.tcp_checksum() || mss == 0 || payload.is_empty() {
        return None;
    }
    let sequence = u32::from_be_bytes(*tcp_header[4..].first_chunk()?);
    let (ip, last) = (headers.ip.start, payload.len().div_ceil(mss) - 1);
    let id = get(template, ip + 4)?;
    let frames = payload.chunks(mss).enumerate().map(|(index, chunk)| {
        let mut frame = [template, chunk].concat();
        let size = frame.len();
        if headers.ipv6 {
            put(&mut frame, ip + 4, (size - headers.ip.end) as u16);
        } else {
            put(&mut frame, ip + 2, (size - ip) as u16);
            put(&mut frame, ip + 4, id.wrapping_add(index as u16));
        }
        if oob.ip_checksum() {
            headers.fill_ip_checksum(&mut frame);
        }
        let sequence = sequence.wrapping_add((index * mss) as u32);
        frame[tcp + 4..tcp + 8].copy_from_slice(&sequence.to_be_bytes());
        if index > 0 {
            frame[tcp + 13] &= !TCP_CWR;
        }
        if index < last {
            frame[tcp + 13] &= !TCP_FIN_PSH;
        }
        let sum = checksum(&[&((size - tcp) as u16).to_be_bytes(), &frame[tcp..]]);
        put(&mut frame, tcp + TCP_CHECKSUM, sum);
        frame
    });
    Some(frames.collect())
}
