// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rings that the device writes: completion queues and event queues.
//!
//! Each entry ends in three owner bits that count the laps of the ring, from 1.
//! The device writes them last, so a reader checks them, issues a read barrier,
//! and only then reads the rest.

use crate::doorbell::RingDoorbell;
use crate::{Wire, U32};
use wire::{from_union, to_union};

/// Bytes in a [`Cqe`].
pub const CQE_SIZE: usize = 64;
/// Bytes of a [`Cqe`] whose meaning depends on the work queue.
pub const CQE_DATA_SIZE: usize = 60;
/// Bytes in an [`Eqe`].
pub const EQE_SIZE: usize = 16;
/// Offset of [`Eqe::info`].
pub const EQE_INFO_OFFSET: usize = 12;
/// Laps that the owner bits tell apart. A ring needs a doorbell within so many.
pub const LAPS: u32 = 8;
/// The `eq` of a completion queue that notifies nobody.
pub const NO_EQ: u32 = 0xffff;

codes! {
    /// What an event reports.
    enum EventKind(u8) {
        /// An armed completion queue has an entry: [`Eqe::queue`].
        COMPLETION = 3,
        /// Events were held back: poll all of this queue's completion queues.
        THROTTLED = 4,
        /// The answer to [`GenerateTestEvent`](crate::gdma::GenerateTestEvent).
        TEST = 64,
        /// [`InitIds`](crate::hwc::InitIds).
        HWC_INIT_IDS = 129,
        /// [`InitData`](crate::hwc::InitData).
        HWC_INIT_DATA = 130,
        /// The management channel is ready.
        HWC_INIT_DONE = 131,
        /// The device is about to be reprogrammed.
        FPGA_RECONFIG = 132,
        /// [`Reconfig`](crate::hwc::Reconfig).
        RECONFIG = 133,
        /// [`Service`](crate::hwc::Service).
        SERVICE = 134,
        /// The device asks to be reset.
        RESET_REQUEST = 135,
        /// A queue pair failed: [`Eqe::queue`] is its number.
        QP_FATAL = 176,
    }
}

bit_fields! {
    /// The last word of a [`Cqe`].
    struct CqeInfo(u32) {
        /// The id of the work queue.
        queue, with_queue: u32 = 0..=23;
        /// Whether that is a send queue.
        is_send, with_is_send: bool = 24;
        /// The lap in which the entry was written.
        owner, with_owner: u8 = 29..=31;
    }

    /// The last word of an [`Eqe`].
    struct EqeInfo(u32) {
        /// What happened.
        kind, with_kind: EventKind = 0..=7;
        /// The part of the device that reports it.
        client, with_client: u8 = 16..=17;
        /// The lap in which the entry was written.
        owner, with_owner: u8 = 29..=31;
    }
}

records! {
    /// An entry of a completion queue.
    struct Cqe {
        /// See [`Self::decode`].
        data: [u8; CQE_DATA_SIZE],
        /// Whose entry it is.
        info: CqeInfo,
    }

    /// An entry of an event queue.
    struct Eqe {
        /// The word that every known event's detail fits in.
        detail: U32,
        /// Further detail.
        more: [u8; 8],
        /// What kind of event it is.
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

    /// The completion queue or queue pair that the event is about.
    #[inline]
    pub fn queue(&self) -> u32 {
        self.detail.get() & 0xff_ffff
    }
}

/// What the owner bits say about the entry under a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The device has not written it yet.
    Empty,
    /// It is the next entry.
    Ready,
    /// The device has overwritten entries that were never read.
    Overflow,
}

/// A place in a completion or event queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    position: u32,
    log2_entries: u32,
}

impl Cursor {
    /// The start of a zeroed ring, if `entries` is a power of two that doorbells can address.
    #[inline]
    pub const fn new(entries: u32) -> Option<Self> {
        if !entries.is_power_of_two() || entries > 1 << 28 {
            return None;
        }
        Some(Self {
            position: entries,
            log2_entries: entries.trailing_zeros(),
        })
    }

    /// Entries in the ring.
    #[inline]
    pub const fn entries(self) -> u32 {
        1 << self.log2_entries
    }

    /// The index of the entry in the ring.
    #[inline]
    pub const fn index(self) -> usize {
        (self.position & self.entries().wrapping_sub(1)) as usize
    }

    /// The owner bits that the entry has once it is written.
    #[inline]
    pub const fn owner(self) -> u8 {
        (self.position >> self.log2_entries) as u8
    }

    /// The owner bits and the index together, as doorbells carry them.
    #[inline]
    pub const fn position(self) -> u32 {
        self.position
    }

    /// Judges the entry by its owner bits.
    #[inline]
    pub const fn check(self, owner: u8) -> Entry {
        match self.owner().wrapping_sub(owner) & 7 {
            0 => Entry::Ready,
            1 => Entry::Empty,
            _ => Entry::Overflow,
        }
    }

    /// Moves to the next entry.
    #[inline]
    pub fn advance(&mut self) {
        self.position = self.wrap(self.position.wrapping_add(1));
    }

    /// How many entries this place is past `position`, modulo [`LAPS`] laps.
    #[inline]
    pub const fn since(self, position: u32) -> u32 {
        self.wrap(self.position.wrapping_sub(position))
    }

    /// The doorbell that tells `queue` that everything before this place was read.
    #[inline]
    pub fn doorbell(self, queue: u32, arm: bool) -> RingDoorbell {
        RingDoorbell::default()
            .with_queue(queue)
            .with_position(self.position)
            .with_arm(arm)
    }

    #[inline]
    const fn wrap(self, position: u32) -> u32 {
        position & (LAPS << self.log2_entries).wrapping_sub(1)
    }
}
