// SPDX-License-Identifier: GPL-2.0

//! Packets on their way in.

use crate::{
    bindings,
    skb::Skb,
    Features,
    Interface, //
};

/// The flow hash that the hardware has steered a frame by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// Over the IP addresses.
    L3(u32),
    /// Over the ports as well.
    L4(u32),
}

/// What the hardware says about a frame. What belongs to an offload that is off is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Its length, with the Ethernet header.
    pub len: u32,
    /// The receive queue that it came through, which is ignored unless it is in use.
    pub queue: u16,
    /// Whether its TCP or UDP checksum was found to be right.
    pub checksum_verified: bool,
    /// Its flow hash.
    pub hash: Option<Hash>,
    /// The 802.1Q tag control information that was stripped from it.
    pub vlan_tag: Option<u16>,
}

impl Frame {
    /// Notes in the frame's packet what the hardware has found out.
    pub(crate) fn annotate(&self, skb: &mut Skb, interface: &Interface) {
        let (raw, features) = (skb.raw(), interface.features());
        // SAFETY: The buffer is ours alone, and the calls only use members.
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
