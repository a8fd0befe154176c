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

/// A pointer to a core object, which is used only under the lock of its [`Link`].
struct Target<C>(NonNull<C>);

// SAFETY: The core lets any thread raise events on its objects.
unsafe impl<C> Send for Target<C> {}

/// A revocable reference to a core object. Its lock also keeps handlers from overlapping, as the
/// core requires.
///
/// # Invariants
///
/// A target that is present is a live object on which events may be raised.
pub(crate) struct Link<C>(Arc<SpinLockIrq<Option<Target<C>>>>);

impl<C> Clone for Link<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> Link<C> {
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
    /// `object` must be ready for events until the subscription is dropped.
    unsafe fn subscribe(&self, object: *mut C) -> Result<Subscription<C>> {
        let mut target = self.0.lock();
        if target.is_some() {
            return Err(EBUSY);
        }
        // INVARIANT: The caller vouches for the object until the target is cleared.
        *target = NonNull::new(object).map(Target);
        Ok(Subscription(self.clone()))
    }

    fn with(&self, notify: impl FnOnce(*mut C)) {
        if let Some(target) = &*self.0.lock() {
            notify(target.0.as_ptr());
        }
    }
}

/// Cuts a [`Link`] when dropped.
pub(crate) struct Subscription<C>(Link<C>);

impl<C> Subscription<C> {
    /// Returns the link of the subscription in `slot`, which is first made, idle, if need be.
    pub(crate) fn link(slot: &Cell<Option<Self>>) -> Result<Link<C>> {
        let this = match slot.take() {
            Some(this) => this,
            None => Self(Link::new()?),
        };
        let link = this.0.clone();
        slot.set(Some(this));
        Ok(link)
    }

    /// Points the link at `object`.
    ///
    /// # Safety
    ///
    /// `object` must be ready for events until the subscription is cancelled or dropped.
    pub(crate) unsafe fn activate(&self, object: *mut C) {
        // INVARIANT: The caller vouches for the object until the target is cleared.
        *self.0 .0.lock() = NonNull::new(object).map(Target);
    }

    pub(crate) fn cancel(&self) {
        *self.0 .0.lock() = None;
    }
}

impl<C> Drop for Subscription<C> {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Raises asynchronous events on a QP, once it has been modified.
///
/// # Invariants
///
/// `count_fatal` may be called on the target of `link`.
#[derive(Clone)]
pub struct QpNotifier {
    pub(crate) link: Link<bindings::ib_qp>,
    pub(crate) count_fatal: unsafe fn(*mut bindings::ib_qp),
}

impl QpNotifier {
    /// Tells the QP's consumer that it has failed and is in the error state.
    pub fn fatal(&self) {
        // SAFETY: The QP is live, by the link's invariant, and its handler expects this call.
        // The function suits the QP, by the type invariant.
        self.link.with(|qp| unsafe {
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
pub struct CqNotifier(pub(crate) Link<bindings::ib_cq>);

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

/// Something that has happened to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The device no longer works.
    Fatal,
    /// The port with this number has come up.
    PortActive(u32),
    /// The port with this number has gone down.
    PortError(u32),
}

/// Raises events on the device whose [`Config`](crate::Config) it was put in.
///
/// It exists apart from the registration because interrupt handlers are set up before that.
#[derive(Clone)]
pub struct DeviceEvents(Link<bindings::ib_device>);

impl DeviceEvents {
    /// Creates a handle that has no device yet.
    pub fn new() -> Result<Self> {
        Link::new().map(Self)
    }

    /// # Safety
    ///
    /// `ibdev` must be a device of this crate, and stay registered until the subscription is dropped.
    pub(crate) unsafe fn subscribe(
        &self,
        ibdev: *mut bindings::ib_device,
    ) -> Result<Subscription<bindings::ib_device>> {
        // SAFETY: A registered device is ready for events.
        unsafe { self.0.subscribe(ibdev) }
    }

    /// Queues `event` for every consumer. An event for a port that does not exist is dropped.
    pub fn raise(&self, event: DeviceEvent) {
        let (event, port) = match event {
            DeviceEvent::Fatal => (bindings::IB_EVENT_DEVICE_FATAL, None),
            DeviceEvent::PortActive(port) => (bindings::IB_EVENT_PORT_ACTIVE, Some(port)),
            DeviceEvent::PortError(port) => (bindings::IB_EVENT_PORT_ERR, Some(port)),
        };
        self.0.with(|device| {
            // SAFETY: The device is registered, by the link's invariant, so the count is fixed.
            let ports = 1..=unsafe { (*device).phys_port_cnt };
            if port.is_some_and(|port| !ports.contains(&port)) {
                return;
            }
            if event == bindings::IB_EVENT_DEVICE_FATAL {
                // SAFETY: The device is ours, and stays registered while the link is locked.
                unsafe { Counters::of(device) }.tallies.device_failed();
            }
            let mut raw = bindings::ib_event {
                device,
                event,
                ..Default::default()
            };
            raw.element.port_num = port.unwrap_or(0);
            // SAFETY: The event names a registered device and a port of it, and is copied.
            unsafe { bindings::ib_dispatch_event(&raw) }
        });
    }
}
