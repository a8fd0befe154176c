// SPDX-License-Identifier: GPL-2.0

//! Memory windows. Only processes have them, and they bind them without the kernel.

use crate::{
    bindings,
    device::{
        errno,
        run_verb, //
    },
    object::Object,
    pd::PdObject,
    Caller,
    Driver,
    OptionalOps,
    User,
    Verb, //
};
use kernel::prelude::*;

/// How a window is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MwKind {
    /// By a verb, for any QP of its protection domain.
    Type1,
    /// By a work request, for the QP that carries the request.
    Type2,
}

/// A driver's data for a memory window.
pub trait Mw<D: Driver>: Send + Sync + Sized + 'static {
    /// Allocates a window that is not bound.
    fn new(driver: &D, pd: &D::Pd, kind: MwKind, user: &User<'_, D>) -> Result<Self>;

    /// Returns the window's first key.
    fn rkey(&self) -> u32;

    /// Destroys the window in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

impl<D: Driver> OptionalOps<D> {
    /// The memory window ops, with a `W` as the driver's data for each MW.
    pub const fn mw<W: Mw<D>>() -> Self {
        // INVARIANT: The function is instantiated for `D`.
        Self::new(set_ops::<D, W>, &[])
    }
}

type MwObject<W> = Object<bindings::ib_mw, W>;

/// # Safety
///
/// See the [callback contract](crate::device). The device's windows must have been sized for `W`.
unsafe extern "C" fn alloc<D: Driver, W: Mw<D>>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let body = |driver: &D| {
        // SAFETY: The udata is this callback's.
        let caller = unsafe { Caller::new(udata) }?;
        let user = caller.user()?;
        // SAFETY: The core has set the type and the PD, and holds the PD during the call.
        let (kind, pd) = unsafe { ((*mw).type_, PdObject::<D>::get((*mw).pd)) };
        let kind = match kind {
            bindings::IB_MW_TYPE_1 => MwKind::Type1,
            bindings::IB_MW_TYPE_2 => MwKind::Type2,
            _ => return Err(EINVAL),
        };
        let data = W::new(driver, pd, kind, user)?;
        // SAFETY: The core has just allocated the window with our size, and has not published it.
        unsafe {
            (*mw).rkey = data.rkey();
            MwObject::init(mw, data);
        }
        Ok(())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*mw).device, Verb::AllocMw, body) })
}

/// # Safety
///
/// As for [`alloc`].
unsafe extern "C" fn dealloc<D: Driver, W: Mw<D>>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { MwObject::destroy(mw, None, W::destroy) }
}

fn set_ops<D: Driver, W: Mw<D>>(ops: &mut bindings::ib_device_ops, _: &mut bindings::rdma_rs_ops) {
    ops.size_ib_mw = MwObject::<W>::SIZE;
    ops.alloc_mw = Some(alloc::<D, W>);
    ops.dealloc_mw = Some(dealloc::<D, W>);
}
