// SPDX-License-Identifier: GPL-2.0

//! Contiguous pages with a streaming DMA mapping.
//!
//! Unlike coherent memory, such pages have reference counts of their own. A process that has them
//! mapped keeps them alive after the driver has let go.

use crate::{
    bindings,
    raw_device, //
};
use core::ptr::NonNull;
use kernel::{
    device::{
        Bound,
        Device, //
    },
    dma::{
        DataDirection,
        DmaAddress, //
    },
    error::to_result,
    page::{
        page_align,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::aref::ARef, //
};

/// A device on which the DMA API may be used.
///
/// This is weaker than [`Device<Bound>`], which also promises that no managed resource has been
/// released yet.
///
/// # Invariants
///
/// The device's DMA operations are set up for all of `'a`.
#[derive(Clone, Copy)]
pub struct DmaDevice<'a>(&'a Device);

impl<'a> DmaDevice<'a> {
    /// Asserts that the DMA API may be used on `dev`.
    ///
    /// # Safety
    ///
    /// `dev` must have a driver, and must not finish releasing its managed resources during `'a`.
    pub unsafe fn new_unchecked(dev: &'a Device) -> Self {
        // INVARIANT: The driver core tears DMA down after the last managed resource.
        Self(dev)
    }
}

impl<'a> From<&'a Device<Bound>> for DmaDevice<'a> {
    fn from(dev: &'a Device<Bound>) -> Self {
        // INVARIANT: A bound device is set up for DMA.
        Self(dev)
    }
}

/// Physically contiguous pages that only the CPU can reach.
///
/// # Invariants
///
/// `ptr` is an initialised allocation of `size` bytes from `alloc_pages_exact`, which this value
/// owns. `size` is a nonzero multiple of the page size.
pub struct Pages {
    ptr: NonNull<u8>,
    size: usize,
}

// SAFETY: The pages are plain memory that any thread may free.
unsafe impl Send for Pages {}

// SAFETY: A shared reference gives no access to the contents.
unsafe impl Sync for Pages {}

impl Pages {
    /// Allocates `size` zero bytes, rounded up to whole pages and charged to the current task.
    ///
    /// A size that the page allocator cannot serve gives `ENOMEM` and no warning, so it may come
    /// from user space.
    pub fn zeroed(size: usize) -> Result<Self> {
        Self::allocate(size, 0)
    }

    /// Like [`zeroed`](Self::zeroed), but gives up early, for a caller that has another way.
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
        // SAFETY: By the type invariant the bytes are initialised and ours. `DmaPages`, which shares
        // them, never lends its `Pages` out.
        unsafe { core::slice::from_raw_parts_mut(self.ptr.as_ptr(), self.size) }
    }

    /// Hands the pages to `dev`.
    pub fn map(self, dev: DmaDevice<'_>, direction: DataDirection) -> Result<DmaPages> {
        if direction == DataDirection::None {
            return Err(EINVAL);
        }
        let raw = raw_device(dev.0).cast();
        // SAFETY: The device is set up for DMA, and the range is ours and in the linear mapping.
        let address = unsafe {
            bindings::dma_map_single(raw, self.ptr.as_ptr().cast(), self.size, direction.into())
        };
        // SAFETY: `address` is the result of a mapping for this device.
        to_result(unsafe { bindings::dma_mapping_error(raw, address) })?;
        // INVARIANT: The mapping was just made with these values.
        Ok(DmaPages {
            pages: self,
            dev: dev.0.into(),
            address,
            direction,
        })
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
/// As with [`kernel::dma::Coherent`], the driver must drop them before it is unbound.
///
/// # Invariants
///
/// All of `pages` is mapped for `dev` at `address`, in `direction`.
pub struct DmaPages {
    pages: Pages,
    dev: ARef<Device>,
    address: DmaAddress,
    direction: DataDirection,
}

impl DmaPages {
    /// Returns the address at which the device sees the pages.
    pub fn address(&self) -> DmaAddress {
        self.address
    }

    /// Returns the size in bytes, which is a multiple of the page size.
    pub fn size(&self) -> usize {
        self.pages.size
    }

    /// Returns each page in order. The pointers are valid while `self` lives.
    pub fn raw_pages(&self) -> impl Iterator<Item = *mut kernel::bindings::page> + '_ {
        (0..self.size()).step_by(PAGE_SIZE).map(|offset| {
            // SAFETY: `offset` is inside the allocation, which is in the linear mapping.
            unsafe { bindings::virt_to_page(self.pages.ptr.as_ptr().add(offset).cast()) }
        })
    }
}

impl Drop for DmaPages {
    fn drop(&mut self) {
        let dev = raw_device(&self.dev).cast();
        // SAFETY: By the type invariant these are the values of a live mapping.
        unsafe { bindings::dma_unmap_single(dev, self.address, self.size(), self.direction.into()) }
    }
}
