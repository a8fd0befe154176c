// SPDX-License-Identifier: GPL-2.0

//! The RX path of a NAPI poll: run XDP, build the skb, and pass it to GRO.
//!
//! A frame that XDP drops stays in its buffer, which is posted again. Frames for `XDP_TX` are
//! collected, and posted without an skb and with one doorbell for the poll.
//!
//! C header: [`include/net/xdp.h`](srctree/include/net/xdp.h)

use super::{
    buffers::{
        Buffer,
        Source, //
    },
    Buffers,
    Frame, //
};
use crate::{
    bindings,
    stats::Counters,
    xdp::{
        self,
        Program, //
    },
    Locked,
    ETH_HLEN, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::Arc,
    types::NotThreadSafe, //
};
use kernel_ext::raw_device;

const BULK: usize = bindings::RDMA_RS_XDP_BULK as usize;

/// The RX half of a channel.
///
/// # Invariants
///
/// `dev` is the netdev of `buffers`. `rx.prog` is null or the pointer of `_program`, in which case
/// the buffers have XDP's headroom. `frames` owns its first `collected` elements.
pub(crate) struct Receiver {
    rx: bindings::rdma_rs_rx,
    buffers: Buffers,
    dev: *mut bindings::net_device,
    _program: Option<Program>,
    counters: Arc<Counters>,
    /// During a poll, the AF_XDP pool if that is the source and has not gone. Otherwise null.
    xsk: *mut bindings::xsk_buff_pool,
    /// The frames for `XDP_TX`, and the address of each that the page pool maps, or 0.
    frames: [*mut bindings::xdp_frame; BULK],
    addresses: [DmaAddress; BULK],
    collected: usize,
    /// What this poll has done that needs a flush.
    has_sent: bool,
    has_redirected: bool,
}

// SAFETY: Nothing that the pointers refer to is tied to a thread.
unsafe impl Send for Receiver {}

impl Receiver {
    /// Fails with `EINVAL` if `buffers` are another netdev's, or lack the headroom for `program`.
    pub(crate) fn new(
        ndev: &Locked<'_>,
        buffers: Buffers,
        program: Option<Program>,
        counters: Arc<Counters>,
    ) -> Result<KBox<Self>> {
        if !buffers.dma.is(ndev.dma()) || program.is_some() && !buffers.config.xdp {
            return Err(EINVAL);
        }
        let mut rx = bindings::rdma_rs_rx {
            prog: program.as_ref().map_or(ptr::null_mut(), Program::raw),
            size: buffers.config.size.into(),
            ..Default::default()
        };
        if let Source::Pages(pages) = &buffers.source {
            if !pages.bounces {
                rx.dma = raw_device(buffers.dma.device()).cast();
            }
            rx.headroom = pages.layout.headroom;
            // SAFETY: The first function has no requirements, and the second only stores.
            unsafe {
                rx.dma_dir = bindings::rx_dma_dir(buffers.config.xdp);
                bindings::xdp_init_buff(&mut rx.xdp, pages.layout.total, buffers.info);
            }
        }
        // INVARIANT: Each netdev has a `DmaDevice` of its own, and the headroom was checked.
        let this = init!(Self {
            rx,
            buffers,
            dev: ndev.raw(),
            _program: program,
            counters,
            xsk: ptr::null_mut(),
            frames: [ptr::null_mut(); BULK],
            addresses: [0; BULK],
            collected: 0,
            has_sent: false,
            has_redirected: false,
        });
        KBox::init(this, GFP_KERNEL)
    }

    /// Returns the AF_XDP pool, or null. It stays valid during a poll and under the instance lock.
    #[inline(always)]
    pub(crate) fn xsk(&self) -> *mut bindings::xsk_buff_pool {
        match &self.buffers.source {
            Source::Pages(_) => ptr::null_mut(),
            Source::Xsk(xsk) => xsk.raw(),
        }
    }

    /// Ties the source of the buffers to `napi`.
    ///
    /// # Safety
    ///
    /// The instance lock must be held. `napi` must be the disabled instance of the buffers' queue,
    /// and stay valid until [`Self::detach`].
    pub(crate) unsafe fn attach(&mut self, napi: *mut bindings::napi_struct) {
        self.rx.napi = napi;
        // SAFETY: The pools are valid under the instance lock, and no other poll uses them.
        unsafe {
            match (&self.buffers.source, self.xsk()) {
                (Source::Pages(pages), _) => {
                    bindings::page_pool_enable_direct_recycling(pages.raw, napi)
                }
                (_, xsk) if !xsk.is_null() => {
                    bindings::xsk_pool_set_rxq_info(xsk, self.buffers.info)
                }
                _ => (),
            }
        }
    }

    /// Undoes [`Self::attach`].
    ///
    /// # Safety
    ///
    /// The instance lock must be held, and the NAPI instance must be disabled and still be the
    /// queue's.
    pub(crate) unsafe fn detach(&mut self) {
        // SAFETY: The pools are valid under the instance lock, and no poll uses them.
        unsafe {
            match &self.buffers.source {
                Source::Pages(pages) => bindings::page_pool_disable_direct_recycling(pages.raw),
                Source::Xsk(xsk) => self.buffers.release_xsk(xsk.raw()),
            }
        }
    }

