// SPDX-License-Identifier: GPL-2.0

//! The packets that the hardware has not completed yet, and their DMA mappings.
//!
//! They are in a ring with one producer and one consumer, which take no lock against each other. A
//! packet has one slot for its linear part, and then one for each fragment.
//!
//! C header: [`include/linux/dma-mapping.h`](srctree/include/linux/dma-mapping.h)

use super::DmaRange;
use crate::{
    bindings,
    Locked, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};
use kernel_ext::{
    dma::{
        gfp_mayfail,
        DmaDevice, //
    },
    raw_device,
    word::SharedU64, //
};

/// What a packet is, and who has mapped it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// An skb, which the slots map.
    Skb,
    /// An XDP frame, which the slots map.
    Frame,
    /// An XDP frame in one piece, which its page pool maps.
    PoolFrame,
    /// An AF_XDP frame. It has no owner, and its pool maps it.
    Xsk,
}

/// A packet's linear part, or only `address` and `len` of a fragment.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) owner: *mut c_void,
    pub(super) address: DmaAddress,
    pub(super) len: u32,
    /// What [`Ring::post`](super::Ring::post) has returned.
    pub(super) used: u16,
    pub(super) fragments: u8,
    pub(super) kind: Kind,
}

/// # Invariants
///
/// `slots` has `mask + 1` elements, a power of two. Positions wrap around. The slots from `tail` to
/// `head` hold whole packets, which they own, with live mappings for `dma`, and only the consumer
/// accesses them. Only the producer accesses the others. There is at most one of each, and none
/// unless `claimed` is set.
struct Slots {
    slots: KVVec<UnsafeCell<Slot>>,
    mask: u32,
    head: Atomic<u32>,
    tail: SharedU64,
    /// The packets that are posted and not retired, for those who do not hold the queue's lock.
    packets: SharedU64,
    claimed: AtomicFlag,
    dma: DmaDevice,
}

impl Unpin for Slots {}

// SAFETY: Any thread may unmap and free a packet.
unsafe impl Send for Slots {}

// SAFETY: By the type invariant, one thread at a time accesses each slot.
unsafe impl Sync for Slots {}

impl Slots {
    /// Drops every packet, and lets the slots be claimed again. It needs process context.
    fn clear(&mut self) {
        let view = View::new(self);
        // After unbind the packets cannot be unmapped, and are leaked.
        let _ = self.dma.with(|| {
            let mut tail = view.tail;
            while tail != view.head {
                // SAFETY: We are the only user of the slots, `tail` is the start of a packet, and
                // the DMA device is bound.
                tail = unsafe { view.free(tail, Free::Drop) }.0;
            }
        });
        // INVARIANT: There is no packet, and a producer or a consumer would hold a reference.
        self.tail.set(view.head);
        self.packets.set(0u64);
        self.claimed.store(false, Relaxed);
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.clear();
    }
}

/// How a packet is freed.
#[derive(Clone, Copy)]
pub(super) enum Free {
    /// It was sent, and this is a NAPI poll with the given budget.
    Consume(c_int),
    /// It was not sent.
    Drop,
}

/// The producer's or the consumer's copy of what it needs of [`Slots`]. It is valid while they are.
pub(super) struct View {
    slots: *mut Slot,
    mask: u32,
    pub(super) dev: *mut bindings::device,
    pub(super) head: u32,
    pub(super) tail: u32,
}

// SAFETY: `Slots` and the device are `Send` and `Sync`.
unsafe impl Send for View {}

impl View {
    fn new(slots: &Slots) -> Self {
        Self {
            slots: UnsafeCell::raw_get(slots.slots.as_ptr()),
            mask: slots.mask,
            dev: raw_device(slots.dma.device()).cast(),
            head: slots.head.load(Relaxed),
            tail: slots.tail.get() as u32,
        }
    }

    /// Returns the slot at `position`.
    #[inline(always)]
    pub(super) fn slot(&self, position: u32) -> *mut Slot {
        self.slots.wrapping_add((position & self.mask) as usize)
    }

    /// Returns how many slots are free.
    #[inline(always)]
    pub(super) fn space(&self) -> u32 {
        (self.mask.wrapping_add(1)).wrapping_sub(self.head.wrapping_sub(self.tail))
    }

