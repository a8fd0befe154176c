// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages in the BAR.
//!
//! A queue is tied to one doorbell page when it is created, so the page must exist first and
//! outlive the queue. The kernel's queues use the page that came with the HWC or with the device's
//! registration. Each user context allocates its own and maps it, as in
//! `mana_gd_allocate_doorbell_page`.

use crate::{
    registers::Registers,
    GdmaDev,
    Object, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    pci,
    ratelimit::RatelimitedLog, //
};
use mana_wire::gdma::{
    AllocateRange,
    DestroyRange,
    ResourceKind, //
};

/// A doorbell page that is known to be inside the BAR.
#[derive(Clone)]
pub(crate) struct Doorbell {
    page: pci::DoorbellPage<{ mana_wire::doorbell::PAGE_SIZE }>,
    registers: Arc<Registers>,
    offset: usize,
}

impl Doorbell {
    /// Fails with `EPROTO` if page `id`, which comes from the device, is outside the BAR.
    pub(crate) fn new(registers: &Arc<Registers>, id: u32) -> Result<Self> {
        let Some(offset) = registers.layout()?.doorbell_page(id) else {
            registers
                .log
                .error(fmt!("doorbell page {} is outside the BAR\n", id));
            return Err(EPROTO);
        };
        Ok(Self {
            page: registers.doorbell_page(offset).ok_or(EPROTO)?,
            registers: registers.clone(),
            offset,
        })
    }

    /// Writes `value` to the doorbell at `offset` in the page. May be called in any context.
    #[doc(alias = "mana_gd_ring_doorbell")]
    #[inline(always)]
    pub(crate) fn ring(&self, offset: usize, value: u64) {
        self.page.write(offset, value);
    }

    pub(crate) fn log(&self) -> &RatelimitedLog {
        &self.registers.log
    }
}

/// A doorbell page for a user context. Dropping it frees the page.
#[doc(alias = "mana_gd_destroy_doorbell_page")]
pub struct DoorbellPage {
    object: Object<DestroyRange>,
    offset: u64,
    size: u64,
}

impl DoorbellPage {
    /// Allocates a doorbell page that is aligned to the CPU's page size. Sleeps.
    #[doc(alias = "mana_gd_allocate_doorbell_page")]
    pub fn new(gd: &Arc<GdmaDev>) -> Result<Self> {
        let request = AllocateRange {
            kind: ResourceKind::DOORBELL_PAGE,
            count: 1.into(),
            alignment: ((PAGE_SIZE / mana_wire::PAGE_SIZE) as u32).into(),
            start: 0.into(),
        };
        let (object, range) = Object::create(gd, &request, (), move |range| DestroyRange {
            kind: request.kind,
            count: request.count,
            first: range.first,
        })?;
        let registers = &gd.gc.hwc.registers;
        Ok(Self {
            offset: Doorbell::new(registers, range.first.get())?.offset as u64,
            size: registers.layout()?.page_size.into(),
            object,
        })
    }

    /// Returns the page's index, which requests use.
    pub fn id(&self) -> u32 {
        self.object.handle().first.get()
    }

    /// Returns the page's offset in [`mana_wire::BAR`].
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the page's size in bytes. The whole page is inside the BAR.
    pub fn size(&self) -> u64 {
        self.size
    }
}
