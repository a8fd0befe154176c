// SPDX-License-Identifier: GPL-2.0

//! DMA memory: coherent buffers, streaming mappings, and pages that a process can map.
//!
//! A [`DmaDevice`] tracks whether the device is still bound, so a [`Mapping`] or [`DmaPages`] that
//! outlives the binding is leaked instead of being unmapped from a device without DMA ops.
//!
//! Unlike a [`CoherentBuffer`], [`Pages`] are reference-counted one by one. A process that has
//! mapped them keeps them allocated after the driver has freed them.
//!
//! C headers: [`include/linux/dma-mapping.h`](srctree/include/linux/dma-mapping.h),
//! [`include/linux/gfp.h`](srctree/include/linux/gfp.h)

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    alloc::Flags,
    dma::{
        DataDirection,
        DmaAddress, //
    },
    page::{
        page_align,
        PAGE_SIZE, //
    },
    prelude::*, //
};

mod coherent;
mod device;
mod mapping;
mod window;

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
pub use coherent::TestMemory;
pub use coherent::{
    read_words,
    CoherentBuffer,
    DmaMemory, //
};
pub use device::{
    DmaDevice,
    DmaResource, //
};
pub use mapping::Mapping;
pub use window::Window;

/// Returns the flags for an allocation whose size or number a user has chosen.
///
/// They are `GFP_KERNEL | __GFP_NOWARN | __GFP_RETRY_MAYFAIL`. The allocator reclaims and compacts
/// memory, and then fails where it would otherwise call the OOM killer.
#[doc(alias = "__GFP_RETRY_MAYFAIL")]
pub fn gfp_mayfail() -> Flags {
    // SAFETY: The helper has no requirements. `Flags` has one field, a `gfp_t`, and `transmute`
    // checks that it has no other bytes. The `kernel` crate has no constant for this bit.
    let mayfail = unsafe { core::mem::transmute::<u32, Flags>(bindings::gfp_retry_mayfail()) };
    GFP_KERNEL | __GFP_NOWARN | mayfail
}

/// Physically contiguous pages that are not mapped for DMA. Allocating them may sleep.
///
/// # Invariants
///
/// `ptr` is an initialised allocation of `size` bytes from `alloc_pages_exact`, which this value
/// owns. `size` is a nonzero multiple of the page size.
///
/// # Examples
///
/// ```
/// use kernel::{dma::DataDirection, prelude::*};
/// use kernel_ext::dma::{DmaDevice, DmaPages, Pages};
///
/// fn alloc_cq_buffer(dev: &DmaDevice, size: usize) -> Result<DmaPages> {
///     Pages::zeroed(size)?.map(dev, DataDirection::FromDevice)
/// }
/// ```
#[doc(alias("alloc_pages_exact", "free_pages_exact"))]
pub struct Pages {
    ptr: NonNull<u8>,
    size: usize,
}

// SAFETY: The pages are plain memory that any thread may free.
unsafe impl Send for Pages {}

// SAFETY: A shared reference gives no access to the contents.
unsafe impl Sync for Pages {}

impl Pages {
    /// Allocates `size` zeroed bytes, rounded up to whole pages and charged to the current task.
    ///
    /// `size` may come from user space: if it is too large, this fails with `ENOMEM`, with no
    /// warning and no OOM kill.
    pub fn zeroed(size: usize) -> Result<Self> {
        // SAFETY: The function has no requirements.
        Self::allocate(size, unsafe { bindings::gfp_retry_mayfail() })
    }

    /// Like [`zeroed`](Self::zeroed), but with `__GFP_NORETRY`, for a caller that has a fallback.
    pub fn zeroed_if_cheap(size: usize) -> Result<Self> {
        // SAFETY: The function has no requirements.
        Self::allocate(size, unsafe { bindings::gfp_noretry() })
    }

    fn allocate(size: usize, extra: bindings::gfp_t) -> Result<Self> {
        if size == 0 {
            return Err(EINVAL);
        }
        let size = page_align(size).ok_or(ENOMEM)?;
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
        // SAFETY: `size` is not zero, and the flags ask for neither high memory nor compound pages.
        let ptr = unsafe { bindings::alloc_pages_exact(size, flags | extra) };
        // INVARIANT: The allocation is new, and `__GFP_ZERO` has initialised it.
        Ok(Self {
            ptr: NonNull::new(ptr.cast()).ok_or(ENOMEM)?,
            size,
        })
    }

    /// Returns the contents.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: By the type invariant the bytes are initialised and owned by `self`. No device
        // can access them, because `DmaPages` never gives out a reference to its `Pages`.
        unsafe { core::slice::from_raw_parts_mut(self.ptr.as_ptr(), self.size) }
    }

    /// Maps the pages for DMA by `dev`.
    pub fn map(self, dev: &DmaDevice, direction: DataDirection) -> Result<DmaPages> {
        let (start, size) = (self.ptr, self.size);
        // SAFETY: `self` owns the range, which is in the linear map. `DmaPages` never accesses it.
        let mapping = unsafe { Mapping::new(dev, self, start.as_ptr().cast(), size, direction) }?;
        // INVARIANT: The mapping covers all the pages, from `start`.
        Ok(DmaPages { mapping, start })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own this allocation. Each page is released by itself,
        // so one that a process has mapped lives on.
        unsafe { bindings::free_pages_exact(self.ptr.as_ptr().cast(), self.size) }
    }
}

/// [`Pages`] that are mapped for DMA. The kernel does not access their contents.
///
/// Pages that outlive the binding can no longer be unmapped, and so are never freed.
///
/// # Invariants
///
/// `mapping` covers all of its pages, which begin at `start`.
pub struct DmaPages {
    mapping: Mapping<Pages>,
    start: NonNull<u8>,
}

// SAFETY: `start` is used only to find the `struct page`s, and `Pages` is `Send`.
unsafe impl Send for DmaPages {}

// SAFETY: A shared reference gives no access to the contents.
unsafe impl Sync for DmaPages {}

impl DmaPages {
    /// Returns the address at which the device sees the pages.
    pub fn address(&self) -> DmaAddress {
        self.mapping.address()
    }

    /// Returns the size in bytes, which is a multiple of the page size.
    pub fn size(&self) -> usize {
        self.mapping.size()
    }

    /// Returns each page in order. The pointers are valid while `self` lives.
    #[doc(alias = "virt_to_page")]
    pub fn raw_pages(&self) -> impl Iterator<Item = *mut kernel::bindings::page> + '_ {
        (0..self.size()).step_by(PAGE_SIZE).map(|offset| {
            // SAFETY: `offset` is inside the allocation, which is in the linear mapping.
            unsafe { bindings::virt_to_page(self.start.as_ptr().add(offset).cast()) }
        })
    }
}
