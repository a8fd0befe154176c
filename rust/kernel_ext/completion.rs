// SPDX-License-Identifier: GPL-2.0

//! Timed waits that signals to the process do not interrupt.

use crate::bindings;
use kernel::{
    prelude::*,
    time::{
        msecs_to_jiffies,
        Delta, //
    },
    types::Opaque, //
};

/// A `struct completion` that can be used again and again, and waited for with a timeout.
///
/// Each [`complete`](Self::complete) ends one [`wait_timeout`](Self::wait_timeout), present or future.
///
/// # Invariants
///
/// `inner` is initialised.
#[pin_data]
pub struct TimedCompletion {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A completion is not tied to a thread.
unsafe impl Send for TimedCompletion {}

// SAFETY: A completion has its own lock.
unsafe impl Sync for TimedCompletion {}

impl TimedCompletion {
    /// Creates a signal that has not been raised.
    pub fn new() -> impl PinInit<Self> {
        // INVARIANT: `init_completion` initialises `inner`.
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes and pinned.
            inner <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    /// Wakes one waiter. May be called in any context.
    pub fn complete(&self) {
        // SAFETY: `inner` is initialised, by the type invariant.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Forgets the raises that no wait has taken. May be called in any context.
    pub fn reinit(&self) {
        // SAFETY: `inner` is initialised, by the type invariant.
        while unsafe { bindings::try_wait_for_completion(self.inner.get()) } {}
    }

    /// Sleeps until the signal is raised, and returns `false` if `timeout` passes first.
    #[must_use]
    pub fn wait_timeout(&self, timeout: Delta) -> bool {
        // `msecs_to_jiffies` takes anything above `i32::MAX` to mean for ever.
        let millis = timeout.as_millis_ceil().clamp(0, i32::MAX.into()) as u32;
        // SAFETY: `inner` is initialised, by the type invariant.
        unsafe {
            bindings::wait_for_completion_timeout(self.inner.get(), msecs_to_jiffies(millis)) != 0
        }
    }
}
