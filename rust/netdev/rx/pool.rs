// SPDX-License-Identifier: GPL-2.0

//! RX buffers from a page pool.
//!
//! Normally the pool maps each page once, and the page stays mapped while the stack uses it. With
//! swiotlb, as in a confidential VM, that would use up the bounce buffers. There each buffer maps
//! only the bytes that the hardware writes, and only until the frame is received.
//!
//! C header: [`include/net/page_pool/helpers.h`](srctree/include/net/page_pool/helpers.h)

use super::buffers::Buffer;
use crate::{
    bindings,
    Locked, //
};
use core::ptr;
use kernel::{
    dma::DmaAddress,
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*, //
};
use kernel_ext::{
    dma::DmaResource,
    raw_device, //
};

const PAGE: u32 = PAGE_SIZE as u32;

/// The parameters of [`Buffers`](super::Buffers).
#[doc(alias = "page_pool_params")]
#[derive(Clone, Copy)]
pub struct Config {
    /// The index of the RX queue.
    #[doc(alias = "queue_idx")]
    pub queue: u16,
    /// The number of buffers in the RX ring, a power of two.
    pub buffers: u32,
    /// The number of bytes that the hardware may write to a buffer.
    pub size: u16,
    /// Whether each buffer gets its own page, even if several would fit in one.
    pub full_page: bool,
    /// Whether to leave `XDP_PACKET_HEADROOM`, and to give each buffer its own pages.
    pub xdp: bool,
}

impl Config {
    fn layout(&self) -> Layout {
        Layout::new(self.size, self.full_page, self.xdp)
    }

    /// Returns the memory that a full ring of buffers takes, in bytes.
    pub fn bytes(&self) -> usize {
        let (count, order) = self.layout().pages(self.buffers);
        (count as usize).saturating_mul(PAGE_SIZE << order)
    }
}

/// The layout of a buffer: headroom, `size` bytes for the frame, and `struct skb_shared_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) headroom: u32,
    size: u16,
    /// The whole buffer. It is at most half a page, or else a power-of-two number of pages.
    #[doc(alias = "truesize")]
    pub(super) total: u32,
}

impl Layout {
    fn new(size: u16, full_page: bool, xdp: bool) -> Self {
        let headroom = if xdp {
            bindings::RDMA_RS_XDP_HEADROOM
        } else {
            // SAFETY: The function has no requirements.
            unsafe { bindings::rx_headroom() }
        };
        let least = (headroom + u32::from(size)).next_multiple_of(bindings::RDMA_RS_CACHE_LINE)
            + bindings::RDMA_RS_RX_TAILROOM;
        let total = if full_page || xdp || least > PAGE / 2 {
            least.next_power_of_two().max(PAGE)
        } else {
            least
        };
        Self {
            headroom,
            size,
            total,
        }
    }

    fn buffers_per_page(&self) -> u32 {
        (PAGE / self.total).max(1)
    }

    /// Returns the number and the order of the pages that `buffers` buffers take.
    fn pages(&self, buffers: u32) -> (u32, u32) {
        (
            buffers.div_ceil(self.buffers_per_page()),
            self.total.div_ceil(PAGE).ilog2(),
        )
    }
}

/// A reference to a `struct page_pool`. Dropping the last one unmaps every page, including those
/// that the stack still holds.
///
/// # Invariants
///
/// The pointer owns a reference. The value is dropped while the DMA device is bound.
struct PoolRef(*mut bindings::page_pool);

// SAFETY: Any thread may destroy a pool.
unsafe impl Send for PoolRef {}

impl Drop for PoolRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::page_pool_destroy(self.0) }
    }
}

/// A page pool, and the rest of the page that is being split into buffers.
///
/// Its methods need the DMA device to be bound. Direct recycling shares the pool's cache with
/// [`Self::alloc`], so while that is enabled, only the poll of its NAPI instance may allocate.
///
/// # Invariants
///
/// `raw` is a page pool for `dev`, and `_pool_ref` keeps it valid while that is bound. Its pages
/// have the order that `layout` needs, and it maps them unless `bounces` is set. This value owns
/// `left` buffers from `next` on, which the pool's mapping has at `address`.
#[doc(alias = "page_pool")]
pub(super) struct PagePool {
    pub(super) raw: *mut bindings::page_pool,
    dev: *mut bindings::device,
    pub(super) layout: Layout,
    /// Whether the device's DMA goes through swiotlb.
    pub(super) bounces: bool,
    per_page: u32,
    next: *mut c_void,
    address: DmaAddress,
    left: u32,
    _pool_ref: DmaResource,
}

