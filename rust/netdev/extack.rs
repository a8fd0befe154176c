// SPDX-License-Identifier: GPL-2.0

//! Telling user space why a request is refused.

use crate::bindings;
use core::marker::PhantomData;
use kernel::prelude::*;

/// Where the explanation of an error goes, if the request came over netlink.
///
/// # Invariants
///
/// The pointer is null, or to the extended acknowledgement of a request that lasts for `'a`.
pub struct ExtAck<'a>(*mut bindings::netlink_ext_ack, PhantomData<&'a ()>);

impl ExtAck<'_> {
    /// # Safety
    ///
    /// `raw` must be null, or lent to the current callback, which the result must not outlive.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::netlink_ext_ack) -> Self {
        // INVARIANT: The caller vouches for the pointer.
        Self(raw, PhantomData)
    }

    /// Explains `error`, and passes it on.
    pub fn set_msg(&self, error: Error, text: &'static CStr) -> Error {
        // SAFETY: The pointer is null or valid, by the type invariant, and the text is static.
        unsafe { bindings::set_extack(self.0, text.as_char_ptr()) };
        error
    }
}
