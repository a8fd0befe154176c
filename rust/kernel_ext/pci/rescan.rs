// SPDX-License-Identifier: GPL-2.0

//! Removing and rescanning a PCI bridge, for a device whose FPGA is being reprogrammed.
//!
//! C header: [`include/linux/pci.h`](srctree/include/linux/pci.h)

use super::raw;
use crate::bindings;
use kernel::{
    device::Bound,
    error::to_result,
    pci,
    prelude::*,
    sync::aref::ARef,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// Removes the bridge above `pdev` and every device below it, and rescans the bus after `seconds`.
///
/// A new kthread does the work, because the removal unbinds the caller's driver.
///
/// As in any removal of a bridge, the PCI core can deadlock if its hotplug driver removes the
/// device at the same time, or if a user enables VFs at the same time.
///
/// # Errors
///
/// - `ENODEV`: there is no bridge, or the module is being loaded or unloaded.
/// - `EBUSY`: the device has VFs. A concurrent unbind would remove them without
///   `pci_lock_rescan_remove()`, on which the removal of the bridge relies.
#[doc(alias("pci_stop_and_remove_bus_device", "pci_rescan_bus"))]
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
    let job = KBox::into_raw(KBox::new(Job { pdev, seconds }, GFP_KERNEL)?);
    // SAFETY: On success the helper passes `job` to `rescan`, once.
    to_result(unsafe { bindings::spawn(Some(rescan), job.cast()) }).inspect_err(|_| {
        // SAFETY: On failure the helper has not passed `job` on.
        drop(unsafe { KBox::from_raw(job) });
    })
}

struct Job {
    pdev: ARef<pci::Device>,
    seconds: u32,
}

/// # Safety
///
/// `job` must come from `KBox::<Job>::into_raw`, and must be passed only once.
unsafe extern "C" fn rescan(job: *mut c_void) {
    // SAFETY: By the safety requirements, this function owns the box.
    let job = unsafe { KBox::<Job>::from_raw(job.cast()) };
    // SAFETY: `job` holds a reference to the device. Bridges are removed only under the rescan
    // lock, so the bridge is valid until it is removed here, and its bus until the lock is
    // released.
    unsafe {
        let flags = bindings::lock_system_sleep();
        bindings::pci_lock_rescan_remove();
        let bridge = bindings::pci_bridge_above(raw(&job.pdev));
        if !bridge.is_null() {
            let bus = (*bridge).bus;
            bindings::pci_stop_and_remove_bus_device(bridge);
            (0..job.seconds).for_each(|_| fsleep(Delta::from_secs(1)));
            bindings::pci_rescan_bus(bus);
        }
        bindings::pci_unlock_rescan_remove();
        bindings::unlock_system_sleep(flags);
    }
}
