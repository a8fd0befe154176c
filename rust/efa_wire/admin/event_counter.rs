// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands for event counters, which the device keeps up to date in host memory.

use crate::{U16, U32, U64};

bit_fields! {
    /// What can happen on a queue pair that an event counter can count.
    struct QpEvents(u32) {
        /// A send succeeds.
        send, with_send: bool = 0;
        /// A send fails.
        send_error, with_send_error: bool = 1;
        /// A receive succeeds.
        recv, with_recv: bool = 2;
        /// A receive fails.
        recv_error, with_recv_error: bool = 3;
        /// An RDMA read succeeds.
        read, with_read: bool = 4;
        /// An RDMA read fails.
        read_error, with_read_error: bool = 5;
        /// An RDMA write succeeds.
        write, with_write: bool = 6;
        /// An RDMA write fails.
        write_error, with_write_error: bool = 7;
        /// A peer's RDMA read has been served.
        remote_read, with_remote_read: bool = 8;
        /// A peer's RDMA write has been placed.
        remote_write, with_remote_write: bool = 9;
    }
}

impl QpEvents {
    /// Whether all of `other` are among these.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        other.get() & !self.get() == 0
    }
}

codes! {
    /// What an event counter is attached to.
    enum AttachKind(u8) {
        /// Events of one queue pair.
        QP_EVENTS = 0,
    }

    /// What [`ModifyEventCounter`] does with its value.
    enum CounterOperation(u8) {
        /// It replaces the count.
        SET = 0,
        /// It is added to the count.
        ADD = 1,
    }
}

records! {
    /// Creates an event counter.
    struct CreateEventCounter {
        /// The UAR of the context that it belongs to.
        uar: U16,
        _ reserved: 2,
        /// DMA address of the aligned 64-bit word that shows the count.
        address: U64,
    }

    /// The reply to [`CreateEventCounter`].
    struct CreateEventCounterResponse {
        /// The handle.
        counter: U32,
        _ reserved: 4,
    }

    /// Destroys an event counter.
    struct DestroyEventCounter {
        /// The handle.
        counter: U32,
    }

    /// Changes the count of an event counter.
    struct ModifyEventCounter {
        /// The handle.
        counter: U32,
        /// What to do.
        operation: CounterOperation,
        _ reserved: 7,
        /// The operand.
        value: U64,
    }

    /// Ties an event counter to events of a queue pair.
    struct Attachment {
        /// The counter's handle.
        counter: U32,
        /// Always [`AttachKind::QP_EVENTS`].
        kind: AttachKind,
        _ reserved: 3,
        /// The queue pair's handle.
        qp_handle: U32,
        /// The events, of which there may be none.
        events: QpEvents,
    }

    /// Starts to count events. Destroying the queue pair ends that.
    struct AttachEventCounter {
        /// What is to be counted, and where.
        attachment: Attachment,
    }

    /// Undoes [`AttachEventCounter`].
    struct DetachEventCounter {
        /// What is no longer to be counted.
        attachment: Attachment,
    }
}
