// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands for queue pairs.

use crate::{U16, U32, U64};

/// The [`ModifyQp::rnr_retry`] that never gives up, and a new QP's default.
pub const RNR_RETRY_FOREVER: u8 = 7;

codes! {
    /// The transport of a QP.
    enum QpType(u8) {
        /// Unreliable datagram.
        UD = 1,
        /// Scalable reliable datagram.
        SRD = 2,
    }

    /// The state of a QP, numbered as in the verbs API.
    enum QpState(u32) {
        /// New or reset.
        RESET = 0,
        /// Receives may be posted.
        INIT = 1,
        /// Ready to receive.
        RTR = 2,
        /// Ready to send.
        RTS = 3,
        /// Send queue drained.
        SQD = 4,
        /// Send queue in error.
        SQE = 5,
        /// In error.
        ERR = 6,
    }
}

bit_fields! {
    /// Options of [`CreateQp`].
    struct QpFlags(u8) {
        /// The send ring's address is within a memory region.
        sq_virtual, with_sq_virtual: bool = 0;
        /// The receive ring's address is within a memory region.
        rq_virtual, with_rq_virtual: bool = 1;
        /// An incoming write with immediate consumes no receive.
        unsolicited_write_recv, with_unsolicited_write_recv: bool = 2;
        /// Sends carry 64-bit request ids. The send CQ must allow them.
        wide_request_ids, with_wide_request_ids: bool = 3;
    }

    /// The fields of [`ModifyQp`] that are valid.
    struct ModifyMask(u32) {
        /// [`ModifyQp::state`].
        state, with_state: bool = 0;
        /// [`ModifyQp::current_state`].
        current_state, with_current_state: bool = 1;
        /// [`ModifyQp::qkey`].
        qkey, with_qkey: bool = 2;
        /// [`ModifyQp::sq_psn`].
        sq_psn, with_sq_psn: bool = 3;
        /// [`ModifyQp::sq_drained_notify`].
        sq_drained_notify, with_sq_drained_notify: bool = 4;
        /// [`ModifyQp::rnr_retry`].
        rnr_retry, with_rnr_retry: bool = 5;
    }
}

records! {
    /// Creates a queue pair.
    struct CreateQp {
        /// Its protection domain.
        pd: U16,
        /// Its transport.
        qp_type: QpType,
        /// Its options.
        flags: QpFlags,
        /// Address of the send ring; unused when the ring is in device memory.
        sq_address: U64,
        /// Address of the receive ring.
        rq_address: U64,
        /// CQ for send completions.
        send_cq: U32,
        /// CQ for receive completions.
        recv_cq: U32,
        /// Key of the send ring, with [`QpFlags::sq_virtual`].
        sq_lkey: U32,
        /// Key of the receive ring, with [`QpFlags::rq_virtual`].
        rq_lkey: U32,
        /// Bytes in the send ring.
        sq_ring_size: U32,
        /// Sends that may be outstanding.
        sq_depth: U32,
        /// Bytes in the receive ring.
        rq_ring_size: U32,
        /// Receives that may be outstanding.
        rq_depth: U32,
        /// The user access region that gets its doorbells.
        uar: U16,
        /// Service level; 0 is the default.
        service_level: u8,
        _ reserved: 5,
    }

    /// The reply to [`CreateQp`].
    struct CreateQpResponse {
        /// Names the QP in later commands.
        qp_handle: U32,
        /// Names the QP on the fabric and in completions.
        qp_num: U16,
        _ reserved: 2,
        /// The sub-CQ that gets its send completions.
        send_sub_cq: U16,
        /// The sub-CQ that gets its receive completions.
        recv_sub_cq: U16,
        /// Offset of the send doorbell in the doorbell BAR.
        sq_doorbell_offset: U32,
        /// Offset of the receive doorbell in the doorbell BAR.
        rq_doorbell_offset: U32,
        /// Offset of the send ring in [`MEMORY_BAR`](crate::MEMORY_BAR).
        llq_offset: U32,
    }

    /// Changes a queue pair.
    struct ModifyQp {
        /// The fields to apply.
        mask: ModifyMask,
        /// The QP.
        qp_handle: U32,
        /// The state to move to.
        state: QpState,
        /// The state to move from, whatever the device has on record.
        current_state: QpState,
        /// The key that senders must present.
        qkey: U32,
        /// The first packet sequence number.
        sq_psn: U32,
        /// Nonzero asks for an event when the send queue has drained.
        sq_drained_notify: u8,
        /// Retries when the receiver is not ready; SRD only.
        rnr_retry: u8,
        _ reserved: 2,
    }

    /// Reads a queue pair's attributes.
    struct QueryQp {
        /// The QP.
        qp_handle: U32,
    }

    /// The reply to [`QueryQp`].
    struct QueryQpResponse {
        /// Its state.
        state: QpState,
        /// The key that senders must present.
        qkey: U32,
        /// Its packet sequence number.
        sq_psn: U32,
        /// Nonzero while the send queue drains.
        sq_draining: u8,
        /// Retries when the receiver is not ready; SRD only.
        rnr_retry: u8,
        _ reserved: 2,
    }

    /// Destroys a queue pair.
    struct DestroyQp {
        /// The QP.
        qp_handle: U32,
    }
}
