// SPDX-License-Identifier: GPL-2.0

//! Taking a device from its driver and giving it back, which resets all that the driver knows.

use crate::{
    bindings,
    raw_device,
    thread, //
};
use kernel::{
    error::to_result,
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex, //
    }, //
};

/// The seconds to wait before each probe, as a device may take a while to come back.
const PAUSES: [u32; 4] = [0, 1, 2, 4];

/// How many drivers of this module have been unregistered. Changes under [`registration_lock`].
static UNREGISTERED: Atomic<u64> = Atomic::new(0);

fn registration_lock() -> &'static Mutex<()> {
    // SAFETY: The helper returns an initialised static mutex.
    unsafe { Mutex::from_raw(bindings::registration_lock()) }
}

/// Runs `unregister` while no device is being bound again, and keeps that from happening later.
pub(super) fn exclude(unregister: impl FnOnce()) {
    let _guard = registration_lock().lock();
    unregister();
    UNREGISTERED.add(1, Relaxed);
}

/// The means to bind a device anew to the driver that is probing it.
///
/// # Invariants
///
/// `driver` is registered if `registration_lock` is held and `UNREGISTERED` equals `epoch`.
pub struct Rebinder {
    pdev: ARef<pci::Device>,
    driver: *const bindings::device_driver,
    epoch: u64,
    /// The address of the task that rebinds, once that runs.
    thread: Atomic<usize>,
    /// Set when any other task takes the device from the driver.
    unbound: AtomicFlag,
}

// SAFETY: The driver core takes the pointer from any thread, and nothing else uses it.
unsafe impl Send for Rebinder {}
// SAFETY: As above.
unsafe impl Sync for Rebinder {}

impl Rebinder {
    pub(super) fn new(probe: &super::Probe<'_, '_>) -> Self {
        let pdev = probe.device();
        // INVARIANT: Only `Adapter` makes a `Probe`, and it unregisters through `exclude`. That
        // waits for this probe before it counts.
        Self {
            pdev: pdev.into(),
            // SAFETY: The device is locked for its probe, and the field names the prober.
            driver: unsafe { (*super::raw(pdev)).dev.driver },
            epoch: UNREGISTERED.load(Relaxed),
            thread: Atomic::new(0),
            unbound: AtomicFlag::new(false),
        }
    }

    /// Keeps a rebind from undoing an unbind that someone asked for. Called by each unbind.
    pub(super) fn cancel(&self) {
        if current!().as_ptr().addr() != self.thread.load(Relaxed) {
            self.unbound.store(true, Relaxed);
        }
    }

    /// Rebinds on a thread of its own, as the unbind waits for the driver's work and interrupts.
    pub(super) fn start(this: &Arc<Self>) -> Result {
        let this = this.clone();
        thread::spawn(move || this.run())
    }

    /// Runs `action` while the driver is registered, and no suspend is under way.
    fn while_registered(&self, action: impl FnOnce() -> Result) -> Result {
        thread::while_awake(|| {
            let _guard = registration_lock().lock();
            if UNREGISTERED.load(Relaxed) != self.epoch {
                return Err(ENODEV);
            }
            action()
        })
    }

    fn run(&self) {
        let dev = raw_device(self.pdev.as_ref()).cast();
        self.thread.store(current!().as_ptr().addr(), Relaxed);
        // No exported function releases only a given driver. One that is bound in the instant
        // after this check loses the device.
        let release = || {
            if !self.unbound.load(Relaxed) {
                // SAFETY: We hold a reference to the device, and not its lock.
                unsafe { bindings::device_release_driver(dev) };
            }
            Ok(())
        };
        if self.while_registered(release).is_err() || self.unbound.load(Relaxed) {
            return;
        }
        // SAFETY: As above, and the driver is registered, by the type invariant.
        let attach = || to_result(unsafe { bindings::device_driver_attach(self.driver, dev) });
        for pause in PAUSES {
            thread::pause(pause);
            match self.while_registered(attach) {
                Ok(()) => return dev_info!(self.pdev, "the device has recovered\n"),
                // Someone else has given it a driver.
                // SAFETY: We hold a reference to the device.
                Err(EBUSY) if unsafe { bindings::device_has_driver(dev) } => return,
                Err(_) => {}
            }
        }
        dev_err!(
            self.pdev,
            "the device has not recovered, and has no driver now\n"
        );
    }
}
