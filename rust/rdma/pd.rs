// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs).
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! A PD outlives the QPs, MRs, MWs and AHs that were created in it. Both ops may sleep.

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

/// A driver's data for a PD.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{pd::Pd, Caller, Driver};
///
/// trait Commands: Driver {
///     fn alloc_pd(&self) -> Result<u32>;
///     fn dealloc_pd(&self, pdn: u32) -> Result;
/// }
///
/// struct MyPd(u32);
///
/// impl<D: Commands> Pd<D> for MyPd {
///     fn new(dev: &D, _: &Caller<'_, D>) -> Result<Self> {
///         dev.alloc_pd().map(Self)
///     }
///
///     fn destroy(&self, dev: &D) -> Result {
///         dev.dealloc_pd(self.0)
///     }
/// }
/// ```
#[doc(alias = "ib_pd")]
pub trait Pd<D: Driver>: Send + Sync + Sized + 'static {
    /// Allocates a PD.
    #[doc(alias = "alloc_pd")]
    fn new(driver: &D, caller: &Caller<'_, D>) -> Result<Self>;

    /// Destroys the PD in the device, just before it is dropped.
    ///
    /// After an error the PD must still work; see [Objects](crate#objects).
    #[doc(alias = "dealloc_pd")]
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
        // SAFETY: The udata is valid, by the callback contract.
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
    // SAFETY: The arguments are this callback's, and the core has ended every verb on the object.
    unsafe { PdObject::<D>::destroy(pd, Some(udata), D::Pd::destroy) }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = PdObject::<D>::SIZE;
    ops.alloc_pd = Some(alloc::<D>);
    ops.dealloc_pd = Some(dealloc::<D>);
}
