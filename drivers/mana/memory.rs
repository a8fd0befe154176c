// SPDX-License-Identifier: GPL-2.0

//! The host memory of one send or receive queue, which outlasts the queue in the device.

use gdma::{
    GdmaDev,
    RingPages, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mana_wire::{
    ring::CQE_SIZE,
    wqe::UNIT, //
};

/// Where a queue's packets or buffers are while the driver is not running the queue.
///
/// The queue's object in the device shares it, so that they stay allocated until that is destroyed.
pub(crate) type Packets<B> = Arc<Mutex<Option<B>>>;

pub(crate) struct QueueMemory<B> {
    pub(crate) work: RingPages,
    pub(crate) completions: RingPages,
    pub(crate) packets: Packets<B>,
}

impl<B: Unpin> QueueMemory<B> {
    /// Allocates a work queue of `units` units, and a completion queue of `completions` entries.
    pub(crate) fn new(gd: &GdmaDev, units: u32, completions: u32, packets: B) -> Result<Self> {
        Ok(Self {
            work: RingPages::new(gd, units, UNIT)?,
            completions: RingPages::new(gd, completions, CQE_SIZE)?,
            packets: Arc::pin_init(new_mutex!(Some(packets)), GFP_KERNEL)?,
        })
    }

    /// Takes the packets, for a queue that is to run.
    pub(crate) fn take_packets(&self) -> Result<B> {
        self.packets.lock().take().ok_or(EINVAL)
    }

    /// Makes the memory ready for another queue, if the device has destroyed the last.
    pub(crate) fn reclaim(self) -> Option<Self> {
        let has_packets = self.packets.lock().is_some();
        has_packets.then_some(Self {
            work: self.work.reclaim()?,
            completions: self.completions.reclaim()?,
            packets: self.packets,
        })
    }
}
