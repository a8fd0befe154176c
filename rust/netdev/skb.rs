// SPDX-License-Identifier: GPL-2.0

//! Ownership of a `struct sk_buff`.

use crate::bindings;
use core::{
    mem::ManuallyDrop,
    ptr::NonNull, //
};

/// A socket buffer. Dropping it counts as dropping a packet, and may be done in any context.
///
/// # Invariants
///
/// The pointer is to a valid buffer that has no other owner.
pub(crate) struct Skb(NonNull<bindings::sk_buff>);

// SAFETY: Any thread may use and free a buffer that it owns.
unsafe impl Send for Skb {}

// SAFETY: The buffer is only read through a shared reference.
unsafe impl Sync for Skb {}

impl Skb {
    /// # Safety
    ///
    /// `raw` must be null, or a valid buffer whose only owner gives it up.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Option<Self> {
        // INVARIANT: The caller vouches for the buffer.
        NonNull::new(raw).map(Self)
    }

    pub(crate) fn raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    pub(crate) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).raw()
    }

    /// Frees a buffer that has served its purpose.
    pub(crate) fn consume(self) {
        // SAFETY: We own the buffer, by the type invariant, and give it up.
        unsafe { bindings::dev_consume_skb_any(self.into_raw()) }
    }
}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: We own the buffer, by the type invariant.
        unsafe { bindings::dev_kfree_skb_any(self.raw()) }
    }
}
