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
    driver.remove_gid(port, &gid);
    0
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    if D::HAS_ADD_GID || D::HAS_REMOVE_GID {
        ops.add_gid = Some(add::<D>);
        ops.del_gid = Some(remove::<D>);
    }
}
