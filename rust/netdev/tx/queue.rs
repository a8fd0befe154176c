// SPDX-License-Identifier: GPL-2.0

//! Posting skbs, XDP frames and AF_XDP descriptors, under the lock of the stack's TX queue.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use super::{
    pending::{
        Kind,
        Slot,
        View, //
    },
    Completer,
    DmaRange,
    Offloads,
    Packet,
    Pending,
    Ring, //
};
use crate::{
    bindings,
    stats::Counters,
    Locked, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::Arc, //
};

/// What the helpers return if they cannot map a range. They assert the value.
const DMA_MAPPING_ERROR: DmaAddress = DmaAddress::MAX;

/// The [`Ring::room`] at which the queue is woken, and below which only the stack may post.
const WAKE_AT: u32 = 2;

/// How often in a row XDP and AF_XDP may find no room before the queue is stopped. The watchdog sees
/// only a stopped queue, and stopping it at once would starve the stack.
const MAX_REFUSALS: u16 = 64;

/// Whether the stack's TX queue is stopped, and why.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Stopped until completions make room.
    Full,
    /// Stopped until [`Queue::resume`].
    Paused,
    /// Stopped for good: the hardware completes nothing more.
    Disabled,
}

/// The producer of a TX queue.
///
/// # Invariants
///
/// `txq` is a TX queue of a registered netdev, whose parent is `view.dev` and so is bound. The value
/// is used only under the lock of `txq`. `view` is the producer's view of `pending`.
pub(crate) struct Queue<R> {
    ring: R,
    view: View,
    pending: Pending,
    txq: *mut bindings::netdev_queue,
    counters: Arc<Counters>,
    state: State,
    /// Whether packets have been posted since the last doorbell.
    needs_doorbell: bool,
    /// See [`MAX_REFUSALS`]. A completion clears it.
    refusals: u16,
}

// SAFETY: A `netdev_queue` is not tied to a thread.
unsafe impl<R: Send> Send for Queue<R> {}

impl<R: Ring> Queue<R> {
    /// Returns a paused queue, and its consumer.
    ///
    /// # Safety
    ///
    /// `txq` must be a queue of `ndev`. Both results must be used only while that is registered,
    /// and the `Queue` only under the lock of `txq`.
    pub(crate) unsafe fn new(
        ndev: &Locked<'_>,
        txq: *mut bindings::netdev_queue,
        ring: R,
        pending: Pending,
        counters: Arc<Counters>,
    ) -> Result<(Self, Completer)> {
        let [view, consumer] = pending.claim(ndev)?;
        // SAFETY: This is the consumer's view, and the caller meets the other requirement.
        let completer = unsafe { Completer::new(pending.clone(), consumer) };
        // INVARIANT: `claim` has checked the device, and the caller promises the rest.
        let this = Self {
            ring,
            view,
            pending,
            txq,
            counters,
            state: State::Paused,
            needs_doorbell: false,
            refusals: 0,
        };
        Ok((this, completer))
    }

    /// Posts the packet that `head` and the slots after it describe, and stores `head`. The caller
    /// must then call [`Self::publish`].
    ///
    /// # Safety
    ///
    /// `view.space()` must be above `head.fragments`.
    #[inline(always)]
    unsafe fn post(&mut self, mut head: Slot, offloads: Offloads) -> Result {
        let packet = Packet {
            head: DmaRange {
                address: head.address,
                len: head.len,
            },
            offloads,
            // SAFETY: The slots are free, and so the producer's.
            fragments: unsafe { self.view.fragments(self.view.head, head.fragments) },
        };
        head.used = self.ring.post(&packet)?;
        // SAFETY: As above.
        unsafe { self.view.slot(self.view.head).write(head) };
        self.needs_doorbell = true;
        Ok(())
    }

