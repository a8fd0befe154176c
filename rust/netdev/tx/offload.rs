// SPDX-License-Identifier: GPL-2.0

//! An skb's offload requests. Nothing here sleeps.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use super::{
    tso,
    Tso, //
};
use crate::{
    bindings,
    stats::TxCounters,
    ETH_HLEN, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The IP version of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

/// A transport protocol whose checksum the hardware can compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// A checksum for the hardware to compute. The checksum field holds the pseudo-header sum.
#[doc(alias = "CHECKSUM_PARTIAL")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// The IP header, which directly follows the Ethernet header.
    pub network: IpVersion,
    /// The transport header, which directly follows the IP header, with no IPv6 extensions.
    pub transport: Transport,
    /// The offset of the transport header in the frame.
    #[doc(alias = "skb_checksum_start_offset")]
    pub offset: u16,
}

/// The first bytes of an IP header.
type IpStart = [u8; 10];

impl Checksum {
    /// Returns `None` unless the request is for a TCP or UDP header directly after the IP header.
    #[inline(always)]
    fn parse(fields: &bindings::rdma_rs_tx, ip: &IpStart) -> Option<Self> {
        let (network, ip_len, next) = match u16::from_be(fields.protocol) {
            0x0800 => (IpVersion::V4, (ip[0] & 0xf) * 4, ip[9]),
            0x86dd => (IpVersion::V6, 40, ip[6]),
            _ => return None,
        };
        let transport = match (next, fields.csum_offset) {
            (6, 16) => Transport::Tcp,
            (17, 6) => Transport::Udp,
            _ => return None,
        };
        let offset = ETH_HLEN as u16 + u16::from(ip_len);
        (fields.network_offset == ETH_HLEN as c_int && fields.csum_start_offset == offset.into())
            .then_some(Self {
                network,
                transport,
                offset,
            })
    }

    /// Returns the request of a `CHECKSUM_PARTIAL` skb, if the hardware can meet it.
    ///
    /// # Safety
    ///
    /// `fields` must describe a valid skb.
    #[inline(always)]
    unsafe fn of(fields: &bindings::rdma_rs_tx) -> Option<Self> {
        if fields.headlen < ETH_HLEN + size_of::<IpStart>() as u32 {
            return None;
        }
        // SAFETY: The bytes are in the linear part, and a clone may not write to them.
        Self::parse(fields, unsafe {
            &*fields.data.byte_add(ETH_HLEN as usize).cast()
        })
    }
}

/// The offloads that a packet needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offloads {
    /// Segmentation, which implies the checksums.
    pub tso: Option<Tso>,
    /// A checksum. It is `None` with `tso`.
    pub checksum: Option<Checksum>,
    /// The TCI of an 802.1Q tag to insert.
    #[doc(alias("skb_vlan_tag_present", "skb_vlan_tag_get"))]
    pub vlan_tag: Option<u16>,
}

impl Offloads {
    /// Returns the offloads of an skb in one piece that needs no change before it is mapped, and
    /// otherwise `None`.
    ///
    /// # Safety
    ///
    /// `fields` must describe a valid skb.
    #[inline(always)]
    pub(super) unsafe fn if_plain(fields: &bindings::rdma_rs_tx) -> Option<Self> {
        if fields.is_gso || fields.nr_frags != 0 {
            return None;
        }
        let checksum = match fields.csum_partial {
            // SAFETY: The caller meets the same requirement.
            true => Some(unsafe { Checksum::of(fields) }?),
            false => None,
        };
        Some(Self {
            tso: None,
            checksum,
            vlan_tag: fields.vlan_present.then_some(fields.vlan_tci),
        })
    }

    /// Returns the offloads of any skb, and updates `fields`.
    ///
    /// This linearizes an skb that needs more than `max_sges` DMA ranges, and prepares the headers
    /// for TSO. It computes a checksum that [`Checksum`] cannot describe, as for a tunnel.
    ///
    /// # Safety
    ///
    /// The caller must be the only owner of `skb`, which `fields` must describe.
    #[doc(alias("skb_linearize", "skb_checksum_help"))]
    #[inline(always)]
    pub(super) unsafe fn prepare(
        skb: *mut bindings::sk_buff,
        fields: &mut bindings::rdma_rs_tx,
        max_sges: u8,
        counters: &TxCounters,
    ) -> Result<Self> {
        let mut this = Self {
            vlan_tag: fields.vlan_present.then_some(fields.vlan_tci),
            ..Self::default()
        };
        // SAFETY: We are the skb's only owner, and `fields` is read again after each change.
        unsafe {
            if fields.nr_frags >= max_sges {
                to_result(bindings::skb_linearize(skb))?;
                bindings::skb_read_fields(skb, fields);
                counters.linearized.increment();
            }
            if fields.is_gso {
                this.tso = tso::prepare(skb, fields)?;
            }
            if this.tso.is_none() && fields.csum_partial {
                this.checksum = Checksum::of(fields);
                if this.checksum.is_none() {
                    to_result(bindings::skb_checksum_help(skb))?;
                    bindings::skb_read_fields(skb, fields);
                }
            }
        }
        Ok(this)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_tx_checksum)]
mod tests {
    use super::*;

    fn parse(
        protocol: u16,
        ip: [u8; 10],
        start_offset: c_int,
        csum_offset: u16,
    ) -> Option<Checksum> {
        let request = bindings::rdma_rs_tx {
            protocol: protocol.to_be(),
            network_offset: 14,
            csum_start_offset: start_offset,
            csum_offset,
            ..Default::default()
        };
        Checksum::parse(&request, &ip)
    }

    #[test]
    fn plain_tcp_and_udp_are_offloaded() {
        let with_options = [0x46, 0, 0, 0, 0, 0, 0, 0, 64, 6];
        assert_eq!(
            parse(0x0800, with_options, 38, 16),
            Some(Checksum {
                network: IpVersion::V4,
                transport: Transport::Tcp,
                offset: 38
            })
        );
        let v6 = [0x60, 0, 0, 0, 0, 0, 17, 64, 0, 0];
        assert_eq!(
            parse(0x86dd, v6, 54, 6),
            Some(Checksum {
                network: IpVersion::V6,
                transport: Transport::Udp,
                offset: 54
            })
        );
    }

    #[test]
    fn tunnels_and_extension_headers_are_not() {
        let udp = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17];
        assert_eq!(parse(0x0800, udp, 84, 6), None);
        assert_eq!(parse(0x0800, udp, 34, 16), None);
        assert_eq!(parse(0x8100, udp, 34, 6), None);
        let hop_by_hop = [0x60, 0, 0, 0, 0, 0, 0, 64, 0, 0];
        assert_eq!(parse(0x86dd, hop_by_hop, 62, 16), None);
    }
}
