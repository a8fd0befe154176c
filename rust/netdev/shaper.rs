// SPDX-License-Identifier: GPL-2.0

//! Shaper operations, for one rate limit on the whole netdev (`NET_SHAPER_SCOPE_NETDEV`).
//!
//! The callbacks of `struct net_shaper_ops` call [`Driver::set_rate_limit`], and may sleep.
//! `capabilities` is a C helper.
//!
//! C header: [`include/net/net_shaper.h`](srctree/include/net/net_shaper.h)
//!
//! # Safety
//!
//! Only the stack may call the callbacks, and only with the binding of a netdev that was registered
//! for `D`. Each argument must be valid for the call.

use crate::{
    bindings,
    driver::data,
    Driver,
    ExtAck, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};

pub(crate) fn ops<D: Driver>() -> bindings::net_shaper_ops {
    bindings::net_shaper_ops {
        set: Some(set::<D>),
        delete: Some(delete::<D>),
        capabilities: Some(bindings::shaper_capabilities),
        ..Default::default()
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe fn apply<D: Driver>(
    binding: *mut bindings::net_shaper_binding,
    handle: &bindings::net_shaper_handle,
    limit: Option<u64>,
    extack: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: `binding` is that of a netdev registered for `D`, and `extack` is null or valid.
    let (driver, extack) = unsafe {
        (
            data::<D>((*binding).__bindgen_anon_1.netdev),
            ExtAck::from_raw(extack),
        )
    };
    if handle.scope != bindings::NET_SHAPER_SCOPE_NETDEV {
        return extack
            .set_msg(EINVAL, c"only the whole interface can be shaped")
            .to_errno();
    }
    from_result(|| driver.set_rate_limit(limit, &extack).map(|()| 0))
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn set<D: Driver>(
    binding: *mut bindings::net_shaper_binding,
    shaper: *const bindings::net_shaper,
    extack: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: The requirements of `apply` are this callback's, and the stack passes a valid
    // `shaper`.
    unsafe { apply::<D>(binding, &(*shaper).handle, Some((*shaper).bw_max), extack) }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn delete<D: Driver>(
    binding: *mut bindings::net_shaper_binding,
    handle: *const bindings::net_shaper_handle,
    extack: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: The requirements of `apply` are this callback's, and the stack passes a valid
    // `handle`.
    unsafe { apply::<D>(binding, &*handle, None, extack) }
}
