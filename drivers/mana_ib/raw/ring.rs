// SPDX-License-Identifier: GPL-2.0

//! CQs and WQs, which are rings that wait for a QP.

use super::{
    Caller,
    Raw,
    User, //
};
use crate::verbs::{
    pin_cq_ring,
    UserMemory, //
};
use gdma::DmaRegion;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc, //
    }, //
};
use mana_wire::U32;
use rdma::{
    cq::CqInit,
    event::CqNotifier,
    wq::WqInit, //
};
use rdma_bindings::uapi;

/// The id that the library takes to mean that a CQ has none yet.
const NO_ID: u32 = u32::MAX;

/// Memory for one queue. The device destroys its region along with that queue, so it serves once.
pub(super) struct Ring {
    memory: UserMemory,
    size: u32,
    reserved: AtomicFlag,
}

impl Ring {
    fn new(memory: UserMemory, size: u32) -> Result<Arc<Self>> {
        let this = Self {
            memory,
            size,
            reserved: AtomicFlag::new(false),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(super) fn pin(raw: &Raw, user: &User<'_>, address: u64, size: u32) -> Result<Arc<Self>> {
        Self::new(UserMemory::ring(raw, user, address, size)?, size)
    }

    /// Destroys the region, unless a queue has it or has had it.
    fn destroy(&self, raw: &Raw) -> Result {
        match self.reserved.load(Acquire) {
            true => Ok(()),
            false => raw.common.destroyed(self.memory.region.destroy()),
        }
    }
}

/// A ring that is set aside for a queue. It is free again if that queue never comes to be.
pub(super) struct ReservedRing(Arc<Ring>);

impl ReservedRing {
    /// Gives `EINVAL` if another queue has, or has had, the ring.
    pub(super) fn new(ring: &Arc<Ring>) -> Result<Self> {
        if ring.reserved.xchg(true, Acquire) {
            return Err(EINVAL);
        }
        Ok(Self(ring.clone()))
    }

    pub(super) fn region(&self) -> &DmaRegion {
        &self.0.memory.region
    }

    pub(super) fn size(&self) -> U32 {
        self.0.size.into()
    }
}

impl Drop for ReservedRing {
    fn drop(&mut self) {
        if self.region().cancel_transfer() {
            self.0.reserved.store(false, Release);
        }
    }
}

pub(crate) struct Cq {
    pub(super) ring: Arc<Ring>,
    pub(super) vector: u32,
    pub(super) notifier: CqNotifier,
    entries: u32,
}

impl rdma::cq::Cq<Raw> for Cq {
    fn new(raw: &Raw, init: &CqInit<'_>, caller: &Caller<'_>) -> Result<Self> {
        let user = caller.user()?;
        if init.cqe() > raw.common.limits.max_qp_wr {
            return Err(EINVAL);
        }
        let (memory, size) = pin_cq_ring(raw, init, user)?;
        let this = Self {
            ring: Ring::new(memory, size)?,
            vector: init.comp_vector(),
            notifier: init.notifier()?,
            entries: init.cqe(),
        };
        user.udata().respond(&uapi::mana_ib_create_cq_resp {
            cqid: NO_ID,
            ..Default::default()
        })?;
        Ok(this)
    }

    fn cqe(&self) -> u32 {
        self.entries
    }

    fn destroy(&self, raw: &Raw) -> Result {
        self.ring.destroy(raw)
    }
}

pub(crate) struct Wq(pub(super) Arc<Ring>);

impl rdma::wq::Wq<Raw> for Wq {
    fn new(raw: &Raw, init: &WqInit<'_, Raw>, user: &User<'_>) -> Result<Self> {
        type Request = uapi::mana_ib_create_wq;
        if init.create_flags != 0 {
            return Err(EOPNOTSUPP);
        }
        let request: Request = user.udata().read(size_of::<Request>())?;
        let ring = Ring::pin(raw, user, request.wq_buf_addr, request.wq_buf_size)?;
        // There is no response, but the library's buffer for one must be cleared.
        user.udata().respond(&())?;
        Ok(Self(ring))
    }

    fn destroy(&self, raw: &Raw) -> Result {
        self.0.destroy(raw)
    }
}
