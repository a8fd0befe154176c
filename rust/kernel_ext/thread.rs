// SPDX-License-Identifier: GPL-2.0

//! Threads for work that outlasts a device's binding.

use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// Runs `body` on a new thread, which keeps this module loaded.
///
/// Gives `ENODEV` while the module is being loaded or unloaded.
pub(crate) fn spawn<F: FnOnce() + Send + 'static>(body: F) -> Result {
    /// # Safety
    ///
    /// `data` must come from `into_raw` on a `KBox<F>`, and be passed only once.
    unsafe extern "C" fn run<F: FnOnce()>(data: *mut c_void) {
        // SAFETY: The caller vouches for it.
        KBox::into_inner(unsafe { KBox::<F>::from_raw(data.cast()) })();
    }

    let data = KBox::into_raw(KBox::new(body, GFP_KERNEL)?);
    // SAFETY: On success the helper passes `data` to `run` once.
    to_result(unsafe { bindings::spawn(Some(run::<F>), data.cast()) }).inspect_err(|_| {
        // SAFETY: On failure it does not pass it on.
        drop(unsafe { KBox::from_raw(data) });
    })
}

/// Sleeps for so many seconds.
pub(crate) fn pause(seconds: u32) {
    (0..seconds).for_each(|_| fsleep(Delta::from_secs(1)));
}

/// Runs `body` while no suspend is under way.
pub(crate) fn while_awake<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: The function has no requirements.
    let flags = unsafe { bindings::lock_system_sleep() };
    let result = body();
    // SAFETY: This thread took the lock above.
    unsafe { bindings::unlock_system_sleep(flags) };
    result
}
