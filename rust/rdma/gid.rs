// SPDX-License-Identifier: GPL-2.0

//! The GID table of a RoCE port, which the core fills from the IP addresses of the port's netdev.
//!
//! C header: [`include/rdma/ib_cache.h`](srctree/include/rdma/ib_cache.h)
//!
//! The core calls `add_gid` and `del_gid` with the table's mutex held. They may sleep.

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
    // SAFETY: By the safety requirements, and any bytes make a valid GID.
    unsafe { (driver((*attr).device), (*attr).port_num, (*attr).gid.raw) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn add<D: Driver>(
    attr: *const bindings::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    // SAFETY: The entry is valid, by the callback contract.
    let (driver, port, gid) = unsafe { parts::<D>(attr) };
    // The core matched the netdev to this port without a lock, and the port may have changed its
    // netdev since. No later event would remove such a GID, so refuse it.
    // SAFETY: As above. The entry is not yet shared, and its device and port are valid.
    if !unsafe { bindings::port_has_netdev((*attr).device, port, (*attr).ndev) } {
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
    // SAFETY: The entry is valid, by the callback contract.
    let (driver, port, gid) = unsafe { parts::<D>(attr) };
    driver.del_gid(port, &gid);
    0
}

/// Removes a port's GIDs, except those of its current netdev and of that netdev's upper devices.
///
/// # Safety
///
/// `ibdev` must be registered, and have this port.
pub(crate) unsafe fn remove_foreign(ibdev: *mut bindings::ib_device, port: u32) {
    // SAFETY: By the safety requirements the port exists, and so has a GID table. The entries'
    // netdev pointers are only compared.
    unsafe {
        // A null netdev matches no entry. The call takes the table's mutex, and so waits for an
        // `add` that has seen the previous netdev.
        bindings::roce_del_all_netdev_gids(ibdev, port, core::ptr::null_mut());
        for index in 0..(*bindings::ib_port_immutable_read(ibdev, port)).gid_tbl_len {
            let net = bindings::gid_netdev(ibdev, port, index);
            if !net.is_null() && !bindings::port_has_netdev(ibdev, port, net) {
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
