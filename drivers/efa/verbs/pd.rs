// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    ah::AhCache,
    Caller, //
};
use crate::{
    device::Efa,
    object::HwObject, //
};
use efa_wire::admin::{
    AllocPd,
    DeallocPd, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma_bindings::uapi;

pub(super) type HwPd = HwObject<DeallocPd>;

pub(crate) struct Pd {
    pub(super) address_handles: Arc<AhCache>,
    pub(super) hw: Arc<HwPd>,
}

impl rdma::pd::Pd<Efa> for Pd {
    fn new(efa: &Efa, caller: &Caller<'_>) -> Result<Self> {
        let udata = caller.user()?.udata();
        udata.expect_empty()?;
        let (hw, allocated) = HwPd::create(&efa.admin, &AllocPd {}, (), |allocated| DeallocPd {
            pd: allocated.pd,
            ..Default::default()
        })?;
        let this = Self {
            address_handles: AhCache::new()?,
            hw: Arc::new(hw, GFP_KERNEL)?,
        };
        udata.respond(&uapi::efa_ibv_alloc_pd_resp {
            pdn: allocated.pd.get(),
            ..Default::default()
        })?;
        Ok(this)
    }
}
