// SPDX-License-Identifier: GPL-2.0

//! The auxiliary devices through which `mana` passes each [`GdmaDev`] to `mana_ib`.
//!
//! As in C they are `mana.rdma` and `mana.eth`. Each is added after its GDMA device is registered
//! and the netdevs exist, and is removed before either goes.
//!
//! The auxiliary bus compares only a `TypeId`, which is the same even in builds whose layouts
//! differ. So the build must make sure that `mana_ib` loads only beside the `mana` that it was
//! built with.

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
use mana_wire::message::DeviceKind;

const NAME: &CStr = c"rdma";
const ETHERNET_NAME: &CStr = c"eth";

/// The auxiliary device id of the RDMA device.
pub const DEVICE_ID: auxiliary::DeviceId = auxiliary::DeviceId::new(MODULE, NAME);

/// The auxiliary device id of the Ethernet device, which `mana_ib` uses for raw QPs.
pub const ETHERNET_ID: auxiliary::DeviceId = auxiliary::DeviceId::new(MODULE, ETHERNET_NAME);

/// What an auxiliary device carries. Only [`gdma_dev`] can unwrap it.
pub struct AuxData(Arc<GdmaDev>);

/// A [`GdmaDev`] on the auxiliary bus. Dropping it unbinds `mana_ib`.
///
/// Drop it before the [`RegisteredDev`], and before the netdevs are unregistered.
#[doc(alias("mana_adev", "remove_adev"))]
pub type AuxDev = Registration<AuxData>;

/// Adds the auxiliary device of `gd`. Its driver may be probed before this returns.
pub fn add_adev(pdev: &pci::Device<Bound>, gd: &RegisteredDev) -> Result<AuxDev> {
    let name = match gd.id.kind {
        DeviceKind::RDMA => NAME,
        _ => ETHERNET_NAME,
    };
    let data = Arc::new(AuxData(Arc::clone(gd)), GFP_KERNEL)?;
    Registration::new(pdev.as_ref(), MODULE, name, data)
}

/// Returns the GDMA device of `adev`, which stays registered while `adev` is bound.
///
/// `module` must be the caller's.
pub fn gdma_dev(
    adev: &auxiliary::Device<Bound>,
    module: &'static ThisModule,
) -> Result<Arc<GdmaDev>> {
    let gd = data::<AuxData>(adev)?.0.for_module(module);
    Ok(Arc::new(gd, GFP_KERNEL)?)
}

/// Returns the PCI function that `adev` belongs to.
pub fn parent(adev: &auxiliary::Device<Bound>) -> Result<&pci::Device<Bound>> {
    adev.parent().try_into()
}
