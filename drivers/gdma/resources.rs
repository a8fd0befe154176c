// SPDX-License-Identifier: GPL-2.0

//! What the driver has of the PCI function for as long as it is bound.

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

/// A PCI function, on which one [`GdmaGuard`](crate::GdmaGuard) after another may run.
pub struct PciResources {
    pub(crate) smc: Arc<Smc>,
    pub(crate) dma: DmaDevice,
    pub(crate) events: Arc<PendingEvents>,
    pub(crate) poll_us: u32,
    pub(crate) hwc_depth: usize,
}

impl PciResources {
    /// Maps the registers and sets up DMA, and returns the device that `probe` has held back.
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

    /// Returns whether the device has confirmed its last stop.
    pub fn is_stopped(&self) -> bool {
        !self.smc.is_established()
    }

    /// Lets go of a function on which no adapter runs. If that has not confirmed its stop and the
    /// PCI core cannot reset it, the memory that it may still use is leaked.
    pub fn finish(self, pdev: &pci::Device<Core<'_>>) {
        if !self.is_stopped() && reset_function(pdev).is_ok() {
            self.smc.was_reset(false);
        }
    }

    /// Returns what the running adapter has announced.
    pub fn events(&self) -> &PendingEvents {
        &self.events
    }
}
