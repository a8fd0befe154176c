// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    bindings,
    device::{
        errno,
        run_verb, //
    },
    event::{
        CqNotifier,
        EventGuard, //
    },
    mr::AccessFlag,
    object::Object,
    umem::Umem,
    Caller,
    Driver,
    Verb, //
};
use core::cell::Cell;
use kernel::{
    error::from_err_ptr,
    prelude::*, //
};

/// A driver's data for a completion queue.
pub trait Cq<D: Driver>: Send + Sync + Sized + 'static {
    /// Creates a completion queue with at least [`CqInit::cqe`] entries.
    fn new(driver: &D, init: &CqInit<'_>, caller: &Caller<'_, D>) -> Result<Self>;

    /// Returns the number of entries that the queue really has.
    fn cqe(&self) -> u32;

    /// Destroys the queue in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

/// A request for a completion queue.
///
/// # Invariants
///
/// The current task is in the callback that creates `cq`, and `bundle` is that callback's,
/// which is null for a kernel caller.
pub struct CqInit<'a> {
    attr: bindings::ib_cq_init_attr,
    cq: *mut bindings::ib_cq,
    bundle: *mut bindings::uverbs_attr_bundle,
    event_guard: &'a Cell<Option<EventGuard<bindings::ib_cq>>>,
}

impl CqInit<'_> {
    /// Returns the least number of entries that will do.
    pub fn cqe(&self) -> u32 {
        self.attr.cqe
    }

    /// Returns the completion vector that is to carry the queue's events.
    pub fn comp_vector(&self) -> u32 {
        self.attr.comp_vector
    }

    /// Returns the `IB_UVERBS_CQ_FLAGS_*` bits that are asked for.
    pub fn flags(&self) -> u32 {
        self.attr.flags
    }

    /// Returns a handle that raises the queue's completion events.
    pub fn notifier(&self) -> Result<CqNotifier> {
        EventGuard::target(self.event_guard).map(CqNotifier)
    }

    /// Pins the memory that the process offers for the entries, if it offers any.
    ///
    /// Gives `EINVAL` if that has fewer than `size` bytes.
    pub fn user_buffer(&self, size: usize) -> Result<Option<Umem>> {
        if self.bundle.is_null() {
            return Ok(None);
        }
        let access = AccessFlag::LocalWrite as c_int;
        // SAFETY: By the type invariant a callback runs on the CQ's device, with this bundle. What
        // the core returns is a new umem of that device, an error or null.
        unsafe {
            let ibdev = (*self.cq).device;
            let umem = from_err_ptr(bindings::ib_umem_get_cq_buf(
                ibdev,
                self.bundle,
                size,
                access,
            ))?;
            Ok(Umem::from_raw(ibdev, umem))
        }
    }
}

pub(crate) struct State<D: Driver> {
    /// First, so that no event is raised while `data` is dropped.
    event_guard: Option<EventGuard<bindings::ib_cq>>,
    pub(crate) data: KBox<D::Cq>,
}

pub(crate) type CqObject<D> = Object<bindings::ib_cq, State<D>>;

/// Returns the data of a CQ that a new QP is to use, and starts to deliver its events.
///
/// Not before, because the core finishes a CQ only after the driver has made it, and if that fails
/// it frees what a queued event points to.
///
/// # Safety
///
/// `cq` must be a finished CQ of a `D` device that lives for `'a`.
pub(crate) unsafe fn attach<'a, D: Driver>(cq: *mut bindings::ib_cq) -> &'a D::Cq {
    // SAFETY: By the caller's promise.
    let state = unsafe { CqObject::<D>::get(cq) };
    if let Some(event_guard) = &state.event_guard {
        // SAFETY: The CQ is finished, and `pre_destroy` or `destroy` comes before it is dismantled.
        unsafe { event_guard.activate(cq) };
    }
    &state.data
}

/// # Safety
///
/// See the [callback contract](crate::device).
pub(crate) unsafe extern "C" fn create<D: Driver>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    let body = |driver: &D| {
        let caller = if bundle.is_null() {
            Caller::Kernel
        } else {
            // SAFETY: The bundle is this callback's.
            unsafe { Caller::new(bindings::uverbs_driver_udata(bundle)) }?
        };
        let event_guard = Cell::new(None);
        // INVARIANT: The arguments are this callback's.
        let init = CqInit {
            // SAFETY: The attributes are this callback's.
            attr: unsafe { *attr },
            cq,
            bundle,
            event_guard: &event_guard,
        };
        let data = KBox::new(D::Cq::new(driver, &init, &caller)?, GFP_KERNEL)?;
        let entries = data.cqe().try_into()?;
        let state = State {
            event_guard: event_guard.take(),
            data,
        };
        // SAFETY: The core has just allocated the CQ with our size, and has not published it.
        unsafe {
            (*cq).cqe = entries;
            CqObject::<D>::init(cq, state);
        }
        Ok(())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*cq).device, Verb::CreateCq, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn destroy<D: Driver>(
    cq: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { CqObject::<D>::destroy(cq, Some(udata), |cq, driver| cq.data.destroy(driver)) }
}

/// Ends a kernel CQ's events, before the core stops the work that they would start again.
///
/// # Safety
///
/// See the [callback contract](crate::device).
pub(crate) unsafe extern "C" fn pre_destroy<D: Driver>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The CQ is this callback's.
    if let Some(event_guard) = &unsafe { CqObject::<D>::get(cq) }.event_guard {
        event_guard.revoke();
    }
    0
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = CqObject::<D>::SIZE;
    ops.create_user_cq = Some(create::<D>);
    ops.destroy_cq = Some(destroy::<D>);
}
