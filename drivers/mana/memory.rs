// SPDX-License-Identifier: GPL-2.0

//! The host memory of one SQ or RQ and its CQ.
//!
//! The memory is allocated before the device's WQ object is created, and may be reused for another
//! WQ object once the device has destroyed the first. C allocates and frees it with the queue, in
//! `mana_create_txq()` and `mana_create_rxq()`.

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

/// A TX queue's packets, or an RX queue's buffers while no channel has them.
///
/// The WQ object holds a reference too, so they stay mapped until the device has destroyed it.
pub(crate) type Packets<B> = Arc<Mutex<Option<B>>>;

/// The pages of a WQ and its CQ, and the container `B` for what is posted to the WQ.
pub(crate) struct QueueMemory<B> {
    pub(crate) wq: RingPages,
    pub(crate) cq: RingPages,
    pub(crate) packets: Packets<B>,
}

impl<B: Unpin> QueueMemory<B> {
    /// Allocates a WQ of `units` 32-byte units, and a CQ of `cqes` entries.
    pub(crate) fn new(gd: &GdmaDev, units: u32, cqes: u32, packets: B) -> Result<Self> {
        Ok(Self {
            wq: RingPages::new(gd, units, UNIT)?,
            cq: RingPages::new(gd, cqes, CQE_SIZE)?,
            packets: Arc::pin_init(new_mutex!(Some(packets)), GFP_KERNEL)?,
        })
    }

    /// Returns the memory for reuse, or `None` if the device has not destroyed the WQ object. The
    /// container goes through `reclaim`.
    #[doc(alias = "mana_get_rxbuf_pre")]
    pub(crate) fn reclaim(self, reclaim: fn(B) -> Option<B>) -> Option<Self> {
        let (wq, cq, packets) = (self.wq.reclaim()?, self.cq.reclaim()?, self.packets);
        let old = packets.lock().take()?;
        *packets.lock() = Some(reclaim(old)?);
        Some(Self { wq, cq, packets })
    }
}
