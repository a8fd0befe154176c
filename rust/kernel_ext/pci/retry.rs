// SPDX-License-Identifier: GPL-2.0

//! Probing a device again some time after its probe has failed.
//!
//! The driver core makes a system sleep wait for a probe in progress, and defers a later probe.

use crate::{
    bindings,
    global::Global,
    raw_device, //
};
use kernel::{
    pci,
    prelude::*,
    sync::aref::ARef,
    time::{
        msecs_to_jiffies,
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    }, //
};

struct Entry {
    pdev: ARef<pci::Device>,
    failed: Instant<Monotonic>,
    delay: Msecs,
}

impl Entry {
    fn remaining(&self) -> Msecs {
        let left = Delta::from_millis(self.delay.into()) - self.failed.elapsed();
        left.as_millis().try_into().unwrap_or(0)
    }
}

/// The devices that this module's drivers have failed to probe.
static WAITING: Global<KVec<Entry>> = Global::new(KVec::new());

/// Has `pdev` offered to the drivers again after `delay`. Only a probe may call this.
pub(super) fn schedule(pdev: &pci::Device, delay: Msecs) -> Result {
    let entry = Entry {
        pdev: pdev.into(),
        failed: Instant::now(),
        delay,
    };
    WAITING.with(|waiting| waiting.push(entry, GFP_KERNEL))?;
    // SAFETY: The work is initialised, and `cancel_all` ends it after the last probe.
    unsafe { bindings::queue_long_work(bindings::retry_work(), 0, true) };
    Ok(())
}

/// Forgets `pdev`, which is being probed anyway.
pub(super) fn cancel(pdev: &pci::Device) {
    WAITING.with(|waiting| waiting.retain(|entry| !core::ptr::eq(&*entry.pdev, pdev)));
}

/// Forgets all devices. It must follow the unregistering of each driver.
pub(super) fn cancel_all() {
    // SAFETY: The work is initialised, and never unregisters a driver.
    unsafe { bindings::cancel_delayed_work_sync(bindings::retry_work()) };
    WAITING.with(|waiting| *waiting = KVec::new());
}

/// The function of `retry_work`.
#[no_mangle]
extern "C" fn rdma_rs_retry_probes(_: *mut bindings::work_struct) {
    let due = WAITING.with(|waiting| {
        let index = waiting.iter().position(|entry| entry.remaining() == 0)?;
        waiting.remove(index).ok()
    });
    if let Some(entry) = due {
        // SAFETY: We hold a reference to the device, and not its lock. The core passes over one
        // that has been removed or has a driver, and logs a failure.
        let _ = unsafe { bindings::device_attach(raw_device(entry.pdev.as_ref()).cast()) };
    }
    if let Some(delay) = WAITING.with(|waiting| waiting.iter().map(Entry::remaining).min()) {
        // SAFETY: The work is initialised, and cancelling it also ends this repetition.
        unsafe {
            bindings::queue_long_work(bindings::retry_work(), msecs_to_jiffies(delay), false)
        };
    }
}
