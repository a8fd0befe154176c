// SPDX-License-Identifier: GPL-2.0

//! The buffers of one RX ring, in the order in which the hardware fills them.
//!
//! C header: [`include/net/xdp.h`](srctree/include/net/xdp.h)

use super::{
    pool::PagePool,
    Config, //
};
use crate::{
    bindings,
    xsk::XskPool,
    Locked, //
};
use core::ptr;
use kernel::{
    dma::DmaAddress,
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};
use kernel_ext::dma::{
    gfp_mayfail,
    DmaDevice,
    DmaResource, //
};

/// An RX buffer, and where the hardware writes the frame.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    /// The start of a page pool's buffer, or the `struct xdp_buff` of an AF_XDP buffer.
    pub(super) start: *mut c_void,
    pub(super) address: DmaAddress,
}

/// A queue of buffers. Those from `next` to `posted` are with the hardware, and those from there to
/// `end` wait to be posted. Positions wrap around.
///
/// # Invariants
///
/// `slots` has `mask + 1` elements, a power of two. `next`, `posted` and `end` are in that order,
/// and at most that many apart.
pub(super) struct Fifo {
    slots: KVVec<Buffer>,
    mask: u32,
    next: u32,
    posted: u32,
    end: u32,
}

impl Fifo {
    fn new(capacity: u32) -> Result<Self> {
        if !capacity.is_power_of_two() {
            return Err(EINVAL);
        }
        let empty = Buffer {
            start: ptr::null_mut(),
            address: 0,
        };
        // INVARIANT: The queue is empty.
        Ok(Self {
            slots: KVVec::from_elem(empty, capacity as usize, gfp_mayfail())?,
            mask: capacity - 1,
            next: 0,
            posted: 0,
            end: 0,
        })
    }

    #[inline(always)]
    fn slot(&mut self, position: u32) -> &mut Buffer {
        // SAFETY: By the type invariant, the index is in range.
        unsafe {
            self.slots
                .get_unchecked_mut((position & self.mask) as usize)
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> u32 {
        self.end.wrapping_sub(self.next)
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.len() > self.mask
    }

    /// Takes the oldest posted buffer.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Buffer> {
        let buffer = (self.next != self.posted).then(|| *self.slot(self.next))?;
        self.next = self.next.wrapping_add(1);
        Some(buffer)
    }

    /// Adds a buffer that waits to be posted.
    ///
    /// # Safety
    ///
    /// The queue must not be full.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, buffer: Buffer) {
        *self.slot(self.end) = buffer;
        self.end = self.end.wrapping_add(1);
    }

    /// Calls `post` with the address of each waiting buffer, and returns how many there were.
    #[inline(always)]
    pub(super) fn post(&mut self, mut post: impl FnMut(DmaAddress)) -> u32 {
        let (mut position, count) = (self.posted, self.end.wrapping_sub(self.posted));
        self.posted = self.end;
        for _ in 0..count {
            post(self.slot(position).address);
            position = position.wrapping_add(1);
        }
        count
    }