    pub(crate) fn into_buffers(self) -> Buffers {
        self.buffers
    }

    /// Runs `body` with a [`Batch`], and then flushes XDP. Also returns whether the poll must be
    /// repeated, because an AF_XDP socket has given no buffer and will not say when it does.
    ///
    /// # Safety
    ///
    /// This must be a poll of the attached NAPI instance, with a budget. `xsk` must be what
    /// [`Self::xsk`] has returned during it.
    #[doc(alias = "xdp_do_flush")]
    #[inline(always)]
    pub(crate) unsafe fn poll<T>(
        &mut self,
        xsk: *mut bindings::xsk_buff_pool,
        body: impl FnOnce(Batch<'_>) -> T,
    ) -> (T, bool) {
        self.xsk = xsk;
        // INVARIANT: By the safety requirements.
        let result = body(Batch(self, NotThreadSafe));
        // SAFETY: This is still the poll, and `xsk` is null or valid during it.
        unsafe {
            if self.has_sent {
                self.has_sent = false;
                self.send_collected(true);
            }
            if self.has_redirected {
                self.has_redirected = false;
                bindings::xdp_do_flush();
            }
            let fifo = &self.buffers.fifo;
            let is_starved = !xsk.is_null()
                && !bindings::xsk_set_rx_need_wakeup(xsk, !fifo.is_full())
                && fifo.len() == 0;
            (result, is_starved)
        }
    }

    /// Posts the collected frames to the channel's TX queue, or drops them.
    ///
    /// # Safety
    ///
    /// This must be the channel's poll, with a budget.
    #[inline(never)]
    unsafe fn send_collected(&mut self, doorbell: bool) {
        let frames = &self.frames[..mem::take(&mut self.collected).min(BULK)];
        let (queue, mapped) = (self.buffers.config.queue, self.addresses.as_ptr());
        // SAFETY: The netdev is registered and has the queue, and bottom halves are disabled. We
        // own the frames, and then those that were not posted.
        unsafe {
            let posted = xdp::send(self.dev, queue, frames, mapped, doorbell).unwrap_or(0);
            for &frame in frames.iter().skip(posted as usize) {
                bindings::xdp_return_frame(frame);
            }
        }
    }

    /// Does what the program has asked for with a frame of `frame.len` bytes, or drops it.
    ///
    /// # Safety
    ///
    /// This must be the channel's poll, with a budget. The caller must own `xdp`, on which the
    /// program has just returned `action`, and gives it up. `address` must be 0, or where the page
    /// pool's mapping had the frame.
    #[doc(alias("xdp_action", "xdp_do_redirect", "napi_gro_receive"))]
    #[inline(always)]
    unsafe fn act(
        &mut self,
        action: u32,
        xdp: *mut bindings::xdp_buff,
        mut address: DmaAddress,
        frame: &Frame,
    ) {
        let rx = &raw mut self.rx;
        // SAFETY: By the safety requirements. A function that fails leaves the buffer with us,
        // except that a redirect may have freed an AF_XDP buffer. The pool ignores a second free.
        unsafe {
            let done = match action {
                bindings::RDMA_RS_XDP_PASS => bindings::rx_pass_buff(rx, xdp, frame.offloads()),
                bindings::RDMA_RS_XDP_REDIRECT => {
                    let done = bindings::xdp_do_redirect(self.dev, xdp, (*rx).prog) == 0;
                    self.has_redirected |= done;
                    self.counters.rx.xdp_redirect.add(done.into());
                    done
                }
                bindings::RDMA_RS_XDP_TX => {
                    let raw = bindings::xdp_convert_for_tx(rx, xdp, &mut address);
                    if !raw.is_null() {
                        self.collect(raw, address);
                    }
                    !raw.is_null()
                }
                _ => false,
            };
            if done {
                self.count(frame);
            } else {
                bindings::rx_free_buff(rx, xdp);
                self.count_drop(action, frame);
            }
        }
    }

    /// Adds a frame for `XDP_TX`.
    ///
    /// # Safety
    ///
    /// This must be the channel's poll, with a budget. The caller gives up `frame`.
    #[inline(always)]
    unsafe fn collect(&mut self, frame: *mut bindings::xdp_frame, address: DmaAddress) {
        if self.collected == BULK {
            // SAFETY: By the safety requirements.
            unsafe { self.send_collected(false) };
        }
        let index = self.collected % BULK;
        (self.frames[index], self.addresses[index]) = (frame, address);
        // INVARIANT: The frame is ours.
        (self.collected, self.has_sent) = (index + 1, true);
        self.counters.rx.xdp_tx.increment();
    }

    #[inline(always)]
    fn count(&self, frame: &Frame) {
        self.counters.rx.packets.increment();
        self.counters.rx.bytes.add(frame.len);
    }

    /// Counts a frame that was dropped, by or in spite of `action`.
    #[inline(always)]
    fn count_drop(&self, action: u32, frame: &Frame) {
        match action {
            bindings::RDMA_RS_XDP_PASS => return self.counters.rx.alloc_fail.increment(),
            bindings::RDMA_RS_XDP_DROP => (),
            // SAFETY: The netdev is valid, and only a program returns such an action.
            _ => unsafe { bindings::xdp_exception(self.dev, self.rx.prog, action) },
        }
        self.count(frame);
        self.counters.rx.xdp_drop.increment();
    }

    /// Receives `frame`, which fits in `buffer`.
    ///
    /// # Safety
    ///
    /// This must be the channel's poll, with a budget. `buffer` must just have left the queue.
    #[doc(alias = "bpf_prog_run_xdp")]
    #[inline(always)]
    unsafe fn receive(&mut self, buffer: Buffer, frame: &Frame) {
        let (rx, Buffer { start, address }) = (&raw mut self.rx, buffer);
        let Buffers { fifo, source, .. } = &mut self.buffers;
        // SAFETY: This is the poll of the pool's NAPI instance, so the netdev's parent is bound. We
        // own the buffer, and put at most one in its place in the queue.
        unsafe {
            let xdp = &raw mut (*rx).xdp;
            let Source::Pages(pages) = source else {
                // The buffers of a pool that has gone must not be touched.
                if !self.xsk.is_null() {
                    let action =
                        bindings::xsk_run_xdp(rx, start.cast(), frame.len, frame.xdp_hash());
                    self.act(action, start.cast(), 0, frame);
                }
                return;
            };
            let (action, address) = if (*rx).prog.is_null() || pages.bounces {
                let Some(new) = pages.alloc(true) else {
                    fifo.push(buffer);
                    return self.counters.rx.alloc_fail.increment();
                };
                fifo.push(new);
                pages.unmap(buffer, frame.len);
                if !(*rx).prog.is_null() {
                    let hash = frame.xdp_hash();
                    (bindings::rx_run_xdp(rx, start, address, frame.len, hash), 0)
                } else if bindings::rx_pass_page(rx, start, address, frame.len, frame.offloads()) {
                    return self.count(frame);
                } else {
                    bindings::rx_free_buff(rx, xdp);
                    return self.counters.rx.alloc_fail.increment();
                }
            } else {
                let action = bindings::rx_run_xdp(rx, start, address, frame.len, frame.xdp_hash());
                let leaves = bindings::RDMA_RS_XDP_PASS..=bindings::RDMA_RS_XDP_REDIRECT;
                let Some(new) = leaves
                    .contains(&action)
                    .then(|| pages.alloc(true))
                    .flatten()
                else {
                    bindings::rx_sync_for_device(rx, address);
                    fifo.push(buffer);
                    return self.count_drop(action, frame);
                };
                fifo.push(new);
                (action, address)
            };
            self.act(action, xdp, address, frame);
        }
    }
}

/// An RX queue during a NAPI poll.
///
/// # Invariants
///
/// The current task is polling the channel, with a budget.
pub struct Batch<'a>(&'a mut Receiver, NotThreadSafe);

