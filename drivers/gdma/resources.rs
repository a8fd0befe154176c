// SPDX-License-Identifier: GPL-2.0

//! The resources of the PCI function that last from probe to unbind.
//!
//! The BAR stays mapped and the HWC's memory stays allocated across resets and suspends, because a
//! device that has not confirmed the HWC's teardown may still write to that memory. C maps the BAR
//! in `mana_gd_probe`.

use crate::{
    hwc::MAX_DEPTH,
    registers::Registers,
    smc::Smc,
    PendingEvents, //
};
use kernel::{
    device::Core,
    dma::DmaMask,
    pci,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    dma::DmaDevice,
    pci::{
        reset_function,
        Probe, //
    }, //
};

/// The BAR, the DMA set-up and the HWC's memory. One [`GdmaGuard`](crate::GdmaGuard) at a time uses
/// them.
pub struct PciResources {
    pub(crate) smc: Arc<Smc>,
    pub(crate) dma: DmaDevice,
    pub(crate) events: Arc<PendingEvents>,
    pub(crate) poll_us: u32,
    pub(crate) hwc_depth: usize,
}

impl PciResources {
    /// Maps the BAR and sets the DMA mask. Also returns the PCI device, which `probe` holds back
    /// until the mask is set.
    ///
    /// A request polls for its reply for up to `poll_us` microseconds before it sleeps. Up to
    /// `hwc_depth` requests are in flight, if the device allows that many.
    pub fn new<'a, 'core>(
        probe: Probe<'a, 'core>,
        poll_us: u32,
        hwc_depth: usize,
    ) -> Result<(Self, &'a pci::Device<Core<'core>>)> {
        if !(1..=MAX_DEPTH).contains(&hwc_depth) {
            dev_err!(
                probe.device(),
                "hwc_depth cannot be {}; use 1 to {}\n",
                hwc_depth,
                MAX_DEPTH
            );
            return Err(EINVAL);
        }
        let registers = Registers::new(&probe)?;
        let pdev = probe.configure_dma(DmaMask::new::<64>(), u32::MAX)?;
        let dma = DmaDevice::new(pdev.as_ref())?;
        let this = Self {
            smc: Smc::new(registers, &dma)?,
            dma,
            events: PendingEvents::new()?,
            poll_us,
            hwc_depth,
        };
        Ok((this, pdev))
    }

    /// Returns whether the device is known to have no HWC, and so does no DMA.
    pub fn is_stopped(&self) -> bool {
        !self.smc.is_established()
    }

    /// Releases the resources. Any [`GdmaGuard`](crate::GdmaGuard) must have been dropped.
    ///
    /// If the device has not confirmed the HWC's teardown, this resets the PCI function. If that
    /// fails too, the memory that the device may still use is leaked.
    #[doc(alias("mana_gd_dev_reset", "mana_pci_dev_reset"))]
    pub fn finish(self, pdev: &pci::Device<Core<'_>>) {
        if !self.is_stopped() && reset_function(pdev).is_ok() {
            self.smc.was_reset(false);
        }
    }

    /// Returns the events that wait for the driver's work item.
    pub fn events(&self) -> &PendingEvents {
        &self.events
    }
}
