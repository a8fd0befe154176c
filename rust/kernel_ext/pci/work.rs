// SPDX-License-Identifier: GPL-2.0

//! Work on a bound device, outside the bus's callbacks but never at the same time as one.

use super::raw;
use crate::bindings;
use core::cell::UnsafeCell;
use kernel::{
    device::Bound,
    devres::Devres,
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
    time::{
        msecs_to_jiffies,
        Msecs, //
    },
    types::Opaque, //
};

/// How soon to try again while the bus has the device locked.
const RETRY: Msecs = 20;

type Task = KBox<dyn FnMut(&pci::Device<Bound>) -> Option<Msecs> + Send>;

/// # Invariants
///
/// `work` is initialised. While it is enabled the device has not finished unbinding, and `task`
/// belongs to whoever runs it.
#[repr(C)]
struct Shared {
    work: Opaque<bindings::delayed_work>,
    pdev: ARef<pci::Device>,
    task: UnsafeCell<Option<Task>>,
}

// SAFETY: Nothing in it is tied to a thread.
unsafe impl Send for Shared {}

// SAFETY: Any thread may queue `work`, and by the type invariant one at a time uses `task`.
unsafe impl Sync for Shared {}

impl Shared {
    /// # Safety
    ///
    /// Must be called by a work queue, as the work of a `Shared`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: The work starts the first field of a `Shared`, which `Owner` keeps until the work
        // is disabled.
        let this = unsafe { &*work.cast::<Self>() };
        let pdev = raw(&this.pdev);
        // Waiting for the lock would deadlock with an unbind, which waits for this work.
        // SAFETY: We hold a reference to the device. Probe and unbind hold its lock throughout, so
        // with the lock it is bound, by the type invariant. `task` is ours while the work runs.
        unsafe {
            let mut next = Some(RETRY);
            if bindings::pci_dev_trylock_driver(pdev) {
                next = (*this.task.get())
                    .as_mut()
                    .and_then(|task| task(&*pdev.cast()));
                bindings::pci_dev_unlock_driver(pdev);
            }
            if let Some(delay) = next {
                bindings::queue_long_work(this.work.get(), msecs_to_jiffies(delay), false);
            }
        }
    }
}

struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: The work is initialised. Once it is disabled for good, `task` is ours.
        unsafe {
            bindings::disable_delayed_work_sync(self.0.work.get());
            *self.0.task.get() = None;
        }
    }
}

/// A task that runs with the device locked, and not while the system is suspended.
///
/// Dropping it waits for a run in progress. One that is leaked ends when the device is unbound.
pub struct DeviceWork {
    handle: WorkHandle,
    _owner: Devres<Owner>,
}

impl DeviceWork {
    /// Creates a service that is idle until it is triggered. `task` returns when to run next.
    pub fn new(
        pdev: &pci::Device<Bound>,
        task: impl FnMut(&pci::Device<Bound>) -> Option<Msecs> + Send + 'static,
    ) -> Result<Self> {
        let shared = Shared {
            work: Opaque::zeroed(),
            pdev: pdev.into(),
            task: UnsafeCell::new(Some(KBox::new(task, GFP_KERNEL)?)),
        };
        let shared = Arc::new(shared, GFP_KERNEL)?;
        // INVARIANT: The work is initialised here, and `Devres` disables it before unbinding ends.
        // SAFETY: The work is on the heap, and not yet shared.
        unsafe { bindings::init_delayed_work(shared.work.get(), Some(Shared::run)) };
        Ok(Self {
            handle: WorkHandle(shared.clone()),
            _owner: Devres::new(pdev.as_ref(), Owner(shared))?,
        })
    }

    /// Returns a handle that runs the task.
    pub fn handle(&self) -> &WorkHandle {
        &self.handle
    }
}

/// A way to run a [`DeviceWork`]. It may be kept for any time, and does nothing once that has ended.
#[derive(Clone)]
pub struct WorkHandle(Arc<Shared>);

impl WorkHandle {
    /// Has the task run soon. May be called in any context.
    pub fn schedule(&self) {
        // SAFETY: The work is initialised, by the type invariant, and is not queued if disabled.
        unsafe { bindings::queue_long_work(self.0.work.get(), 0, true) }
    }
}
