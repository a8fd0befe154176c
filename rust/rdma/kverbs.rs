// SPDX-License-Identifier: GPL-2.0

//! The verbs of kernel consumers, such as the connection manager.
//!
//! A driver implements [`Verbs`] and lists [`OptionalOps::kverbs`]. Its PD, CQ and QP constructors
//! are then called with [`Caller::Kernel`](crate::Caller::Kernel) too.
//!
//! A consumer treats a completion's id as a pointer, so an invented or repeated completion would be
//! a memory error. Accepting a work request therefore gives a [`PendingWr`], which is the only way to
//! make a completion, and makes one.

use crate::{
    ah::{
        self,
        AhAttr, //
    },
    bindings,
    cq::{
        self,
        CqObject, //
    },
    device::{
        driver,
        errno, //
    },
    mr::{
        self,
        Access, //
    },
    pd::PdObject,
    qp,
    Driver,
    OptionalOps, //
};
use kernel::prelude::*;

mod completion;
mod request;

pub(crate) use completion::WrTracker;
pub use completion::{
    Completions,
    PendingWr,
    Wc,
    WcStatus, //
};
pub use request::{
    RecvWr,
    RecvWrList,
    SendWr,
    SendWrList,
    Sge, //
    UdDest,
};

/// The operations on the kernel's own objects.
///
/// All but [`Self::get_dma_mr`] may be called in atomic context, and must not sleep.
pub trait Verbs: Driver {
    /// The data of a kernel address handle. It is copied, as there is no time to tear one down.
    type KernelAh: Copy + Send + Sync + 'static;

    /// Creates an address handle.
    fn create_ah(&self, pd: &Self::Pd, attr: &AhAttr) -> Result<Self::KernelAh>;

    /// Creates a region in which work requests name memory by its DMA address.
    fn get_dma_mr(&self, pd: &Self::Pd, access: Access) -> Result<Self::Mr>;

    /// Accepts sends until none is left, or returns why the next one cannot be.
    fn post_send(&self, qp: &Self::Qp, requests: &mut SendWrList<'_, Self>) -> Result;

    /// Accepts receives until none is left, or returns why the next one cannot be.
    fn post_recv(&self, qp: &Self::Qp, requests: &mut RecvWrList<'_>) -> Result;

    /// Reports completions until there are no more or `out` is full.
    fn poll_cq(&self, cq: &Self::Cq, out: &mut Completions<'_>) -> Result;

    /// Asks for one completion event, which must come at once if completions are waiting.
    fn req_notify_cq(&self, cq: &Self::Cq, solicited_only: bool) -> Result;
}

impl<D: Verbs> OptionalOps<D> {
    /// The ops that kernel consumers need.
    pub const fn kverbs() -> Self {
        // INVARIANT: The function is instantiated for `D`.
        Self::new(set_ops::<D>, &[])
    }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn create_ah<D: Verbs>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    _: *mut bindings::ib_udata,
) -> c_int {
    let make =
        |driver: &D, pd: &D::Pd, attr: &AhAttr| driver.create_ah(pd, attr).map(ah::Data::Kernel);
    // SAFETY: The arguments are this callback's.
    unsafe { ah::create::<D, D::KernelAh>(ah, init, make) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn get_dma_mr<D: Verbs>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is this callback's.
    let (driver, pd) = unsafe { (driver::<D>((*pd).device), PdObject::<D>::get(pd)) };
    let data = driver.get_dma_mr(pd, Access::from_raw(access));
    data.and_then(mr::allocate::<D>)
        .unwrap_or_else(Error::to_ptr)
}

/// Returns a post callback's value, given the first request that was not accepted.
///
/// # Safety
///
/// `bad` must be valid for writes.
unsafe fn posted<W>(result: Result, refused: *const W, bad: *mut *const W) -> c_int {
    if refused.is_null() {
        return 0;
    }
    // SAFETY: By the caller's promise.
    unsafe { bad.write(refused) };
    result.err().unwrap_or(EINVAL).to_errno()
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn post_send<D: Verbs>(
    qp: *mut bindings::ib_qp,
    mut first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The QP is this callback's.
    let (driver, state) = unsafe { qp::parts::<D>(qp) };
    let result = state.tracker.as_ref().ok_or(EINVAL).and_then(|tracker| {
        // SAFETY: The list is this callback's, and is for the QP that `tracker` stands for.
        let mut requests = unsafe { SendWrList::new(&mut first, tracker, (*qp).qp_type) };
        driver.post_send(&state.data, &mut requests)
    });
    // SAFETY: The core always passes a place for the refused request.
    unsafe { posted(result, first, bad) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn post_recv<D: Verbs>(
    qp: *mut bindings::ib_qp,
    mut first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The QP is this callback's.
    let (driver, state) = unsafe { qp::parts::<D>(qp) };
    let result = state.tracker.as_ref().ok_or(EINVAL).and_then(|tracker| {
        // SAFETY: The list is this callback's, and is for the QP that `tracker` stands for.
        driver.post_recv(&state.data, &mut unsafe {
            RecvWrList::new(&mut first, tracker)
        })
    });
    // SAFETY: The core always passes a place for the refused request.
    unsafe { posted(result, first, bad) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn poll_cq<D: Verbs>(
    cq: *mut bindings::ib_cq,
    room: c_int,
    wc: *mut bindings::ib_wc,
) -> c_int {
    let mut count = 0;
    // SAFETY: The arguments are this callback's, so `wc` has `room` entries.
    let (driver, state, mut out) = unsafe {
        (
            driver::<D>((*cq).device),
            CqObject::<D>::get(cq),
            Completions::new(cq, wc, room, &mut count),
        )
    };
    match driver.poll_cq(&state.data, &mut out) {
        // Completions that have been made must not be lost to a later error.
        Err(error) if count == 0 => error.to_errno(),
        _ => count,
    }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn req_notify_cq<D: Verbs>(cq: *mut bindings::ib_cq, flags: u32) -> c_int {
    // SAFETY: The CQ is this callback's.
    let (driver, state) = unsafe { (driver::<D>((*cq).device), CqObject::<D>::get(cq)) };
    let solicited_only = flags & bindings::IB_CQ_SOLICITED_MASK == bindings::IB_CQ_SOLICITED;
    errno(driver.req_notify_cq(&state.data, solicited_only))
}

fn set_ops<D: Verbs>(ops: &mut bindings::ib_device_ops, rs_ops: &mut bindings::rdma_rs_ops) {
    ah::set_ops::<D, D::KernelAh>(ops);
    ops.create_ah = Some(create_ah::<D>);
    ops.create_cq = Some(cq::create::<D>);
    ops.pre_destroy_cq = Some(cq::pre_destroy::<D>);
    ops.get_dma_mr = Some(get_dma_mr::<D>);
    ops.post_send = Some(post_send::<D>);
    ops.post_recv = Some(post_recv::<D>);
    ops.poll_cq = Some(poll_cq::<D>);
    ops.req_notify_cq = Some(bindings::req_notify_cq);
    rs_ops.req_notify_cq = Some(req_notify_cq::<D>);
}
