// SPDX-License-Identifier: GPL-2.0

//! Enumerating a part of the bus anew, for hardware that has been reprogrammed.

use super::raw;
use crate::{
    bindings,
    thread, //
};
use kernel::{
    device::Bound,
    pci,
    prelude::*,
    sync::aref::ARef, //
};

/// Removes the bridge above `pdev` with all that is below it, and scans for it after `seconds`.
///
/// That happens on a thread of its own, as it unbinds the caller. Gives `ENODEV` if there is no
/// bridge, or while the module is being loaded or unloaded. Gives `EBUSY` if the device has virtual
/// functions, which an unbind would remove without the lock that the removal relies on.
///
/// As in any removal of a bridge, the PCI core can deadlock if its hotplug driver is removing the
/// device at the same time, or a user is just then enabling virtual functions.
pub fn rescan_bridge(pdev: &pci::Device<Bound>, seconds: u32) -> Result {
    // SAFETY: A bound device is on its bus.
    if unsafe { bindings::pci_bridge_above(raw(pdev)) }.is_null() {
        return Err(ENODEV);
    }
    // SAFETY: The device is valid.
    if unsafe { bindings::pci_has_vfs(raw(pdev)) } {
        return Err(EBUSY);
    }
    let pdev = ARef::<pci::Device>::from(&**pdev);
    thread::spawn(move || thread::while_awake(|| rescan(&pdev, seconds)))
}

fn rescan(pdev: &pci::Device, seconds: u32) {
    // SAFETY: We hold a reference to the device. Bridges are removed only under this lock, so
    // this one stays until it is removed here, and its own bus until the lock is released.
    unsafe {
        bindings::pci_lock_rescan_remove();
        let bridge = bindings::pci_bridge_above(raw(pdev));
        if !bridge.is_null() {
            let bus = (*bridge).bus;
            bindings::pci_stop_and_remove_bus_device(bridge);
            thread::pause(seconds);
            bindings::pci_rescan_bus(bus);
        }
        bindings::pci_unlock_rescan_remove();
    }
}
