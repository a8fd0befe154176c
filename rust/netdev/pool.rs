// SPDX-License-Identifier: GPL-2.0

//! RX buffers from a page pool.
//!
//! A [`PagePool`] wraps the `struct page_pool` and `struct xdp_rxq_info` of one RX queue. The
//! driver fills its ring with [`PagePool::allocate`] in process context, and receives with
//! [`PagePool::receive`] in its NAPI poll.
//!
//! Normally the pool maps each page once, and the page stays mapped while the stack uses it. With
//! swiotlb, as in a confidential VM, that would use up the bounce buffers. There each [`Buffer`]
//! maps only the bytes that the hardware writes, and only until the frame is received.
//!
//! C header: [`include/net/page_pool/helpers.h`](srctree/include/net/page_pool/helpers.h)

use crate::{
    bindings,
    xdp::Program,
    Locked, //
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    dma::DmaAddress,
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};
use kernel_ext::{
    dma::{
        DmaDevice,
        DmaResource, //
    },
    raw_device, //
};

mod batch;

pub use batch::{
    Batch,
    XdpAction, //
};

const PAGE: u32 = PAGE_SIZE as u32;

/// The parameters of a [`PagePool`].
#[doc(alias = "page_pool_params")]
#[derive(Clone, Copy)]
pub struct Config {
    /// The index of the RX queue.
    #[doc(alias = "queue_idx")]
    pub queue: u16,
    /// The number of buffers in the RX ring.
    pub buffers: u32,
    /// The number of bytes that the hardware may write to a buffer.
    pub size: u16,
    /// Whether each buffer gets its own page, even if several would fit in one.
    pub full_page: bool,
    /// Whether to leave `XDP_PACKET_HEADROOM`. A buffer must then fit in one page.
    pub xdp: bool,
}

impl Config {
    fn layout(&self) -> Result<Layout> {
        Layout::new(self.size, self.full_page, self.xdp)
    }

    /// Returns the memory that a full ring of buffers takes, in bytes.
    pub fn bytes(&self) -> Result<usize> {
        let (count, order) = self.layout()?.pages(self.buffers);
        Ok((count as usize).saturating_mul(PAGE_SIZE << order))
    }
}

/// The layout of a buffer: headroom, `size` bytes for the frame, and `struct skb_shared_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Layout {
    headroom: u32,
    size: u16,
    /// The whole buffer. It is at most half a page, or else a power-of-two number of pages.
    #[doc(alias = "truesize")]
    total: u32,
}

impl Layout {
    fn new(size: u16, full_page: bool, xdp: bool) -> Result<Self> {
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
        (!xdp || total == PAGE)
            .then_some(Self {
                headroom,
                size,
                total,
            })
            .ok_or(EINVAL)
    }

    /// Returns the number and the order of the pages that `buffers` buffers take.
    fn pages(&self, buffers: u32) -> (u32, u32) {
        (
            buffers.div_ceil((PAGE / self.total).max(1)),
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

/// A registered `struct xdp_rxq_info`, which holds a reference to its page pool.
///
/// # Invariants
///
/// The struct is registered. The value is dropped while the DMA device is bound.
#[doc(alias = "xdp_rxq_info")]
struct XdpRxq(KBox<Opaque<bindings::xdp_rxq_info>>);

// SAFETY: An `xdp_rxq_info` is not tied to a thread.
unsafe impl Send for XdpRxq {}

impl Drop for XdpRxq {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::xdp_rxq_info_unreg(self.0.get()) }
    }
}

/// The part of a [`PagePool`] that its buffers share.
///
/// # Invariants
///
/// `raw` is a page pool for `dma`, and `_pool_ref` keeps it valid while the DMA device is bound.
/// The pool's pages have the order that `layout` needs, and the pool maps them unless `bounces` is
/// set.
struct Pages {
    raw: NonNull<bindings::page_pool>,
    _pool_ref: DmaResource,
    dma: DmaDevice,
    layout: Layout,
    /// Whether the device's DMA goes through swiotlb.
    bounces: bool,
}

// SAFETY: Any thread may give pages back and destroy the pool.
unsafe impl Send for Pages {}

// SAFETY: Only allocation needs exclusive access, which `PagePool::alloc` requires of its caller.
unsafe impl Sync for Pages {}

/// An RX buffer for one frame, mapped for the hardware to write.
///
/// Dropping it returns it to its pool. That must not happen with interrupts disabled, and may sleep
/// if the [`PagePool`] has been dropped.
///
/// The memory is not zeroed. As in C drivers, the hardware is trusted to have written as many bytes
/// as it reports.
///
/// # Invariants
///
/// `start` is null, or points to `pages.layout.total` bytes from `pages` that this value owns. If
/// `own_mapping` is set, `address` is a live mapping of the frame's `pages.layout.size` bytes for
/// `pages.dma`.
pub struct Buffer {
    start: *mut c_void,
    address: DmaAddress,
    own_mapping: bool,
    pages: Arc<Pages>,
}

// SAFETY: Any thread may give a buffer back.
unsafe impl Send for Buffer {}

impl Buffer {
    /// Returns the DMA address of the frame, after the headroom.
    pub fn address(&self) -> DmaAddress {
        self.address
    }

