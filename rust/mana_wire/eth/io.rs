// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What travels with Ethernet packets: out-of-band data and completions.

use crate::{U16, U32};

/// The most packets that one completion reports.
pub const MAX_COALESCED: usize = 8;

/// The largest port offset that fits in [`TxShortOob`].
pub const MAX_SHORT_PORT_OFFSET: u16 = 255;
/// Bytes in the longest headers that segmentation can repeat.
pub const MAX_SEGMENT_HEADERS: usize = 256;

codes! {
    /// Which out-of-band data a send has.
    enum TxFormat(u8) {
        /// [`TxShortOob`].
        SHORT = 0,
        /// [`TxOob`].
        LONG = 1,
    }

    /// What an Ethernet completion reports.
    enum CqeKind(u8) {
        /// One packet arrived.
        RX_OK = 1,
        /// Up to four packets arrived.
        RX_COALESCED_4 = 2,
        /// The answer to [`FenceRq`](super::FenceRq). It consumes no receive.
        RX_FENCE = 3,
        /// A packet did not fit its receive.
        RX_TRUNCATED = 4,
        /// Up to eight packets arrived.
        RX_COALESCED_8 = 7,
        /// A packet was sent.
        TX_OK = 32,
        /// Dropped: the source address is not the port's.
        TX_SOURCE_DROP = 33,
        /// Dropped: too long.
        TX_MTU_DROP = 34,
        /// Dropped: bad out-of-band data.
        TX_INVALID_OOB = 35,
        /// Dropped: a forbidden EtherType.
        TX_INVALID_ETHERTYPE = 36,
        /// Dropped: the headers do not suit the offloads.
        TX_HEADER_ERROR = 37,
        /// Dropped: the function is disabled.
        TX_FUNCTION_DISABLED = 38,
        /// Dropped: no such port.
        TX_PORT_OUT_OF_RANGE = 39,
        /// Dropped: the port is disabled.
        TX_PORT_DISABLED = 40,
        /// Dropped: a forbidden VLAN tag.
        TX_VLAN_VIOLATION = 41,
        /// Dropped: an error of the queue layer, after which the device has disabled the queue.
        TX_GDMA_ERROR = 42,
    }
}

bit_fields! {
    /// The out-of-band data that every send has.
    ///
    /// To have TCP segmented, a driver also sets `oob_in_sgl`, `last_bytes` and
    /// `segment_size` in the WQE's header, puts exactly the headers in the first
    /// SGE, zeroes the IP length and checksum, and leaves the checksum of a
    /// pseudo-header with length 0 in the TCP header.
    struct TxShortOob(u64) {
        /// Whether [`TxLongOob`] follows.
        format, with_format: TxFormat = 0..=1;
        /// For the offloads: the packet is IPv4.
        ipv4, with_ipv4: bool = 2;
        /// For the offloads: the packet is IPv6.
        ipv6, with_ipv6: bool = 3;
        /// Fill in the IPv4 header's checksum.
        ip_checksum, with_ip_checksum: bool = 4;
        /// Finish the TCP checksum.
        tcp_checksum, with_tcp_checksum: bool = 5;
        /// Finish the UDP checksum.
        udp_checksum, with_udp_checksum: bool = 6;
        /// Post no completion on success.
        suppress_cqe, with_suppress_cqe: bool = 7;
        /// The id of the send queue's completion queue.
        cq, with_cq: u32 = 8..=31;
        /// Where the TCP header starts.
        transport_offset, with_transport_offset: u16 = 32..=41;
        /// Bits 10 to 23 of the send queue's id.
        sq_frame, with_sq_frame: u16 = 42..=55;
        /// The port's offset, in the short format.
        port_offset, with_port_offset: u8 = 56..=63;
    }

    /// The out-of-band data of the long format.
    struct TxLongOob(u64) {
        /// The packet is a tunnel's.
        encapsulated, with_encapsulated: bool = 0;
        /// The inner packet is IPv6.
        inner_ipv6, with_inner_ipv6: bool = 1;
        /// The inner TCP header has options.
        inner_tcp_options, with_inner_tcp_options: bool = 2;
        /// Insert a VLAN tag.
        insert_vlan, with_insert_vlan: bool = 3;
        /// The tag's priority.
        priority, with_priority: u8 = 16..=18;
        /// The tag's drop-eligible bit.
        drop_eligible, with_drop_eligible: bool = 19;
        /// The tag's VLAN.
        vlan, with_vlan: u16 = 20..=31;
        /// Where the inner frame starts.
        inner_frame_offset, with_inner_frame_offset: u16 = 32..=41;
        /// Where in that the inner IP header starts.
        inner_ip_offset, with_inner_ip_offset: u8 = 42..=47;
        /// The port's offset, if it is too large for the short format.
        port_offset, with_port_offset: u16 = 48..=59;
    }

    /// The first word of every Ethernet completion.
    struct CqeHeader(u32) {
        /// What it reports.
        kind, with_kind: CqeKind = 0..=5;
        /// [`Self::CLIENT`].
        client, with_client: u8 = 6..=7;
        /// Detail of a failure.
        vendor_error, with_vendor_error: u32 = 8..=31;
    }

    /// The fields that a hash covers.
    struct HashTypes(u16) {
        /// IPv4 addresses.
        ipv4, with_ipv4: bool = 0;
        /// IPv4 addresses and TCP ports.
        tcp_ipv4, with_tcp_ipv4: bool = 1;
        /// IPv4 addresses and UDP ports.
        udp_ipv4, with_udp_ipv4: bool = 2;
        /// IPv6 addresses.
        ipv6, with_ipv6: bool = 3;
        /// IPv6 addresses and TCP ports.
        tcp_ipv6, with_tcp_ipv6: bool = 4;
        /// IPv6 addresses and UDP ports.
        udp_ipv6, with_udp_ipv6: bool = 5;
        /// IPv6 addresses from extension headers.
        ipv6_ex, with_ipv6_ex: bool = 6;
        /// Those and TCP ports.
        tcp_ipv6_ex, with_tcp_ipv6_ex: bool = 7;
        /// Those and UDP ports.
        udp_ipv6_ex, with_udp_ipv6_ex: bool = 8;
    }

    /// What the device found out about received packets.
    struct RxFlags(u32) {
        /// The VLAN of the tag that was stripped.
        vlan, with_vlan: u16 = 0..=11;
        /// A tag was stripped.
        has_vlan, with_has_vlan: bool = 12;
        /// A tunnel's IP checksum is good.
        outer_ip_ok, with_outer_ip_ok: bool = 13;
        /// A tunnel's IP checksum is bad.
        outer_ip_bad, with_outer_ip_bad: bool = 14;
        /// The raw [`HashTypes`] of the hash, or 0 if there is none.
        hash_type, with_hash_type: u16 = 16..=24;
        /// The IP checksum is good.
        ip_ok, with_ip_ok: bool = 25;
        /// The IP checksum is bad.
        ip_bad, with_ip_bad: bool = 26;
        /// The TCP checksum is good.
        tcp_ok, with_tcp_ok: bool = 27;
        /// The TCP checksum is bad.
        tcp_bad, with_tcp_bad: bool = 28;
        /// The UDP checksum is good.
        udp_ok, with_udp_ok: bool = 29;
        /// The UDP checksum is bad.
        udp_bad, with_udp_bad: bool = 30;
    }

    /// Names the send that a completion is for.
    struct SendOffset(u32) {
        /// The SGE that was reached.
        sge, with_sge: u8 = 0..=4;
        /// The WQE's offset in units, not wrapped to the ring.
        wqe, with_wqe: u32 = 5..=31;
    }
}

