// SPDX-License-Identifier: GPL-2.0

//! Packets on their way in.

use crate::{
    bindings,
    skb::Skb,
    Features,
    Interface, //
};
use kernel::{
    dma::{
        DataDirection,
        DmaAddress, //
    },
    prelude::*, //
};
use kernel_ext::dma::{
    DmaDevice,
    Mapping, //
};

/// The flow hash that the hardware has steered a frame by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// Over the IP addresses.
    Network(u32),
    /// Over the ports as well.
    Transport(u32),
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
            if self.checksum_verified && features.contains(Features::RX_CHECKSUM) {
                bindings::skb_set_checksum_unnecessary(raw);
            }
            match self.hash.filter(|_| features.contains(Features::RX_HASH)) {
                Some(Hash::Network(hash)) => bindings::skb_set_hash(raw, hash, false),
                Some(Hash::Transport(hash)) => bindings::skb_set_hash(raw, hash, true),
                None => (),
            }
            if let Some(tag) = self.vlan_tag {
                bindings::skb_vlan_tag_put(raw, tag);
            }
        }
    }
}

/// Room for one frame, which the hardware may write.
///
/// It is not zeroed. As in C drivers, the hardware is trusted to have written as many bytes as it
/// reports: a longer [`Frame::len`] would pass stale memory to the stack.
///
/// # Invariants
///
/// The socket buffer is empty and linear, and the mapping covers tailroom of it, from the start.
pub struct Buffer(Mapping<Skb>);

impl Buffer {
    /// Allocates `size` bytes for `dev`. May sleep.
    pub fn new(dev: &DmaDevice, size: u16) -> Result<Self> {
        Self::allocate(dev, size, true)
    }

    /// Like [`Self::new`], for any context.
    pub fn new_atomic(dev: &DmaDevice, size: u16) -> Result<Self> {
        Self::allocate(dev, size, false)
    }

    fn allocate(dev: &DmaDevice, size: u16, may_sleep: bool) -> Result<Self> {
        // SAFETY: The allocation has no requirements, and its result is null or ours.
        let skb = unsafe { Skb::from_raw(bindings::alloc_rx_skb(size.into(), may_sleep)) }
            .ok_or(ENOMEM)?;
        // INVARIANT: The buffer is new.
        // SAFETY: It has `size` bytes of tailroom at its data, in the linear mapping, and nothing
        // reads them before they are unmapped.
        unsafe {
            let data = bindings::skb_data(skb.raw());
            Mapping::new(dev, skb, data, size.into(), DataDirection::FromDevice).map(Self)
        }
    }

    /// Returns where the hardware is to write.
    pub fn address(&self) -> DmaAddress {
        self.0.address()
    }

    /// Returns how many bytes the hardware may write.
    pub fn size(&self) -> u16 {
        self.0.size() as u16
    }

    /// Returns whether a frame of `len` bytes has a header and fits.
    pub fn holds(&self, len: u32) -> bool {
        (crate::HEADER_LEN..=self.size().into()).contains(&len)
    }

    /// Makes the packet that the stack wants, or gives `EMSGSIZE` for an impossible length.
    pub(crate) fn into_packet(self, interface: &Interface, frame: &Frame) -> Result<Skb> {
        if !self.holds(frame.len) {
            return Err(EMSGSIZE);
        }
        let mut skb = self.0.unmap()?;
        // SAFETY: The buffer is ours alone. By the type invariant it has room for the frame, which
        // is at least as long as the header that is pulled.
        unsafe {
            bindings::skb_put(skb.raw(), frame.len);
            bindings::eth_type_trans(skb.raw(), interface.raw());
        }
        frame.annotate(&mut skb, interface);
        Ok(skb)
    }
}
