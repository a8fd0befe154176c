// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The management channel (HWC): its events, sends and completions.
//!
//! After [`Kind::ESTABLISH`](crate::mailbox::Kind::ESTABLISH) the device posts
//! [`InitIds`], one [`InitData`] for each parameter, and `HWC_INIT_DONE`. From
//! then on each request is a send, and each response consumes a receive. A
//! response that finds no receive posted is lost.

use crate::{Reserved, U32};

/// Bytes in the largest request or response.
pub const MAX_MESSAGE_SIZE: usize = 4096;
/// Bytes in each of the channel's four rings.
pub const RING_SIZE: usize = crate::PAGE_SIZE;
/// How long a response may take unless the device says otherwise.
pub const DEFAULT_TIMEOUT_MS: u32 = 30_000;

codes! {
    /// The parameter that an [`InitData`] gives.
    enum InitKey(u8) {
        /// The completion queue's id.
        CQ_ID = 1,
        /// The receive queue's id.
        RQ_ID = 2,
        /// The send queue's id.
        SQ_ID = 3,
        /// Requests that may be outstanding.
        QUEUE_DEPTH = 4,
        /// Bytes in the largest request.
        MAX_REQUEST = 5,
        /// Bytes in the largest response.
        MAX_RESPONSE = 6,
        /// The bound on the ids of all of the function's completion queues.
        MAX_CQS = 7,
        /// The channel's protection domain.
        PD = 8,
        /// The memory key under which the channel's SGEs hold bus addresses.
        MEMORY_KEY = 9,
        /// For a physical function, where requests go.
        PF_DESTINATION_RQ = 10,
        /// For a physical function, where requests complete.
        PF_DESTINATION_CQ = 11,
    }

    /// What a [`Reconfig`] changes.
    enum ReconfigKind(u8) {
        /// The value is the new timeout in milliseconds.
        TIMEOUT = 1,
        /// All ports have a carrier.
        LINK_UP = 2,
        /// No port has a carrier.
        LINK_DOWN = 3,
    }

    /// What a [`Service`] announces.
    enum ServiceKind(u8) {
        /// The RDMA function goes away.
        RDMA_SUSPEND = 1,
        /// The RDMA function is back.
        RDMA_RESUME = 2,
    }
}

bit_fields! {
    /// The detail of the first event.
    struct InitIds(u32) {
        /// The event queue's id.
        eq_id, with_eq_id: u16 = 0..=15;
        /// The channel's doorbell page.
        doorbell, with_doorbell: u16 = 16..=31;
    }

    /// The detail of an event that gives a parameter.
    struct InitData(u32) {
        /// Its value.
        value, with_value: u32 = 0..=23;
        /// Which one.
        key, with_key: InitKey = 24..=31;
    }

    /// The detail of an event that changes a setting.
    struct Reconfig(u32) {
        /// The new value, if the setting has one.
        value, with_value: u32 = 0..=23;
        /// Which setting.
        kind, with_kind: ReconfigKind = 24..=31;
    }

    /// The detail of a servicing event.
    struct Service(u32) {
        /// Not used by any known kind.
        value, with_value: u32 = 0..=27;
        /// What happens.
        kind, with_kind: ServiceKind = 28..=31;
    }

    /// Where a request goes. All zeros from a virtual function.
    struct Destination(u64) {
        /// The receive queue.
        rq, with_rq: u32 = 0..=23;
        /// The function.
        function, with_function: u8 = 24..=31;
        /// The completion queue.
        cq, with_cq: u32 = 32..=55;
    }

    /// Where a request comes from.
    struct Source(u64) {
        /// The channel's completion queue.
        cq, with_cq: u32 = 0..=23;
        /// Deliver to the sender.
        loopback, with_loopback: bool = 24;
        /// Override segmentation.
        segmentation_override, with_segmentation_override: bool = 25;
        /// Deliver to the physical function.
        to_pf, with_to_pf: bool = 26;
        /// The channel's send queue.
        sq, with_sq: u32 = 32..=55;
    }

    /// The first word of a [`Completion`].
    struct CompletionStatus(u32) {
        /// The kind of completion.
        kind, with_kind: u8 = 0..=5;
        /// The buffer holds the end of a message.
        end_of_message, with_end_of_message: bool = 6;
        /// The buffer holds the start of a message.
        start_of_message, with_start_of_message: bool = 7;
        /// 0 for success.
        vendor_error, with_vendor_error: u8 = 8..=15;
    }
}

records! {
    /// The out-of-band data of a request.
    struct SendOob {
        /// Must be zero.
        reserved: Reserved<8>,
        /// The receiver.
        destination: Destination,
        /// The sender.
        source: Source,
    }

    /// The completion of a send or a receive.
    struct Completion {
        /// How it ended.
        status: CompletionStatus,
        /// The sender's queue and function.
        sender: U32, _ reserved: 4,
        /// The byte offset of the WQE, to be wrapped to the ring.
        wqe_offset: U32,
        /// The high half, where the WQE is named by address.
        wqe_address_high: U32,
        /// The sender's segment size.
        segment_size: U32,
        /// Bytes received.
        length: U32,
        /// Where in the message this buffer starts.
        chunk_offset: U32,
    }
}

impl SendOob {
    /// What a virtual function sends with every request. A physical one adds a destination.
    #[inline]
    pub fn new(sq: u32, cq: u32) -> Self {
        Self {
            source: Source::default().with_sq(sq).with_cq(cq),
            ..Self::default()
        }
    }
}
