// SPDX-License-Identifier: GPL-2.0

//! Netlink extended acknowledgements, which tell user space why a request failed.
//!
//! C header: [`include/linux/netlink.h`](srctree/include/linux/netlink.h)

use crate::bindings;
use core::marker::PhantomData;
use kernel::prelude::*;

/// The extended ACK of the current request. It is valid only during the callback that receives it.
///
/// # Invariants
///
/// The pointer is null, as for an ioctl, or points to a `struct netlink_ext_ack` that is valid for
/// `'a`.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::ExtAck;
///
/// fn check_usecs(usecs: u32, extack: &ExtAck<'_>) -> Result {
///     if usecs > 1023 {
///         return Err(extack.set_msg(EINVAL, c"the delay must be at most 1023 us"));
///     }
///     Ok(())
/// }
/// ```
#[doc(alias = "netlink_ext_ack")]
pub struct ExtAck<'a>(*mut bindings::netlink_ext_ack, PhantomData<&'a ()>);

impl ExtAck<'_> {
    /// # Safety
    ///
    /// `raw` must be null, or valid for the current callback. The result must not outlive that
    /// callback.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::netlink_ext_ack) -> Self {
        // INVARIANT: By the safety requirements, `raw` is null or outlives the result.
        Self(raw, PhantomData)
    }

    /// Sets the error message, and returns `error` for the caller to propagate.
    #[doc(alias = "NL_SET_ERR_MSG")]
    pub fn set_msg(&self, error: Error, text: &'static CStr) -> Error {
        // SAFETY: The pointer is null or valid, by the type invariant, and the text is static.
        unsafe { bindings::set_extack(self.0, text.as_char_ptr()) };
        error
    }
}