    /// Maps and posts the skb or XDP frame `owner`. After an error nothing is mapped.
    ///
    /// # Safety
    ///
    /// `fields` must describe `owner`, which the caller must own.
    #[doc(alias("dma_map_single", "skb_frag_dma_map"))]
    #[inline(always)]
    unsafe fn map_and_post(
        &mut self,
        kind: Kind,
        owner: *mut c_void,
        fields: &bindings::rdma_rs_tx,
        offloads: Offloads,
    ) -> Result {
        if self.view.space() <= fields.nr_frags.into() || fields.headlen == 0 {
            return Err(ENOSPC);
        }
        let mut head = Slot {
            owner,
            // SAFETY: The DMA device is bound, and the data is in the linear mapping.
            address: unsafe { bindings::tx_map_head(self.view.dev, fields.data, fields.headlen) },
            len: fields.headlen,
            used: 0,
            fragments: 0,
            kind,
        };
        if head.address == DMA_MAPPING_ERROR {
            self.counters.tx.map_errors.increment();
            return Err(ENOMEM);
        }
        while head.fragments != fields.nr_frags {
            let next = head.fragments.wrapping_add(1);
            let slot = self.view.slot(self.view.head.wrapping_add(next.into()));
            // SAFETY: The DMA device is bound, the packet has this fragment, and the slot is free.
            let address = unsafe {
                let (dev, len) = (self.view.dev, &raw mut (*slot).len);
                (*slot).address = bindings::tx_map_frag(dev, fields.shinfo, head.fragments, len);
                (*slot).address
            };
            if address == DMA_MAPPING_ERROR {
                self.counters.tx.map_errors.increment();
                // SAFETY: `head` counts the fragments that were mapped.
                return unsafe { self.unmap(head) };
            }
            head.fragments = next;
        }
        // SAFETY: The space was checked, and `head` counts the fragments that were mapped.
        unsafe { self.post(head, offloads).or_else(|_| self.unmap(head)) }
    }

    /// Unmaps a packet that was not posted, and fails.
    ///
    /// # Safety
    ///
    /// `head` and its fragments, which follow the head's position, must be mapped.
    #[cold]
    #[inline(never)]
    unsafe fn unmap(&self, head: Slot) -> Result {
        // SAFETY: The DMA device is bound, and the free slots are the producer's.
        unsafe { self.view.unmap(self.view.head, &head) };
        Err(EIO)
    }

    /// Counts a packet as `frames` frames of `bytes` bytes in all, and hands it to the consumer.
    ///
    /// # Safety
    ///
    /// The packet, which has `fragments` fragments, must just have been posted. The caller must own
    /// it, and never use it again.
    #[inline(always)]
    unsafe fn publish(&mut self, fragments: u8, frames: u32, bytes: u32) {
        self.counters.tx.packets.add(frames);
        self.counters.tx.bytes.add(bytes);
        self.view.head = self.view.head.wrapping_add(u32::from(fragments) + 1);
        // SAFETY: We are the producer, and the slots hold the packet.
        unsafe { self.pending.publish(self.view.head) };
    }

    /// Rings the doorbell if a packet is waiting for it.
    #[inline(always)]
    pub(crate) fn ring_doorbell(&mut self) {
        if mem::take(&mut self.needs_doorbell) {
            self.ring.ring_doorbell();
        }
    }

    /// Stops the stack's queue, which then is in `state` if it was running.
    #[cold]
    fn stop(&mut self, state: State) {
        if self.state == State::Running || state != State::Full {
            self.state = state;
        }
        // SAFETY: The queue is valid, by the type invariant.
        unsafe { bindings::netif_tx_stop_queue(self.txq) };
    }

    #[inline(always)]
    fn stop_if_full(&mut self) {
        if self.ring.room() == 0 {
            self.counters.tx.stop.increment();
            self.stop(State::Full);
        }
    }

    /// Posts an skb with `offloads`. After an error the caller still owns it.
    ///
    /// # Safety
    ///
    /// As for [`Self::transmit`].
    #[inline(always)]
    unsafe fn post_skb(
        &mut self,
        skb: *mut bindings::sk_buff,
        fields: &bindings::rdma_rs_tx,
        offloads: Offloads,
    ) -> Result {
        // SAFETY: We own the skb, which `fields` describes.
        unsafe { self.map_and_post(Kind::Skb, skb.cast(), fields, offloads) }?;
        let (counters, mut frames, mut bytes) = (&self.counters.tx, 1, fields.len);
        if let Some(tso) = offloads.tso {
            let payload = bytes.saturating_sub(tso.header_len.into());
            frames = payload.div_ceil(tso.mss.max(1).into());
            bytes = payload.saturating_add(frames.saturating_mul(tso.header_len.into()));
            counters.hw_gso_packets.increment();
            counters.hw_gso_payload.add(payload);
        } else if offloads.checksum.is_some() {
            counters.needs_csum.increment();
        }
        self.stop_if_full();
        // SAFETY: The queue is locked. The skb was just posted, and is ours until it is published.
        unsafe {
            let is_due = bindings::netdev_tx_sent(self.txq, skb, fields.more);
            self.publish(fields.nr_frags, frames, bytes);
            if is_due {
                self.ring_doorbell();
            }
        }
        Ok(())
    }

