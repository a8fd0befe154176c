// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands for queue pairs (QPs).
//!
//! C header: `efa_admin_cmds_defs.h`.

use crate::{U16, U32, U64};

/// The [`ModifyQp::rnr_retry`] that never gives up, and a new QP's default.
pub const RNR_RETRY_FOREVER: u8 = 7;

codes! {
    /// The transport of a QP.
    #[doc(alias = "efa_admin_qp_type")]
    enum QpType(u8) {
        /// Unreliable datagram.
        #[doc(alias = "EFA_ADMIN_QP_TYPE_UD")]
        UD = 1,
        /// Scalable reliable datagram.
        #[doc(alias = "EFA_ADMIN_QP_TYPE_SRD")]
        SRD = 2,
    }

    /// The state of a QP, numbered as in the verbs API.
    #[doc(alias = "efa_admin_qp_state")]
    enum QpState(u32) {
        /// New or reset.
        #[doc(alias = "EFA_ADMIN_QP_STATE_RESET")]
        RESET = 0,
        /// Receives may be posted.
        #[doc(alias = "EFA_ADMIN_QP_STATE_INIT")]
        INIT = 1,
        /// Ready to receive.
        #[doc(alias = "EFA_ADMIN_QP_STATE_RTR")]
        RTR = 2,
        /// Ready to send.
        #[doc(alias = "EFA_ADMIN_QP_STATE_RTS")]
        RTS = 3,
        /// Send queue drained.
        #[doc(alias = "EFA_ADMIN_QP_STATE_SQD")]
        SQD = 4,
        /// Send queue in error.
        #[doc(alias = "EFA_ADMIN_QP_STATE_SQE")]
        SQE = 5,
        /// In error.
        #[doc(alias = "EFA_ADMIN_QP_STATE_ERR")]
        ERR = 6,
    }
}

bit_fields! {
    /// Options of [`CreateQp`].
    struct QpFlags(u8) {
        /// The SQ ring's address is virtual, within an MR.
        #[doc(alias = "EFA_ADMIN_CREATE_QP_CMD_SQ_VIRT_MASK")]
        sq_virtual, with_sq_virtual: bool = 0;
        /// The RQ ring's address is virtual, within an MR.
        #[doc(alias = "EFA_ADMIN_CREATE_QP_CMD_RQ_VIRT_MASK")]
        rq_virtual, with_rq_virtual: bool = 1;
        /// An incoming write with immediate consumes no receive.
        #[doc(alias = "EFA_ADMIN_CREATE_QP_CMD_UNSOLICITED_WRITE_RECV_MASK")]
        unsolicited_write_recv, with_unsolicited_write_recv: bool = 2;
        /// Sends carry 64-bit request ids. The send CQ must allow them.
        #[doc(alias("EFA_ADMIN_CREATE_QP_CMD_SQ_64_BIT_REQ_ID_MASK", "sq_64_bit_req_id"))]
        wide_request_ids, with_wide_request_ids: bool = 3;
    }

    /// The fields of [`ModifyQp`] that are valid.
    struct ModifyMask(u32) {
        /// [`ModifyQp::state`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP_CMD_QP_STATE_MASK")]
        state, with_state: bool = 0;
        /// [`ModifyQp::current_state`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP_CMD_CUR_QP_STATE_MASK")]
        current_state, with_current_state: bool = 1;
        /// [`ModifyQp::qkey`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP_CMD_QKEY_MASK")]
        qkey, with_qkey: bool = 2;
        /// [`ModifyQp::sq_psn`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP_CMD_SQ_PSN_MASK")]
        sq_psn, with_sq_psn: bool = 3;
        /// [`ModifyQp::sq_drained_notify`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP_CMD_SQ_DRAINED_ASYNC_NOTIFY_MASK")]
        sq_drained_notify, with_sq_drained_notify: bool = 4;
        /// [`ModifyQp::rnr_retry`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP_CMD_RNR_RETRY_MASK")]
        rnr_retry, with_rnr_retry: bool = 5;
    }
}

