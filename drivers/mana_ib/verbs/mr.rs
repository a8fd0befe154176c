// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use super::{
    pd::HwPd,
    Pd,
    User,
    UserMemory, //
};
use crate::device::Mana;
use gdma::Object;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mana_wire::gdma::{
    self as wire,
    CreateMr,
    CreatedMr,
    DestroyMr,
    MrKind, //
};
use rdma::{
    mr::{
        Access,
        AccessFlag,
        MrInit, //
    },
    umem::Source, //
};

pub(crate) struct Mr {
    hw: Object<DestroyMr, (Option<UserMemory>, Arc<HwPd>)>,
    created: CreatedMr,
}

impl Mr {
    fn create(
        mana: &Mana,
        pd: &Pd,
        request: &CreateMr,
        memory: Option<UserMemory>,
    ) -> Result<Self> {
        let undo = |created: &CreatedMr| DestroyMr { mr: created.mr };
        let (hw, created) = Object::create(&mana.function, request, (memory, pd.hw.clone()), undo)?;
        if let (Some(memory), _) = hw.resources() {
            memory.region.hand_over();
        }
        Ok(Self { hw, created })
    }

    /// Creates the kernel's region over all DMA addresses, which peers can never reach.
    pub(crate) fn for_dma(mana: &Mana, pd: &Pd, access: Access) -> Result<Self> {
        if !Access::from(AccessFlag::LocalWrite).contains_all(access) {
            return Err(EINVAL);
        }
        let request = CreateMr::plain(pd.hw.name().pd.get(), MrKind::PHYSICAL);
        let this = Self::create(mana, pd, &request, None)?;
        pd.dma_key.populate(this.created.lkey.get());
        Ok(this)
    }
}

impl rdma::mr::Mr<Mana> for Mr {
    fn new(mana: &Mana, pd: &Pd, init: &MrInit, user: &User<'_>) -> Result<Self> {
        use AccessFlag::*;

        user.udata().expect_unused()?;
        let is_virtual = matches!(init.source, Source::Virtual { .. });
        let known = LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic | WindowBind | ZeroBased;
        if !known.contains_all(init.access.required()) {
            return Err(if is_virtual { EINVAL } else { EOPNOTSUPP });
        }
        let has = |flag| init.access.contains(flag);
        let access = wire::Access::default()
            .with_local_read(true)
            .with_local_write(has(LocalWrite))
            .with_remote_read(has(RemoteRead))
            .with_remote_write(has(RemoteWrite))
            .with_remote_atomic(has(RemoteAtomic))
            .with_bind_window(has(WindowBind));

        let memory = UserMemory::new(mana, init.pin(user)?, init.length, init.iova)?;
        let (handle, region) = (pd.hw.name().pd.get(), memory.region.handle());
        let request = if is_virtual && has(ZeroBased) {
            CreateMr::zero_based(handle, region, access)
        } else {
            CreateMr::virtual_at(handle, region, init.iova, access)
        };
        Self::create(mana, pd, &request, Some(memory))
    }

    fn lkey(&self) -> u32 {
        self.created.lkey.get()
    }

    fn rkey(&self) -> u32 {
        self.created.rkey.get()
    }

    fn destroy(&self, _: &Mana) -> Result {
        self.hw.destroy()
    }
}
