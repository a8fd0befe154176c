// SPDX-License-Identifier: GPL-2.0

//! Receive work queues, and the indirection tables through which a QP spreads packets over them.
//!
//! Only processes have them. A table has no data of the driver's, which sees it when a QP is
//! created on it.

use crate::{
    bindings,
    cq,
    device::{
        errno,
        run_verb, //
    },
    object::Object,
    pd::PdObject,
    qp::QpInit,
    Caller,
    Driver,
    OptionalOps,
    Udata,
    User,
    Verb, //
};
use kernel::prelude::*;

/// A driver that has work queues. It also lists [`OptionalOps::wq`].
pub trait Verbs: Driver {
    /// The data of a work queue.
    type Wq: Wq<Self>;
}

/// A request for a work queue.
#[non_exhaustive]
pub struct WqInit<'a, D: Driver> {
    /// The most outstanding receives.
    pub max_wr: u32,
    /// The most scatter-gather entries in a receive.
    pub max_sge: u32,
    /// The `IB_WQ_FLAGS_*` bits that are asked for.
    pub create_flags: u32,
    /// The protection domain.
    pub pd: &'a D::Pd,
}

/// A driver's data for a work queue.
pub trait Wq<D: Driver>: Send + Sync + Sized + 'static {
    /// Creates a work queue.
    fn new(driver: &D, init: &WqInit<'_, D>, user: &User<'_, D>) -> Result<Self>;

    /// Destroys the queue in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

impl<D: Verbs> OptionalOps<D> {
    /// The ops for WQs and indirection tables.
    pub const fn wq() -> Self {
        // INVARIANT: The function is instantiated for `D`.
        Self::new(set_ops::<D>, &[])
    }
}

type WqObject<D> = Object<bindings::ib_wq, <D as Verbs>::Wq>;

impl<'a, D: Verbs> QpInit<'a, D> {
    /// Returns the entries of the indirection table that the queue pair is to receive through, if
    /// it is to have one: each a work queue and its CQ.
    ///
    /// Their number is a power of two. A work queue may be in several entries, and several tables.
    pub fn rwq_ind_tbl(&self) -> Option<impl ExactSizeIterator<Item = (&'a D::Wq, &'a D::Cq)>> {
        let table = self.table?.as_ptr();
        // SAFETY: By `QpInit`'s invariant the table is finished and lives for `'a`. Its array has
        // this length, and never changes.
        let entries = unsafe {
            core::slice::from_raw_parts((*table).ind_tbl, 1 << (*table).log_ind_tbl_size)
        };
        Some(entries.iter().map(|&wq| {
            // SAFETY: A table holds its work queues and those their CQs, all finished and of the
            // same device. Only `create` makes such a device's work queues.
            unsafe { (WqObject::<D>::get(wq), cq::attach::<D>((*wq).cq)) }
        }))
    }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn create<D: Verbs>(
    pd: *mut bindings::ib_pd,
    attr: *mut bindings::ib_wq_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_wq {
    let body = |driver: &D| {
        // SAFETY: The arguments are this callback's.
        let (caller, attr, pd) = unsafe { (Caller::new(udata)?, &*attr, PdObject::<D>::get(pd)) };
        if attr.wq_type != bindings::IB_WQT_RQ {
            return Err(EINVAL);
        }
        let init = WqInit {
            max_wr: attr.max_wr,
            max_sge: attr.max_sge,
            create_flags: attr.create_flags,
            pd,
        };
        WqObject::<D>::allocate(D::Wq::new(driver, &init, caller.user()?)?)
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { run_verb((*pd).device, Verb::CreateWq, body) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn destroy<D: Verbs>(
    wq: *mut bindings::ib_wq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { WqObject::<D>::destroy(wq, Some(udata), D::Wq::destroy) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn create_table(
    _: *mut bindings::ib_rwq_ind_table,
    _: *mut bindings::ib_rwq_ind_table_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The udata is this callback's.
    errno(unsafe { Udata::from_raw(udata) }.map_or(Ok(()), Udata::expect_unused))
}

extern "C" fn destroy_table(_: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}

fn set_ops<D: Verbs>(ops: &mut bindings::ib_device_ops, _: &mut bindings::rdma_rs_ops) {
    ops.create_wq = Some(create::<D>);
    ops.destroy_wq = Some(destroy::<D>);
    ops.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
    ops.create_rwq_ind_table = Some(create_table);
    ops.destroy_rwq_ind_table = Some(destroy_table);
}
