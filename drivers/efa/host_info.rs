// SPDX-License-Identifier: GPL-2.0

//! The host information feature, which tells the firmware which kernel drives it, for diagnostics.
//!
//! The data does not fit in an admin command, so the device reads it from a DMA buffer. The buffer
//! must stay allocated until the command has completed.

use crate::{
    admin::AdminQueue,
    features::Features, //
};
use efa_wire::{
    admin::ControlData,
    feature::{
        Bdf,
        Feature,
        HostFlags,
        HostInfo,
        OsType,
        SetFeature,
        SpecVersion, //
    }, //
};
use kernel::{
    device::Bound,
    pci,
    prelude::*, //
};
use kernel_ext::{
    dma::{
        CoherentBuffer,
        DmaMemory, //
    },
    system, //
};

/// Sends the information if the device has the feature. A failure is only logged.
#[doc(alias = "efa_set_host_info")]
pub(crate) fn send(pdev: &pci::Device<Bound>, admin: &AdminQueue, features: &Features) {
    if features.device.supports(HostInfo::ID) {
        if let Err(error) = try_send(pdev, admin) {
            dev_warn!(pdev, "cannot send host information: {:?}\n", error);
        }
    }
}

fn try_send(pdev: &pci::Device<Bound>, admin: &AdminQueue) -> Result {
    let info = HostInfo {
        os_release: c_string(system::release().to_bytes()),
        os_type: OsType::LINUX,
        kernel_version_text: c_string(system::version().to_bytes()),
        kernel_version: system::version_code().into(),
        bdf: Bdf::new(pdev.dev_id()),
        spec_version: SpecVersion::CURRENT,
        flags: HostFlags::default().with_in_tree(cfg!(RDMA_RS_IN_TREE)),
        ..Default::default()
    };
    let buffer = CoherentBuffer::new(pdev.as_ref(), size_of::<HostInfo>())?;
    buffer.write(0, info.as_bytes())?;
    let command = SetFeature::external::<HostInfo>(buffer.dma_address());
    let result = admin.run_with(ControlData::Direct, &command);
    result
        .map(drop)
        .map_err(|failure| admin.quarantine.free_after(&failure, buffer))
}

/// Copies as much of `text` as fits before a terminating NUL.
fn c_string<const N: usize>(text: &[u8]) -> [u8; N] {
    core::array::from_fn(|i| text.get(i).copied().filter(|_| i + 1 < N).unwrap_or(0))
}
