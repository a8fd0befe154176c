// SPDX-License-Identifier: GPL-2.0

//! Freeing the packets that the hardware has sent.
//!
//! They are freed without a lock. The TX queue's lock is then taken once, to give their space back.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use super::{
    pending::{
        Free,
        Kind,
        View, //
    },
    Pending,
    Queue,
    Ring, //
};
use crate::{
    bindings,
    channel::TxLock,
    Interface, //
};
use core::mem;
use kernel::prelude::*;

/// What [`Sent::complete`] has freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completed {
    /// The packets. They are fewer than the completions if no more were posted.
    pub packets: u32,
    /// Bytes in `packets`.
    pub bytes: u32,
}

/// The consumer of a TX queue.
///
/// # Invariants
///
/// `view` is the consumer's view of `pending`, and the value is used only while its netdev is
/// registered.
pub(crate) struct Completer {
    view: View,
    pending: Pending,
    /// Completions whose packets netpoll could not free.
    owed: u32,
    /// What has been freed since the producer was last told.
    packets: u32,
    used: u32,
    skb_bytes: u32,
    /// The AF_XDP frames that the socket has not got back, and how many of them are complete.
    xsk_taken: u32,
    xsk_done: u32,
}

impl Completer {
    /// # Safety
    ///
    /// The arguments and the use of the result must meet the type invariant.
    pub(super) unsafe fn new(pending: Pending, view: View) -> Self {
        Self {
            view,
            pending,
            owed: 0,
            packets: 0,
            used: 0,
            skb_bytes: 0,
            xsk_taken: 0,
            xsk_done: 0,
        }
    }

    /// Frees the packets of `count` completions. With a `budget` of 0, it stops at the first that is
    /// not an skb, and leaves the rest for the next call.
    ///
    /// # Safety
    ///
    /// This must be a NAPI poll with this `budget`.
    #[doc(alias("napi_consume_skb", "xdp_return_frame"))]
    #[inline(always)]
    unsafe fn free(&mut self, count: u32, budget: c_int) -> Completed {
        let mut left = mem::take(&mut self.owed).saturating_add(count);
        let (head, mut tail) = (self.pending.head(), self.view.tail);
        let mut done = Completed::default();
        while left != 0 && tail != head {
            // SAFETY: The slots up to the head are the consumer's.
            let slot = unsafe { &*self.view.slot(tail) };
            let mut len = slot.len;
            if slot.kind != Kind::Skb && budget == 0 {
                self.owed = left;
                break;
            }
            self.used = self.used.wrapping_add(slot.used.into());
            // SAFETY: The netdev is registered, so its parent is bound. The packet is ours, and
            // interrupts are enabled unless the budget is 0.
            unsafe {
                if slot.kind == Kind::Skb && slot.fragments == 0 {
                    (self.skb_bytes, tail) =
                        (self.skb_bytes.wrapping_add(len), tail.wrapping_add(1));
                    let (dev, skb) = (self.view.dev, slot.owner.cast());
                    bindings::tx_consume_linear_skb(dev, slot.address, len, skb, budget);
                } else {
                    (tail, len) = self.free_any(tail, budget);
                }
            }
            done.packets = done.packets.wrapping_add(1);
            done.bytes = done.bytes.wrapping_add(len);
            left -= 1;
        }
        self.view.tail = tail;
        // SAFETY: We are the consumer, and have freed whole packets.
        unsafe { self.pending.set_tail(tail) };
        self.packets = self.packets.wrapping_add(done.packets);
        done
    }

    /// Frees the packet at `position`. Returns the next position, and the length.
    ///
    /// # Safety
    ///
    /// As for [`View::free`].
    #[inline(never)]
    unsafe fn free_any(&mut self, position: u32, budget: c_int) -> (u32, u32) {
        // SAFETY: The caller meets the requirements, which include that the slot is ours.
        let (kind, (next, len)) = unsafe {
            let kind = (*self.view.slot(position)).kind;
            (kind, self.view.free(position, Free::Consume(budget)))
        };
        match kind {
            Kind::Skb => self.skb_bytes = self.skb_bytes.wrapping_add(len),
            Kind::Xsk => self.xsk_done = self.xsk_done.wrapping_add(1),
            Kind::Frame | Kind::PoolFrame => (),
        }
        (next, len)
    }

