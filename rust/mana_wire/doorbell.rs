// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells: 64-bit stores to a doorbell page.
//!
//! All queues that were created with one page share its offsets, so each store
//! names its queue.

/// Bytes of a doorbell page that are in use.
pub const PAGE_SIZE: usize = 4096;

/// Offset of the [`WorkDoorbell`] of send queues.
pub const SQ: usize = 0x000;
/// Offset of the [`WorkDoorbell`] of receive queues.
pub const RQ: usize = 0x400;
/// Offset of the [`PsnDoorbell`].
pub const PSN: usize = 0x408;
/// Offset of the [`RingDoorbell`] of completion queues.
pub const CQ: usize = 0x800;
/// Offset of the [`ModerationDoorbell`].
pub const MODERATION: usize = 0x820;
/// Offset of the [`RingDoorbell`] of event queues.
pub const EQ: usize = 0xff8;

bit_fields! {
    /// Announces new entries in a work queue.
    struct WorkDoorbell(u64) {
        /// The queue's id.
        queue, with_queue: u32 = 0..=23;
        /// Receives newly posted on an RC or UC queue pair; otherwise 0.
        count, with_count: u8 = 24..=31;
        /// Bytes posted since the queue was created, not wrapped to the ring.
        tail, with_tail: u32 = 32..=63;
    }

    /// Reports progress in a completion or event queue, and may arm it.
    struct RingDoorbell(u64) {
        /// The queue's id. An event queue's has 16 bits.
        queue, with_queue: u32 = 0..=23;
        /// See [`Cursor::position`](crate::ring::Cursor::position).
        position, with_position: u32 = 32..=62;
        /// Asks for one notification once the entry at that position is written.
        arm, with_arm: bool = 63;
    }

    /// Asks for a completion once a packet of an RC queue pair is acknowledged.
    struct PsnDoorbell(u64) {
        /// The id of the requester's receive queue.
        queue, with_queue: u32 = 0..=23;
        /// [`Self::ARM`].
        action, with_action: u8 = 24..=31;
        /// The packet's sequence number, in the low 24 bits.
        psn, with_psn: u32 = 32..=63;
    }

    /// Sets a completion queue's interrupt moderation.
    struct ModerationDoorbell(u64) {
        /// The queue's id.
        queue, with_queue: u32 = 0..=23;
        /// Longest delay of a notification.
        microseconds, with_microseconds: u16 = 32..=41;
        /// Whether to apply the delay.
        set_microseconds, with_set_microseconds: bool = 47;
        /// Completions that end the delay.
        completions, with_completions: u8 = 48..=55;
        /// Whether to apply the count.
        set_completions, with_set_completions: bool = 63;
    }
}

impl WorkDoorbell {
    /// The doorbell of `queue` once `tail` bytes have been posted to it in all.
    #[inline]
    pub fn posted(queue: u32, tail: u32) -> Self {
        Self::default().with_queue(queue).with_tail(tail)
    }
}

impl PsnDoorbell {
    /// The only known action.
    pub const ARM: u8 = 1;
}
