// SPDX-License-Identifier: GPL-2.0

//! Failover: moving traffic off a netdev whose hardware has failed, and back.
//!
//! Bonding, team, bridges and routes react to the carrier, and a netdev that only loses its carrier
//! keeps its addresses and routes. hv_netvsc ignores the carrier: it asks the host to switch the
//! data path only when its VF is closed or opened. So the netdev is also closed if its master is
//! hv_netvsc. No address is lost then, because the master holds them.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! # Safety
//!
//! `dev` must be the registered netdev of a [`Registration`](crate::Registration). The caller must
//! hold the RTNL lock and the instance lock. No [`Locked`](crate::Locked) may exist for `dev`,
//! because opening and closing call back into the driver, which creates one.

use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Returns whether the hv_netvsc master of `dev` is up, or `None` if it has no such master.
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

/// Turns the carrier off, and closes `dev` if its master is hv_netvsc. May be called repeatedly.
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

/// Ends the failover. Opens `dev` if its hv_netvsc master is up, unless the administrator had set
/// `dev` down before the failover.
///
/// While that master is down the failover goes on: hv_netvsc tries only once to open its VF when it
/// comes up, and nothing has shown yet that the VF can be opened.
///
/// # Safety
///
/// See the module's documentation.
pub(crate) unsafe fn end(dev: *mut bindings::net_device) -> Result {
    // SAFETY: The device is registered, and the locks are held. They also protect `admin_down`.
    unsafe {
        match master_is_up(dev).filter(|_| !(*bindings::netdev_priv(dev)).admin_down) {
            Some(true) => to_result(bindings::netif_open(dev, core::ptr::null_mut()))?,
            Some(false) if !bindings::netif_running(dev) => return Ok(()),
            _ => (),
        }
        bindings::netdev_set_failed_over(dev, false);
    }
    Ok(())
}
