// SPDX-License-Identifier: GPL-2.0

//! Completions that can be reused, and waited for with a timeout.
//!
//! The `kernel` crate's [`Completion`](kernel::sync::Completion) completes only once, and has no
//! timeout.
//!
//! C header: [`include/linux/completion.h`](srctree/include/linux/completion.h)

use crate::bindings;
use kernel::{
    prelude::*,
    time::{
        msecs_to_jiffies,
        Delta, //
    },
    types::Opaque, //
};

/// A `struct completion`. Each [`Self::complete`] ends one [`Self::wait_timeout`], now or later.
///
/// # Invariants
///
/// `inner` is initialised.
///
/// # Examples
///
/// ```
/// use kernel::{prelude::*, time::Delta};
/// use kernel_ext::completion::TimedCompletion;
///
/// /// The interrupt handler calls `done.complete()`.
/// fn run_command(done: &TimedCompletion, ring_doorbell: impl FnOnce()) -> Result {
///     done.reinit();
///     ring_doorbell();
///     done.wait_timeout(Delta::from_secs(1)).then_some(()).ok_or(ETIMEDOUT)
/// }
/// ```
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
    /// Creates a completion that is not done.
    #[doc(alias = "init_completion")]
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

    /// Discards the completions that no wait has consumed. May be called in any context.
    #[doc(alias = "reinit_completion")]
    pub fn reinit(&self) {
        // SAFETY: `inner` is initialised, by the type invariant.
        while unsafe { bindings::try_wait_for_completion(self.inner.get()) } {}
    }

    /// Sleeps uninterruptibly until [`Self::complete`], or returns `false` after `timeout`.
    #[doc(alias = "wait_for_completion_timeout")]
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