    /// Returns how many bytes the hardware may write.
    pub fn size(&self) -> u16 {
        self.pages.layout.size
    }

    /// Syncs the first `len` bytes of the frame for the CPU. With swiotlb, also unmaps the buffer.
    ///
    /// # Safety
    ///
    /// The DMA device must be bound, and `len` must not exceed [`Self::size`]. This may be called
    /// only once per buffer.
    #[doc(alias = "page_pool_dma_sync_for_cpu")]
    unsafe fn sync_for_cpu(&mut self, len: u32) {
        // SAFETY: By the requirements and the type invariants, the bytes are mapped by the buffer
        // or else by its pool.
        unsafe {
            if self.own_mapping {
                let device = raw_device(self.pages.dma.device()).cast();
                bindings::rx_unmap(device, self.address, self.size().into(), len);
                self.own_mapping = false;
            } else {
                let frame = self.start.byte_add(self.pages.layout.headroom as usize);
                bindings::page_pool_sync_for_cpu(self.pages.raw.as_ptr(), frame, len);
            }
        }
    }

    /// Drops the buffer without freeing its memory, which an skb or an XDP frame now owns.
    fn forget_memory(mut self) {
        self.start = ptr::null_mut();
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.start.is_null() {
            return;
        }
        let pages = &*self.pages;
        // SAFETY: We own the memory and any mapping, by the type invariant, and `with` runs this
        // only while the DMA device is bound.
        let _ = pages.dma.with(|| unsafe {
            if self.own_mapping {
                let device = raw_device(pages.dma.device()).cast();
                bindings::rx_unmap(device, self.address, pages.layout.size.into(), 0);
            }
            bindings::page_pool_free_va(pages.raw.as_ptr(), self.start)
        });
    }
}

/// The page pool of one RX queue, with its XDP program. Dropping it may sleep.
///
/// # Invariants
///
/// While the DMA device is bound, `_xdp_rxq` keeps `info` registered for `pages` and for the netdev
/// whose address is `device`. `program` is `Some` only if `xdp` is set, in which case the buffers
/// have the XDP layout.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::pool::{Buffer, PagePool, XdpAction};
/// use netdev::{napi::Context, rx::Frame};
/// # fn post_to_hardware(address: u64, size: u16) {}
///
/// fn fill(pool: &mut PagePool) -> Result<Buffer> {
///     let buffer = pool.allocate()?;
///     post_to_hardware(buffer.address(), buffer.size());
///     Ok(buffer)
/// }
///
/// fn complete(
///     pool: &mut PagePool,
///     context: &Context<'_>,
///     slot: &mut Buffer,
///     len: u32,
/// ) -> Result<XdpAction> {
///     let frame = Frame { len, ..Frame::default() };
///     let action = pool.receive(context, |batch| batch.receive(slot, &frame))?;
///     // Even after an error, `slot` holds a buffer to post.
///     post_to_hardware(slot.address(), slot.size());
///     action
/// }
/// ```
#[doc(alias = "page_pool")]
pub struct PagePool {
    info: *mut bindings::xdp_rxq_info,
    _xdp_rxq: DmaResource,
    pages: Arc<Pages>,
    program: Option<Program>,
    xdp: bool,
    device: usize,
    queue: u16,
}

// SAFETY: `info` is not tied to a thread.
unsafe impl Send for PagePool {}

impl PagePool {
    /// Creates a pool whose pages are mapped for `dma`. May sleep.
    #[doc(alias("page_pool_create", "xdp_rxq_info_reg"))]
    #[doc(alias = "xdp_rxq_info_reg_mem_model")]
    pub fn new(ndev: &Locked<'_>, dma: &DmaDevice, config: Config) -> Result<Self> {
        let layout = config.layout()?;
        let (pages, order) = layout.pages(config.buffers);
        let device = raw_device(dma.device()).cast();
        // SAFETY: The device is valid, and `with` runs this only while the DMA device is bound.
        let bounces = dma.with(|| unsafe { bindings::dma_bounces(device) })?;
        let (queue, mut raw, mut info) = (config.queue.into(), ptr::null_mut(), ptr::null_mut());
        let create_pool = || {
            // SAFETY: Both devices are valid, the instance lock is held, and the DMA device is
            // bound.
            raw = from_err_ptr(unsafe {
                bindings::page_pool_create(ndev.raw(), device, queue, pages, order, !bounces)
            })?;
            // INVARIANT: The pool is new, and a `DmaResource` takes ownership of it.
            Ok(PoolRef(raw))
        };
        // SAFETY: The code that drops a `PoolRef` is in this crate, which is linked into the same
        // module as `kernel_ext`. The driver that created `dma` is in that module or depends on it,
        // so the module stays loaded while the device is bound.
        let pool_ref = unsafe { dma.manage(create_pool) }?;
        // INVARIANT: The pool was just created for `dma`, with this order and mapping mode.
        let pages = Pages {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _pool_ref: pool_ref,
            dma: dma.clone(),
            layout,
            bounces,
        };
        let pages = Arc::new(pages, GFP_KERNEL)?;
        let register_rxq = || {
            let memory = KBox::new(Opaque::zeroed(), GFP_KERNEL)?;
            info = memory.get();
            // SAFETY: `info` is zeroed, and stays where it is until it is unregistered. The pool is
            // valid, as the DMA device is bound.
            to_result(unsafe { bindings::xdp_rxq_info_reg(info, ndev.raw(), queue, raw) })?;
            // INVARIANT: `info` was just registered, and a `DmaResource` takes ownership of it.
            Ok(XdpRxq(memory))
        };
        // SAFETY: As for the pool.
        let xdp_rxq = unsafe { dma.manage(register_rxq) }?;
        // INVARIANT: `info` was just registered, and there is no program.
        Ok(Self {
            info,
            _xdp_rxq: xdp_rxq,
            pages,
            program: None,
            xdp: config.xdp,
            device: ndev.raw().addr(),
            queue: config.queue,
        })
    }