impl Batch<'_> {
    /// Receives the frame in the oldest posted buffer. Returns `false` if no buffer is posted.
    ///
    /// A frame that is shorter than an Ethernet header or longer than the buffer counts as an
    /// error, so report a truncated frame with a length of 0.
    #[inline(always)]
    pub fn receive(&mut self, frame: &Frame) -> bool {
        let this = &mut *self.0;
        let Some(buffer) = this.buffers.fifo.pop() else {
            this.counters.rx.errors.increment();
            return false;
        };
        // SAFETY: This is the poll, and the buffer has just left the queue.
        unsafe {
            if (ETH_HLEN..=this.rx.size).contains(&frame.len) {
                this.receive(buffer, frame);
            } else {
                this.buffers.fifo.push(buffer);
                this.counters.rx.errors.increment();
            }
        }
        true
    }

    /// Calls `post` with the DMA address of each buffer to post, and returns how many there were.
    #[doc(alias = "xsk_buff_alloc")]
    #[inline(always)]
    pub fn refill(&mut self, post: impl FnMut(DmaAddress)) -> u32 {
        let (xsk, fifo) = (self.0.xsk, &mut self.0.buffers.fifo);
        while !xsk.is_null() && !fifo.is_full() {
            let mut address = 0;
            // SAFETY: The pool is valid during the poll, and no other thread allocates from it.
            let start = unsafe { bindings::xsk_buff_alloc(xsk, &mut address) }.cast::<c_void>();
            if start.is_null() {
                break;
            }
            // SAFETY: The queue is not full.
            unsafe { fifo.push(Buffer { start, address }) };
        }
        fifo.post(post)
    }

    /// Returns whether there are as many buffers as the ring holds.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.0.buffers.fifo.is_full()
    }
}