    /// [`Self::post_skb`], for an skb that may need a change first.
    ///
    /// # Safety
    ///
    /// As for [`Self::transmit`].
    #[inline(never)]
    unsafe fn prepare_and_post_skb(
        &mut self,
        skb: *mut bindings::sk_buff,
        fields: &mut bindings::rdma_rs_tx,
    ) -> Result {
        // SAFETY: We own the skb, and `prepare` keeps `fields` up to date.
        unsafe {
            let offloads = Offloads::prepare(skb, fields, R::MAX_SGES, &self.counters.tx)?;
            self.post_skb(skb, fields, offloads)
        }
    }

    /// Posts or drops an skb, and rings the doorbell unless more follow.
    ///
    /// # Safety
    ///
    /// The caller must be the only owner of `skb`, which `fields` must describe, and gives it up.
    #[inline(always)]
    pub(crate) unsafe fn transmit(
        &mut self,
        skb: *mut bindings::sk_buff,
        fields: &mut bindings::rdma_rs_tx,
    ) {
        // SAFETY: The caller meets the requirements of each call, and after an error the skb is
        // still ours.
        unsafe {
            let outcome = match (self.state, Offloads::if_plain(fields)) {
                (State::Paused | State::Disabled, _) => Err(ENETDOWN),
                // The constant lets the compiler leave out all that fragments need.
                (_, Some(offloads)) => self.post_skb(
                    skb,
                    &bindings::rdma_rs_tx {
                        nr_frags: 0,
                        ..*fields
                    },
                    offloads,
                ),
                (_, None) => self.prepare_and_post_skb(skb, fields),
            };
            if outcome.is_err() {
                self.drop_skb(skb);
            }
        }
    }

    /// # Safety
    ///
    /// The caller must own `skb`, and gives it up.
    #[cold]
    #[inline(never)]
    unsafe fn drop_skb(&mut self, skb: *mut bindings::sk_buff) {
        // SAFETY: By the safety requirements.
        unsafe { bindings::dev_kfree_skb_any(skb) };
        self.counters.tx.dropped.increment();
        self.stop_if_full();
        // Earlier packets may have left the doorbell to this one.
        self.ring_doorbell();
    }

    /// Returns how many packets XDP or AF_XDP may post now, if each is in one piece.
    #[inline(always)]
    fn spare_room(&mut self) -> u32 {
        if self.state != State::Running {
            return 0;
        }
        let room = (self.ring.room().saturating_sub(WAKE_AT - 1)).min(self.view.space());
        if room == 0 {
            self.refusals = self.refusals.saturating_add(1);
            if self.refusals >= MAX_REFUSALS {
                self.counters.tx.stop.increment();
                self.stop(State::Full);
            }
        }
        room
    }

    /// Posts a packet in one piece that its pool has mapped.
    ///
    /// # Safety
    ///
    /// [`Self::spare_room`] must not be 0. `owner` must be as `kind` says. If this succeeds, the
    /// caller has given it up.
    #[inline(always)]
    unsafe fn post_mapped(&mut self, kind: Kind, owner: *mut c_void, range: DmaRange) -> Result {
        let head = Slot {
            owner,
            address: range.address,
            len: range.len,
            used: 0,
            fragments: 0,
            kind,
        };
        // SAFETY: There is a free slot, and the packet is published right after it is posted.
        unsafe {
            self.post(head, Offloads::default())?;
            self.publish(0, 1, range.len);
        }
        Ok(())
    }

