// SPDX-License-Identifier: GPL-2.0

//! The driver-specific request and response of a uverbs command.
//!
//! C header: [`include/rdma/uverbs_ioctl.h`](srctree/include/rdma/uverbs_ioctl.h)
//!
//! Every method accesses user memory, and so may sleep. A `&Udata` cannot leave the calling task.

use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque,
    uaccess::UserSlice, //
};
use zerocopy::Immutable;

/// The buffers that a provider passes to its driver with a verb.
///
/// Requests are copied in once, and responses have no padding that could leak kernel memory.
///
/// # Invariants
///
/// This is the `driver_udata` of a `struct uverbs_attr_bundle` that the current task owns. It is
/// that of a system call, or is empty while the core cleans up a context.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use core::mem::offset_of;
/// use rdma::Udata;
/// use rdma_bindings::uapi::{mana_ib_create_cq, mana_ib_create_cq_resp};
///
/// fn create_cq(udata: &Udata, create: impl Fn(u64) -> Result<u32>) -> Result {
///     // An old provider's request ends before `comp_mask`.
///     let req: mana_ib_create_cq = udata.read(offset_of!(mana_ib_create_cq, comp_mask))?;
///     udata.respond(&mana_ib_create_cq_resp {
///         cqid: create(req.buf_addr)?,
///         ..Default::default()
///     })
/// }
/// ```
#[doc(alias = "ib_udata")]
#[repr(transparent)]
pub struct Udata(Opaque<bindings::ib_udata>);

impl Udata {
    /// # Safety
    ///
    /// `raw` must be null, or the udata that the core passed to a callback that runs for all of
    /// `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::ib_udata) -> Option<&'a Self> {
        // INVARIANT: The core passes no other udata, and `&Self` cannot leave the task.
        // SAFETY: `Self` is a transparent wrapper, and `raw` is null or valid for `'a` by the
        // safety requirements.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::ib_udata {
        self.0.get()
    }

    /// Reads a request, which an older provider may truncate to no less than `min_len` bytes.
    ///
    /// Missing fields read as zero. Fails with `EINVAL` if the request is too short, and with
    /// `EOPNOTSUPP` if it has a non-zero byte after the fields of `T`.
    #[doc(alias = "ib_copy_validate_udata_in")]
    pub fn read<T: FromBytes + IntoBytes>(&self, min_len: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let bytes = request.as_mut_bytes();
        // SAFETY: The udata is valid by the type invariant, and `bytes` is valid for writes.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.as_raw(),
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                min_len,
            )
        })?;
        Ok(request)
    }

    /// Like [`Self::read`], for a request that must have every field of `T`.
    pub fn read_whole<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        self.read(size_of::<T>())
    }

    /// Like [`Self::read`], but also accepts an empty request, which reads as zeros.
    pub fn read_optional<T: FromBytes + IntoBytes>(&self, min_len: usize) -> Result<T> {
        // SAFETY: The udata is valid by the type invariant, and only this task uses it.
        let empty = unsafe { (*self.as_raw()).inlen } == 0;
        self.read(if empty { 0 } else { min_len })
    }

    /// Reads a request of any length, and ignores what follows the fields of `T`.
    ///
    /// This suits an ABI in which the response says which fields were understood.
    pub fn read_lenient<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        // SAFETY: The udata is valid by the type invariant, and only this task uses it.
        let raw = unsafe { *self.as_raw() };
        let mut request = T::new_zeroed();
        let len = raw.inlen.min(size_of::<T>());
        UserSlice::new(UserPtr::from_ptr(raw.inbuf.cast_mut()), len)
            .reader()
            .read_slice(&mut request.as_mut_bytes()[..len])?;
        Ok(request)
    }

    /// Fails with `EOPNOTSUPP` unless the request is empty or all zeros.
    #[doc(alias = "ib_is_udata_in_empty")]
    pub fn expect_empty(&self) -> Result {
        // SAFETY: The udata is valid by the type invariant.
        to_result(unsafe { bindings::ib_is_udata_in_empty(self.as_raw()) })
    }

    /// Like [`Self::expect_empty`], and also zeroes the response buffer.
    #[doc(alias = "ib_no_udata_io")]
    pub fn expect_unused(&self) -> Result {
        // SAFETY: The udata is valid by the type invariant.
        to_result(unsafe { bindings::ib_no_udata_io(self.as_raw()) })
    }

    /// Writes the response, truncated or zero-padded to the size of the provider's buffer.
    #[doc(alias = "ib_respond_udata")]
    pub fn respond<T: IntoBytes + Immutable>(&self, response: &T) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: The udata is valid by the type invariant, and `bytes` is valid for reads.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.as_raw(), bytes.as_ptr().cast(), bytes.len())
        })
    }
}
