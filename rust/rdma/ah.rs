// SPDX-License-Identifier: GPL-2.0

//! Address handles of user space.
//!
//! The kernel makes and destroys its own in atomic context, through a different callback, so they
//! cannot share this trait.

use crate::{
    attr::Gid,
    bindings,
    device::{
        errno,
        run_verb, //
    },
    object::Object,
    pd::PdObject,
    Caller,
    Driver,
    User,
    Verb, //
};
use kernel::prelude::*;

/// Where an address handle leads.
#[non_exhaustive]
pub struct AhAttr {
    /// The local port.
    pub port: u32,
    /// The remote port's address.
    pub dgid: Gid,
}

/// A driver's data for a process's address handle.
pub trait Ah<D: Driver>: Send + Sync + Sized + 'static {
    /// Creates an address handle.
    fn new(driver: &D, pd: &D::Pd, attr: &AhAttr, user: &User<'_, D>) -> Result<Self>;
}

type AhObject<D> = Object<bindings::ib_ah, <D as Driver>::Ah>;

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn create<D: Driver>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let body = |driver: &D| {
        // SAFETY: The arguments are this callback's. The PD is live, and the attributes are the
        // core's own copy, in which any bytes make a valid GID.
        let (caller, pd, attr) = unsafe {
            let attr = &*(*init).ah_attr;
            let attr = AhAttr {
                port: attr.port_num,
                dgid: attr.grh.dgid.raw,
            };
            (Caller::new(udata)?, PdObject::<D>::get((*ah).pd), attr)
        };
        let data = D::Ah::new(driver, pd, &attr, caller.user()?)?;
        // SAFETY: The core has just allocated the AH with our size, and has not published it.
        unsafe { AhObject::<D>::init(ah, data) };
        Ok(())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*ah).device, Verb::CreateAh, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn destroy<D: Driver>(ah: *mut bindings::ib_ah, flags: u32) -> c_int {
    if flags & bindings::RDMA_DESTROY_AH_SLEEPABLE == 0 {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: `create` succeeded for this AH, no verb is using it, and the core frees it next.
    unsafe { AhObject::<D>::destroy(ah) };
    0
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D>::SIZE;
    ops.create_user_ah = Some(create::<D>);
    ops.destroy_ah = Some(destroy::<D>);
}
