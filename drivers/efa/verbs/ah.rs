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
    object::HwObject, //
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
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::ah::AhAttr;
use rdma_bindings::uapi;

type HwAh = HwObject<DestroyAh, Arc<HwPd>>;

/// The device's handle for an address, if there is one. It is locked while that changes.
type Handle = Mutex<Option<HwAh>>;

struct Entry {
    users: usize,
    handle: Arc<Handle>,
}

/// The addresses that a PD has handles for. Its lock nests inside a [`Handle`]'s.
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

    fn join(&self, gid: Gid) -> Result<Arc<Handle>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(&gid) {
            // Each user is an allocation, so the count cannot overflow.
            entry.users += 1;
            return Ok(entry.handle.clone());
        }
        let handle = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let entry = Entry {
            users: 1,
            handle: handle.clone(),
        };
        entries.try_create_and_insert(gid, entry, GFP_KERNEL)?;
        Ok(handle)
    }

    /// Undoes [`Self::join`], and returns whether no user is left.
    fn leave(&self, gid: &Gid) -> bool {
        self.entries.lock().get_mut(gid).is_some_and(|entry| {
            entry.users -= 1;
            entry.users == 0
        })
    }

    fn remove_if_unused(&self, gid: &Gid) {
        let mut entries = self.entries.lock();
        if entries.get(gid).is_some_and(|entry| entry.users == 0) {
            entries.remove(gid);
        }
    }
}

pub(crate) struct Ah {
    gid: Gid,
    handle: Arc<Handle>,
    cache: Arc<AhCache>,
}

impl Ah {
    /// Returns the device's number for the address, and creates its handle if need be.
    fn number(&self, efa: &Efa, pd: &Arc<HwPd>) -> Result<u16> {
        let mut handle = self.handle.lock();
        if let Some(hw) = &*handle {
            return Ok(hw.name().ah.get());
        }
        let command = CreateAh {
            gid: self.gid,
            pd: pd.name().pd,
            ..Default::default()
        };
        let (hw, created) =
            HwAh::create(&efa.admin, &command, pd.clone(), move |created| DestroyAh {
                ah: created.ah,
                pd: command.pd,
            })?;
        *handle = Some(hw);
        Ok(created.ah.get())
    }
}

impl rdma::ah::Ah<Efa> for Ah {
    fn new(efa: &Efa, pd: &Pd, attr: &AhAttr, user: &User<'_>) -> Result<Self> {
        user.udata().expect_empty()?;
        let this = Self {
            gid: attr.dgid,
            handle: pd.address_handles.join(attr.dgid)?,
            cache: pd.address_handles.clone(),
        };
        user.udata().respond(&uapi::efa_ibv_create_ah_resp {
            efa_address_handle: this.number(efa, &pd.hw)?,
            ..Default::default()
        })?;
        Ok(this)
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // The entry stays until the device has answered, so a newcomer waits on this lock and does
        // not ask for a duplicate.
        let mut handle = self.handle.lock();
        // A handle that the device will not destroy stays for the next user, or until the PD goes.
        let gone = |outcome| matches!(outcome, Ok(()) | Err(ETIME));
        if self.cache.leave(&self.gid) && handle.as_ref().is_none_or(|hw| gone(hw.destroy())) {
            *handle = None;
            self.cache.remove_if_unused(&self.gid);
        }
    }
}
