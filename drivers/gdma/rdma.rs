// SPDX-License-Identifier: GPL-2.0

//! Handing the functions from `mana` to `mana_ib`, over the auxiliary bus.
//!
//! The bus compares only a `TypeId`, which is the same in builds whose layouts differ. Kbuild and
//! `same_build.c` therefore let `mana_ib` load only beside the `mana` that it was built with.

use crate::{
    GdmaDev,
    RegisteredDev,
    MODULE, //
};
use kernel::{
    auxiliary,
    device::Bound,
    pci,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::auxiliary::{
    data,
    Registration, //
};

const NAME: &CStr = c"rdma";
const ETHERNET_NAME: &CStr = c"eth";

/// The id that a driver of the RDMA function binds to.
pub const DEVICE_ID: auxiliary::DeviceId = auxiliary::DeviceId::new(MODULE, NAME);

/// The id that a driver of the Ethernet function's raw queues binds to.
pub const ETHERNET_ID: auxiliary::DeviceId = auxiliary::DeviceId::new(MODULE, ETHERNET_NAME);

/// The Ethernet function on the bus. Dropping this unbinds its driver, and must come before the
/// function is deregistered and its net devices are.
pub struct EthAuxDev {
    _device: Registration<GdmaDev>,
}

impl EthAuxDev {
    /// Adds the auxiliary device, whose driver may be probed before this returns.
    pub fn new(pdev: &pci::Device<Bound>, gd: &RegisteredDev) -> Result<Self> {
        Ok(Self {
            _device: Registration::new(pdev.as_ref(), MODULE, ETHERNET_NAME, Arc::clone(gd))?,
        })
    }
}

/// The RDMA function on the bus. Dropping this unbinds its driver, and then deregisters it.
pub struct RdmaAuxDev {
    device: Option<Registration<GdmaDev>>,
    gd: RegisteredDev,
}

impl RdmaAuxDev {
    /// Adds the auxiliary device, whose driver may be probed before this returns.
    pub fn new(pdev: &pci::Device<Bound>, gd: RegisteredDev) -> Result<Self> {
        let mut this = Self { device: None, gd };
        this.restore(pdev).map(|()| this)
    }

    /// Takes the auxiliary device away, and keeps the function registered.
    pub fn withdraw(&mut self) {
        self.device = None;
    }

    /// Adds the auxiliary device, unless it is there.
    pub fn restore(&mut self, pdev: &pci::Device<Bound>) -> Result {
        if self.device.is_none() {
            self.device = Some(Registration::new(
                pdev.as_ref(),
                MODULE,
                NAME,
                Arc::clone(&self.gd),
            )?);
        }
        Ok(())
    }
}

/// Returns the function that `adev` stands for. It is registered while `adev` is bound.
///
/// `module` must be the caller's.
pub fn gdma_dev(
    adev: &auxiliary::Device<Bound>,
    module: &'static ThisModule,
) -> Result<Arc<GdmaDev>> {
    Ok(Arc::new(
        data::<GdmaDev>(adev)?.for_module(module),
        GFP_KERNEL,
    )?)
}

/// Returns the PCI function that `adev` is a part of.
pub fn parent(adev: &auxiliary::Device<Bound>) -> Result<&pci::Device<Bound>> {
    adev.parent().try_into()
}
