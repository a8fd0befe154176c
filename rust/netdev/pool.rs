// SPDX-License-Identifier: GPL-2.0

//! Receive buffers from a page pool, which stay mapped while they go to the stack and back.

use crate::{
    bindings,
    napi::Context,
    rx::Frame,
    skb::Skb,
    xdp::{
        self,
        Program, //
    },
    Control, //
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
        Lease, //
    },
    raw_device, //
};

const PAGE: u32 = PAGE_SIZE as u32;

/// What a [`Pool`] is to make.
#[derive(Clone)]
pub struct Config {
    /// The receive queue that it is for.
    pub queue: u16,
    /// How many buffers that holds.
    pub buffers: u32,
    /// How many bytes the hardware may write to each.
    pub size: u16,
    /// Whether to give each a page of its own, even if several would fit.
    pub whole_pages: bool,
    /// What judges each frame. Its buffers must then fit in a page.
    pub program: Option<Program>,
}

/// Where in its memory a buffer has its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Layout {
    headroom: u32,
    size: u16,
    /// With the room at both ends: at most half a page, or else a power of two of pages.
    total: u32,
}

impl Layout {
    fn new(size: u16, whole_pages: bool, xdp: bool) -> Result<Self> {
        let headroom = if xdp {
            bindings::RDMA_RS_XDP_HEADROOM
        } else {
            // SAFETY: The function has no requirements.
            unsafe { bindings::rx_headroom() }
        };
        let least = (headroom + u32::from(size)).next_multiple_of(bindings::RDMA_RS_CACHE_LINE)
            + bindings::RDMA_RS_RX_TAILROOM;
        let total = if whole_pages || xdp || least > PAGE / 2 {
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
}

/// A reference to a page pool. With the last, the pool unmaps even the pages that the stack holds.
///
/// # Invariants
///
/// The pointer owns a reference. The value is dropped while DMA is set up.
struct Reference(*mut bindings::page_pool);

// SAFETY: Any thread may destroy a pool.
unsafe impl Send for Reference {}

impl Drop for Reference {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::page_pool_destroy(self.0) }
    }
}

/// What XDP knows of a queue, which has a reference to its pool.
///
/// # Invariants
///
/// It is registered. The value is dropped while DMA is set up.
struct Registration(KBox<Opaque<bindings::xdp_rxq_info>>);

// SAFETY: It is not tied to a thread.
unsafe impl Send for Registration {}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::xdp_rxq_info_unreg(self.0.get()) }
    }
}

/// # Invariants
///
/// `raw` is a page pool for `dma`, which `_reference` keeps valid while DMA is set up. Its pages
/// have the order that `layout` needs.
struct Pages {
    raw: NonNull<bindings::page_pool>,
    _reference: Lease,
    dma: DmaDevice,
    layout: Layout,
}

// SAFETY: Any thread may give pages back and destroy the pool.
unsafe impl Send for Pages {}

// SAFETY: Only allocation needs exclusive access, and it takes `&mut Pool`.
unsafe impl Sync for Pages {}

/// Room for one frame, which the hardware may write. Dropping it gives it back to its pool, which
/// must not be done with interrupts off, and may sleep if the [`Pool`] is gone.
///
/// As with [`rx::Buffer`](crate::rx::Buffer), the hardware is trusted to have written as many bytes
/// as it reports.
///
/// # Invariants
///
/// Unless it is null, `start` is `pages.layout.total` bytes from `pages` that this value owns.
pub struct Buffer {
    start: *mut c_void,
    address: DmaAddress,
    pages: Arc<Pages>,
}

// SAFETY: Any thread may give a buffer back.
unsafe impl Send for Buffer {}

impl Buffer {
    /// Returns where the hardware is to write.
    pub fn address(&self) -> DmaAddress {
        self.address
    }

    /// Returns how many bytes the hardware may write.
    pub fn size(&self) -> u16 {
        self.pages.layout.size
    }

    /// Returns whether a frame of `len` bytes has a header and fits.
    pub fn holds(&self, len: u32) -> bool {
        (crate::HEADER_LEN..=self.size().into()).contains(&len)
    }

    /// Notes that the stack has taken the memory over.
    fn disown(mut self) {
        self.start = ptr::null_mut();
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !self.start.is_null() {
            // SAFETY: We own the memory, by the type invariant, and DMA is set up inside `with`.
            let _ = self.pages.dma.with(|| unsafe {
                bindings::page_pool_free_va(self.pages.raw.as_ptr(), self.start)
            });
        }
    }
}

