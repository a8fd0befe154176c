// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting to raw queues and reading their completions, after a QP has been created on them.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::{fence, Ordering};

use anyhow::{bail, Context as _, Result};
use mana_wire::doorbell::{self, WorkDoorbell};
use mana_wire::eth::TxShortOob;
use mana_wire::ring::{Cqe, Cursor, Entry};
use mana_wire::wqe::{ReceiveWqe, SendWqe, Sge, WqeHeader};

use super::{describe, RawQp, Wq};
use crate::sys;
use crate::verbs::Cq;

/// A work queue and its CQ, which live for `'a`. The caller keeps them from overflowing.
pub struct Queue<'a> {
    work: *mut u8,
    size: u32,
    id: u32,
    posted: u32,
    doorbell: *mut u64,
    /// The out-of-band data of each WQE, if this is a send queue.
    oob: Option<TxShortOob>,
    completions: *const Cqe,
    cursor: Cursor,
    _objects: PhantomData<&'a Cq>,
}

impl<'a> Queue<'a> {
    fn new(
        (work, size, id): (*mut c_void, u32, u32),
        doorbell: *mut c_void,
        cq: &'a Cq,
        port_offset: Option<u8>,
    ) -> Result<Self> {
        let cq: sys::manadv_cq = describe!(cq, MANADV_OBJ_CQ, cq.0.raw());
        Ok(Self {
            work: work.cast(),
            size,
            id,
            posted: 0,
            doorbell: doorbell.cast(),
            oob: port_offset
                .map(|offset| TxShortOob::for_queue(id, cq.cq_id).with_port_offset(offset)),
            completions: cq.buf.cast(),
            cursor: Cursor::new(cq.count).context("the CQ's size is no power of two")?,
            _objects: PhantomData,
        })
    }

    /// The send queue of `qp`, which completes on `cq`.
    pub fn send(qp: &'a RawQp, cq: &'a Cq) -> Result<Self> {
        let info: sys::manadv_qp = describe!(qp, MANADV_OBJ_QP, qp.0.raw());
        let ring = (info.sq_buf, info.sq_size, info.sq_id);
        let doorbell = info.db_page.wrapping_byte_add(doorbell::SQ);
        Self::new(ring, doorbell, cq, Some(info.tx_vp_offset.try_into()?))
    }

    /// The receive queue `wq`, which completes on `cq`.
    pub fn receive(wq: &'a Wq, cq: &'a Cq) -> Result<Self> {
        let info: sys::manadv_rwq = describe!(rwq, MANADV_OBJ_RWQ, wq.0.raw());
        let doorbell = info.db_page.wrapping_byte_add(doorbell::RQ);
        Self::new((info.buf, info.size, info.wq_id), doorbell, cq, None)
    }

    /// Posts a frame to send or a receive buffer, and rings the doorbell.
    pub fn post(&mut self, buffer: sys::ibv_sge) {
        let sge = Sge::new(buffer.addr, buffer.lkey, buffer.length);
        let entry = match &self.oob {
            Some(oob) => {
                let mut wqe = SendWqe::with_oob(WqeHeader::default(), oob);
                wqe.push(sge).map(|()| wqe.finish().to_vec())
            }
            None => {
                let mut wqe = ReceiveWqe::new();
                wqe.push(sge).map(|()| wqe.finish().to_vec())
            }
        };
        for byte in entry.expect("one SGE fits") {
            let at = (self.posted % self.size) as usize;
            // SAFETY: The ring is live and has `size` bytes.
            unsafe { self.work.add(at).write_volatile(byte) };
            self.posted = self.posted.wrapping_add(1);
        }
        fence(Ordering::SeqCst);
        let value = WorkDoorbell::posted(self.id, self.posted).get();
        // SAFETY: The doorbell page stays mapped while the context lives.
        unsafe { self.doorbell.write_volatile(value) };
        fence(Ordering::SeqCst);
    }

    /// Takes the next CQE, if there is one.
    pub fn poll(&mut self) -> Result<Option<Cqe>> {
        // SAFETY: The CQ is live, the index is within it, and any bytes are an entry.
        let read = || unsafe { self.completions.add(self.cursor.index()).read_volatile() };
        match self.cursor.check(read().info.owner()) {
            Entry::Empty => return Ok(None),
            Entry::Overflow => bail!("the CQ has overflowed"),
            Entry::Ready => fence(Ordering::Acquire),
        }
        let entry = read();
        self.cursor.advance();
        Ok(Some(entry))
    }
}
