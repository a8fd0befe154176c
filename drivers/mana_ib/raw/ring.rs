// SPDX-License-Identifier: GPL-2.0

//! The CQs and WQs of the raw-packet device. Each is only a pinned ring until a QP uses it.
//!
//! Creating a WQ object passes the ring's DMA region to the device, which destroys the region along
//! with the object. A ring can therefore be used by only one WQ object, once.
//!
//! C counterpart: `wq.c`, and the non-RNIC path of `cq.c`.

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

/// Tells the provider that the CQ has no ID yet.
#[doc(alias = "INVALID_QUEUE_ID")]
const NO_ID: u32 = u32::MAX;

/// The memory of one queue, and whether a WQ object has reserved or used it.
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

    /// Destroys the DMA region, unless a WQ object owns it or has already destroyed it.
    fn destroy(&self, raw: &Raw) -> Result {
        match self.reserved.load(Acquire) {
            true => Ok(()),
            false => raw.common.destroyed(self.memory.region.destroy()),
        }
    }
}

/// A ring that is reserved for a WQ object. If the object is not created, dropping this releases
/// the ring.
pub(super) struct ReservedRing(Arc<Ring>);

impl ReservedRing {
    /// Reserves `ring`. Fails with `EINVAL` if it is reserved or was used before.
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

/// A CQ of the raw-packet device.
#[doc(alias("mana_ib_cq", "mana_ib_create_cq", "mana_ib_destroy_cq"))]
pub(crate) struct Cq {
    pub(super) ring: Arc<Ring>,
    #[doc(alias = "comp_vector")]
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

/// A receive WQ.
#[doc(alias("mana_ib_wq", "mana_ib_create_wq", "mana_ib_destroy_wq"))]
pub(crate) struct Wq(pub(super) Arc<Ring>);

impl rdma::wq::Wq<Raw> for Wq {
    fn new(raw: &Raw, init: &WqInit<'_, Raw>, user: &User<'_>) -> Result<Self> {
        if init.create_flags != 0 {
            return Err(EOPNOTSUPP);
        }
        let request: uapi::mana_ib_create_wq = user.udata().read_whole()?;
        let ring = Ring::pin(raw, user, request.wq_buf_addr, request.wq_buf_size)?;
        // There is no response, but the provider's response buffer must be zeroed.
        user.udata().respond(&())?;
        Ok(Self(ring))
    }

    fn destroy(&self, raw: &Raw) -> Result {
        self.0.destroy(raw)
    }
}
