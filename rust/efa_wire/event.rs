// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Entries of the asynchronous event notification queue (AENQ) and of event queues (EQs).
//!
//! C headers: `efa_admin_defs.h` and `efa_admin_cmds_defs.h`.

use crate::{admin::PhaseFlags, U16, U64};

codes! {
    /// The kind of an asynchronous event.
    #[doc(alias = "efa_admin_aenq_group")]
    enum AenqGroup(u16) {
        /// The device has failed.
        #[doc(alias = "EFA_ADMIN_FATAL_ERROR")]
        FATAL_ERROR = 1,
        /// Something is wrong, but the device works.
        #[doc(alias = "EFA_ADMIN_WARNING")]
        WARNING = 2,
        /// For information.
        #[doc(alias = "EFA_ADMIN_NOTIFICATION")]
        NOTIFICATION = 3,
        /// The device is alive.
        #[doc(alias = "EFA_ADMIN_KEEP_ALIVE")]
        KEEP_ALIVE = 4,
    }

    /// The kind of an [`EqEntry`].
    #[doc(alias = "efa_admin_eqe_event_type")]
    enum EventType(u8) {
        /// An armed CQ has a completion.
        #[doc(alias = "EFA_ADMIN_EQE_EVENT_TYPE_COMPLETION")]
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
        #[doc(alias = "EFA_ADMIN_CREATE_EQ_CMD_COMPLETION_EVENTS_MASK")]
        completion, with_completion: bool = 0;
    }

    /// The first word of an [`EqEntry`].
    struct EqHeader(u32) {
        /// Set on the first pass over the ring, and flipped on each later one.
        #[doc(alias = "EFA_ADMIN_EQE_PHASE_MASK")]
        phase, with_phase: bool = 0;
        /// What happened.
        #[doc(alias = "EFA_ADMIN_EQE_EVENT_TYPE_MASK")]
        event_type, with_event_type: EventType = 1..=8;
    }
}

impl AenqGroups {
    /// Every group.
    #[doc(alias = "EFA_AENQ_ENABLED_GROUPS")]
    pub const ALL: Self = Self::new(0b1_1110);

    /// Whether every group of `other` is in this set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        other.get() & !self.get() == 0
    }
}

records! {
    /// An asynchronous event.
    #[doc(alias("efa_admin_aenq_entry", "efa_admin_aenq_common_desc", "aenq_common_desc"))]
    struct AenqEntry {
        /// The kind of event.
        group: AenqGroup,
        /// Detail within the group.
        syndrome: U16,
        /// The phase.
        flags: PhaseFlags,
        _ reserved: 3,
        /// The time of the event, on the device's clock.
        #[doc(alias("timestamp_low", "timestamp_high"))]
        timestamp: U64,
        /// Depends on the group.
        #[doc(alias = "inline_data_w4")]
        data: [u8; 48],
    }

    /// An entry of an event queue.
    #[doc(alias = "efa_admin_eqe")]
    struct EqEntry {
        /// The phase and the event type.
        #[doc(alias = "common")]
        header: EqHeader,
        _ reserved0: 4,
        /// The CQ number, for [`EventType::COMPLETION`].
        #[doc(alias("cqn", "efa_admin_comp_event"))]
        cq: U16,
        _ reserved1: 6,
    }
}
