// SPDX-License-Identifier: GPL-2.0

//! Use of the DMA API by code that has no `&Device<Bound>`, such as a drop or a NAPI poll.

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
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        srcu::new_srcu,
        Arc,
        Mutex,
        Srcu, //
    }, //
};

/// A device to allocate and map DMA memory for. It may be cloned, and may outlive the binding.
///
/// The driver core tears a device's DMA ops down after unbinding it. Unbinding therefore waits for
/// the calls of [`Self::with`] that are in progress, and later calls fail.
///
/// Dropping the last clone may sleep.
#[derive(Clone)]
pub struct DmaDevice(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    revoker: Devres<Revoker>,
}

#[pin_data]
struct State {
    /// Set at unbind.
    revoked: AtomicFlag,
    /// Its readers are the calls of [`DmaDevice::with`].
    #[pin]
    users: Srcu,
    /// The value of each [`DmaResource`], by its address.
    #[pin]
    resources: Mutex<RBTree<usize, KBox<dyn Send>>>,
}

/// Dropped at unbind, or with the last clone of the [`DmaDevice`].
struct Revoker(Arc<State>);

impl Drop for Revoker {
    fn drop(&mut self) {
        self.0.revoked.store(true, Relaxed);
        self.0.users.synchronize_expedited();
        *self.0.resources.lock() = RBTree::new();
    }
}

/// Owns a value that must be dropped while the device still has its DMA ops, such as a page pool.
///
/// The value is dropped with the `DmaResource`, or else at unbind, after the last call of
/// [`DmaDevice::with`]. Dropping a `DmaResource` may sleep.
pub struct DmaResource {
    state: Arc<State>,
    key: usize,
}

impl Drop for DmaResource {
    fn drop(&mut self) {
        // Drop the value under the lock, so that a concurrent unbind waits for it.
        let mut resources = self.state.resources.lock();
        drop(resources.remove_node(&self.key));
    }
}

impl DmaDevice {
    /// Wraps `dev`, or fails with `EINVAL` if its bus does no DMA. May sleep.
    pub fn new(dev: &Device<Bound>) -> Result<Self> {
        // SAFETY: The device is valid, and its bus set `dma_parms` before it could be bound.
        if unsafe { (*raw_device(dev).cast::<bindings::device>()).dma_parms }.is_null() {
            return Err(EINVAL);
        }
        let state = try_pin_init!(State {
            revoked: AtomicFlag::new(false),
            users <- new_srcu!(),
            resources <- new_mutex!(RBTree::new()),
        });
        let state = Arc::pin_init(state, GFP_KERNEL)?;
        let revoker = Devres::new(dev, Revoker(state.clone()))?;
        Ok(Self(Arc::new(Inner { state, revoker }, GFP_KERNEL)?))
    }

    /// Returns whether `other` is a clone of `self`.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Returns the device.
    pub fn device(&self) -> &Device {
        self.0.revoker.device()
    }

    /// Runs `create` as [`Self::with`] does, and takes ownership of its result. May sleep.
    ///
    /// The result must not own a [`DmaResource`] or a [`DmaDevice`]: its drop would deadlock.
    ///
    /// # Safety
    ///
    /// The code that drops a `T` must stay loaded for as long as the device is bound, because a
    /// value whose [`DmaResource`] is leaked is dropped at unbind.
    pub unsafe fn manage<T: Send + 'static>(
        &self,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<DmaResource> {
        self.with(|| {
            // The byte gives even a zero-sized value an address of its own.
            let value = KBox::new((create()?, 0u8), GFP_KERNEL)?;
            let (state, key) = (self.0.state.clone(), core::ptr::from_ref(&*value).addr());
            let node = RBTreeNode::new(key, value as KBox<dyn Send>, GFP_KERNEL)?;
            state.resources.lock().insert(node);
            Ok(DmaResource { state, key })
        })?
    }

    /// Runs `body` while the device has its DMA ops, or fails with `ENODEV` after unbind.
    ///
    /// May be called in any context but NMI. `body` may sleep if the caller may.
    pub fn with<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let state = &self.0.state;
        let _reader = state.users.read_lock();
        (!state.revoked.load(Relaxed)).then(body).ok_or(ENODEV)
    }
}