    /// Posts XDP frames up to the first that fails, and returns how many. `mapped` is `Some` for
    /// `XDP_TX`, and then has the address of each frame that its page pool maps, and otherwise 0.
    ///
    /// # Safety
    ///
    /// The caller must own the frames, and gives up those that are posted.
    pub(crate) unsafe fn xdp_xmit(
        &mut self,
        frames: &[*mut bindings::xdp_frame],
        mapped: Option<&[DmaAddress]>,
    ) -> u32 {
        let (mut fields, mut posted) = (bindings::rdma_rs_tx::default(), 0u32);
        for (index, &frame) in frames.iter().enumerate() {
            if self.spare_room() == 0 {
                break;
            }
            // SAFETY: We own the frame, `fields` describes it, and there is spare room.
            let outcome = unsafe {
                bindings::xdp_frame_read_fields(frame, &mut fields);
                match mapped.and_then(|addresses| addresses.get(index)) {
                    Some(&address @ 1..) => {
                        let len = fields.len;
                        self.post_mapped(Kind::PoolFrame, frame.cast(), DmaRange { address, len })
                    }
                    _ => self
                        .map_and_post(Kind::Frame, frame.cast(), &fields, Offloads::default())
                        .map(|()| self.publish(fields.nr_frags, 1, fields.len)),
                }
            };
            if outcome.is_err() {
                break;
            }
            posted = posted.wrapping_add(1);
        }
        match mapped {
            Some(_) => (self.counters.tx.dropped).add((frames.len() as u32).wrapping_sub(posted)),
            None => self.counters.tx.xdp_xmit.add(posted),
        }
        posted
    }

    /// Posts at most `budget` frames of the sockets of `pool`, and rings the doorbell. Returns how
    /// many frames it has taken, and how many of those it could not post.
    ///
    /// # Safety
    ///
    /// `pool` must be mapped for the netdev's parent, and no other thread may send from it.
    #[doc(alias = "xsk_tx_peek_release_desc_batch")]
    #[inline(never)]
    pub(crate) unsafe fn xsk_xmit(
        &mut self,
        pool: *mut bindings::xsk_buff_pool,
        budget: u32,
    ) -> (u32, u32) {
        let (mut taken, mut failed) = (0u32, 0u32);
        while let most @ 1.. = self.spare_room().min(budget.saturating_sub(taken)) {
            // SAFETY: By the safety requirements.
            let count = unsafe { bindings::xsk_tx_peek_release_desc_batch(pool, most) };
            for index in 0..count {
                let mut address = 0;
                // SAFETY: The batch has this frame, and is no larger than the spare room.
                let outcome = unsafe {
                    let len = bindings::xsk_tx_frame(pool, index, &mut address);
                    self.post_mapped(Kind::Xsk, ptr::null_mut(), DmaRange { address, len })
                };
                failed = failed.wrapping_add(outcome.is_err().into());
            }
            taken = taken.wrapping_add(count);
            if count < most {
                break;
            }
        }
        self.counters.tx.dropped.add(failed);
        self.ring_doorbell();
        (taken, failed)
    }

    /// Takes back what the consumer has freed, and wakes the queue if there is room again.
    ///
    /// # Safety
    ///
    /// `tail` must be the consumer's position.
    #[inline(always)]
    pub(super) unsafe fn retire(&mut self, tail: u32, packets: u32, used: u32, skb_bytes: u32) {
        (self.view.tail, self.refusals) = (tail, 0);
        self.pending.retire(packets);
        self.ring.retire(used);
        // SAFETY: The queue is valid, and BQL was told of these bytes.
        unsafe { bindings::netdev_tx_completed_queue(self.txq, skb_bytes) };
        if self.state == State::Full && self.ring.room() >= WAKE_AT {
            self.state = State::Running;
            self.counters.tx.wake.increment();
            // SAFETY: The queue is valid.
            unsafe { bindings::netif_tx_wake_queue(self.txq) };
        }
    }

    /// Stops the queue until [`Self::resume`]. Returns whether no more completions are due.
    pub(crate) fn pause(&mut self) -> bool {
        if self.state == State::Disabled {
            return true;
        }
        if self.state != State::Paused {
            self.stop(State::Paused);
        }
        self.ring_doorbell();
        self.pending.packets() == 0
    }

    /// Lets a paused queue take packets. The caller must wake it.
    pub(crate) fn resume(&mut self) {
        if self.state == State::Paused {
            self.state = State::Running;
        }
    }

    /// Stops the queue for good.
    pub(super) fn disable(&mut self) {
        self.stop(State::Disabled);
    }
}