    /// Returns the `count` fragments that follow the slot at `position`.
    ///
    /// # Safety
    ///
    /// The caller must own those slots, and not write to them while the result lives.
    #[inline(always)]
    pub(super) unsafe fn fragments(&self, position: u32, count: u8) -> Fragments<'_> {
        // INVARIANT: By the safety requirements.
        Fragments {
            view: self,
            position,
            left: count,
        }
    }

    /// Unmaps `head` and its fragments, which follow `position`. Returns the packet's length.
    ///
    /// # Safety
    ///
    /// The DMA device must be bound. The caller must own the mappings, and the fragments' slots.
    #[inline(always)]
    pub(super) unsafe fn unmap(&self, position: u32, head: &Slot) -> u32 {
        let mut len = head.len;
        if matches!(head.kind, Kind::Skb | Kind::Frame) {
            // SAFETY: By the safety requirements.
            unsafe {
                bindings::tx_unmap_head(self.dev, head.address, head.len);
                for range in self.fragments(position, head.fragments) {
                    bindings::tx_unmap_frag(self.dev, range.address, range.len);
                    len = len.wrapping_add(range.len);
                }
            }
        }
        len
    }

    /// Unmaps and frees the packet at `position`. Returns the next position, and the length.
    ///
    /// # Safety
    ///
    /// The DMA device must be bound, and the caller must own the packet and never use it again.
    /// Interrupts must be enabled, unless it is an skb and the budget is 0.
    #[inline(always)]
    pub(super) unsafe fn free(&self, position: u32, how: Free) -> (u32, u32) {
        // SAFETY: By the safety requirements, and as `kind` says what `owner` is.
        unsafe {
            let head = &*self.slot(position);
            let len = self.unmap(position, head);
            match (head.kind, how) {
                (Kind::Skb, Free::Consume(budget)) => {
                    bindings::napi_consume_skb(head.owner.cast(), budget)
                }
                (Kind::Skb, Free::Drop) => bindings::dev_kfree_skb_any(head.owner.cast()),
                (Kind::Frame | Kind::PoolFrame, _) => bindings::xdp_return_frame(head.owner.cast()),
                (Kind::Xsk, _) => (),
            }
            (position.wrapping_add(u32::from(head.fragments) + 1), len)
        }
    }
}

/// # Invariants
///
/// The `left` slots after `position` can be read.
#[derive(Clone)]
pub(super) struct Fragments<'a> {
    view: &'a View,
    position: u32,
    left: u8,
}

impl Iterator for Fragments<'_> {
    type Item = DmaRange;

    #[inline(always)]
    fn next(&mut self) -> Option<DmaRange> {
        self.left = self.left.checked_sub(1)?;
        self.position = self.position.wrapping_add(1);
        // SAFETY: By the type invariant.
        let Slot { address, len, .. } = unsafe { *self.view.slot(self.position) };
        Some(DmaRange { address, len })
    }
}

/// The packets of one TX queue that the hardware may still read. Clones share them.
///
/// The driver keeps a clone until the hardware has stopped the queue. Dropping the last clone
/// unmaps and drops the packets that are left, and may sleep.
#[derive(Clone)]
pub struct Pending(Arc<Slots>);

impl Pending {
    /// Allocates room for `ranges` DMA ranges, a power of two. May sleep.
    pub fn new(ndev: &Locked<'_>, ranges: u32) -> Result<Self> {
        if !ranges.is_power_of_two() {
            return Err(EINVAL);
        }
        let empty = Slot {
            owner: ptr::null_mut(),
            address: 0,
            len: 0,
            used: 0,
            fragments: 0,
            kind: Kind::Xsk,
        };
        let mut slots = KVVec::with_capacity(ranges as usize, gfp_mayfail())?;
        (0..ranges).try_for_each(|_| slots.push_within_capacity(UnsafeCell::new(empty)))?;
        // INVARIANT: There is no packet.
        let slots = Slots {
            mask: ranges - 1,
            slots,
            head: Atomic::new(0),
            tail: SharedU64::default(),
            packets: SharedU64::default(),
            claimed: AtomicFlag::new(false),
            dma: ndev.dma().clone(),
        };
        Ok(Self(Arc::new(slots, GFP_KERNEL)?))
    }

    /// Returns how many packets there are.
    pub fn packets(&self) -> u64 {
        self.0.packets.get()
    }

    /// Drops the packets and returns the memory for another channel, or returns `None` if there is
    /// another clone. May sleep.
    pub fn reclaim(self) -> Option<Self> {
        let mut slots = Arc::into_unique_or_drop(self.0)?;
        slots.clear();
        Some(Self(slots.into()))
    }

    /// Returns the views of the producer and the consumer. Fails with `EINVAL` if the memory is
    /// another netdev's, or has been claimed since it was allocated or reclaimed.
    pub(super) fn claim(&self, ndev: &Locked<'_>) -> Result<[View; 2]> {
        if !self.0.dma.is(ndev.dma()) || self.0.claimed.xchg(true, Relaxed) {
            return Err(EINVAL);
        }
        Ok([View::new(&self.0), View::new(&self.0)])
    }

    /// Hands the slots before `head` to the consumer, with one more packet in them.
    ///
    /// # Safety
    ///
    /// The caller must be the producer, and the slots must meet the invariant.
    #[inline(always)]
    pub(super) unsafe fn publish(&self, head: u32) {
        self.0.packets.increment();
        self.0.head.store(head, Release);
    }

    /// Returns the position after the last packet that was published.
    #[inline(always)]
    pub(super) fn head(&self) -> u32 {
        self.0.head.load(Acquire)
    }

    /// Records that the packets before `tail` have been freed.
    ///
    /// # Safety
    ///
    /// The caller must be the consumer, and `tail` the start of a packet or the head.
    #[inline(always)]
    pub(super) unsafe fn set_tail(&self, tail: u32) {
        self.0.tail.set(tail);
    }

    /// Takes `count` packets off [`Self::packets`]. The caller must hold the queue's lock.
    #[inline(always)]
    pub(super) fn retire(&self, count: u32) {
        (self.0.packets).set(self.packets().wrapping_sub(count.into()));
    }
}