    /// Gives the space of the freed packets back to `queue`.
    ///
    /// # Safety
    ///
    /// `queue` must be the producer that was created with `self`.
    #[inline(always)]
    unsafe fn retire<R: Ring>(&mut self, queue: &mut Queue<R>) {
        let (packets, used) = (mem::take(&mut self.packets), mem::take(&mut self.used));
        // SAFETY: This is the position of the queue's consumer.
        unsafe {
            queue.retire(
                self.view.tail,
                packets,
                used,
                mem::take(&mut self.skb_bytes),
            )
        };
    }

    /// Handles `count` completions for netpoll, which must not wait for the lock.
    ///
    /// # Safety
    ///
    /// This must be a NAPI poll with a budget of 0, and `lock` must hold the producer of `self`.
    pub(crate) unsafe fn netpoll<R: Ring>(&mut self, count: u32, lock: &TxLock<R>) {
        // SAFETY: By the safety requirements.
        unsafe {
            self.free(count, 0);
            lock.try_with(|queue| self.retire(queue));
        }
    }

    /// Ends a poll. Gives the space of the freed packets back, and lets the sockets of `xsk` send,
    /// unless that is null. Returns whether they may have more.
    ///
    /// # Safety
    ///
    /// This must be a NAPI poll with a budget, and `lock` must hold the producer of `self`. `xsk`
    /// must be null or the channel's AF_XDP pool.
    #[inline(always)]
    pub(crate) unsafe fn finish<R: Ring>(
        &mut self,
        lock: &TxLock<R>,
        xsk: *mut bindings::xsk_buff_pool,
    ) -> bool {
        const XSK_BUDGET: u32 = 256;
        if self.packets == 0 && xsk.is_null() {
            return false;
        }
        // SAFETY: Bottom halves are disabled, and only the channel's poll uses its pool.
        let more = unsafe {
            lock.with(|queue| {
                if self.packets != 0 {
                    self.retire(queue);
                }
                if xsk.is_null() {
                    return false;
                }
                let (taken, failed) = queue.xsk_xmit(xsk, XSK_BUDGET);
                let done = mem::take(&mut self.xsk_done).wrapping_add(failed);
                self.xsk_taken = self.xsk_taken.wrapping_add(taken).wrapping_sub(done);
                if done != 0 {
                    bindings::xsk_tx_completed(xsk, done);
                }
                taken == XSK_BUDGET
            })
        };
        more == Some(true)
    }

    /// Gives the sockets of `xsk` back the frames that will never complete.
    ///
    /// # Safety
    ///
    /// `xsk` must be null, or the channel's AF_XDP pool, which no other thread may use. This must be
    /// the last use of `self`.
    pub(crate) unsafe fn abandon_xsk(&self, xsk: *mut bindings::xsk_buff_pool) {
        if !xsk.is_null() {
            // SAFETY: By the safety requirements.
            unsafe { bindings::xsk_tx_completed(xsk, self.xsk_taken) };
        }
    }
}

/// A TX queue during a NAPI poll.
///
/// # Invariants
///
/// The current task is polling the channel of `completer`, `lock` and `interface`, with `budget`,
/// which is not 0.
pub struct Sent<'a, R> {
    completer: &'a mut Completer,
    lock: &'a TxLock<R>,
    interface: &'a Interface,
    budget: c_int,
    _not_send: kernel::types::NotThreadSafe,
}

impl<'a, R: Ring> Sent<'a, R> {
    /// # Safety
    ///
    /// The arguments must meet the type invariant.
    #[inline(always)]
    pub(crate) unsafe fn new(
        completer: &'a mut Completer,
        lock: &'a TxLock<R>,
        interface: &'a Interface,
        budget: c_int,
    ) -> Self {
        Self {
            completer,
            lock,
            interface,
            budget,
            _not_send: kernel::types::NotThreadSafe,
        }
    }

    /// Frees the `count` oldest packets, and any that netpoll has left.
    #[doc(alias = "netdev_tx_completed_queue")]
    #[inline(always)]
    pub fn complete(&mut self, count: u32) -> Completed {
        // SAFETY: By the type invariant.
        unsafe { self.completer.free(count, self.budget) }
    }

    /// Stops a queue that the hardware has disabled, and schedules
    /// [`Driver::reset_queues`](crate::Driver::reset_queues).
    #[cold]
    pub fn disable_and_reset(&mut self) {
        // SAFETY: In a poll with a budget, bottom halves are disabled and interrupts are enabled.
        unsafe {
            self.lock.with(Queue::disable);
            self.interface.queue_reset_work();
        }
    }
}
