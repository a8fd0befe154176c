// SPDX-License-Identifier: GPL-2.0

//! Memory in the device, which processes allocate and then register as memory regions.

use crate::{
    bindings,
    device::run_verb,
    mr::{
        self,
        Access, //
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

/// A request for device memory.
#[non_exhaustive]
pub struct DmInit {
    /// The size in bytes.
    pub length: u64,
    /// The base-2 logarithm of the alignment.
    pub log_alignment: u32,
}

/// A request to register a part of some device memory, which the core has checked to lie within it.
#[non_exhaustive]
pub struct DmMrInit {
    /// Where the part starts. Work requests will use the address 0 for this byte.
    pub offset: u64,
    /// The size in bytes.
    pub length: u64,
    /// What may be done to the memory.
    pub access: Access,
}

/// A driver's data for device memory. It is dropped after its regions.
pub trait Dm<D: Driver>: Send + Sync + Sized + 'static {
    /// Allocates device memory.
    fn new(driver: &D, init: &DmInit, user: &User<'_, D>) -> Result<Self>;

    /// Makes a memory region of a part of it.
    fn register(&self, driver: &D, pd: &D::Pd, init: &DmMrInit) -> Result<D::Mr>;

    /// Destroys the memory in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

impl<D: Driver> OptionalOps<D> {
    /// The device memory ops, with an `M` as the driver's data for each allocation.
    pub const fn dm<M: Dm<D>>() -> Self {
        // INVARIANT: The function is instantiated for `D`.
        Self::new(set_ops::<D, M>, &[])
    }
}

type DmObject<M> = Object<bindings::ib_dm, M>;

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn alloc<D: Driver, M: Dm<D>>(
    ibdev: *mut bindings::ib_device,
    _: *mut bindings::ib_ucontext,
    attr: *mut bindings::ib_dm_alloc_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_dm {
    let body = |driver: &D| {
        // SAFETY: The arguments are this callback's, and only an ioctl, with its bundle, leads here.
        let (caller, attr) =
            unsafe { (Caller::new(bindings::uverbs_driver_udata(bundle))?, &*attr) };
        let init = DmInit {
            length: attr.length,
            log_alignment: attr.alignment,
        };
        DmObject::allocate(M::new(driver, &init, caller.user()?)?)
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { run_verb(ibdev, Verb::AllocDm, body) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// See the [callback contract](crate::device). `dm` must come from [`alloc`] for the same `M`.
unsafe extern "C" fn dealloc<D: Driver, M: Dm<D>>(
    dm: *mut bindings::ib_dm,
    _: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { DmObject::destroy(dm, None, M::destroy) }
}

/// # Safety
///
/// As for [`dealloc`].
unsafe extern "C" fn register<D: Driver, M: Dm<D>>(
    pd: *mut bindings::ib_pd,
    dm: *mut bindings::ib_dm,
    attr: *mut bindings::ib_dm_mr_attr,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    let body = |driver: &D| {
        // SAFETY: The arguments are this callback's.
        let (pd, dm, attr) = unsafe { (PdObject::<D>::get(pd), DmObject::<M>::get(dm), &*attr) };
        let init = DmMrInit {
            offset: attr.offset,
            length: attr.length,
            access: Access::from_raw(attr.access_flags as c_int),
        };
        let mr = mr::allocate::<D>(dm.register(driver, pd, &init)?)?;
        // SAFETY: The MR is new and ours.
        unsafe { (*mr).length = init.length };
        Ok(mr)
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { run_verb((*pd).device, Verb::RegMr, body) }.unwrap_or_else(Error::to_ptr)
}

fn set_ops<D: Driver, M: Dm<D>>(ops: &mut bindings::ib_device_ops, _: &mut bindings::rdma_rs_ops) {
    ops.alloc_dm = Some(alloc::<D, M>);
    ops.dealloc_dm = Some(dealloc::<D, M>);
    ops.reg_dm_mr = Some(register::<D, M>);
}
