// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Entries of the asynchronous event ring (AENQ) and of event queues (EQs).

use crate::{admin::PhaseFlags, U16, U64};

codes! {
    /// The kind of an asynchronous event.
    enum AenqGroup(u16) {
        /// The device has failed.
        FATAL_ERROR = 1,
        /// Something is wrong, but the device works.
        WARNING = 2,
        /// For information.
        NOTIFICATION = 3,
        /// The device is alive.
        KEEP_ALIVE = 4,
    }

    /// The kind of an [`EqEntry`].
    enum EventType(u8) {
        /// An armed CQ has a completion.
        COMPLETION = 0,
    }
}

bit_fields! {
    /// A set of [`AenqGroup`]s.
    struct AenqGroups(u32) {
        /// [`AenqGroup::FATAL_ERROR`].
        fatal_error, with_fatal_error: bool = 1;
        /// [`AenqGroup::WARNING`].
        warning, with_warning: bool = 2;
        /// [`AenqGroup::NOTIFICATION`].
        notification, with_notification: bool = 3;
        /// [`AenqGroup::KEEP_ALIVE`].
        keep_alive, with_keep_alive: bool = 4;
    }

    /// A set of [`EventType`]s.
    struct EventMask(u32) {
        /// [`EventType::COMPLETION`].
        completion, with_completion: bool = 0;
    }

    /// The first word of an [`EqEntry`].
    struct EqHeader(u32) {
        /// Set on the first pass over the ring, and flipped on each later one.
        phase, with_phase: bool = 0;
        /// What happened.
        event_type, with_event_type: EventType = 1..=8;
    }
}

impl AenqGroups {
    /// Every group.
    pub const ALL: Self = Self::new(0b1_1110);

    /// Whether every group of `other` is in this set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        other.get() & !self.get() == 0
    }
}

records! {
    /// An asynchronous event.
    struct AenqEntry {
        /// Its kind.
        group: AenqGroup,
        /// Detail within the group.
        syndrome: U16,
        /// The phase.
        flags: PhaseFlags,
        _ reserved: 3,
        /// When it happened, on the device's clock.
        timestamp: U64,
        /// Depends on the group.
        data: [u8; 48],
    }

    /// An entry of an event queue.
    struct EqEntry {
        /// Its phase and kind.
        header: EqHeader,
        _ reserved0: 4,
        /// The CQ, for [`EventType::COMPLETION`].
        cq: U16,
        _ reserved1: 6,
    }
}
