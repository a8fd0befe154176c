// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests about queue pairs.
//!
//! Creating one takes over the DMA regions of its rings. Its number is the id
//! of the responder's receive queue. States, masks, MTUs and access flags have
//! the values of the Linux verbs interface.

use super::Path;
use crate::message::Empty;
use crate::{U32, U64};

/// The number of the GSI queue pair.
pub const GSI_QPN: u32 = 1;
/// The Q_Key of the GSI queue pair.
pub const GSI_QKEY: u32 = 0x8001_0000;
/// The bits of a queue's id that give its role. The rest name the queue pair.
pub const QUEUE_ROLE_MASK: u32 = 3;
/// Bytes that follow the ring in the DMA region of an RC requester's send queue.
pub const RC_TRAILER_SIZE: usize = 16;

/// Indices in [`CreateRcQp::regions`] and [`CreatedRcQp::queues`].
pub mod rc_queue {
    /// The requester's send queue.
    pub const REQUESTER_SQ: usize = 0;
    /// The responder's send queue.
    pub const RESPONDER_SQ: usize = 1;
    /// The memory management queue, absent with `no_memory_queue`.
    pub const MEMORY_SQ: usize = 2;
    /// The requester's receive queue, for the data of reads.
    pub const REQUESTER_RQ: usize = 3;
    /// The responder's receive queue.
    pub const RESPONDER_RQ: usize = 4;
}

/// Indices in [`CreateUcQp::regions`] and [`CreatedUcQp::queues`].
pub mod uc_queue {
    /// The send queue.
    pub const SQ: usize = 0;
    /// The receive queue.
    pub const RQ: usize = 1;
    /// The memory management queue.
    pub const MEMORY_SQ: usize = 2;
}

/// Indices in [`CreateUdQp::regions`] and [`CreatedUdQp::queues`].
pub mod ud_queue {
    /// The send queue.
    pub const SQ: usize = 0;
    /// The receive queue.
    pub const RQ: usize = 1;
}

requests! {
    CreateRcQp => CreatedRcQp: CREATE_RC_QP, 1, 1, Rdma;
    CreateUcQp => CreatedUcQp: CREATE_UC_QP, 1, 1, Rdma;
    CreateUdQp => CreatedUdQp: CREATE_UD_QP, 1, 1, Rdma;
    DestroyQp => Empty: DESTROY_QP, 1, 1, Rdma;
    DestroyUdQp => Empty: DESTROY_UD_QP, 1, 1, Rdma;
    ModifyQp => Empty: MODIFY_QP, 3, 1, Rdma;
}

codes! {
    /// The kind of a datagram queue pair.
    enum UdKind(u32) {
        /// The general services interface.
        GSI = 1,
        /// Any other.
        UD = 4,
    }

    /// The state of a queue pair.
    enum QpState(u32) {
        /// Empty.
        RESET = 0,
        /// Receives may be posted.
        INIT = 1,
        /// Ready to receive.
        RTR = 2,
        /// Ready to send.
        RTS = 3,
        /// The send queue is draining.
        SQD = 4,
        /// The send queue has failed.
        SQE = 5,
        /// Failed.
        ERROR = 6,
    }
}

bit_fields! {
    /// Properties of an RC queue pair.
    struct RcFlags(u64) {
        /// It has no memory management queue.
        no_memory_queue, with_no_memory_queue: bool = 1;
    }

    /// The attributes that a [`ModifyQp`] sets.
    struct QpMask(u64) {
        /// `state`.
        state, with_state: bool = 0;
        /// The state that the caller assumes; not carried.
        current_state, with_current_state: bool = 1;
        /// Notification of a drained send queue; not carried.
        notify_drained, with_notify_drained: bool = 2;
        /// `access`.
        access, with_access: bool = 3;
        /// The P_Key index; not carried.
        pkey_index, with_pkey_index: bool = 4;
        /// The port; not carried.
        port, with_port: bool = 5;
        /// `qkey`.
        qkey, with_qkey: bool = 6;
        /// `path`.
        path, with_path: bool = 7;
        /// `path_mtu`.
        path_mtu, with_path_mtu: bool = 8;
        /// `timeout`.
        timeout, with_timeout: bool = 9;
        /// `retry_count`.
        retry_count, with_retry_count: bool = 10;
        /// `rnr_retry`.
        rnr_retry, with_rnr_retry: bool = 11;
        /// `rq_psn`.
        rq_psn, with_rq_psn: bool = 12;
        /// `max_outbound_reads`.
        max_outbound_reads, with_max_outbound_reads: bool = 13;
        /// The alternate path; not carried.
        alternate_path, with_alternate_path: bool = 14;
        /// `min_rnr_timer`.
        min_rnr_timer, with_min_rnr_timer: bool = 15;
        /// `sq_psn`.
        sq_psn, with_sq_psn: bool = 16;
        /// `max_inbound_reads`.
        max_inbound_reads, with_max_inbound_reads: bool = 17;
        /// The migration state; not carried.
        migration_state, with_migration_state: bool = 18;
        /// The queue sizes; not carried.
        capacity, with_capacity: bool = 19;
        /// `destination_qpn`.
        destination_qpn, with_destination_qpn: bool = 20;
        /// `rate_limit`.
        rate_limit, with_rate_limit: bool = 25;
    }

    /// What a queue pair lets its peer do.
    struct QpAccess(u32) {
        /// Means nothing for a queue pair, but is commonly set.
        local_write, with_local_write: bool = 0;
        /// RDMA writes.
        remote_write, with_remote_write: bool = 1;
        /// RDMA reads.
        remote_read, with_remote_read: bool = 2;
        /// Atomic operations.
        remote_atomic, with_remote_atomic: bool = 3;
        /// Further verbs flags, which the device has no use for.
        other, with_other: u32 = 4..=31;
    }
}

