// SPDX-License-Identifier: GPL-2.0

//! Access to a TX queue's producer, for the stack's sends, XDP and the channel's poll.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    bindings,
    tx::{
        Queue,
        Ring, //
    }, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*, //
};

/// The producer of a TX queue, under the lock of the stack's queue.
///
/// # Invariants
///
/// `queue` belongs to the holder of the lock of `txq`, and was created for `txq`.
pub(crate) struct TxLock<R> {
    pub(super) txq: *mut bindings::netdev_queue,
    pub(super) queue: UnsafeCell<Option<Queue<R>>>,
}

impl<R: Ring> TxLock<R> {
    /// Runs `body` on the producer, unless the channel is disabled.
    ///
    /// # Safety
    ///
    /// The netdev must be registered, and the caller must hold the lock.
    #[inline(always)]
    unsafe fn with_locked<T>(&self, body: impl FnOnce(&mut Queue<R>) -> T) -> Option<T> {
        // SAFETY: By the safety requirements and the type invariant.
        unsafe { &mut *self.queue.get() }.as_mut().map(body)
    }

    /// Takes the lock around [`Self::with_locked`].
    ///
    /// # Safety
    ///
    /// The netdev must be registered, and bottom halves must be disabled.
    #[inline(always)]
    pub(crate) unsafe fn with<T>(&self, body: impl FnOnce(&mut Queue<R>) -> T) -> Option<T> {
        // SAFETY: The queue is valid, and is locked for the call.
        unsafe {
            bindings::netif_tx_lock(self.txq);
            let result = self.with_locked(body);
            bindings::netif_tx_unlock(self.txq);
            result
        }
    }

    /// Like [`Self::with`], but does nothing if the lock is taken.
    ///
    /// # Safety
    ///
    /// The netdev must be registered, and interrupts or bottom halves must be disabled.
    pub(crate) unsafe fn try_with(&self, body: impl FnOnce(&mut Queue<R>)) {
        // SAFETY: The queue is valid, and is locked for the call.
        unsafe {
            if bindings::netif_tx_trylock(self.txq) {
                self.with_locked(body);
                bindings::netif_tx_unlock(self.txq);
            }
        }
    }

    /// Runs `body` under the lock, from process context.
    ///
    /// # Safety
    ///
    /// The netdev must be registered.
    pub(super) unsafe fn with_bh<T>(&self, body: impl FnOnce(&mut Option<Queue<R>>) -> T) -> T {
        // SAFETY: The queue is valid, and is locked for the call.
        unsafe {
            bindings::netif_tx_lock_bh(self.txq);
            let result = body(&mut *self.queue.get());
            bindings::netif_tx_unlock_bh(self.txq);
            result
        }
    }

    /// # Safety
    ///
    /// Must be called as the `transmit` of a `struct rdma_rs_channel` whose instance is a `Self`.
    pub(super) unsafe extern "C" fn transmit(
        this: *const c_void,
        skb: *mut bindings::sk_buff,
        fields: *mut bindings::rdma_rs_tx,
    ) {
        // SAFETY: The helper has checked that the lock is held, and gives us an unshared skb with
        // its fields. The producer is there for as long as the instance is set.
        unsafe {
            if let Some(queue) = &mut *(*this.cast::<Self>()).queue.get() {
                queue.transmit(skb, &mut *fields);
            }
        }
    }

    /// # Safety
    ///
    /// Must be called as the `xdp_xmit` of a `struct rdma_rs_channel` whose instance is a `Self`.
    pub(super) unsafe extern "C" fn xdp_xmit(
        this: *const c_void,
        frames: *const *mut bindings::xdp_frame,
        mapped: *const DmaAddress,
        count: u32,
        doorbell: bool,
    ) -> u32 {
        // SAFETY: The lock is held. The caller owns `count` frames, and `mapped` is null or has as
        // many addresses.
        let posted = unsafe {
            let frames = core::slice::from_raw_parts(frames, count as usize);
            let mapped = ptr::slice_from_raw_parts(mapped, frames.len()).as_ref();
            (*this.cast::<Self>()).with_locked(|queue| {
                let posted = queue.xdp_xmit(frames, mapped);
                if doorbell {
                    queue.ring_doorbell();
                }
                posted
            })
        };
        posted.unwrap_or(0)
    }
}
