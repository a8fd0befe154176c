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

/// The RSS hash of a frame.
#[doc(alias("pkt_hash_types", "skb_set_hash"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// A hash of the IP addresses.
    #[doc(alias = "PKT_HASH_TYPE_L3")]
    L3(u32),
    /// A hash of the IP addresses and the ports.
    #[doc(alias = "PKT_HASH_TYPE_L4")]
    L4(u32),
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
    pub hash: Option<Hash>,
    /// The TCI of the 802.1Q tag that the hardware stripped.
    #[doc(alias = "__vlan_hwaccel_put_tag")]
    pub vlan_tag: Option<u16>,
}

impl Frame {
    #[inline(always)]
    fn offloads(&self) -> bindings::rdma_rs_rx_offloads {
        let (hash, hash_type) = match self.hash {
            Some(Hash::L3(hash)) => (hash, bindings::PKT_HASH_TYPE_L3),
            Some(Hash::L4(hash)) => (hash, bindings::PKT_HASH_TYPE_L4),
            None => (0, bindings::PKT_HASH_TYPE_NONE),
        };
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        bindings::rdma_rs_rx_offloads {
            hash,
            vlan_tci: self.vlan_tag.unwrap_or(0),
            hash_type: hash_type as u8,
            flags: flag(self.checksum_verified, bindings::RDMA_RS_RX_CSUM_OK)
                | flag(self.vlan_tag.is_some(), bindings::RDMA_RS_RX_VLAN),
        }
    }
}
