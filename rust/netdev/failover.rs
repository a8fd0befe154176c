// SPDX-License-Identifier: GPL-2.0

//! Moving traffic off an interface whose hardware has failed, and back.
//!
//! Bonds, teams, bridges and routes follow the carrier, and an interface that only loses that keeps
//! its addresses and routes. hv_netvsc has the host switch the data path only when its VF is closed
//! or opened. So the interface is closed only under such a master, which has the addresses.
//!
//! # Safety
//!
//! Each function needs the registered device of a registration. `begin` and `end` need the RTNL lock
//! and the device's own, and the device must have no `Locked`, as they call back into the driver.

use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Returns whether the device's master is up, if it has one that ignores its carrier.
///
/// # Safety
///
/// The device must be valid, and the RTNL lock held.
unsafe fn master_is_up(dev: *mut bindings::net_device) -> Option<bool> {
    // SAFETY: The lock is held, and keeps the master valid.
    unsafe {
        let master = bindings::netdev_netvsc_master(dev);
        (!master.is_null()).then(|| bindings::netif_running(master))
    }
}

/// Takes the carrier away, and closes the device if its master needs that. May be repeated.
///
/// # Safety
///
/// See the module's documentation.
pub(crate) unsafe fn begin(dev: *mut bindings::net_device) {
    // SAFETY: The device is registered, and the locks are held. They also protect `admin_down`.
    unsafe {
        let master_is_up = master_is_up(dev);
        if !bindings::netdev_failed_over(dev) {
            (*bindings::netdev_priv(dev)).admin_down =
                master_is_up == Some(true) && !bindings::netif_running(dev);
            bindings::netdev_set_failed_over(dev, true);
        }
        bindings::netif_carrier_off_sync(dev);
        if master_is_up.is_some() {
            bindings::netif_close(dev);
        }
        // hv_netvsc cannot change its own MTU over a VF that is detached.
        bindings::netif_device_attach(dev);
    }
}

/// Opens the device if its master is up by now, unless the administrator had it down under that.
///
/// # Safety
///
/// See the module's documentation.
pub(crate) unsafe fn end(dev: *mut bindings::net_device) -> Result {
    // SAFETY: The device is registered, and the locks are held. They also protect `admin_down`.
    unsafe {
        if master_is_up(dev) == Some(true) && !(*bindings::netdev_priv(dev)).admin_down {
            to_result(bindings::netif_open(dev, core::ptr::null_mut()))?;
        }
        bindings::netdev_set_failed_over(dev, false);
    }
    Ok(())
}
