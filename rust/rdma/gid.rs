// SPDX-License-Identifier: GPL-2.0

//! The GID table of a RoCE port, which the core keeps in step with the port's net device.

use crate::{
    attr::Gid,
    bindings,
    device::{
        driver,
        errno, //
    },
    Driver, //
};
use kernel::prelude::*;

/// # Safety
///
/// `attr` must be the argument of a callback of a `D` device that runs for all of `'a`.
unsafe fn parts<'a, D: Driver>(attr: *const bindings::ib_gid_attr) -> (&'a D, u32, Gid) {
    // SAFETY: By the caller's promise, and any bytes make a valid GID.
    unsafe { (driver((*attr).device), (*attr).port_num, (*attr).gid.raw) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn add<D: Driver>(
    attr: *const bindings::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    // SAFETY: The entry is this callback's.
    let (driver, port, gid) = unsafe { parts::<D>(attr) };
    // The core chose this port without a lock, and the port may have got another net device since.
    // No event would then remove the GID.
    // SAFETY: As above. The entry is not yet shared, and its device and port are valid.
    if !unsafe { bindings::port_serves((*attr).device, port, (*attr).ndev) } {
        return ENODEV.to_errno();
    }
    errno(driver.add_gid(port, &gid))
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn remove<D: Driver>(
    attr: *const bindings::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    // SAFETY: The entry is this callback's.
    let (driver, port, gid) = unsafe { parts::<D>(attr) };
    driver.del_gid(port, &gid);
    0
}

/// Removes a port's GIDs but for those of its present net device and of the devices above that.
///
/// # Safety
///
/// `ibdev` must be registered, and have this port.
pub(crate) unsafe fn remove_foreign(ibdev: *mut bindings::ib_device, port: u32) {
    // SAFETY: The caller vouches for the port, which thus has a table. The addresses of the
    // entries' net devices are only compared.
    unsafe {
        // This matches no entry. It waits for an `add` that has seen the former net device.
        bindings::roce_del_all_netdev_gids(ibdev, port, core::ptr::null_mut());
        for index in 0..(*bindings::ib_port_immutable_read(ibdev, port)).gid_tbl_len {
            let net = bindings::gid_netdev(ibdev, port, index);
            if !net.is_null() && !bindings::port_serves(ibdev, port, net) {
                bindings::roce_del_all_netdev_gids(ibdev, port, net);
            }
        }
    }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    if D::HAS_ADD_GID || D::HAS_DEL_GID {
        ops.add_gid = Some(add::<D>);
        ops.del_gid = Some(remove::<D>);
    }
}
