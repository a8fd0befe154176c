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
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        new_condvar,
        new_mutex,
        new_spinlock_irq,
        Arc,
        CondVar,
        Mutex,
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

/// The terms of [`Gate::state`].
const CLOSED: usize = 1;
const USER: usize = 2;

#[pin_data]
struct Gate {
    /// A `USER` for each call of [`DmaDevice::with`] in progress, and `CLOSED` from the unbind on.
    state: Atomic<usize>,
    /// Orders the last user's wake-up after the closer's look at `state`.
    #[pin]
    closing: SpinLockIrq<()>,
    #[pin]
    emptied: CondVar,
    /// The value of each [`DmaResource`], by its address.
    #[pin]
    leased: Mutex<RBTree<usize, KBox<dyn Send>>>,
}

impl Gate {
    #[inline]
    fn leave(&self) {
        if self.state.fetch_sub(USER, Release) == CLOSED + USER {
            let _guard = self.closing.lock();
            self.emptied.notify_all();
        }
    }
}

struct Closer(Arc<Gate>);

impl Drop for Closer {
    fn drop(&mut self) {
        // A gate has one closer.
        self.0.state.add(CLOSED, Relaxed);
        let mut guard = self.0.closing.lock();
        while self.0.state.load(Acquire) != CLOSED {
            self.0.emptied.wait(&mut guard);
        }
        drop(guard);
        *self.0.leased.lock() = RBTree::new();
    }
}

/// Keeps a value that must be dropped while DMA is set up. Dropping it may sleep.
///
/// The value goes with the lease, or else at unbind, after the last call of [`DmaDevice::with`].
pub struct DmaResource {
    gate: Arc<Gate>,
    key: usize,
}

impl Drop for DmaResource {
    fn drop(&mut self) {
        // Unbinding waits for the lock, so the value is dropped under it.
        let mut leased = self.gate.leased.lock();
        drop(leased.remove_node(&self.key));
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
            state: Atomic::new(0),
            closing <- new_spinlock_irq!(()),
            emptied <- new_condvar!(),
            leased <- new_mutex!(RBTree::new()),
        });
        let gate = Arc::pin_init(gate, GFP_KERNEL)?;
        let closer = Devres::new(dev, Closer(gate.clone()))?;
        Ok(Self(Arc::new(Shared { gate, closer }, GFP_KERNEL)?))
    }

    /// Returns the device.
    pub fn device(&self) -> &Device {
        self.0.closer.device()
    }

    /// Takes over what `make` returns, which must lead to no lease and no [`DmaDevice`].
    ///
    /// DMA is set up in `make`. Any module but the handle's own gets `EINVAL`, as it could be
    /// unloaded before the value is dropped.
    pub fn manage<T: Send + 'static>(
        &self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<DmaResource> {
        self.with(|| {
            // The byte gives even an empty value an address of its own.
            let value = KBox::new((make()?, 0u8), GFP_KERNEL)?;
            let (gate, key) = (self.0.gate.clone(), core::ptr::from_ref(&*value).addr());
            let node = RBTreeNode::new(key, value as KBox<dyn Send>, GFP_KERNEL)?;
            gate.leased.lock().insert(node);
            Ok(DmaResource { gate, key })
        })?
    }

    /// Runs `body` with the device's DMA set-up in place, or gives `ENODEV` after unbind.
    ///
    /// Calls may overlap, and `body` may sleep if the caller may.
    pub fn with<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let gate = &self.0.gate;
        let open = gate.state.fetch_add(USER, Acquire) & CLOSED == 0;
        let result = open.then(body).ok_or(ENODEV);
        gate.leave();
        result
    }
}
