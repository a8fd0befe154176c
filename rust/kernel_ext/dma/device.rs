// SPDX-License-Identifier: GPL-2.0

//! Knowing, at any time, whether the DMA API may still be used on a device.

use crate::{
    bindings,
    raw_device, //
};
use kernel::{
    device::{
        Bound,
        Device, //
    },
    devres::Devres,
    prelude::*,
    sync::{
        new_condvar,
        new_spinlock_irq,
        Arc,
        CondVar,
        SpinLockIrq, //
    }, //
};

/// A device to map memory for. The handle may be cloned, and kept for any time.
///
/// The driver core tears a device's DMA set-up down after unbinding it, so unbinding closes the
/// handle first. Dropping the last clone may sleep.
#[derive(Clone)]
pub struct DmaDevice(Arc<Shared>);

struct Shared {
    gate: Arc<Gate>,
    closer: Devres<Closer>,
}

struct Users {
    open: bool,
    inside: usize,
}

#[pin_data]
struct Gate {
    #[pin]
    users: SpinLockIrq<Users>,
    #[pin]
    emptied: CondVar,
}

struct Closer(Arc<Gate>);

impl Drop for Closer {
    fn drop(&mut self) {
        let mut users = self.0.users.lock();
        users.open = false;
        while users.inside != 0 {
            self.0.emptied.wait(&mut users);
        }
    }
}

impl DmaDevice {
    /// Creates a handle, or gives `EINVAL` for a device whose bus does no DMA.
    pub fn new(dev: &Device<Bound>) -> Result<Self> {
        // SAFETY: The device is valid, and its bus set the field before it could be bound.
        if unsafe { (*raw_device(dev).cast::<bindings::device>()).dma_parms }.is_null() {
            return Err(EINVAL);
        }
        let gate = pin_init!(Gate {
            users <- new_spinlock_irq!(Users { open: true, inside: 0 }),
            emptied <- new_condvar!(),
        });
        let gate = Arc::pin_init(gate, GFP_KERNEL)?;
        let closer = Devres::new(dev, Closer(gate.clone()))?;
        Ok(Self(Arc::new(Shared { gate, closer }, GFP_KERNEL)?))
    }

    /// Returns the device.
    pub fn device(&self) -> &Device {
        self.0.closer.device()
    }

    /// Runs `body` with the device's DMA set-up in place, or gives `ENODEV` after unbind.
    ///
    /// Calls may overlap, and `body` may sleep if the caller may.
    pub fn with<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let gate = &self.0.gate;
        {
            let mut users = gate.users.lock();
            if !users.open {
                return Err(ENODEV);
            }
            users.inside += 1;
        }
        let result = body();
        let mut users = gate.users.lock();
        users.inside -= 1;
        if !users.open {
            gate.emptied.notify_all();
        }
        Ok(result)
    }
}
