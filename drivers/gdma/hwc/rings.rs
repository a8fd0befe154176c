// SPDX-License-Identifier: GPL-2.0

//! The management channel's queues. A doorbell costs as much as a request, so each is rung only
//! when it has to be.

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
        ReceiveWqe,
        SendWqe,
        Sge,
        WqeHeader,
        UNIT, //
    }, //
};

/// A power of two.
const RECEIVES: usize = 2 * MAX_DEPTH;
/// The receives that the device knows of beyond the awaited replies, for late and repeated ones.
const SPARE_RECEIVES: usize = 3;
/// One for each receive, and after them one for each slot's request.
pub(crate) const BUFFERS: usize = RECEIVES + MAX_DEPTH;

pub(super) struct Rings {
    sq: WorkQueue,
    rq: WorkQueue,
    pub(super) cq: CompletionQueue,
    buffers: Arc<KVec<CoherentBuffer>>,
    key: u32,
    destination: Destination,
    /// Counts the replies, and so tells the receive that the next one uses.
    received: u32,
    /// The receives that have been posted since their last doorbell.
    rq_unrung: usize,
}

impl Rings {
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

    fn post_receive(&mut self, index: usize) -> Result {
        let mut wqe = ReceiveWqe::new();
        wqe.push(self.sge(index, MAX_MESSAGE_SIZE)?)
            .map_err(|_| EINVAL)?;
        self.rq.post(&mut wqe)?;
        self.rq_unrung = self.rq_unrung.saturating_add(1);
        Ok(())
    }

    /// Posts the request that is made of `parts`. With it, `in_flight` requests await a reply.
    ///
    /// The device must have read the last request of this `slot`.
    pub(super) fn post(&mut self, slot: usize, parts: [&[u8]; 3], in_flight: usize) -> Result {
        let (index, mut size) = (RECEIVES + slot, 0);
        for part in parts {
            self.buffer(index)?.write(size, part)?;
            size += part.len();
        }
        let oob = SendOob {
            destination: self.destination,
            ..SendOob::new(self.sq.id(), self.cq.id())
        };
        let mut wqe = SendWqe::with_oob(WqeHeader::default(), &oob);
        wqe.push(self.sge(index, size)?).map_err(|_| EINVAL)?;
        let posted = self.sq.post(&mut wqe)?;
        // The ring has room for an unread request of each slot.
        self.sq.retire(posted);

        // A reply that finds no receive is lost.
        if RECEIVES.saturating_sub(self.rq_unrung) < in_flight + SPARE_RECEIVES {
            self.ring_rq_doorbell();
        }
        Ok(())
    }

    pub(super) fn ring_sq_doorbell(&mut self) {
        self.sq.ring_doorbell();
    }

    /// Tells the device of every receive, as it may send more replies than are awaited.
    pub(super) fn ring_rq_doorbell(&mut self) {
        if core::mem::take(&mut self.rq_unrung) != 0 {
            self.rq.ring_doorbell();
        }
    }

    /// Shows `take` the buffer of a receive that has completed, and posts that again.
    pub(super) fn receive(
        &mut self,
        completion: &Completion,
        take: impl FnOnce(&CoherentBuffer) -> Result,
    ) -> Result {
        // Receives complete in order. To believe any other would put all later replies out of step.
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
