// SPDX-License-Identifier: GPL-2.0

//! Memory windows (MWs).
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! Only user space has them, and it binds them without the kernel. Both ops may sleep. A driver
//! enables them with [`OptionalOps::mw`].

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

/// The type of an MW.
#[doc(alias = "ib_mw_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MwKind {
    /// Bound by a verb, and usable by any QP of the PD.
    #[doc(alias = "IB_MW_TYPE_1")]
    Type1,
    /// Bound by a work request, and usable by the QP on which that was posted.
    #[doc(alias = "IB_MW_TYPE_2")]
    Type2,
}

/// A driver's data for an MW.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{mw::{Mw, MwKind}, Driver, User};
///
/// trait Commands: Driver {
///     fn alloc_mw(&self, pd: &Self::Pd, kind: MwKind) -> Result<u32>;
/// }
///
/// struct MyMw(u32);
///
/// impl<D: Commands> Mw<D> for MyMw {
///     fn new(dev: &D, pd: &D::Pd, kind: MwKind, _: &User<'_, D>) -> Result<Self> {
///         dev.alloc_mw(pd, kind).map(Self)
///     }
///
///     fn rkey(&self) -> u32 {
///         self.0
///     }
/// }
/// ```
#[doc(alias = "ib_mw")]
pub trait Mw<D: Driver>: Send + Sync + Sized + 'static {
    /// Allocates an unbound MW.
    #[doc(alias = "alloc_mw")]
    fn new(driver: &D, pd: &D::Pd, kind: MwKind, user: &User<'_, D>) -> Result<Self>;

    /// Returns the MW's initial remote key.
    fn rkey(&self) -> u32;

    /// Destroys the MW in the device, just before it is dropped.
    ///
    /// After an error the MW must still work; see [Objects](crate#objects).
    #[doc(alias = "dealloc_mw")]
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
        // SAFETY: The udata is valid, by the callback contract.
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
    // SAFETY: The arguments are this callback's, and the core has ended every verb on the object.
    unsafe { MwObject::destroy(mw, None, W::destroy) }
}

fn set_ops<D: Driver, W: Mw<D>>(ops: &mut bindings::ib_device_ops, _: &mut bindings::rdma_rs_ops) {
    ops.size_ib_mw = MwObject::<W>::SIZE;
    ops.alloc_mw = Some(alloc::<D, W>);
    ops.dealloc_mw = Some(dealloc::<D, W>);
}