/// The source of one receive queue's buffers. Dropping it may sleep.
///
/// # Invariants
///
/// While DMA is set up, `_registration` keeps `info` registered for `pages`, and for the device at
/// the address `device`.
pub struct Pool {
    info: *mut bindings::xdp_rxq_info,
    _registration: Lease,
    pages: Arc<Pages>,
    program: Option<Program>,
    device: usize,
    queue: u16,
}

// SAFETY: `info` is not tied to a thread.
unsafe impl Send for Pool {}

impl Pool {
    /// Creates a pool whose pages are mapped for `dma`.
    pub fn new(control: &Control<'_>, dma: &DmaDevice, config: Config) -> Result<Self> {
        let layout = Layout::new(config.size, config.whole_pages, config.program.is_some())?;
        let pages = config.buffers.div_ceil((PAGE / layout.total).max(1));
        let order = layout.total.div_ceil(PAGE).ilog2();
        let (queue, mut raw, mut info) = (config.queue.into(), ptr::null_mut(), ptr::null_mut());
        let reference = dma.lease(|| {
            let device = raw_device(dma.device()).cast();
            // SAFETY: Both devices are valid, the interface's lock is held, and DMA is set up.
            raw = from_err_ptr(unsafe {
                bindings::page_pool_create(control.raw(), device, queue, pages, order)
            })?;
            // INVARIANT: The pool is new, and goes to a lease.
            Ok(Reference(raw))
        })?;
        // INVARIANT: The pool was just made so.
        let pages = Pages {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _reference: reference,
            dma: dma.clone(),
            layout,
        };
        let pages = Arc::new(pages, GFP_KERNEL)?;
        let registration = dma.lease(|| {
            let memory = KBox::new(Opaque::zeroed(), GFP_KERNEL)?;
            info = memory.get();
            // SAFETY: `info` is zeroed, and stays where it is until it is unregistered. The pool is
            // valid, as DMA is set up.
            to_result(unsafe { bindings::xdp_rxq_info_reg(info, control.raw(), queue, raw) })?;
            // INVARIANT: It was just registered, and goes to a lease.
            Ok(Registration(memory))
        })?;
        // INVARIANT: It was just registered.
        Ok(Self {
            info,
            _registration: registration,
            pages,
            program: config.program,
            device: control.raw().addr(),
            queue: config.queue,
        })
    }

    /// Allocates a buffer. May sleep.
    pub fn allocate(&mut self) -> Result<Buffer> {
        // SAFETY: DMA is set up inside `with`.
        self.pages.clone().dma.with(|| unsafe { self.take(true) })?
    }

    /// # Safety
    ///
    /// DMA must be set up.
    unsafe fn take(&mut self, may_sleep: bool) -> Result<Buffer> {
        let Layout {
            headroom, total, ..
        } = self.pages.layout;
        // SAFETY: `&mut self` excludes other allocations and direct recycling, which happens only
        // during a `Batch`.
        let start =
            unsafe { bindings::page_pool_alloc_va(self.pages.raw.as_ptr(), total, may_sleep) };
        if start.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: The memory was just allocated.
        Ok(Buffer {
            start,
            // SAFETY: The memory is from a pool that maps its pages.
            address: unsafe { bindings::page_pool_dma_address(start) } + DmaAddress::from(headroom),
            pages: self.pages.clone(),
        })
    }

    /// Lets `body` receive frames, and then sends on those that were redirected.
    ///
    /// Gives `EINVAL` for another interface's poll, and `ENODEV` after unbind.
    pub fn receive<T>(
        &mut self,
        context: &Context<'_>,
        body: impl FnOnce(&mut Batch<'_>) -> T,
    ) -> Result<T> {
        if context.interface().raw().addr() != self.device {
            return Err(EINVAL);
        }
        self.pages.clone().dma.with(|| {
            // INVARIANT: The interface was checked, and DMA is set up inside `with`.
            let mut batch = Batch {
                pool: self,
                context,
                redirected: false,
            };
            let result = body(&mut batch);
            if batch.redirected {
                // SAFETY: This is still the poll in which the frames were redirected.
                unsafe { bindings::xdp_do_flush() };
            }
            result
        })
    }
}

/// What has become of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The stack has it.
    Passed,
    /// The program has dropped it, or asked for what could not be done.
    Dropped,
    /// The program has sent it back out.
    Reflected,
    /// The program has sent it elsewhere.
    Redirected,
}

