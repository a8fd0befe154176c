// SPDX-License-Identifier: GPL-2.0

//! Receive work queues (WQs), and the indirection tables through which an RSS QP spreads packets
//! over them.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! Only user space has them, and all ops may sleep. A WQ outlives the tables that list it, and a
//! table outlives its QPs. A driver has no data for a table, and first sees it in
//! [`QpInit::rwq_ind_tbl`].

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

/// A driver that has WQs. It also lists [`OptionalOps::wq`].
pub trait Verbs: Driver {
    /// The data of a WQ.
    type Wq: Wq<Self>;
}

/// The arguments of `create_wq`.
#[doc(alias = "ib_wq_init_attr")]
#[non_exhaustive]
pub struct WqInit<'a, D: Driver> {
    /// The maximum number of outstanding receives.
    pub max_wr: u32,
    /// The maximum number of scatter-gather entries in a receive.
    pub max_sge: u32,
    /// The requested `IB_WQ_FLAGS_*` bits.
    pub create_flags: u32,
    /// The PD.
    pub pd: &'a D::Pd,
}

/// A driver's data for a WQ.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{wq::{Wq, WqInit}, Driver, User};
///
/// struct MyWq {
///     depth: u32,
/// }
///
/// impl<D: Driver> Wq<D> for MyWq {
///     fn new(_: &D, init: &WqInit<'_, D>, user: &User<'_, D>) -> Result<Self> {
///         user.udata().expect_unused()?;
///         Ok(Self { depth: init.max_wr })
///     }
/// }
/// ```
#[doc(alias = "ib_wq")]
pub trait Wq<D: Driver>: Send + Sync + Sized + 'static {
    /// Creates a WQ.
    #[doc(alias = "create_wq")]
    fn new(driver: &D, init: &WqInit<'_, D>, user: &User<'_, D>) -> Result<Self>;

    /// Destroys the WQ in the device, just before it is dropped.
    ///
    /// After an error the WQ must still work; see [Objects](crate#objects).
    #[doc(alias = "destroy_wq")]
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
    /// For an RSS QP, returns the entries of its indirection table: each a WQ and the WQ's CQ.
    ///
    /// Their number is a power of two. A WQ may be in several entries, and in several tables.
    #[doc(alias("ib_rwq_ind_table", "ind_tbl"))]
    pub fn rwq_ind_tbl(&self) -> Option<impl ExactSizeIterator<Item = (&'a D::Wq, &'a D::Cq)>> {
        let table = self.table?.as_ptr();
        // SAFETY: By the invariant of `QpInit`, the table is fully created and lives for `'a`. Its
        // array has this length, and never changes.
        let entries = unsafe {
            core::slice::from_raw_parts((*table).ind_tbl, 1 << (*table).log_ind_tbl_size)
        };
        Some(entries.iter().map(|&wq| {
            // SAFETY: A table holds references to its WQs, and each WQ to its CQ. All are fully
            // created and on the same `D` device, whose WQs come only from `create`.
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
        // SAFETY: The arguments are valid, by the callback contract.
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
    // SAFETY: The arguments are this callback's, and the core has ended every verb on the object.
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
    // SAFETY: The udata is valid, by the callback contract.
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
