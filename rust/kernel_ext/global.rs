// SPDX-License-Identifier: GPL-2.0

//! State of a whole module, which needs no initialisation when that is loaded.

use crate::bindings;
use core::cell::UnsafeCell;
use kernel::sync::Mutex;

/// A `static` value. All of a module's share one mutex.
pub(crate) struct Global<T>(UnsafeCell<T>);

// SAFETY: Only `with` reaches the value, under a lock.
unsafe impl<T: Send> Sync for Global<T> {}

impl<T> Global<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// Runs `body`, which must use no other `Global`, with the lock held.
    pub(crate) fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: The helper returns an initialised static mutex.
        let _guard = unsafe { Mutex::<()>::from_raw(bindings::global_lock()) }.lock();
        // SAFETY: The lock is held.
        body(unsafe { &mut *self.0.get() })
    }
}
