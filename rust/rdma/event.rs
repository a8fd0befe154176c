// SPDX-License-Identifier: GPL-2.0

//! Telling consumers about completions and asynchronous events.
//!
//! The handles here may be cloned, kept for any time and used in any context. One does nothing
//! once its object is gone, and destroying the object waits for a notification in progress.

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

/// Lockdep wants one address for a class's name, and generic code has a literal in each crate.
static LOCK_NAME: &CStr = c"rdma_link";

/// A pointer to a core object, which is used only under the lock of its [`EventTarget`].
struct ObjectPtr<C>(NonNull<C>);

// SAFETY: The core lets any thread raise events on its objects.
unsafe impl<C> Send for ObjectPtr<C> {}

/// A revocable reference to a core object. Its lock also keeps handlers from overlapping, as the
/// core requires.
///
/// # Invariants
///
/// A target that is present is a live object on which events may be raised.
pub(crate) struct EventTarget<C>(Arc<SpinLockIrq<Option<ObjectPtr<C>>>>);

impl<C> Clone for EventTarget<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> EventTarget<C> {
    fn new() -> Result<Self> {
        // INVARIANT: There is no target.
        Arc::pin_init(
            SpinLockIrq::new(None, LOCK_NAME, kernel::static_lock_class!()),
            GFP_KERNEL,
        )
        .map(Self)
    }

    /// Points the link at `object`, or gives `EBUSY` if it points elsewhere.
    ///
    /// # Safety
    ///
    /// `object` must be ready for events until the event_guard is dropped.
    unsafe fn subscribe(&self, object: *mut C) -> Result<EventGuard<C>> {
        let mut target = self.0.lock();
        if target.is_some() {
            return Err(EBUSY);
        }
        // INVARIANT: The caller vouches for the object until the target is cleared.
        *target = NonNull::new(object).map(ObjectPtr);
        Ok(EventGuard(self.clone()))
    }

    fn with(&self, notify: impl FnOnce(*mut C)) {
        if let Some(target) = &*self.0.lock() {
            notify(target.0.as_ptr());
        }
    }
}

/// Cuts a [`EventTarget`] when dropped.
pub(crate) struct EventGuard<C>(EventTarget<C>);

impl<C> EventGuard<C> {
    /// Returns the link of the event_guard in `slot`, which is first made, idle, if need be.
    pub(crate) fn target(slot: &Cell<Option<Self>>) -> Result<EventTarget<C>> {
        let this = match slot.take() {
            Some(this) => this,
            None => Self(EventTarget::new()?),
        };
        let target = this.0.clone();
        slot.set(Some(this));
        Ok(target)
    }

    /// Points the link at `object`.
    ///
    /// # Safety
    ///
    /// `object` must be ready for events until the event_guard is cancelled or dropped.
    pub(crate) unsafe fn activate(&self, object: *mut C) {
        // INVARIANT: The caller vouches for the object until the target is cleared.
        *self.0 .0.lock() = NonNull::new(object).map(ObjectPtr);
    }

    pub(crate) fn revoke(&self) {
        *self.0 .0.lock() = None;
    }
}

impl<C> Drop for EventGuard<C> {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// Raises asynchronous events on a QP, once it has been modified.
///
/// # Invariants
///
/// `count_fatal` may be called on the target of `link`.
#[derive(Clone)]
pub struct QpNotifier {
    pub(crate) target: EventTarget<bindings::ib_qp>,
    pub(crate) count_fatal: unsafe fn(*mut bindings::ib_qp),
}

impl QpNotifier {
    /// Tells the QP's consumer that it has failed and is in the error state.
    pub fn fatal(&self) {
        // SAFETY: The QP is live, by the link's invariant, and its handler expects this call.
        // The function suits the QP, by the type invariant.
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

/// Raises completion events on a CQ, once a QP has been created on it.
#[derive(Clone)]
pub struct CqNotifier(pub(crate) EventTarget<bindings::ib_cq>);

impl CqNotifier {
    /// Tells the CQ's consumer that a completion has arrived.
    pub fn notify(&self) {
        // SAFETY: The CQ is live, by the link's invariant, and its handler expects this call.
        self.0.with(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }
}

/// Raises events on the device whose [`Config`](crate::Config) it was put in.
///
/// It exists apart from the registration because interrupt handlers are set up before that.
#[derive(Clone)]
pub struct DeviceEvents(EventTarget<bindings::ib_device>);

impl DeviceEvents {
    /// Creates a handle that has no device yet.
    pub fn new() -> Result<Self> {
        EventTarget::new().map(Self)
    }

    /// # Safety
    ///
    /// `ibdev` must be a device of this crate, and stay registered until the event_guard is dropped.
    pub(crate) unsafe fn subscribe(
        &self,
        ibdev: *mut bindings::ib_device,
    ) -> Result<EventGuard<bindings::ib_device>> {
        // SAFETY: A registered device is ready for events.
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
