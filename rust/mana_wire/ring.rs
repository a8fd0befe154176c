// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rings that the device writes: completion queues (CQs) and event queues (EQs).
//!
//! C header: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h)
//!
//! Each entry ends in three owner bits, which count the device's passes (laps) over the ring,
//! starting at 1. The device writes them last. So a reader checks them, issues a read barrier, and
//! only then reads the rest of the entry.

use crate::doorbell::RingDoorbell;
use crate::{Wire, U32};
use wire::{from_union, to_union};

/// Bytes in a [`Cqe`].
#[doc(alias("GDMA_CQE_SIZE", "COMP_ENTRY_SIZE"))]
pub const CQE_SIZE: usize = 64;
/// Bytes of a [`Cqe`] whose meaning depends on the work queue.
#[doc(alias = "GDMA_COMP_DATA_SIZE")]
pub const CQE_DATA_SIZE: usize = 60;
/// Bytes in an [`Eqe`].
#[doc(alias = "GDMA_EQE_SIZE")]
pub const EQE_SIZE: usize = 16;
/// Offset of [`Eqe::info`].
pub const EQE_INFO_OFFSET: usize = 12;
/// The number of laps that the owner bits can count. A ring's doorbell must be rung at least that
/// often.
#[doc(alias("GDMA_CQE_OWNER_BITS", "GDMA_EQE_OWNER_BITS"))]
#[doc(alias("GDMA_CQE_OWNER_MASK", "GDMA_EQE_OWNER_MASK"))]
pub const LAPS: u32 = 8;
/// The EQ id of a CQ that raises no events.
#[doc(alias = "GDMA_CQ_NO_EQ")]
pub const NO_EQ: u32 = 0xffff;

codes! {
    /// The type of an EQE.
    #[doc(alias = "gdma_eqe_type")]
    enum EventKind(u8) {
        /// An armed CQ has an entry: [`Eqe::queue`].
        #[doc(alias = "GDMA_EQE_COMPLETION")]
        COMPLETION = 3,
        /// The device has held EQEs back, so every CQ of this EQ must be polled.
        #[doc(alias = "GDMA_EQE_THROTTLE")]
        THROTTLED = 4,
        /// The answer to [`GenerateTestEvent`](crate::gdma::GenerateTestEvent).
        #[doc(alias = "GDMA_EQE_TEST_EVENT")]
        TEST = 64,
        /// [`InitIds`](crate::hwc::InitIds).
        #[doc(alias = "GDMA_EQE_HWC_INIT_EQ_ID_DB")]
        HWC_INIT_IDS = 129,
        /// [`InitData`](crate::hwc::InitData).
        #[doc(alias = "GDMA_EQE_HWC_INIT_DATA")]
        HWC_INIT_DATA = 130,
        /// The HWC is ready.
        #[doc(alias = "GDMA_EQE_HWC_INIT_DONE")]
        HWC_INIT_DONE = 131,
        /// The device is about to be reprogrammed.
        #[doc(alias = "GDMA_EQE_HWC_FPGA_RECONFIG")]
        FPGA_RECONFIG = 132,
        /// [`Reconfig`](crate::hwc::Reconfig).
        #[doc(alias = "GDMA_EQE_HWC_SOC_RECONFIG_DATA")]
        RECONFIG = 133,
        /// [`Service`](crate::hwc::Service).
        #[doc(alias = "GDMA_EQE_HWC_SOC_SERVICE")]
        SERVICE = 134,
        /// The device asks to be reset.
        #[doc(alias = "GDMA_EQE_HWC_RESET_REQUEST")]
        RESET_REQUEST = 135,
        /// A QP failed: [`Eqe::queue`] is its number.
        #[doc(alias = "GDMA_EQE_RNIC_QP_FATAL")]
        QP_FATAL = 176,
    }
}

bit_fields! {
    /// The last word of a [`Cqe`].
    struct CqeInfo(u32) {
        /// The id of the work queue.
        #[doc(alias = "wq_num")]
        queue, with_queue: u32 = 0..=23;
        /// Whether the work queue is an SQ.
        #[doc(alias = "is_sq")]
        is_send, with_is_send: bool = 24;
        /// The lap in which the entry was written.
        #[doc(alias = "owner_bits")]
        owner, with_owner: u8 = 29..=31;
    }

    /// The last word of an [`Eqe`].
    #[doc(alias = "gdma_eqe_info")]
    struct EqeInfo(u32) {
        /// What happened.
        #[doc(alias = "type")]
        kind, with_kind: EventKind = 0..=7;
        /// The part of the device that reports it.
        #[doc(alias = "client_id")]
        client, with_client: u8 = 16..=17;
        /// The lap in which the entry was written.
        #[doc(alias = "owner_bits")]
        owner, with_owner: u8 = 29..=31;
    }
}