records! {
    /// The out-of-band data of [`TxFormat::LONG`].
    struct TxOob {
        /// What every send has.
        short: TxShortOob,
        /// The rest.
        long: TxLongOob, _ reserved: 8,
    }

    /// The completion of a send.
    struct TxCompletion {
        /// How it ended.
        header: CqeHeader,
        /// How far into the data the device got.
        data_offset: U32,
        /// Which send it was.
        offset: SendOffset,
    }

    /// One received packet, in all kinds but [`CqeKind::RX_COALESCED_8`].
    struct RxPacket {
        /// Bytes in it, or 0 after the last packet.
        length: U16, _ reserved: 6,
        /// Its hash.
        hash: U32,
    }

    /// What takes the place of an [`RxPacket`] in [`CqeKind::RX_COALESCED_8`].
    struct RxPair {
        /// The first packet's hash.
        first_hash: U32,
        /// Bytes in the first packet, or 0 after the last packet.
        first_length: U16,
        /// The same for the second.
        second_length: U16,
        /// The second packet's hash.
        second_hash: U32,
    }

    /// The completion of receives.
    struct RxCompletion {
        /// What it reports.
        header: CqeHeader,
        /// What holds for all the packets.
        flags: RxFlags,
        /// The packets; [`CqeKind::RX_OK`] has only the first.
        packets: [RxPacket; 4],
        /// The byte offset of the first WQE.
        wqe_offset: U32,
    }
}

impl RxCompletion {
    /// The length and the hash of each packet, in the order of their receives.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u16, u32)> {
        let (kind, packets) = (self.header.kind(), self.packets);
        let entries = match kind {
            CqeKind::RX_COALESCED_4 | CqeKind::RX_COALESCED_8 => packets.len(),
            _ => 1,
        };
        let unpack = move |packet: RxPacket| {
            if kind != CqeKind::RX_COALESCED_8 {
                return [Some((packet.length.get(), packet.hash.get())), None];
            }
            let pair: RxPair = zerocopy::transmute!(packet);
            [
                Some((pair.first_length.get(), pair.first_hash.get())),
                Some((pair.second_length.get(), pair.second_hash.get())),
            ]
        };
        let all = packets.into_iter().take(entries).flat_map(unpack).flatten();
        all.take_while(|&(length, _)| length != 0)
    }
}

impl TxShortOob {
    /// The short format with no offload, for send queue `sq` and its completion queue `cq`.
    #[inline]
    pub fn for_queue(sq: u32, cq: u32) -> Self {
        Self::default().with_cq(cq).with_sq_frame((sq >> 10) as u16)
    }
}

impl CqeHeader {
    /// The `client` of every Ethernet completion.
    pub const CLIENT: u8 = 1;

    /// The header of a completion of `kind`.
    #[inline]
    pub fn of(kind: CqeKind) -> Self {
        Self::default().with_kind(kind).with_client(Self::CLIENT)
    }
}

impl HashTypes {
    /// IPv4 and IPv6, each alone and with TCP and UDP.
    pub const STANDARD: Self = Self::new(0x3f);

    /// Whether ports are covered.
    #[inline]
    pub const fn covers_ports(self) -> bool {
        self.get() & 0x1b6 != 0
    }
}