/// A [`Pool`] during a poll.
///
/// # Invariants
///
/// `context` is of the pool's interface, and DMA is set up.
pub struct Batch<'a> {
    pool: &'a mut Pool,
    context: &'a Context<'a>,
    redirected: bool,
}

impl Batch<'_> {
    /// Hands on the frame in `slot`, and leaves a buffer there for the next.
    ///
    /// Gives `EMSGSIZE` for an impossible length, `ENOMEM` if the frame is lost for want of memory,
    /// and `EINVAL` for another pool's buffer.
    pub fn receive(&mut self, slot: &mut Buffer, frame: &Frame) -> Result<Verdict> {
        if !Arc::ptr_eq(&slot.pages, &self.pool.pages) {
            return Err(EINVAL);
        } else if !slot.holds(frame.len) {
            return Err(EMSGSIZE);
        }
        // SAFETY: DMA is set up, by the type invariant.
        let buffer = core::mem::replace(slot, unsafe { self.pool.take(false) }?);
        let (pool, interface) = (&*self.pool, self.context.interface());
        let Layout {
            headroom, total, ..
        } = pool.pages.layout;
        let xdp = Opaque::<bindings::xdp_buff>::zeroed();
        // SAFETY: The buffer is ours and from this pool, and has the frame after its headroom.
        unsafe {
            bindings::page_pool_sync_for_cpu(
                pool.pages.raw.as_ptr(),
                buffer.start.byte_add(headroom as usize),
                frame.len,
            );
            bindings::xdp_prepare_buff(
                xdp.get(),
                pool.info,
                buffer.start,
                total,
                headroom,
                frame.len,
            );
        }

        let mut reflect = false;
        if let Some(program) = pool.program.as_ref().map(Program::raw) {
            // SAFETY: This is a poll of the device in `info`, and the buffer is a page with the
            // headroom that a program needs.
            match unsafe { bindings::bpf_prog_run_xdp(program, xdp.get()) } {
                bindings::RDMA_RS_XDP_PASS => (),
                bindings::RDMA_RS_XDP_TX => reflect = true,
                bindings::RDMA_RS_XDP_DROP => return Ok(Verdict::Dropped),
                bindings::RDMA_RS_XDP_REDIRECT
                    // SAFETY: The program has just asked for this, and `Pool::receive` flushes.
                    if unsafe {
                        bindings::xdp_do_redirect(interface.raw(), xdp.get(), program)
                    } == 0 =>
                {
                    buffer.disown();
                    self.redirected = true;
                    return Ok(Verdict::Redirected);
                }
                action => {
                    // SAFETY: The device and the program are valid.
                    unsafe { bindings::xdp_exception(interface.raw(), program, action) };
                    return Ok(Verdict::Dropped);
                }
            }
        }

        // SAFETY: This is a poll, and the buffer has `total` bytes, with the stack's room at the end.
        let mut skb = unsafe { Skb::from_raw(bindings::napi_build_skb(buffer.start, total)) }
            .ok_or(ENOMEM)?;
        buffer.disown();
        // SAFETY: The packet is new, and built around the buffer of `xdp`. No program can make a
        // frame shorter than the header that is pulled.
        unsafe {
            bindings::skb_take_xdp_buff(skb.raw(), xdp.get());
            bindings::eth_type_trans(skb.raw(), interface.raw());
        }
        frame.annotate(&mut skb, interface);
        if !reflect {
            self.context.pass(skb);
            return Ok(Verdict::Passed);
        }
        // SAFETY: The interface is a registration's, whose callback takes over a packet.
        let transmit = |skb: Skb| unsafe {
            if let Some(transmit) = (*bindings::netdev_priv(interface.raw())).transmit {
                transmit(skb.into_raw(), interface.raw(), false);
            }
        };
        // SAFETY: Bottom halves are off in a poll, and the packet has been through `eth_type_trans`.
        let sent = unsafe { xdp::send(interface, pool.queue, || Some(skb), transmit) };
        Ok(if sent {
            Verdict::Reflected
        } else {
            Verdict::Dropped
        })
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(rdma_rs_pool_layout)]
mod tests {
    use super::*;

    fn total(size: u32, whole_pages: bool, xdp: bool) -> Result<u32> {
        Layout::new(size.try_into()?, whole_pages, xdp).map(|layout| layout.total)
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
        let most = xdp::MAX_MTU + crate::HEADER_LEN;
        assert_eq!(total(82, false, true), Ok(PAGE));
        assert_eq!(total(most, false, true), Ok(PAGE));
        assert_eq!(total(most + 1, false, true), Err(EINVAL));
    }
}