records! {
    /// Creates a QP. The four ring sizes and depths are `struct efa_admin_qp_alloc_size` in C.
    #[doc(alias(
        "efa_admin_create_qp_cmd",
        "efa_com_create_qp",
        "efa_com_create_qp_params",
        "qp_alloc_size"
    ))]
    struct CreateQp {
        /// The PD number.
        pd: U16,
        /// The transport.
        qp_type: QpType,
        /// The options.
        flags: QpFlags,
        /// Address of the SQ ring; unused when the ring is in device memory.
        #[doc(alias = "sq_base_addr")]
        sq_address: U64,
        /// Address of the RQ ring.
        #[doc(alias = "rq_base_addr")]
        rq_address: U64,
        /// CQ for send completions.
        #[doc(alias = "send_cq_idx")]
        send_cq: U32,
        /// CQ for receive completions.
        #[doc(alias = "recv_cq_idx")]
        recv_cq: U32,
        /// Key of the send ring, with [`QpFlags::sq_virtual`].
        #[doc(alias = "sq_l_key")]
        sq_lkey: U32,
        /// Key of the receive ring, with [`QpFlags::rq_virtual`].
        #[doc(alias = "rq_l_key")]
        rq_lkey: U32,
        /// Bytes in the send ring.
        #[doc(alias("send_queue_ring_size", "sq_ring_size_in_bytes"))]
        sq_ring_size: U32,
        /// Sends that may be outstanding.
        #[doc(alias = "send_queue_depth")]
        sq_depth: U32,
        /// Bytes in the receive ring.
        #[doc(alias("recv_queue_ring_size", "rq_ring_size_in_bytes"))]
        rq_ring_size: U32,
        /// Receives that may be outstanding.
        #[doc(alias = "recv_queue_depth")]
        rq_depth: U32,
        /// The UAR that gets the QP's doorbells.
        uar: U16,
        /// Service level; 0 is the default.
        #[doc(alias = "sl")]
        service_level: u8,
        _ reserved: 5,
    }

    /// The response to [`CreateQp`].
    #[doc(alias("efa_admin_create_qp_resp", "efa_com_create_qp_result"))]
    struct CreateQpResponse {
        /// The QP's handle in later commands.
        qp_handle: U32,
        /// The QP number, which packets and CQEs carry.
        qp_num: U16,
        _ reserved: 2,
        /// The sub-CQ that gets its send completions.
        #[doc(alias = "send_sub_cq_idx")]
        send_sub_cq: U16,
        /// The sub-CQ that gets its receive completions.
        #[doc(alias = "recv_sub_cq_idx")]
        recv_sub_cq: U16,
        /// Offset of the send doorbell in the doorbell BAR.
        #[doc(alias = "sq_db_offset")]
        sq_doorbell_offset: U32,
        /// Offset of the receive doorbell in the doorbell BAR.
        #[doc(alias = "rq_db_offset")]
        rq_doorbell_offset: U32,
        /// Offset of the send ring in [`MEMORY_BAR`](crate::MEMORY_BAR).
        #[doc(alias = "llq_descriptors_offset")]
        llq_offset: U32,
    }

    /// Changes a queue pair.
    #[doc(alias("efa_admin_modify_qp_cmd", "efa_com_modify_qp", "efa_com_modify_qp_params"))]
    struct ModifyQp {
        /// The fields to apply.
        #[doc(alias = "modify_mask")]
        mask: ModifyMask,
        /// The QP's handle.
        qp_handle: U32,
        /// The state to move to.
        #[doc(alias = "qp_state")]
        state: QpState,
        /// The state to move from. It overrides the state that the device has on record.
        #[doc(alias = "cur_qp_state")]
        current_state: QpState,
        /// The Q_Key that senders must present.
        qkey: U32,
        /// The first packet sequence number.
        sq_psn: U32,
        /// Nonzero asks for an event when the send queue has drained.
        #[doc(alias = "sq_drained_async_notify")]
        sq_drained_notify: u8,
        /// Retries when the receiver is not ready; SRD only.
        rnr_retry: u8,
        _ reserved: 2,
    }

    /// Reads a queue pair's attributes.
    #[doc(alias("efa_admin_query_qp_cmd", "efa_com_query_qp", "efa_com_query_qp_params"))]
    struct QueryQp {
        /// The QP's handle.
        qp_handle: U32,
    }

    /// The response to [`QueryQp`].
    #[doc(alias("efa_admin_query_qp_resp", "efa_com_query_qp_result"))]
    struct QueryQpResponse {
        /// The QP's state.
        #[doc(alias = "qp_state")]
        state: QpState,
        /// The Q_Key that senders must present.
        qkey: U32,
        /// The SQ's packet sequence number.
        sq_psn: U32,
        /// Nonzero while the send queue drains.
        sq_draining: u8,
        /// Retries when the receiver is not ready; SRD only.
        rnr_retry: u8,
        _ reserved: 2,
    }

    /// Destroys a queue pair.
    #[doc(alias("efa_admin_destroy_qp_cmd", "efa_com_destroy_qp", "efa_com_destroy_qp_params"))]
    struct DestroyQp {
        /// The QP's handle.
        qp_handle: U32,
    }
}
