// SPDX-License-Identifier: GPL-2.0

//! Address handles.
//!
//! Newer devices refuse a second handle for the same PD and address, so all of a PD's verbs objects
//! for one address share a handle. Commands for different addresses still run in parallel.

use super::{
    pd::HwPd,
    Pd,
    User, //
};
use crate::{
    device::Efa,
    object::{
        ignore_unsent,
        HwObject, //
    }, //
};
use efa_wire::{
    admin::{
        CreateAh,
        DestroyAh, //
    },
    Gid, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::ah::AhAttr;
use rdma_bindings::uapi;

type HwAh = HwObject<DestroyAh, (GidInUse, HwPd)>;

/// Keeps a flag set while the device may have a handle for an address. After a timeout, that is
/// until the late reply has been dealt with.
struct GidInUse(Arc<AtomicFlag>);

impl Drop for GidInUse {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// The device's handle for an address, if there is one. It is locked while that changes.
type SharedAh = Mutex<Option<HwAh>>;

struct Entry {
    refcount: usize,
    shared: Arc<SharedAh>,
    in_use: Arc<AtomicFlag>,
}

/// The addresses that a PD has handles for. Its lock nests inside a [`SharedAh`]'s.
#[pin_data]
pub(super) struct AhCache {
    #[pin]
    entries: Mutex<RBTree<Gid, Entry>>,
}

impl AhCache {
    pub(super) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { entries <- new_mutex!(RBTree::new()) }),
            GFP_KERNEL,
        )
    }

    fn get(&self, gid: Gid) -> Result<Arc<SharedAh>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(&gid) {
            // Each user is an allocation, so the count cannot overflow.
            entry.refcount += 1;
            return Ok(entry.shared.clone());
        }
        let shared = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let entry = Entry {
            refcount: 1,
            shared: shared.clone(),
            in_use: Arc::new(AtomicFlag::new(false), GFP_KERNEL)?,
        };
        entries.try_create_and_insert(gid, entry, GFP_KERNEL)?;
        Ok(shared)
    }

    /// Claims an address that has no handle, or gives `EBUSY` if a command for it is overdue.
    fn mark_in_use(&self, gid: &Gid) -> Result<GidInUse> {
        let entries = self.entries.lock();
        let in_use = &entries.get(gid).ok_or(EINVAL)?.in_use;
        let was_free = !in_use.xchg(true, Acquire);
        was_free.then(|| GidInUse(in_use.clone())).ok_or(EBUSY)
    }

    fn has_one_user(&self, gid: &Gid) -> bool {
        self.entries
            .lock()
            .get(gid)
            .is_some_and(|entry| entry.refcount == 1)
    }

    /// Undoes [`Self::get`], and returns whether no user is left.
    fn put(&self, gid: &Gid) -> bool {
        self.entries.lock().get_mut(gid).is_some_and(|entry| {
            entry.refcount -= 1;
            entry.refcount == 0
        })
    }

    fn remove_if_unused(&self, gid: &Gid) {
        let mut entries = self.entries.lock();
        let unused = |entry: &Entry| entry.refcount == 0 && !entry.in_use.load(Relaxed);
        if entries.get(gid).is_some_and(unused) {
            entries.remove(gid);
        }
    }
}

pub(crate) struct Ah {
    gid: Gid,
    shared: Arc<SharedAh>,
    cache: Arc<AhCache>,
}

impl Ah {
    /// Returns the device's number for the address, and creates its handle if need be.
    fn number(&self, pd: &HwPd) -> Result<u16> {
        let mut slot = self.shared.lock();
        if let Some(hw) = &*slot {
            return Ok(hw.handle().ah.get());
        }
        let command = CreateAh {
            gid: self.gid,
            pd: pd.live_handle()?.pd,
            ..Default::default()
        };
        let resources = (self.cache.mark_in_use(&self.gid)?, pd.clone());
        let (hw, created) =
            HwAh::create(pd.queue(), &command, resources, move |created| DestroyAh {
                ah: created.ah,
                pd: command.pd,
            })?;
        *slot = Some(hw);
        Ok(created.ah.get())
    }
}

/// Destroys the handle in `slot`. If the device refuses, the handle stays for the next user, or
/// until the PD goes.
fn destroy(slot: &mut Option<HwAh>) -> Result {
    let outcome = slot.as_ref().map_or(Ok(()), HwAh::destroy);
    slot.take_if(|hw| !hw.is_live());
    outcome
}

impl rdma::ah::Ah<Efa> for Ah {
    fn new(_: &Efa, pd: &Pd, attr: &AhAttr, user: &User<'_>) -> Result<Self> {
        user.udata().expect_empty()?;
        let this = Self {
            gid: attr.dgid,
            shared: pd.ah_cache.get(attr.dgid)?,
            cache: pd.ah_cache.clone(),
        };
        user.udata().respond(&uapi::efa_ibv_create_ah_resp {
            efa_address_handle: this.number(&pd.hw)?,
            ..Default::default()
        })?;
        Ok(this)
    }

    fn destroy(&self, _: &Efa) -> Result {
        let mut slot = self.shared.lock();
        match self.cache.has_one_user(&self.gid) {
            true => ignore_unsent(destroy(&mut slot)),
            false => Ok(()),
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // The entry stays until the device has answered, so a newcomer waits on this lock and does
        // not ask for a duplicate.
        let mut slot = self.shared.lock();
        if self.cache.put(&self.gid) {
            // The failure is logged, and nobody is left to tell.
            let _ = destroy(&mut slot);
            self.cache.remove_if_unused(&self.gid);
        }
    }
}
