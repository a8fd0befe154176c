// SPDX-License-Identifier: GPL-2.0

//! Accepted work requests, and their completions.

use crate::bindings;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// A QP and its CQs. The pointers are compared and completed on, but never followed.
struct TrackedQp {
    qp: *mut bindings::ib_qp,
    send_cq: *mut bindings::ib_cq,
    recv_cq: *mut bindings::ib_cq,
    sq_sig_all: bool,
    alive: AtomicFlag,
    /// Of the sends and of the receives: how many were accepted, and how many are past completing.
    accepted: [Atomic<u64>; 2],
    completed: [Atomic<u64>; 2],
}

// SAFETY: The pointers are never followed.
unsafe impl Send for TrackedQp {}

// SAFETY: The pointers are never followed.
unsafe impl Sync for TrackedQp {}

/// What a QP's [`PendingWr`] requests know of it. Dropping this voids them.
pub(crate) struct WrTracker(Arc<TrackedQp>);

impl WrTracker {
    /// # Safety
    ///
    /// `qp` must have its CQs set, and must not be freed before the tracker is dropped.
    pub(crate) unsafe fn new(qp: *mut bindings::ib_qp, sq_sig_all: bool) -> Result<Self> {
        // SAFETY: The QP is valid, by the caller's promise.
        let (send_cq, recv_cq) = unsafe { ((*qp).send_cq, (*qp).recv_cq) };
        let tracked = TrackedQp {
            qp,
            send_cq,
            recv_cq,
            sq_sig_all,
            alive: AtomicFlag::new(true),
            accepted: [Atomic::new(0), Atomic::new(0)],
            completed: [Atomic::new(0), Atomic::new(0)],
        };
        Ok(Self(Arc::new(tracked, GFP_KERNEL)?))
    }

    pub(super) fn sq_sig_all(&self) -> bool {
        self.0.sq_sig_all
    }

    pub(super) fn pending(&self, id: u64, kind: Kind) -> PendingWr {
        PendingWr {
            qp: self.0.clone(),
            position: self.0.accepted[kind.queue()].fetch_add(1, Relaxed),
            id,
            kind,
        }
    }
}

impl Drop for WrTracker {
    fn drop(&mut self) {
        // A consumer that polls while it destroys the QP must order the two itself.
        self.0.alive.store(false, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Send { signaled: bool },
    Receive { capacity: u32 },
}

impl Kind {
    fn queue(self) -> usize {
        matches!(self, Self::Receive { .. }).into()
    }
}

/// A work request that the driver has accepted. Dropping it means that it gets no completion.
pub struct PendingWr {
    qp: Arc<TrackedQp>,
    position: u64,
    id: u64,
    kind: Kind,
}

/// How a work request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum WcStatus {
    /// It was carried out.
    #[default]
    Success = bindings::IB_WC_SUCCESS,
    /// The message did not fit.
    LocalLength = bindings::IB_WC_LOC_LEN_ERR,
    /// A key or an address was wrong.
    LocalProtection = bindings::IB_WC_LOC_PROT_ERR,
    /// The QP failed before its turn came.
    Flushed = bindings::IB_WC_WR_FLUSH_ERR,
    /// It failed for another reason.
    General = bindings::IB_WC_GENERAL_ERR,
}

/// What the device says of a work request.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Wc {
    /// How it ended.
    pub status: WcStatus,
    /// The device's own code for an error.
    pub vendor_err: u32,
    /// The bytes received, with any route header.
    pub byte_len: u32,
    /// The QP that sent a datagram. The buffer then starts with a 40-byte route header.
    pub src_qp: Option<u32>,
}

/// The consumer's room for completions.
///
/// # Invariants
///
/// `entries` is valid for `room` writes, of which the first `count` have been made.
pub struct Completions<'a> {
    cq: *mut bindings::ib_cq,
    entries: *mut bindings::ib_wc,
    room: c_int,
    count: &'a mut c_int,
}

impl<'a> Completions<'a> {
    /// # Safety
    ///
    /// `entries` must be valid for `room` writes during `'a`, and `count` must be zero.
    pub(super) unsafe fn new(
        cq: *mut bindings::ib_cq,
        entries: *mut bindings::ib_wc,
        room: c_int,
        count: &'a mut c_int,
    ) -> Self {
        // INVARIANT: By the caller's promise.
        Self {
            cq,
            entries,
            room,
            count,
        }
    }

    /// Returns whether there is no room for another completion.
    pub fn is_full(&self) -> bool {
        *self.count >= self.room
    }

    /// Completes `request`. Nothing is reported if its QP has been destroyed, or if it is a send
    /// that succeeded and was not signalled.
    ///
    /// Gives `ENOSPC` if there is no room, and `EINVAL` if the request is for another CQ or a later
    /// one has been completed, as its consumer may then have freed it. A length beyond the request's
    /// buffers is reported as a length error.
    pub fn push(&mut self, request: PendingWr, mut wc: Wc) -> Result {
        let qp = &request.qp;
        let (cq, opcode, capacity) = match request.kind {
            Kind::Send { .. } => (qp.send_cq, bindings::IB_WC_SEND, 0),
            Kind::Receive { capacity } => (qp.recv_cq, bindings::IB_WC_RECV, capacity),
        };
        if !qp.alive.load(Relaxed) {
            return Ok(());
        }
        if cq != self.cq {
            return Err(EINVAL);
        }
        if self.is_full() {
            return Err(ENOSPC);
        }
        let completed = &qp.completed[request.kind.queue()];
        let before = completed.load(Relaxed);
        if before > request.position
            || completed
                .cmpxchg(before, request.position.wrapping_add(1), Relaxed)
                .is_err()
        {
            return Err(EINVAL);
        }
        if matches!(request.kind, Kind::Send { signaled: false }) && wc.status == WcStatus::Success
        {
            return Ok(());
        }
        if wc.byte_len > capacity {
            (wc.status, wc.byte_len) = (WcStatus::LocalLength, 0);
        }

        let mut entry = bindings::ib_wc {
            qp: qp.qp,
            opcode,
            status: wc.status as u32,
            vendor_err: wc.vendor_err,
            byte_len: wc.byte_len,
            src_qp: wc.src_qp.unwrap_or(0),
            wc_flags: wc.src_qp.map_or(0, |_| bindings::IB_WC_GRH as c_int),
            ..Default::default()
        };
        entry.__bindgen_anon_1.wr_id = request.id;
        // SAFETY: There is room for this entry, by the type invariant and the check above.
        unsafe { self.entries.add(*self.count as usize).write(entry) };
        // INVARIANT: One more write has been made.
        *self.count += 1;
        Ok(())
    }
}
