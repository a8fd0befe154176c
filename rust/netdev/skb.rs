// SPDX-License-Identifier: GPL-2.0

//! Owned socket buffers.
//!
//! Drivers see an skb only as a [`Packet`](crate::tx::Packet).
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use crate::bindings;
use core::{
    mem::ManuallyDrop,
    ptr::NonNull, //
};

/// An owned skb. Dropping it frees it as a dropped packet, in any context.
///
/// # Invariants
///
/// The pointer is to a valid skb that has no other owner.
#[doc(alias("sk_buff", "dev_kfree_skb_any"))]
pub(crate) struct Skb(NonNull<bindings::sk_buff>);

// SAFETY: Any thread may use and free an skb that it owns.
unsafe impl Send for Skb {}

// SAFETY: A shared reference allows only reads of the skb.
unsafe impl Sync for Skb {}

impl Skb {
    /// # Safety
    ///
    /// `raw` must be null, or a valid skb whose only owner transfers it to the result.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Option<Self> {
        // INVARIANT: By the safety requirements, a non-null `raw` is valid and now ours.
        NonNull::new(raw).map(Self)
    }

    pub(crate) fn raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    pub(crate) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).raw()
    }

    /// Frees an skb that was sent, so that drop monitors do not report it.
    #[doc(alias = "dev_consume_skb_any")]
    pub(crate) fn consume(self) {
        // SAFETY: We own the skb, by the type invariant, and give it up.
        unsafe { bindings::dev_consume_skb_any(self.into_raw()) }
    }
}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: We own the skb, by the type invariant.
        unsafe { bindings::dev_kfree_skb_any(self.raw()) }
    }
}
