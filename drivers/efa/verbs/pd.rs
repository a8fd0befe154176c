// SPDX-License-Identifier: GPL-2.0

//! Protection domains (`efa_verbs.c`).
//!
//! The device allocates the PD number. A PD must be freed after its QPs, MRs and AHs, so each of
//! those holds a reference to the [`HwPd`].

use super::{
    ah::AhCache,
    Caller, //
};
use crate::{
    device::Efa,
    object::{
        ignore_unsent,
        HwObject,
        Shared, //
    }, //
};
use efa_wire::admin::{
    AllocPd,
    DeallocPd, //
};
use hwobj::OnceArc;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma_bindings::uapi;

pub(super) type HwPd = Shared<DeallocPd>;

#[doc(alias = "efa_pd")]
pub(crate) struct Pd {
    /// Allocated with the first AH.
    ah_cache: OnceArc<AhCache>,
    pub(super) hw: HwPd,
}

impl Pd {
    pub(super) fn ah_cache(&self) -> Result<Arc<AhCache>> {
        Ok(match self.ah_cache.get() {
            Some(cache) => cache.into(),
            None => self.ah_cache.get_or_set(AhCache::new()?).into(),
        })
    }
}

impl rdma::pd::Pd<Efa> for Pd {
    /// `efa_alloc_pd` in C.
    fn new(_: &Efa, caller: &Caller<'_>) -> Result<Self> {
        let user = caller.user()?;
        let udata = user.udata();
        udata.expect_empty()?;
        let (hw, allocated) =
            HwObject::create(&user.context().active.admin, &AllocPd {}, (), |allocated| {
                DeallocPd {
                    pd: allocated.pd,
                    ..Default::default()
                }
            })?;
        let this = Self {
            ah_cache: OnceArc::default(),
            hw: HwPd::new(hw)?,
        };
        udata.respond(&uapi::efa_ibv_alloc_pd_resp {
            pdn: allocated.pd.get(),
            ..Default::default()
        })?;
        Ok(this)
    }

    /// `efa_dealloc_pd` in C, with `efa_pd_dealloc`.
    fn destroy(&self, _: &Efa) -> Result {
        ignore_unsent(self.hw.destroy())
    }
}
