// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands for event counters, which the device keeps up to date in host memory.
//!
//! C header: `efa_admin_cmds_defs.h`.

use crate::{U16, U32, U64};

bit_fields! {
    /// The QP events that an event counter can count.
    struct QpEvents(u32) {
        /// A send succeeds.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_SEND_COMP_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_SEND_COMP_MASK"
        ))]
        send, with_send: bool = 0;
        /// A send fails.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_SEND_COMP_ERR_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_SEND_COMP_ERR_MASK"
        ))]
        send_error, with_send_error: bool = 1;
        /// A receive succeeds.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_RECV_COMP_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_RECV_COMP_MASK"
        ))]
        recv, with_recv: bool = 2;
        /// A receive fails.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_RECV_COMP_ERR_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_RECV_COMP_ERR_MASK"
        ))]
        recv_error, with_recv_error: bool = 3;
        /// An RDMA read succeeds.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_READ_COMP_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_READ_COMP_MASK"
        ))]
        read, with_read: bool = 4;
        /// An RDMA read fails.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_READ_COMP_ERR_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_READ_COMP_ERR_MASK"
        ))]
        read_error, with_read_error: bool = 5;
        /// An RDMA write succeeds.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_WRITE_COMP_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_WRITE_COMP_MASK"
        ))]
        write, with_write: bool = 6;
        /// An RDMA write fails.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_WRITE_COMP_ERR_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_WRITE_COMP_ERR_MASK"
        ))]
        write_error, with_write_error: bool = 7;
        /// A peer's RDMA read has been served.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_REMOTE_READ_COMP_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_REMOTE_READ_COMP_MASK"
        ))]
        remote_read, with_remote_read: bool = 8;
        /// A peer's RDMA write has been placed.
        #[doc(alias(
            "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS_REMOTE_WRITE_COMP_MASK",
            "EFA_ADMIN_FEATURE_QUEUE_ATTR_DESC_2_REMOTE_WRITE_COMP_MASK"
        ))]
        remote_write, with_remote_write: bool = 9;
    }
}

impl QpEvents {
    /// Whether every event of `other` is in this set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        other.get() & !self.get() == 0
    }
}

codes! {
    /// What an event counter is attached to.
    #[doc(alias = "efa_admin_event_counter_attach_type")]
    enum AttachKind(u8) {
        /// Events of one queue pair.
        #[doc(alias = "EFA_ADMIN_EVENT_COUNTER_ATTACH_QP_EVENTS")]
        QP_EVENTS = 0,
    }

    /// What [`ModifyEventCounter`] does with its value.
    #[doc(alias = "efa_admin_event_counter_modify_ops")]
    enum CounterOperation(u8) {
        /// The value replaces the count.
        #[doc(alias = "EFA_ADMIN_EVENT_COUNTER_MODIFY_SET")]
        SET = 0,
        /// The value is added to the count.
        #[doc(alias = "EFA_ADMIN_EVENT_COUNTER_MODIFY_ADD")]
        ADD = 1,
    }
}

records! {
    /// Creates an event counter.
    #[doc(alias(
        "efa_admin_create_event_counter_cmd",
        "efa_com_create_event_counter",
        "efa_com_create_event_counter_params"
    ))]
    struct CreateEventCounter {
        /// The UAR of the user context that owns the counter.
        uar: U16,
        _ reserved: 2,
        /// DMA address of the aligned 64-bit word to which the device writes the count.
        #[doc(alias = "paddr")]
        address: U64,
    }

    /// The response to [`CreateEventCounter`].
    #[doc(alias("efa_admin_create_event_counter_resp", "efa_com_create_event_counter_result"))]
    struct CreateEventCounterResponse {
        /// The counter's handle.
        #[doc(alias = "cntr_handle")]
        counter: U32,
        _ reserved: 4,
    }

    /// Destroys an event counter.
    #[doc(alias(
        "efa_admin_destroy_event_counter_cmd",
        "efa_com_destroy_event_counter",
        "efa_com_destroy_event_counter_params"
    ))]
    struct DestroyEventCounter {
        /// The counter's handle.
        #[doc(alias = "cntr_handle")]
        counter: U32,
    }

    /// Changes the count of an event counter.
    #[doc(alias(
        "efa_admin_modify_event_counter_cmd",
        "efa_com_modify_event_counter",
        "efa_com_modify_event_counter_params"
    ))]
    struct ModifyEventCounter {
        /// The counter's handle.
        #[doc(alias = "cntr_handle")]
        counter: U32,
        /// Whether to set the count or add to it.
        operation: CounterOperation,
        _ reserved: 7,
        /// The operand.
        value: U64,
    }

    /// The payload that [`AttachEventCounter`] and [`DetachEventCounter`] share.
    #[doc(alias(
        "efa_admin_attach_detach_event_counter_cmd",
        "efa_admin_event_counter_attach_qp_events",
        "qp_events",
        "efa_com_attach_detach_event_counter"
    ))]
    struct Attachment {
        /// The counter's handle.
        #[doc(alias = "cntr_handle")]
        counter: U32,
        /// Always [`AttachKind::QP_EVENTS`].
        #[doc(alias = "attach_type")]
        kind: AttachKind,
        _ reserved: 3,
        /// The queue pair's handle.
        qp_handle: U32,
        /// The events to count. The set may be empty.
        events: QpEvents,
    }

    /// Attaches an event counter to a QP. Destroying the QP detaches its counters.
    #[doc(alias("efa_com_attach_event_counter", "efa_com_attach_event_counter_params"))]
    struct AttachEventCounter {
        /// The counter, the QP and the events.
        attachment: Attachment,
    }

    /// Undoes [`AttachEventCounter`].
    #[doc(alias("efa_com_detach_event_counter", "efa_com_detach_event_counter_params"))]
    struct DetachEventCounter {
        /// The counter, the QP and the events.
        attachment: Attachment,
    }
}
