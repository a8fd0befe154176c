// SPDX-License-Identifier: GPL-2.0

//! Rate-limited device messages.
//!
//! C header: [`include/linux/ratelimit.h`](srctree/include/linux/ratelimit.h)

use crate::bindings;
use kernel::{
    device::Device,
    fmt,
    prelude::*,
    sync::aref::ARef,
    types::Opaque, //
};

/// Prints the errors that a device or a user can cause at will, under one rate limit.
///
/// # Invariants
///
/// `limit` is initialised.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel_ext::ratelimit::RatelimitedLog;
///
/// fn bad_cqe(log: &RatelimitedLog, cqn: u32) {
///     log.error(fmt!("invalid CQE on CQ {}\n", cqn));
/// }
/// ```
#[doc(alias = "ratelimit_state")]
#[pin_data]
pub struct RatelimitedLog {
    dev: ARef<Device>,
    #[pin]
    limit: Opaque<bindings::ratelimit_state>,
}

// SAFETY: Neither field is tied to a thread.
unsafe impl Send for RatelimitedLog {}

// SAFETY: `Device` is `Sync`, and the rate limit does its own locking.
unsafe impl Sync for RatelimitedLog {}

impl RatelimitedLog {
    /// Creates a log for `dev`, with the kernel's default limit.
    pub fn new(dev: ARef<Device>) -> impl PinInit<Self> {
        // INVARIANT: `ratelimit_default_init` initialises `limit`.
        pin_init!(Self {
            dev,
            // SAFETY: `slot` is valid for writes and pinned.
            limit <- Opaque::ffi_init(|slot| unsafe { bindings::ratelimit_default_init(slot) }),
        })
    }

    /// Prints an error, unless the rate limit is exceeded. May be called in any context.
    #[doc(alias = "dev_err_ratelimited")]
    pub fn error(&self, message: fmt::Arguments<'_>) {
        // SAFETY: `limit` is initialised, by the type invariant, and the name is a C string.
        if unsafe { bindings::___ratelimit(self.limit.get(), self.dev.name().as_char_ptr()) } != 0 {
            self.dev.pr_err(message);
        }
    }
}