    /// Sets the XDP program. Fails with `EINVAL` if the pool was created without [`Config::xdp`].
    pub fn set_xdp_prog(&mut self, program: Option<Program>) -> Result {
        if program.is_some() && !self.xdp {
            return Err(EINVAL);
        }
        // INVARIANT: A program was just rejected unless `xdp` is set.
        self.program = program;
        Ok(())
    }

    /// Allocates a buffer. May sleep. Fails with `ENOMEM` rather than invoke the OOM killer.
    #[doc(alias("page_pool_alloc_frag", "page_pool_alloc_pages"))]
    pub fn allocate(&mut self) -> Result<Buffer> {
        // SAFETY: `with` runs this only while the DMA device is bound, and `self` is borrowed
        // exclusively.
        self.pages.dma.with(|| unsafe { self.alloc(true) })?
    }

    /// # Safety
    ///
    /// The DMA device must be bound, and `self` must be reborrowed from a `&mut PagePool` that no
    /// other thread can reach.
    unsafe fn alloc(&self, may_sleep: bool) -> Result<Buffer> {
        let Layout {
            headroom, total, ..
        } = self.pages.layout;
        // SAFETY: By the safety requirements, the caller excludes other allocations and direct
        // recycling, which happens only during a `Batch`.
        let start =
            unsafe { bindings::page_pool_alloc_va(self.pages.raw.as_ptr(), total, may_sleep) };
        if start.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: The memory was just allocated.
        let mut buffer = Buffer {
            start,
            address: 0,
            own_mapping: false,
            pages: self.pages.clone(),
        };
        if self.pages.bounces {
            let device = raw_device(self.pages.dma.device()).cast();
            let size = buffer.size().into();
            // SAFETY: The DMA device is bound, and the buffer has `size` bytes after its headroom.
            to_result(unsafe {
                let frame = start.byte_add(headroom as usize);
                bindings::rx_map(device, frame, size, &mut buffer.address)
            })?;
            // INVARIANT: The mapping was just made.
            buffer.own_mapping = true;
        } else {
            // SAFETY: The memory is from a pool that maps its pages.
            let address = unsafe { bindings::page_pool_dma_address(start) };
            buffer.address = address + DmaAddress::from(headroom);
        }
        Ok(buffer)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_pool_layout)]
mod tests {
    use super::*;

    fn total(size: u32, full_page: bool, xdp: bool) -> Result<u32> {
        Layout::new(size.try_into()?, full_page, xdp).map(|layout| layout.total)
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
    fn a_program_gets_exactly_one_page() {
        let most = crate::xdp::MAX_MTU + crate::ETH_HLEN;
        assert_eq!(total(82, false, true), Ok(PAGE));
        assert_eq!(total(most, false, true), Ok(PAGE));
        assert_eq!(total(most + 1, false, true), Err(EINVAL));
    }
}
