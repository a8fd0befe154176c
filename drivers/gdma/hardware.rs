// SPDX-License-Identifier: GPL-2.0

//! What the driver has of the PCI function for as long as it is bound.

use crate::{
    registers::Registers,
    Notices, //
};
use kernel::{
    device::Bound,
    dma::DmaMask,
    pci,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};
use kernel_ext::{
    dma::DmaDevice,
    pci::Probe, //
};

/// A PCI function, on which one [`Adapter`](crate::Adapter) after another may run.
pub struct Hardware {
    pub(crate) registers: Arc<Registers>,
    pub(crate) dma: DmaDevice,
    pub(crate) notices: Arc<Notices>,
    pub(crate) poll_us: u32,
}

impl Hardware {
    /// Maps the registers and sets up DMA, and returns the device that `probe` has held back.
    ///
    /// A request polls for its reply for up to `poll_us` microseconds before it sleeps.
    pub fn new<'a>(probe: Probe<'a, '_>, poll_us: u32) -> Result<(Self, &'a pci::Device<Bound>)> {
        let registers = Registers::new(&probe)?;
        let pdev: &pci::Device<Bound> = probe.configure_dma(DmaMask::new::<64>(), u32::MAX)?;
        let this = Self {
            registers,
            dma: DmaDevice::new(pdev.as_ref())?,
            notices: Notices::new()?,
            poll_us,
        };
        Ok((this, pdev))
    }

    /// Returns how often the device could not be stopped. The memory of each such run is lost.
    pub fn failed_stops(&self) -> u32 {
        self.registers.failed_stops.load(Relaxed)
    }

    /// Returns what the running adapter has announced.
    pub fn notices(&self) -> &Notices {
        &self.notices
    }
}
