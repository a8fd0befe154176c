// SPDX-License-Identifier: GPL-2.0

//! User contexts. Each has one doorbell page in BAR 0, which user space maps.
//!
//! The page is allocated from the device first. Every CQ and QP of the context is created with the
//! page's ID, and keeps the page allocated.
//!
//! C counterpart: `main.c`.

use crate::common::Device;
use gdma::DoorbellPage;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use rdma::{
    mmap::Caching,
    Udata,
    User, //
};
use rdma_bindings::uapi;

/// A user context of either device.
#[doc(alias(
    "mana_ib_ucontext",
    "mana_ib_alloc_ucontext",
    "mana_ib_dealloc_ucontext"
))]
pub(crate) struct Context {
    #[doc(alias("mana_gd_allocate_doorbell_page", "mana_gd_destroy_doorbell_page"))]
    pub(crate) doorbell: Arc<DoorbellPage>,
}

impl<D: Device> rdma::context::Context<D> for Context {
    fn new(device: &D, udata: &Udata) -> Result<Self> {
        udata.expect_empty()?;
        Ok(Self {
            doorbell: Arc::new(DoorbellPage::new(&device.common().gd)?, GFP_KERNEL)?,
        })
    }

    /// Sets up what `mana_ib_mmap()` maps in C.
    fn open(&self, device: &D, user: &User<'_, D>) -> Result {
        // The provider maps the doorbell page at offset 0.
        let offset = self.doorbell.offset();
        if offset % PAGE_SIZE as u64 != 0 {
            return Err(EPROTO);
        }
        let bar = &device.common().doorbells;
        user.map_bar_at_zero(bar, offset, PAGE_SIZE, Caching::WriteCombined)?;
        user.udata().respond(&uapi::mana_ib_alloc_ucontext_resp {
            comp_mask: uapi::MANA_IB_UCNTX_ALLOC_PDN_SUPPORT.into(),
        })
    }
}