records! {
    /// An entry of a CQ.
    #[doc(alias("gdma_cqe", "gdma_comp"))]
    struct Cqe {
        /// See [`Self::decode`].
        #[doc(alias = "cqe_data")]
        data: [u8; CQE_DATA_SIZE],
        /// The work queue and the owner bits.
        #[doc(alias = "cqe_info")]
        info: CqeInfo,
    }

    /// An entry of an EQ.
    #[doc(alias("gdma_eqe", "gdma_event"))]
    struct Eqe {
        /// The first word of the event's data. No known event uses more.
        #[doc(alias = "details")]
        detail: U32,
        /// The rest of the event's data.
        #[doc(alias = "GDMA_EVENT_DATA_SIZE")]
        more: [u8; 8],
        /// The event's type and the owner bits.
        #[doc(alias = "eqe_info")]
        info: EqeInfo,
    }
}

impl Cqe {
    /// An entry for a work queue, with the owner bits still 0.
    #[inline]
    pub fn new<T: Wire>(queue: u32, is_send: bool, data: &T) -> Self {
        Self {
            data: to_union(data),
            info: CqeInfo::default().with_queue(queue).with_is_send(is_send),
        }
    }

    /// Reads the data as one of the completion layouts.
    #[inline]
    pub fn decode<T: Wire>(&self) -> T {
        from_union(&self.data)
    }
}

impl Eqe {
    /// An event, with the owner bits still 0.
    #[inline]
    pub fn new(kind: EventKind, detail: u32) -> Self {
        Self {
            detail: detail.into(),
            more: [0; 8],
            info: EqeInfo::default().with_kind(kind),
        }
    }

    /// The CQ or QP that the event is about.
    #[inline]
    pub fn queue(&self) -> u32 {
        self.detail.get() & 0xff_ffff
    }
}

/// What the owner bits say about the entry under a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The device has not written the entry yet.
    Empty,
    /// The entry is new.
    Ready,
    /// The device has overwritten entries that were never read.
    Overflow,
}

impl Entry {
    /// Compares an entry's `owner` bits with the `expected` ones.
    #[inline]
    pub const fn of(expected: u8, owner: u8) -> Self {
        match expected.wrapping_sub(owner) & 7 {
            0 => Self::Ready,
            1 => Self::Empty,
            _ => Self::Overflow,
        }
    }
}

/// A position in a CQ or EQ: the `head` of the C driver's `struct gdma_queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    position: u32,
    entries: u32,
    log2_entries: u32,
}

impl Cursor {
    /// The start of a zeroed ring, if `entries` is a power of two that doorbells can address.
    #[doc(alias = "INITIALIZED_OWNER_BIT")]
    #[inline]
    pub const fn new(entries: u32) -> Option<Self> {
        if !entries.is_power_of_two() || entries > 1 << 28 {
            return None;
        }
        Some(Self {
            position: entries,
            entries,
            log2_entries: entries.trailing_zeros(),
        })
    }

    /// Entries in the ring.
    #[inline]
    pub const fn entries(self) -> u32 {
        self.entries
    }

    /// The index of the entry in the ring.
    #[inline]
    pub const fn index(self) -> usize {
        (self.position & self.entries().wrapping_sub(1)) as usize
    }

    /// The owner bits that the entry has once it is written.
    #[inline]
    pub const fn owner(self) -> u8 {
        self.position.wrapping_shr(self.log2_entries) as u8
    }

    /// The owner bits and the index together, as doorbells carry them.
    #[inline]
    pub const fn position(self) -> u32 {
        self.position
    }

    /// Compares an entry's owner bits with those expected at this position.
    #[inline]
    pub const fn check(self, owner: u8) -> Entry {
        Entry::of(self.owner(), owner)
    }

    /// Moves to the next entry.
    #[inline]
    pub fn advance(&mut self) {
        *self = self.after(1);
    }

    /// Returns the position `count` entries further on.
    #[inline]
    #[must_use]
    pub const fn after(self, count: u32) -> Self {
        Self {
            position: self.wrap(self.position.wrapping_add(count)),
            ..self
        }
    }

    /// Returns how many entries this cursor is past `position`, modulo [`LAPS`] laps.
    #[inline]
    pub const fn since(self, position: u32) -> u32 {
        self.wrap(self.position.wrapping_sub(position))
    }

    /// The doorbell which tells `queue` that all entries before this position have been read.
    #[inline]
    pub fn doorbell(self, queue: u32, arm: bool) -> RingDoorbell {
        RingDoorbell::default()
            .with_queue(queue)
            .with_position(self.position)
            .with_arm(arm)
    }

    #[inline]
    const fn wrap(self, position: u32) -> u32 {
        position & self.entries.wrapping_mul(LAPS).wrapping_sub(1)
    }
}