impl PagePool {
    /// May sleep.
    #[doc(alias = "page_pool_create")]
    pub(super) fn new(ndev: &Locked<'_>, config: Config) -> Result<Self> {
        let (layout, dma) = (config.layout(), ndev.dma());
        let (pages, order) = layout.pages(config.buffers);
        let (dev, queue) = (raw_device(dma.device()).cast(), config.queue.into());
        // SAFETY: The netdev is registered, so its parent is bound.
        let bounces = unsafe { bindings::dma_bounces(dev) };
        let mut raw = ptr::null_mut();
        let create = || {
            // SAFETY: Both devices are valid, the instance lock is held, and `dev` is bound.
            raw = from_err_ptr(unsafe {
                bindings::page_pool_create(
                    ndev.raw(),
                    dev,
                    queue,
                    pages,
                    order,
                    !bounces,
                    config.xdp,
                )
            })?;
            // INVARIANT: The pool is new, and a `DmaResource` takes ownership of it.
            Ok(PoolRef(raw))
        };
        // SAFETY: The code that drops a `PoolRef` is in this crate, which is linked into the same
        // module as `kernel_ext`. The driver that registered the netdev is in that module or
        // depends on it, so the module stays loaded while the device is bound.
        let pool_ref = unsafe { dma.manage(create) }?;
        // INVARIANT: The pool was just created for `dev`, with this order and mapping mode.
        Ok(Self {
            raw,
            dev,
            layout,
            bounces,
            per_page: layout.buffers_per_page(),
            next: ptr::null_mut(),
            address: 0,
            left: 0,
            _pool_ref: pool_ref,
        })
    }

    /// Allocates a buffer, and maps it if the pool does not. With `atomic` it may use reserves.
    ///
    /// # Safety
    ///
    /// See the type's documentation.
    #[doc(alias("page_pool_alloc_pages", "page_pool_fragment_page"))]
    #[inline(always)]
    pub(super) unsafe fn alloc(&mut self, atomic: bool) -> Option<Buffer> {
        if self.left == 0 {
            let (pool, count) = (self.raw, self.per_page);
            // SAFETY: By the safety requirements, we have the pool's cache to ourselves.
            self.next =
                unsafe { bindings::page_pool_alloc_split(pool, count, atomic, &mut self.address) };
            if self.next.is_null() {
                return None;
            }
            // INVARIANT: The page was just allocated, with a reference for each buffer.
            self.left = count;
        }
        let Layout {
            headroom,
            size,
            total,
        } = self.layout;
        let mut address = self.address.wrapping_add(headroom.into());
        if self.bounces {
            let (frame, mut mapped) = (self.next.wrapping_byte_add(headroom as usize), 0);
            // SAFETY: The device is bound, and the buffer has `size` bytes after its headroom.
            if unsafe { bindings::rx_map(self.dev, frame, size.into(), &mut mapped) } != 0 {
                return None;
            }
            address = mapped;
        }
        let start = self.next;
        // INVARIANT: The first buffer goes to the caller.
        self.next = start.wrapping_byte_add(total as usize);
        self.address = self.address.wrapping_add(total.into());
        self.left = self.left.wrapping_sub(1);
        Some(Buffer { start, address })
    }

    /// Like [`Self::alloc`], but may sleep. Fails rather than invoke the OOM killer.
    ///
    /// # Safety
    ///
    /// See the type's documentation.
    pub(super) unsafe fn alloc_or_reclaim(&mut self) -> Option<Buffer> {
        // SAFETY: The caller meets the same requirements, and the pool is valid.
        unsafe {
            self.alloc(false)
                .or_else(|| bindings::page_pool_reclaim(self.raw).then(|| self.alloc(true))?)
        }
    }

    /// Ends the mapping of a buffer that has one of its own, after the hardware wrote `len` bytes.
    ///
    /// # Safety
    ///
    /// The device must be bound, and `buffer` must be from [`Self::alloc`] and hold `len` bytes.
    /// This may be called only once for it.
    #[inline(always)]
    pub(super) unsafe fn unmap(&self, buffer: Buffer, len: u32) {
        if self.bounces {
            // SAFETY: By the safety requirements.
            unsafe { bindings::rx_unmap(self.dev, buffer.address, self.layout.size.into(), len) };
        }
    }

    /// Frees `buffers`, and those that [`Self::alloc`] has not handed out.
    ///
    /// # Safety
    ///
    /// The device must be bound, and interrupts enabled. The caller must own `buffers`, which must
    /// be as [`Self::alloc`] returned them.
    pub(super) unsafe fn free(&mut self, buffers: impl Iterator<Item = Buffer>) {
        // SAFETY: By the safety requirements and the type invariant.
        unsafe {
            for buffer in buffers {
                self.unmap(buffer, 0);
                bindings::page_pool_free_va(self.raw, buffer.start);
            }
            for index in 0..core::mem::take(&mut self.left) {
                let start = self.next.byte_add((index * self.layout.total) as usize);
                bindings::page_pool_free_va(self.raw, start);
            }
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_pool_layout)]
mod tests {
    use super::*;

    fn total(size: u32, full_page: bool, xdp: bool) -> Result<u32> {
        Ok(Layout::new(size.try_into()?, full_page, xdp).total)
    }

    #[test]
    fn buffers_share_a_page_only_if_two_fit() -> Result {
        assert!(total(1514, false, false)? <= PAGE / 2);
        assert_eq!(total(1514, true, false), Ok(PAGE));
        assert_eq!(total(PAGE / 2, false, false), Ok(PAGE));
        assert_eq!(total(PAGE - 1, false, false), Ok(2 * PAGE));
        Ok(())
    }

    #[test]
    fn a_program_gets_whole_pages() {
        let most = crate::xdp::MAX_MTU + crate::ETH_HLEN;
        assert_eq!(total(82, false, true), Ok(PAGE));
        assert_eq!(total(most, false, true), Ok(PAGE));
        assert_eq!(total(most + 1, false, true), Ok(2 * PAGE));
    }
}