records! {
    /// The handles of what a queue pair belongs to.
    struct QpParents {
        /// The adapter.
        adapter: U64,
        /// The protection domain.
        pd: U64,
        /// The completion queue of sends.
        send_cq: U64,
        /// The completion queue of receives.
        recv_cq: U64,
    }

    /// How much work a queue pair holds.
    struct QpLimits {
        /// Sends.
        max_send_wr: U32,
        /// Receives.
        max_recv_wr: U32,
        /// SGEs in a send.
        max_send_sge: U32,
        /// SGEs in a receive.
        max_recv_sge: U32,
    }

    /// Creates a reliable connected queue pair.
    struct CreateRcQp {
        /// What it belongs to.
        parents: QpParents,
        /// The rings' DMA regions, by [`rc_queue`].
        regions: [U64; 5], _ reserved: 16,
        /// Its properties.
        flags: RcFlags,
        /// The doorbell page.
        doorbell: U32,
        /// How much work it holds.
        limits: QpLimits, _ reserved2: 4,
    }

    /// The response to [`CreateRcQp`].
    struct CreatedRcQp {
        /// The queue pair's handle.
        qp: U64,
        /// The rings' ids, by [`rc_queue`].
        queues: [U32; 5], _ reserved: 4,
    }

    /// Creates an unreliable connected queue pair.
    struct CreateUcQp {
        /// What it belongs to.
        parents: QpParents,
        /// The rings' DMA regions, by [`uc_queue`].
        regions: [U64; 3], _ reserved: 8,
        /// The doorbell page.
        doorbell: U32,
        /// How much work it holds.
        limits: QpLimits, _ reserved2: 4,
    }

    /// The response to [`CreateUcQp`].
    struct CreatedUcQp {
        /// The queue pair's handle.
        qp: U64,
        /// The rings' ids, by [`uc_queue`].
        queues: [U32; 3], _ reserved: 4,
    }

    /// Creates a datagram queue pair.
    struct CreateUdQp {
        /// What it belongs to.
        parents: QpParents,
        /// The rings' DMA regions, by [`ud_queue`].
        regions: [U64; 2],
        /// Which kind.
        kind: UdKind,
        /// The doorbell page.
        doorbell: U32,
        /// How much work it holds, not counting the address vector's SGE.
        limits: QpLimits,
    }

    /// The response to [`CreateUdQp`].
    struct CreatedUdQp {
        /// The queue pair's handle.
        qp: U64,
        /// The rings' ids, by [`ud_queue`].
        queues: [U32; 2],
    }

    /// Destroys an RC or UC queue pair and its DMA regions.
    struct DestroyQp {
        /// The adapter's handle.
        adapter: U64,
        /// The queue pair's handle.
        qp: U64,
    }

    /// Destroys a datagram queue pair and its DMA regions.
    struct DestroyUdQp {
        /// The adapter's handle.
        adapter: U64,
        /// The queue pair's handle.
        qp: U64,
    }

    /// Changes a queue pair's state and attributes.
    struct ModifyQp {
        /// The adapter's handle.
        adapter: U64,
        /// The queue pair's handle.
        qp: U64,
        /// Which of the other fields count.
        mask: QpMask,
        /// The new state.
        state: QpState,
        /// 1 for 256 bytes, up to 5 for 4096.
        path_mtu: U32,
        /// The first sequence number to expect.
        rq_psn: U32,
        /// The first sequence number to send.
        sq_psn: U32,
        /// The peer's queue pair.
        destination_qpn: U32,
        /// Reads to serve at once.
        max_inbound_reads: U32,
        /// Retries after a timeout.
        retry_count: U32,
        /// Retries after a receiver-not-ready NAK; 7 is unlimited.
        rnr_retry: U32,
        /// The delay to ask for in such a NAK, in InfiniBand's encoding.
        min_rnr_timer: U32,
        /// The rate limit in kb/s.
        rate_limit: U32,
        /// The way to the peer.
        path: Path, _ reserved: 8,
        /// The Q_Key.
        qkey: U32,
        /// What the peer may do.
        access: QpAccess,
        /// The timeout is 4.096 µs times two to this power; 0 is none.
        timeout: u8,
        /// Reads to have outstanding.
        max_outbound_reads: u8, _ reserved2: 6,
    }
}
