// SPDX-License-Identifier: GPL-2.0

//! The HWC's SQ, RQ and CQ, with their message buffers.
//!
//! The device uses the RQ's buffers in order, and only those that were posted before the last
//! doorbell. A doorbell costs about as much as a request. So buffers are reposted at once, but the
//! RQ's doorbell is rung only when the device is about to run out.

use super::{
    tracker::MAX_DEPTH,
    Parameters, //
};
use crate::{
    smc::Smc,
    CompletionQueue,
    WorkQueue, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::dma::{
    CoherentBuffer,
    DmaMemory, //
};
use mana_wire::{
    doorbell,
    hwc::{
        Completion,
        Destination,
        SendOob,
        MAX_MESSAGE_SIZE,
        RING_SIZE, //
    },
    wqe::{
        Sge,
        WqeHeader,
        UNIT, //
    }, //
};

/// The number of buffers on the RQ. A power of two.
const RECEIVES: usize = 2 * MAX_DEPTH;
/// How many RQ buffers the device must have beyond one for each request in flight. They take late
/// and repeated replies.
const SPARE_RECEIVES: usize = 3;
/// The number of message buffers: those of the RQ, and then one for each slot's request.
pub(crate) const BUFFERS: usize = RECEIVES + MAX_DEPTH;

#[doc(alias("hwc_wq", "hwc_cq"))]
pub(super) struct Rings {
    #[doc(alias = "gdma_wq")]
    sq: WorkQueue,
    #[doc(alias = "gdma_wq")]
    rq: WorkQueue,
    #[doc(alias = "gdma_cq")]
    pub(super) cq: CompletionQueue,
    #[doc(alias = "msg_buf")]
    buffers: Arc<KVec<CoherentBuffer>>,
    key: u32,
    destination: Destination,
    /// The number of replies so far, which gives the buffer of the next one.
    received: u32,
    /// The buffers posted to the RQ since its last doorbell.
    rq_unrung: usize,
}

impl Rings {
    #[doc(alias(
        "mana_hwc_init_queues",
        "mana_gd_create_hwc_queue",
        "mana_hwc_create_wq",
        "mana_hwc_create_gdma_wq",
        "mana_hwc_create_cq",
        "mana_hwc_create_gdma_cq"
    ))]
    pub(super) fn new(smc: &Smc, parameters: &Parameters) -> Result<Self> {
        let page = &parameters.doorbell;
        let mut this = Self {
            sq: WorkQueue::new(&smc.sq, page, doorbell::SQ, parameters.sq)?,
            rq: WorkQueue::new(&smc.rq, page, doorbell::RQ, parameters.rq)?,
            cq: CompletionQueue::on(&smc.cq, page, parameters.cq)?,
            buffers: smc.buffers.clone(),
            key: parameters.key,
            destination: parameters.destination,
            received: 0,
            rq_unrung: 0,
        };
        (0..RECEIVES).try_for_each(|index| this.post_receive(index))?;
        Ok(this)
    }

    fn buffer(&self, index: usize) -> Result<&CoherentBuffer> {
        self.buffers.get(index).ok_or(EINVAL)
    }

    fn sge(&self, index: usize, len: usize) -> Result<Sge> {
        Ok(Sge::new(
            self.buffer(index)?.dma_address(),
            self.key,
            len as u32,
        ))
    }

    #[doc(alias = "mana_hwc_post_rx_wqe")]
    fn post_receive(&mut self, index: usize) -> Result {
        let sge = self.sge(index, MAX_MESSAGE_SIZE)?;
        self.rq.post_receive(sge, None)?;
        self.rq_unrung = self.rq_unrung.saturating_add(1);
        Ok(())
    }

    /// Posts the concatenation of `parts` to the SQ. `in_flight` counts this request too.
    ///
    /// The device must have read the previous request of `slot`, whose buffer is overwritten.
    #[doc(alias = "mana_hwc_post_tx_wqe")]
    pub(super) fn post(&mut self, slot: usize, parts: [&[u8]; 3], in_flight: usize) -> Result {
        let (index, mut size) = (RECEIVES + slot, 0);
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            self.buffer(index)?.write(size, part)?;
            size += part.len();
        }
        let oob = SendOob {
            destination: self.destination,
            ..SendOob::new(self.sq.id(), self.cq.id())
        };
        let sge = self.sge(index, size)?;
        let posted = self.sq.post(WqeHeader::default(), &oob, sge, None)?;
        // The space can be retired at once, as the ring has room for one unread WQE of each slot.
        self.sq.retire(posted);

        // A reply that finds no buffer on the RQ is lost.
        if RECEIVES.saturating_sub(self.rq_unrung) < in_flight + SPARE_RECEIVES {
            self.ring_rq_doorbell();
        }
        Ok(())
    }

    pub(super) fn ring_sq_doorbell(&mut self) {
        self.sq.ring_doorbell();
    }

    /// Rings the RQ's doorbell, if buffers have been posted since the last time.
    pub(super) fn ring_rq_doorbell(&mut self) {
        if core::mem::take(&mut self.rq_unrung) != 0 {
            self.rq.ring_doorbell();
        }
    }

    /// Calls `take` with the RQ buffer that `completion` is for, and reposts the buffer.
    pub(super) fn receive(
        &mut self,
        completion: &Completion,
        take: impl FnOnce(&CoherentBuffer) -> Result,
    ) -> Result {
        // RQ WQEs complete in order. Accepting any other offset would pair all later replies with
        // the wrong buffers.
        let expected = self.received.wrapping_mul(UNIT as u32);
        if (completion.wqe_offset.get() ^ expected) as usize % RING_SIZE != 0 {
            return Err(EPROTO);
        }
        let index = self.received as usize % RECEIVES;
        self.received = self.received.wrapping_add(1);
        let taken = take(self.buffer(index)?);
        self.rq.retire(UNIT as u32);
        self.post_receive(index).and(taken)
    }
}
