// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells: 64-bit writes to a doorbell page.
//!
//! C header: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h)
//!
//! Each type of queue has one offset in the page. All queues that were created with that page share
//! the offset, so the value holds the queue's id.

/// Bytes of a doorbell page that are in use.
pub const PAGE_SIZE: usize = 4096;

/// Offset of the [`WorkDoorbell`] of SQs.
#[doc(alias = "DOORBELL_OFFSET_SQ")]
pub const SQ: usize = 0x000;
/// Offset of the [`WorkDoorbell`] of RQs.
#[doc(alias = "DOORBELL_OFFSET_RQ")]
pub const RQ: usize = 0x400;
/// Offset of the [`PsnDoorbell`].
pub const PSN: usize = 0x408;
/// Offset of the [`RingDoorbell`] of CQs.
#[doc(alias = "DOORBELL_OFFSET_CQ")]
pub const CQ: usize = 0x800;
/// Offset of the [`ModerationDoorbell`].
#[doc(alias = "DOORBELL_OFFSET_DIM")]
pub const MODERATION: usize = 0x820;
/// Offset of the [`RingDoorbell`] of EQs.
#[doc(alias = "DOORBELL_OFFSET_EQ")]
pub const EQ: usize = 0xff8;

bit_fields! {
    /// Tells the device of new WQEs in an SQ or RQ: the `sq` and `rq` members of the C union.
    #[doc(alias = "gdma_doorbell_entry")]
    struct WorkDoorbell(u64) {
        /// The queue's id.
        #[doc(alias = "id")]
        queue, with_queue: u32 = 0..=23;
        /// Receives newly posted on an RC or UC QP; otherwise 0.
        #[doc(alias = "wqe_cnt")]
        count, with_count: u8 = 24..=31;
        /// Bytes posted since the queue was created, not wrapped to the ring.
        #[doc(alias = "tail_ptr")]
        tail, with_tail: u32 = 32..=63;
    }

    /// Reports how far a CQ or EQ has been read, and may arm it: the `cq` and `eq` members.
    #[doc(alias = "gdma_doorbell_entry")]
    struct RingDoorbell(u64) {
        /// The queue's id. An EQ's id has 16 bits.
        #[doc(alias = "id")]
        queue, with_queue: u32 = 0..=23;
        /// See [`Cursor::position`](crate::ring::Cursor::position).
        #[doc(alias = "tail_ptr")]
        position, with_position: u32 = 32..=62;
        /// Asks for one EQE or interrupt once the entry at `position` is written.
        #[doc(alias = "SET_ARM_BIT")]
        arm, with_arm: bool = 63;
    }

    /// Asks for a completion once a packet of an RC QP is acknowledged.
    struct PsnDoorbell(u64) {
        /// The id of the requester's RQ.
        queue, with_queue: u32 = 0..=23;
        /// [`Self::ARM`].
        action, with_action: u8 = 24..=31;
        /// The packet's sequence number, in the low 24 bits.
        psn, with_psn: u32 = 32..=63;
    }

    /// Sets a CQ's interrupt moderation: the `dim` member.
    #[doc(alias("gdma_doorbell_entry", "GDMA_DIM"))]
    struct ModerationDoorbell(u64) {
        /// The queue's id.
        #[doc(alias = "id")]
        queue, with_queue: u32 = 0..=23;
        /// Longest delay of a notification.
        #[doc(alias = "mod_usec")]
        microseconds, with_microseconds: u16 = 32..=41;
        /// Whether to apply the delay.
        #[doc(alias("mod_usec_vld", "MANA_INTR_MODR_USEC_VLD"))]
        set_microseconds, with_set_microseconds: bool = 47;
        /// Completions that end the delay.
        #[doc(alias("mod_comps", "MANA_INTR_MODR_COMP_MASK"))]
        completions, with_completions: u8 = 48..=55;
        /// Whether to apply the count.
        #[doc(alias = "mod_comps_vld")]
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
