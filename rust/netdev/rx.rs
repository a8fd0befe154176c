// SPDX-License-Identifier: GPL-2.0

//! RX offload results: what a completion says about a frame.
//!
//! The driver passes a [`Frame`] to [`Batch::receive`](crate::pool::Batch::receive), which copies
//! the results into the skb.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use crate::{
    bindings,
    skb::Skb,
    Features,
    Interface, //
};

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
    /// The index of the RX queue. Ignored unless it is below `real_num_rx_queues`.
    #[doc(alias = "skb_record_rx_queue")]
    pub queue: u16,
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
    /// Copies the metadata into `skb`.
    pub(crate) fn annotate(&self, skb: &mut Skb, interface: &Interface) {
        let (raw, features) = (skb.raw(), interface.features());
        // SAFETY: We own the skb, and the calls only access its fields and the netdev's.
        unsafe {
            if u32::from(self.queue) < bindings::netdev_real_num_rx_queues(interface.raw()) {
                bindings::skb_record_rx_queue(raw, self.queue);
            }
            if self.checksum_verified && features.contains(Features::RXCSUM) {
                bindings::skb_set_checksum_unnecessary(raw);
            }
            match self.hash.filter(|_| features.contains(Features::RXHASH)) {
                Some(Hash::L3(hash)) => bindings::skb_set_hash(raw, hash, false),
                Some(Hash::L4(hash)) => bindings::skb_set_hash(raw, hash, true),
                None => (),
            }
            if let Some(tag) = self.vlan_tag {
                bindings::skb_vlan_tag_put(raw, tag);
            }
        }
    }
}
