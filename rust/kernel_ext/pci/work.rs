// SPDX-License-Identifier: GPL-2.0

//! A work item that runs under the device lock, such as a health check that may reset the device.
//!
//! It never runs at the same time as a probe, an unbind or a power management callback, and does
//! not run while the system is suspended.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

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

/// The delay before another attempt, if the device lock is taken.
const RETRY: Msecs = 20;

type Task = KBox<dyn FnMut(&pci::Device<Bound>) -> Option<Msecs> + Send>;

/// # Invariants
///
/// `work` is initialised. While `work` is enabled, the device has not finished unbinding, and only
/// the running work accesses `task`.
#[repr(C)]
struct Shared {
    work: Opaque<bindings::delayed_work>,
    pdev: ARef<pci::Device>,
    task: UnsafeCell<Option<Task>>,
}

// SAFETY: No field is tied to a thread.
unsafe impl Send for Shared {}

// SAFETY: Any thread may queue `work`, and by the type invariant one thread at a time uses `task`.
unsafe impl Sync for Shared {}

impl Shared {
    /// # Safety
    ///
    /// Must be called by a work queue, as the work of a `Shared`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: `work` is at the start of a `Shared`, which `Owner` keeps alive until the work is
        // disabled.
        let this = unsafe { &*work.cast::<Self>() };
        let pdev = raw(&this.pdev);
        // Waiting for the lock would deadlock with an unbind, which waits for this work.
        // SAFETY: We hold a reference to the device. By the type invariant it has not finished
        // unbinding, and probe and unbind hold the device lock throughout, so it is bound while we
        // hold that lock. Only this work accesses `task`.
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
        // SAFETY: The work is initialised. Once it is disabled, nothing else accesses `task`.
        unsafe {
            bindings::disable_delayed_work_sync(self.0.work.get());
            *self.0.task.get() = None;
        }
    }
}

/// A delayed work item for a bound PCI device. Its task runs in process context, and may sleep.
///
/// Dropping this waits for a run in progress. If this is leaked, the work ends at unbind.
///
/// # Examples
///
/// ```
/// use kernel::{device::Bound, pci, prelude::*};
/// use kernel_ext::pci::DeviceWork;
///
/// fn start_health_check(pdev: &pci::Device<Bound>) -> Result<DeviceWork> {
///     let work = DeviceWork::new(pdev, |pdev| {
///         dev_dbg!(pdev, "checking the device\n");
///         // Run again in a second.
///         Some(1000)
///     })?;
///     work.handle().schedule();
///     Ok(work)
/// }
/// ```
#[doc(alias = "delayed_work")]
pub struct DeviceWork {
    handle: WorkHandle,
    _owner: Devres<Owner>,
}

impl DeviceWork {
    /// Creates work that is idle until it is scheduled. `task` returns the delay to its next run.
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

    /// Returns a handle that schedules the work.
    pub fn handle(&self) -> &WorkHandle {
        &self.handle
    }
}

/// Schedules a [`DeviceWork`]. The handle may outlive the work, and then does nothing.
#[derive(Clone)]
pub struct WorkHandle(Arc<Shared>);

impl WorkHandle {
    /// Queues the work with no delay. May be called in any context.
    #[doc(alias = "mod_delayed_work")]
    pub fn schedule(&self) {
        // SAFETY: The work is initialised, by the type invariant, and is not queued if disabled.
        unsafe { bindings::queue_long_work(self.0.work.get(), 0, true) }
    }
}
