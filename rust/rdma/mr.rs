// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use crate::{
    bindings,
    device::run_verb,
    object::Object,
    pd::PdObject,
    umem::{
        Source,
        Umem, //
    },
    Caller,
    Driver,
    User,
    Verb, //
};
use kernel::{
    impl_flags,
    prelude::*, //
};

impl_flags!(
    /// What may be done to memory. A set from user space may have bits that [`AccessFlag`] lacks.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access(u32);

    /// One kind of access, beyond the local reads that are always allowed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum AccessFlag {
        /// The device may write received data.
        LocalWrite = bindings::IB_ACCESS_LOCAL_WRITE,
        /// Peers may write.
        RemoteWrite = bindings::IB_ACCESS_REMOTE_WRITE,
        /// Peers may read.
        RemoteRead = bindings::IB_ACCESS_REMOTE_READ,
        /// Peers may run atomic operations.
        RemoteAtomic = bindings::IB_ACCESS_REMOTE_ATOMIC,
        /// Memory windows may be bound to it.
        WindowBind = bindings::IB_ACCESS_MW_BIND,
        /// Work requests address it by offset.
        ZeroBased = bindings::IB_ZERO_BASED,
        /// The device's accesses may be reordered on the bus. A driver may ignore this.
        RelaxedOrdering = bindings::IB_ACCESS_RELAXED_ORDERING,
    }
);

impl Access {
    pub(crate) fn from_raw(raw: c_int) -> Self {
        Self(raw as u32)
    }

    /// Returns the set without the hints that a driver may ignore, such as relaxed ordering.
    pub fn required(self) -> Self {
        Self(self.0 & !bindings::IB_ACCESS_OPTIONAL)
    }
}

/// A request to register memory of a process.
#[non_exhaustive]
pub struct MrInit {
    /// Where the memory is.
    pub source: Source,
    /// The size in bytes.
    pub length: u64,
    /// The address that work requests will use for the first byte.
    pub iova: u64,
    /// What may be done to the memory.
    pub access: Access,
}

impl MrInit {
    /// Pins the memory and maps it for the device.
    pub fn pin<D: Driver>(&self, user: &User<'_, D>) -> Result<Umem> {
        user.pin(self.source, self.length, self.access)
    }
}

/// A driver's data for a memory region.
pub trait Mr<D: Driver>: Send + Sync + Sized + 'static {
    /// Registers memory of a process.
    fn new(driver: &D, pd: &D::Pd, init: &MrInit, user: &User<'_, D>) -> Result<Self>;

    /// Returns the key for local access.
    fn lkey(&self) -> u32;

    /// Returns the key for remote access.
    fn rkey(&self) -> u32;

    /// Ends the device's access to the memory, just before the region is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, driver: &D) -> Result;
}

pub(crate) type MrObject<D> = Object<bindings::ib_mr, KBox<<D as Driver>::Mr>>;

/// Makes the core's MR around `data`. The core fills in the fields other than the keys.
pub(crate) fn allocate<D: Driver>(data: D::Mr) -> Result<*mut bindings::ib_mr> {
    let (lkey, rkey) = (data.lkey(), data.rkey());
    let mr = MrObject::<D>::allocate(KBox::new(data, GFP_KERNEL)?)?;
    // SAFETY: The MR is new and ours.
    unsafe {
        (*mr).lkey = lkey;
        (*mr).rkey = rkey;
    }
    Ok(mr)
}

/// # Safety
///
/// `pd` and `udata` must be the arguments of a running callback of a `D` device.
unsafe fn register<D: Driver>(
    pd: *mut bindings::ib_pd,
    init: &MrInit,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let body = |driver: &D| {
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The caller vouches for both pointers.
        let (caller, pd) = unsafe { (Caller::new(udata)?, PdObject::<D>::get(pd)) };
        let mr = allocate::<D>(D::Mr::new(driver, pd, init, caller.user()?)?)?;
        // SAFETY: The MR is new and ours.
        unsafe {
            (*mr).iova = init.iova;
            (*mr).length = init.length;
        }
        Ok(mr)
    };
    // SAFETY: The caller vouches for the PD.
    unsafe { run_verb((*pd).device, Verb::RegMr, body) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn register_user<D: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let init = MrInit {
        source: Source::Virtual { address },
        length,
        iova,
        access: Access::from_raw(access),
    };
    // SAFETY: The arguments are this callback's.
    unsafe { register::<D>(pd, &init, dma_handle, udata) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn register_dmabuf<D: Driver>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    let init = MrInit {
        source: Source::DmaBuf { fd, offset },
        length,
        iova,
        access: Access::from_raw(access),
    };
    // SAFETY: The arguments are this callback's, and only an ioctl, with its bundle, leads here.
    unsafe { register::<D>(pd, &init, dma_handle, bindings::uverbs_driver_udata(bundle)) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn deregister<D: Driver>(
    mr: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { MrObject::<D>::destroy(mr, Some(udata), |mr, driver| mr.destroy(driver)) }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(register_user::<D>);
    ops.reg_user_mr_dmabuf = Some(register_dmabuf::<D>);
    ops.dereg_mr = Some(deregister::<D>);
}
