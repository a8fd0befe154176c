// SPDX-License-Identifier: GPL-2.0

//! Completion events and asynchronous events, from a driver's IRQ handler to the consumer.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! The handles here can be cloned, kept for any time and used in any context, hard IRQ included.
//! The consumer's handler runs under a spinlock with IRQs disabled. Destroying an object waits for
//! a running handler, and from then on the object's handles do nothing.
//!
//! # Examples
//!
//! ```
//! use rdma::event::{CqNotifier, QpNotifier};
//!
//! enum Eqe<'a> {
//!     Completion(&'a CqNotifier),
//!     QpError(&'a QpNotifier),
//! }
//!
//! fn handle_eqe(eqe: Eqe<'_>) {
//!     match eqe {
//!         Eqe::Completion(cq) => cq.notify(),
//!         Eqe::QpError(qp) => qp.fatal(),
//!     }
//! }
//! ```

use crate::{
    bindings,
    counter::Counters, //
};
use core::{
    cell::Cell,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};

/// Lockdep requires a class's name to have one address. A literal in generic code would have one in
/// each crate that instantiates it.
static LOCK_NAME: &CStr = c"rdma_event_target";

/// A pointer to a core object, which is used only under the lock of its [`EventTarget`].
struct ObjectPtr<C>(NonNull<C>);

// SAFETY: The core lets any thread raise events on its objects.
unsafe impl<C> Send for ObjectPtr<C> {}

/// A revocable reference to a CQ, QP or device. Its lock also serialises the object's handlers, as
/// the core requires.
///
/// # Invariants
///
/// A pointer that is present is to a live object on which events may be raised.
pub(crate) struct EventTarget<C>(Arc<SpinLockIrq<Option<ObjectPtr<C>>>>);

impl<C> Clone for EventTarget<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> EventTarget<C> {
    fn new() -> Result<Self> {
        // INVARIANT: There is no pointer.
        Arc::pin_init(
            SpinLockIrq::new(None, LOCK_NAME, kernel::static_lock_class!()),
            GFP_KERNEL,
        )
        .map(Self)
    }

    /// Sets the target to `object`, or fails with `EBUSY` if it is already set.
    ///
    /// # Safety
    ///
    /// `object` must be ready for events until the guard is dropped.
    unsafe fn subscribe(&self, object: *mut C) -> Result<EventGuard<C>> {
        let mut target = self.0.lock();
        if target.is_some() {
            return Err(EBUSY);
        }
        // INVARIANT: By the safety requirements, `object` is ready for events until the guard
        // clears the pointer.
        *target = NonNull::new(object).map(ObjectPtr);
        Ok(EventGuard(self.clone()))
    }

    fn with(&self, notify: impl FnOnce(*mut C)) {
        if let Some(target) = &*self.0.lock() {
            notify(target.0.as_ptr());
        }
    }
}

/// Revokes an [`EventTarget`] when dropped.
pub(crate) struct EventGuard<C>(EventTarget<C>);

impl<C> EventGuard<C> {
    /// Returns the target of the guard in `slot`. If the slot is empty, a guard is first created,
    /// with no object yet.
    pub(crate) fn target(slot: &Cell<Option<Self>>) -> Result<EventTarget<C>> {
        let this = match slot.take() {
            Some(this) => this,
            None => Self(EventTarget::new()?),
        };
        let target = this.0.clone();
        slot.set(Some(this));
        Ok(target)
    }

    /// Sets the target to `object`, which enables its events.
    ///
    /// # Safety
    ///
    /// `object` must be ready for events until the guard is revoked or dropped.
    pub(crate) unsafe fn activate(&self, object: *mut C) {
        // INVARIANT: By the safety requirements, `object` is ready for events until the guard
        // clears the pointer.
        *self.0 .0.lock() = NonNull::new(object).map(ObjectPtr);
    }

    /// Disables events, and waits for a running handler.
    pub(crate) fn revoke(&self) {
        *self.0 .0.lock() = None;
    }
}

impl<C> Drop for EventGuard<C> {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// Raises asynchronous events on a QP. Events before the QP's first `modify_qp` are dropped.
///
/// # Invariants
///
/// `count_fatal` may be called on the QP that `target` points to.
#[derive(Clone)]
pub struct QpNotifier {
    pub(crate) target: EventTarget<bindings::ib_qp>,
    pub(crate) count_fatal: unsafe fn(*mut bindings::ib_qp),
}

impl QpNotifier {
    /// Tells the consumer that the QP has failed and is in the error state.
    #[doc(alias("event_handler", "IB_EVENT_QP_FATAL"))]
    pub fn fatal(&self) {
        // SAFETY: The QP is live by the invariant of `EventTarget`, and its handler expects this
        // call. `count_fatal` may be called by the type invariant.
        self.target.with(|qp| unsafe {
            (self.count_fatal)(qp);
            let mut event = bindings::ib_event {
                device: (*qp).device,
                event: bindings::IB_EVENT_QP_FATAL,
                ..Default::default()
            };
            event.element.qp = qp;
            if let Some(handler) = (*qp).event_handler {
                handler(&mut event, (*qp).qp_context);
            }
        });
    }
}

/// Raises completion events on a CQ. Events before a QP is created on the CQ are dropped.
#[derive(Clone)]
pub struct CqNotifier(pub(crate) EventTarget<bindings::ib_cq>);

impl CqNotifier {
    /// Tells the CQ's consumer that a completion has arrived.
    #[doc(alias = "comp_handler")]
    pub fn notify(&self) {
        // SAFETY: The CQ is live by the invariant of `EventTarget`, and its handler expects this
        // call.
        self.0.with(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }
}

/// Raises events on a device. Pass it in [`Config::events`](crate::Config::events).
///
/// It is separate from the registration because a driver requests its IRQs first.
#[derive(Clone)]
pub struct DeviceEvents(EventTarget<bindings::ib_device>);

impl DeviceEvents {
    /// Creates a handle that has no device yet.
    pub fn new() -> Result<Self> {
        EventTarget::new().map(Self)
    }

    /// Sets the device that gets the events, or fails with `EBUSY` if there already is one.
    ///
    /// # Safety
    ///
    /// `ibdev` must be a device of this crate, and stay registered until the guard is dropped.
    pub(crate) unsafe fn subscribe(
        &self,
        ibdev: *mut bindings::ib_device,
    ) -> Result<EventGuard<bindings::ib_device>> {
        // SAFETY: By the safety requirements the device stays registered, and so ready for events,
        // until the guard is dropped.
        unsafe { self.0.subscribe(ibdev) }
    }

    /// Queues `IB_EVENT_DEVICE_FATAL` for every consumer of the device.
    #[doc(alias("ib_dispatch_event", "IB_EVENT_DEVICE_FATAL"))]
    pub fn fatal(&self) {
        self.0.with(|device| {
            // SAFETY: `subscribe` takes only a device of this crate, which stays registered while
            // the target is locked.
            unsafe { Counters::of(device) }.port_events.device_failed();
            let event = bindings::ib_event {
                device,
                event: bindings::IB_EVENT_DEVICE_FATAL,
                ..Default::default()
            };
            // SAFETY: The device is registered, and the core copies the event.
            unsafe { bindings::ib_dispatch_event(&event) }
        });
    }
}
