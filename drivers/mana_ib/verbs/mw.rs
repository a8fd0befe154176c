// SPDX-License-Identifier: GPL-2.0

//! Memory windows, which the device takes for a kind of memory region.

use super::{
    pd::HwPd,
    Pd,
    User, //
};
use crate::device::Mana;
use gdma::Object;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mana_wire::gdma::{
    CreateMr,
    CreatedMr,
    DestroyMr,
    MrKind, //
};
use rdma::mw::MwKind;

pub(crate) struct Mw {
    _hw: Object<DestroyMr, Arc<HwPd>>,
    rkey: u32,
}

impl rdma::mw::Mw<Mana> for Mw {
    fn new(mana: &Mana, pd: &Pd, kind: MwKind, user: &User<'_>) -> Result<Self> {
        user.udata().expect_unused()?;
        let kind = match kind {
            MwKind::Type1 => MrKind::WINDOW_1,
            MwKind::Type2 => MrKind::WINDOW_2,
        };
        let request = CreateMr::plain(pd.hw.name().pd.get(), kind);
        let undo = |created: &CreatedMr| DestroyMr { mr: created.mr };
        let (hw, created) = Object::create(&mana.function, &request, pd.hw.clone(), undo)?;
        Ok(Self {
            _hw: hw,
            rkey: created.rkey.get(),
        })
    }

    fn rkey(&self) -> u32 {
        self.rkey
    }
}
