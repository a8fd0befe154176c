// SPDX-License-Identifier: GPL-2.0

//! The layout that the core's objects share with their Rust data.

use kernel::{
    prelude::*,
    types::Opaque, //
};

/// A core struct `C` followed by Rust data `T`.
///
/// The core allocates [`Self::SIZE`] zero bytes, which `kmalloc` aligns for any type of that size,
/// and passes a `*mut C`. It writes to its own part at any time, so no reference to the whole is
/// ever made. `T` is never pinned, as some of the core's error paths free without a callback.
///
/// `kmalloc` rounds up to a power of two, and the core's CQ, QP and MR leave little room below one.
/// A driver's data for those is therefore boxed, which saves hundreds of bytes on each.
#[repr(C)]
pub(crate) struct Object<C, T> {
    core: Opaque<C>,
    data: T,
}

impl<C, T: Send + Sync> Object<C, T> {
    /// The size to declare in `ib_device_ops`.
    pub(crate) const SIZE: usize = size_of::<Self>();

    /// Allocates an object of a kind that the core leaves to the driver, such as an MR.
    pub(crate) fn allocate(data: T) -> Result<*mut C> {
        let core = Opaque::zeroed();
        Ok(KBox::into_raw(KBox::new(Self { core, data }, GFP_KERNEL)?).cast())
    }

    /// Drops and frees an object.
    ///
    /// # Safety
    ///
    /// `raw` must come from [`Self::allocate`], and must not be in use or be used again.
    pub(crate) unsafe fn free(raw: *mut C) {
        // SAFETY: The caller passes on what `KBox::into_raw` returned.
        drop(unsafe { KBox::from_raw(raw.cast::<Self>()) });
    }

    /// Stores the data of an object that the core has allocated.
    ///
    /// # Safety
    ///
    /// `raw` must point to an allocation for a `Self`, whose data nobody else accesses.
    pub(crate) unsafe fn init(raw: *mut C, data: T) {
        // SAFETY: The field is valid for writes, by the caller's promise.
        unsafe { (&raw mut (*raw.cast::<Self>()).data).write(data) }
    }

    /// Borrows the data.
    ///
    /// # Safety
    ///
    /// `raw` must point to a `Self` whose data is initialised and not dropped during `'a`.
    pub(crate) unsafe fn get<'a>(raw: *mut C) -> &'a T {
        // SAFETY: The field is a live `T`, by the caller's promise, and is only ever shared.
        unsafe { &(*raw.cast::<Self>()).data }
    }

    /// Drops the data of an object that the core is about to free.
    ///
    /// # Safety
    ///
    /// `raw` must point to a `Self` whose data is initialised, not borrowed and not used again.
    pub(crate) unsafe fn destroy(raw: *mut C) {
        // SAFETY: The field is a live `T` that is ours alone, by the caller's promise.
        unsafe { (&raw mut (*raw.cast::<Self>()).data).drop_in_place() }
    }
}
