// SPDX-License-Identifier: GPL-2.0

//! AF_XDP with zero copy.
//!
//! A driver never sees a socket's pool. When one is attached to a queue or detached from it,
//! [`Driver::xsk_changed`] recreates the queues. The new [`Buffers`](crate::rx::Buffers) of that
//! queue then come from the pool, and its channel's poll sends the socket's frames.
//!
//! C header: [`include/net/xdp_sock_drv.h`](srctree/include/net/xdp_sock_drv.h)

use crate::{
    bindings,
    Driver,
    Locked, //
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};
use kernel_ext::{
    dma::gfp_mayfail,
    raw_device, //
};

/// A `struct xsk_buff_pool`, which this value may outlive.
///
/// # Invariants
///
/// `raw` is valid and mapped for the netdev's parent until `attached` is cleared, under the instance
/// lock, and an RCU grace period has passed. `pages` owns a reference to each page.
#[doc(alias = "xsk_buff_pool")]
pub(crate) struct XskPool {
    raw: *mut bindings::xsk_buff_pool,
    attached: AtomicFlag,
    frame_size: u32,
    /// The socket's memory, kept from reuse for as long as the hardware may write to it.
    pages: KVVec<*mut bindings::page>,
}

// SAFETY: Any thread may drop the references to the pages.
unsafe impl Send for XskPool {}

// SAFETY: A shared reference only gives the pointer, whose users exclude each other.
unsafe impl Sync for XskPool {}

impl Drop for XskPool {
    fn drop(&mut self) {
        for &page in &self.pages {
            // SAFETY: We own a reference, by the type invariant.
            unsafe { bindings::xsk_put_page(page) };
        }
    }
}

impl XskPool {
    /// Returns the pool that is attached to `queue`. Fails with `EINVAL` if there is no such queue.
    pub(crate) fn of_queue(ndev: &Locked<'_>, queue: u16) -> Result<Option<Arc<Self>>> {
        // SAFETY: The instance lock is held. The pointer is null or from `Arc::into_raw`.
        unsafe {
            let raw = (*ndev.channel(queue)?).xsk.cast::<Self>();
            Ok((!raw.is_null()).then(|| kernel::sync::ArcBorrow::from_raw(raw).into()))
        }
    }

    /// Returns the pool, or null if it has gone. It stays valid until the caller drops the instance
    /// lock, or enables bottom halves.
    #[inline]
    pub(crate) fn raw(&self) -> *mut bindings::xsk_buff_pool {
        match self.attached.load(Relaxed) {
            true => self.raw,
            false => ptr::null_mut(),
        }
    }

    /// Returns whether a buffer has room for `size` bytes.
    pub(crate) fn holds(&self, size: u32) -> bool {
        size <= self.frame_size
    }
}

/// Returns whether the pool of each queue has room for the frames of `mtu`.
pub(crate) fn allows_mtu(ndev: &Locked<'_>, mtu: u32) -> bool {
    let pools = (0..=u16::MAX).map_while(|queue| XskPool::of_queue(ndev, queue).ok());
    (pools.flatten()).all(|pool| pool.holds(mtu.saturating_add(crate::ETH_HLEN)))
}

/// Attaches `raw` to `queue`.
///
/// # Safety
///
/// `raw` must be a valid pool for the netdev. If this succeeds, it must stay valid until [`detach`].
#[doc(alias("XDP_SETUP_XSK_POOL", "xsk_pool_dma_map"))]
pub(crate) unsafe fn attach(
    driver: &impl Driver,
    ndev: &Locked<'_>,
    queue: u16,
    raw: *mut bindings::xsk_buff_pool,
) -> Result {
    let (channel, dev) = (ndev.channel(queue)?, raw_device(ndev.dma().device()).cast());
    // SAFETY: The pool is valid, the instance lock is held, and the netdev's parent is bound.
    unsafe {
        if !(*channel).xsk.is_null() {
            return Err(EBUSY);
        } else if bindings::dma_bounces(dev) {
            // The whole of the socket's memory would take bounce buffers. The core copies instead.
            return Err(EOPNOTSUPP);
        }
        let count = bindings::xsk_pool_npgs(raw);
        let mut pool = kernel::sync::UniqueArc::new(
            XskPool {
                raw,
                attached: AtomicFlag::new(true),
                frame_size: 0,
                pages: KVVec::with_capacity(count as usize, gfp_mayfail())?,
            },
            GFP_KERNEL,
        )?;
        for index in 0..count {
            (pool.pages).push_within_capacity(bindings::xsk_pool_get_page(raw, index))?;
        }
        // INVARIANT: The pool is mapped before it is shared.
        to_result(bindings::xsk_pool_dma_map(raw, dev))?;
        pool.frame_size = bindings::xsk_pool_get_rx_frame_size(raw);
        (*channel).xsk = Arc::from(pool).into_raw().cast();
    }
    (driver.xsk_changed(ndev, true)).inspect_err(|_| detach(driver, ndev, queue))
}

/// Ends all use of the pool of `queue`, if it has one, and unmaps it.
#[doc(alias = "xsk_pool_dma_unmap")]
pub(crate) fn detach(driver: &impl Driver, ndev: &Locked<'_>, queue: u16) {
    let Ok(channel) = ndev.channel(queue) else {
        return;
    };
    // SAFETY: The instance lock is held. The pointer is null or from `Arc::into_raw`, and the pool
    // is valid and mapped until this returns.
    unsafe {
        let raw = core::mem::replace(&mut (*channel).xsk, ptr::null()).cast::<XskPool>();
        if raw.is_null() {
            return;
        }
        let pool = Arc::from_raw(raw);
        pool.attached.store(false, Relaxed);
        let raw = pool.raw;
        // Any other reference is from buffers, which the hardware may have.
        if Arc::into_unique_or_drop(pool).is_none() {
            bindings::synchronize_net();
            if driver.xsk_changed(ndev, false).is_err() {
                ndev.schedule_reset();
            }
        }
        bindings::xsk_pool_dma_unmap(raw);
    }
}
