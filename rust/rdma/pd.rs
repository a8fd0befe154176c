// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::{
    bindings,
    device::{
        errno,
        run_verb, //
    },
    object::Object,
    Caller,
    Driver,
    Verb, //
};
use kernel::prelude::*;

/// A driver's data for a protection domain.
pub trait Pd<D: Driver>: Send + Sync + Sized + 'static {
    /// Allocates a protection domain.
    fn new(driver: &D, caller: &Caller<'_, D>) -> Result<Self>;

    /// Destroys the protection domain in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

pub(crate) type PdObject<D> = Object<bindings::ib_pd, <D as Driver>::Pd>;

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn alloc<D: Driver>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let body = |driver: &D| {
        // SAFETY: The udata is this callback's.
        let data = D::Pd::new(driver, &unsafe { Caller::new(udata) }?)?;
        // SAFETY: The core has just allocated the PD with our size, and has not published it.
        unsafe { PdObject::<D>::init(pd, data) };
        Ok(())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*pd).device, Verb::AllocPd, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn dealloc<D: Driver>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { PdObject::<D>::destroy(pd, Some(udata), D::Pd::destroy) }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = PdObject::<D>::SIZE;
    ops.alloc_pd = Some(alloc::<D>);
    ops.dealloc_pd = Some(dealloc::<D>);
}