    /// Takes every buffer, whether it is posted or not.
    fn drain(&mut self) -> impl Iterator<Item = Buffer> + '_ {
        self.posted = self.end;
        core::iter::from_fn(|| self.pop())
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

/// Where the buffers come from.
pub(super) enum Source {
    /// The queue stays full: a buffer is replaced as it is used, or else its frame is dropped.
    Pages(PagePool),
    /// The queue is empty while no channel has it, and whenever the socket gives no buffers.
    Xsk(Arc<XskPool>),
}

/// The RX buffers of one queue. Dropping them may sleep.
///
/// The driver keeps them until the hardware has stopped the queue. The memory is not zeroed. As in
/// C drivers, the hardware is trusted to have written as many bytes as it reports.
///
/// # Invariants
///
/// `fifo` owns its buffers, which are from `source` and have room for `config.size` bytes. `dma` is
/// the netdev's. While it is bound, `_xdp_rxq` keeps `info` registered for the netdev,
/// `config.queue` and `source`.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::{rx::{Buffers, Config}, Locked};
/// # fn write_descriptor(address: u64, size: u16) {}
///
/// fn fill(ndev: &Locked<'_>) -> Result<Buffers> {
///     let config = Config { queue: 0, buffers: 256, size: 1514, full_page: false, xdp: false };
///     let mut buffers = Buffers::new(ndev, config)?;
///     buffers.post(|address| write_descriptor(address, config.size));
///     Ok(buffers)
/// }
/// ```
pub struct Buffers {
    pub(super) fifo: Fifo,
    pub(super) info: *mut bindings::xdp_rxq_info,
    _xdp_rxq: DmaResource,
    pub(super) source: Source,
    pub(super) config: Config,
    pub(super) dma: DmaDevice,
}

// SAFETY: Neither a page pool, nor its buffers, nor `info` are tied to a thread.
unsafe impl Send for Buffers {}

impl Buffers {
    /// Allocates a full ring of buffers, unless an AF_XDP socket supplies those of the queue. May
    /// sleep. Fails with `ENOMEM` rather than invoke the OOM killer.
    #[doc(alias("xdp_rxq_info_reg", "xdp_rxq_info_reg_mem_model"))]
    pub fn new(ndev: &Locked<'_>, config: Config) -> Result<Self> {
        let (source, pool) = match XskPool::of_queue(ndev, config.queue)? {
            Some(xsk) if xsk.holds(config.size.into()) => (Source::Xsk(xsk), ptr::null_mut()),
            Some(_) => return Err(EINVAL),
            None => {
                let pages = PagePool::new(ndev, config)?;
                let raw = pages.raw;
                (Source::Pages(pages), raw)
            }
        };
        let mut info = ptr::null_mut();
        let register = || {
            let memory = KBox::new(Opaque::zeroed(), GFP_KERNEL)?;
            info = memory.get();
            let queue = config.queue.into();
            // SAFETY: `info` is zeroed, and stays where it is until it is unregistered. The pool is
            // null or valid.
            to_result(unsafe { bindings::xdp_rxq_info_reg(info, ndev.raw(), queue, pool) })?;
            // INVARIANT: `info` was just registered, and a `DmaResource` takes ownership of it.
            Ok(XdpRxq(memory))
        };
        // SAFETY: As for the pool in `PagePool::new`.
        let xdp_rxq = unsafe { ndev.dma().manage(register) }?;
        // INVARIANT: `info` was just registered, and there is no buffer yet.
        let mut this = Self {
            fifo: Fifo::new(config.buffers)?,
            info,
            _xdp_rxq: xdp_rxq,
            source,
            config,
            dma: ndev.dma().clone(),
        };
        if let Source::Pages(pages) = &mut this.source {
            while !this.fifo.is_full() {
                // SAFETY: The netdev is registered, so its parent is bound. The pool has no NAPI
                // instance, and the queue is not full.
                unsafe { this.fifo.push(pages.alloc_or_reclaim().ok_or(ENOMEM)?) };
            }
        }
        Ok(this)
    }

    /// Returns the parameters.
    pub fn config(&self) -> Config {
        self.config
    }

    /// Calls `post` with the DMA address of each buffer that is not posted yet, in order. Returns
    /// how many there were.
    pub fn post(&mut self, post: impl FnMut(DmaAddress)) -> u32 {
        self.fifo.post(post)
    }

    /// Makes buffers that the hardware has stopped using ready for another ring. Returns `None` if
    /// they were those of an AF_XDP socket that has gone.
    pub fn reclaim(mut self) -> Option<Self> {
        self.fifo.posted = self.fifo.next;
        match &self.source {
            Source::Xsk(xsk) if xsk.raw().is_null() => None,
            _ => Some(self),
        }
    }

    /// Gives every buffer back to the AF_XDP pool `xsk`, or forgets them if that is null.
    ///
    /// # Safety
    ///
    /// The source must be AF_XDP. Unless `xsk` is null, it must be that pool, and no other thread
    /// may use it.
    pub(super) unsafe fn release_xsk(&mut self, xsk: *mut bindings::xsk_buff_pool) {
        for buffer in self.fifo.drain() {
            if !xsk.is_null() {
                // SAFETY: We own the buffer, whose pool is valid and ours.
                unsafe { bindings::xsk_buff_free(buffer.start.cast()) };
            }
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        if let Source::Pages(pages) = &mut self.source {
            // After unbind the buffers cannot be unmapped, and are leaked.
            // SAFETY: `with` runs this only while the device is bound, and we own the buffers.
            let _ = self.dma.with(|| unsafe { pages.free(self.fifo.drain()) });
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_rx_buffers)]
mod tests {
    use super::*;

    fn push(fifo: &mut Fifo, address: DmaAddress) {
        assert!(!fifo.is_full());
        let start = ptr::null_mut();
        // SAFETY: The queue is not full.
        unsafe { fifo.push(Buffer { start, address }) };
    }

    #[test]
    fn only_posted_buffers_can_be_filled() -> Result {
        assert!(Fifo::new(3).is_err());
        let mut fifo = Fifo::new(2)?;
        (fifo.next, fifo.posted, fifo.end) = (u32::MAX, u32::MAX, u32::MAX);
        push(&mut fifo, 10);
        assert!(fifo.pop().is_none());
        assert_eq!(fifo.post(|address| assert_eq!(address, 10)), 1);
        push(&mut fifo, 11);
        assert!(fifo.is_full());
        assert_eq!(fifo.pop().map(|buffer| buffer.address), Some(10));
        assert!(fifo.pop().is_none());
        push(&mut fifo, 12);
        assert!(fifo.drain().map(|buffer| buffer.address).eq([11, 12]));
        assert_eq!(fifo.post(|_| ()), 0);
        Ok(())
    }
}
