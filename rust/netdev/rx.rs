// SPDX-License-Identifier: GPL-2.0

//! The RX path.
//!
//! [`Buffers`] are the RX buffers of one hardware ring, which fills them in order. They come from a
//! page pool, or from the fill ring of an AF_XDP socket. During a poll, the driver tells a
//! [`Batch`] what each completion says about a [`Frame`]. The batch runs the XDP program, builds
//! the skb, and gives the driver the next buffers to post.
//!
//! C headers: [`include/net/xdp.h`](srctree/include/net/xdp.h),
//! [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use crate::bindings;

mod batch;
mod buffers;
mod pool;

pub use batch::Batch;
pub(crate) use batch::Receiver;
pub use buffers::Buffers;
pub use pool::Config;

/// The fields that an RSS hash covers. `Ex` means that addresses may come from extension headers.
#[doc(alias("xdp_rss_hash_type", "pkt_hash_types"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum HashType {
    /// There is no hash.
    #[default]
    None = 0,
    /// IPv4 addresses.
    Ipv4 = bindings::RDMA_RS_RSS_IPV4,
    /// IPv4 addresses and TCP ports.
    TcpIpv4 = bindings::RDMA_RS_RSS_IPV4 | bindings::RDMA_RS_RSS_TCP,
    /// IPv4 addresses and UDP ports.
    UdpIpv4 = bindings::RDMA_RS_RSS_IPV4 | bindings::RDMA_RS_RSS_UDP,
    /// IPv6 addresses.
    Ipv6 = bindings::RDMA_RS_RSS_IPV6,
    /// IPv6 addresses and TCP ports.
    TcpIpv6 = bindings::RDMA_RS_RSS_IPV6 | bindings::RDMA_RS_RSS_TCP,
    /// IPv6 addresses and UDP ports.
    UdpIpv6 = bindings::RDMA_RS_RSS_IPV6 | bindings::RDMA_RS_RSS_UDP,
    /// Like [`Self::Ipv6`].
    Ipv6Ex = bindings::RDMA_RS_RSS_IPV6_EX,
    /// Like [`Self::TcpIpv6`].
    TcpIpv6Ex = bindings::RDMA_RS_RSS_IPV6_EX | bindings::RDMA_RS_RSS_TCP,
    /// Like [`Self::UdpIpv6`].
    UdpIpv6Ex = bindings::RDMA_RS_RSS_IPV6_EX | bindings::RDMA_RS_RSS_UDP,
}

/// The metadata of a received frame. The checksum and the hash are ignored if their feature is
/// disabled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The length of the frame, including the Ethernet header.
    pub len: u32,
    /// Whether the hardware verified the TCP or UDP checksum.
    #[doc(alias = "CHECKSUM_UNNECESSARY")]
    pub checksum_verified: bool,
    /// The RSS hash.
    #[doc(alias("skb_set_hash", "xmo_rx_hash"))]
    pub hash: u32,
    /// What `hash` covers.
    pub hash_type: HashType,
    /// The TCI of the 802.1Q tag that the hardware stripped.
    #[doc(alias = "__vlan_hwaccel_put_tag")]
    pub vlan_tag: Option<u16>,
}

impl Frame {
    #[inline(always)]
    fn xdp_hash(&self) -> bindings::rdma_rs_xdp_hash {
        bindings::rdma_rs_xdp_hash {
            value: self.hash,
            type_: self.hash_type as u32,
        }
    }

    #[inline(always)]
    fn offloads(&self) -> bindings::rdma_rs_rx_offloads {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        bindings::rdma_rs_rx_offloads {
            hash: self.hash,
            vlan_tci: self.vlan_tag.unwrap_or(0),
            hash_type: self.hash_type as u8,
            flags: flag(self.checksum_verified, bindings::RDMA_RS_RX_CSUM_OK)
                | flag(self.vlan_tag.is_some(), bindings::RDMA_RS_RX_VLAN),
        }
    }
}
