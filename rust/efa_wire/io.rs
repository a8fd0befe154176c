// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path: work queue entries (WQEs), completion queue entries (CQEs) and doorbells.
//!
//! C header: `efa_io_defs.h`. Fast MR registration (`EFA_IO_FAST_REG`, `EFA_IO_FAST_INV` and their
//! `efa_io_fast_mr_reg_req` and `efa_io_fast_mr_inv_req`) is left out, as no driver here posts it.
//!
//! User space and the device exchange these; the kernel only sizes their rings.
//!
//! A send WQE (`efa_io_tx_wqe`) is a [`SendHeader`] (`meta`) and then inline bytes (`inline_data`)
//! or [`SendBuffer`]s (`sgl`). An RDMA request (`efa_io_rdma_req`) has a [`RemoteBuffer`]
//! (`remote_mem`) before its local buffer (`local_mem`). The SQ and RQ doorbells take free-running
//! 16-bit counts, of WQEs and of [`RecvDescriptor`]s.

use crate::{Gid, U16, U32, U64};

/// Bytes in an ordinary WQE.
pub const WQE_SIZE: usize = 64;
/// Bytes in a wide WQE.
pub const WIDE_WQE_SIZE: usize = 128;
/// Inline bytes in an ordinary WQE, for a send only.
#[doc(alias = "EFA_IO_TX_DESC_INLINE_MAX_SIZE")]
pub const INLINE_SIZE: usize = 32;
/// Inline bytes in a wide WQE, for a send or an RDMA write.
pub const WIDE_INLINE_SIZE: usize = 80;
/// Local buffers in a send.
#[doc(alias = "EFA_IO_TX_DESC_NUM_BUFS")]
pub const MAX_SEND_BUFFERS: usize = 2;
/// Local buffers in an RDMA request.
#[doc(alias = "EFA_IO_TX_DESC_NUM_RDMA_BUFS")]
pub const MAX_RDMA_BUFFERS: usize = 1;
/// Bytes in a completion entry without a source GID.
pub const CQE_SIZE: usize = size_of::<RecvCompletion>();
/// Bytes in a completion entry with room for a source GID.
pub const WIDE_CQE_SIZE: usize = size_of::<WideRecvCompletion>();
/// Bytes left free at the start of a UD receive buffer.
pub const GRH_SIZE: usize = 40;
/// [`RecvCompletion::ah`] when the receiver has no handle for the sender.
pub const UNKNOWN_AH: u16 = 0xffff;

codes! {
    /// What a WQE asks for.
    #[doc(alias = "efa_io_send_op_type")]
    enum Operation(u8) {
        /// Send a message.
        #[doc(alias = "EFA_IO_SEND")]
        SEND = 0,
        /// Read a peer's memory.
        #[doc(alias = "EFA_IO_RDMA_READ")]
        RDMA_READ = 1,
        /// Write a peer's memory.
        #[doc(alias = "EFA_IO_RDMA_WRITE")]
        RDMA_WRITE = 2,
    }

    /// The queue that a completion is for.
    #[doc(alias = "efa_io_queue_type")]
    enum QueueType(u8) {
        /// The send queue.
        #[doc(alias = "EFA_IO_SEND_QUEUE")]
        SEND = 1,
        /// The receive queue.
        #[doc(alias = "EFA_IO_RECV_QUEUE")]
        RECV = 2,
    }

    /// How a work request ended.
    #[doc(alias = "efa_io_comp_status")]
    enum CompletionStatus(u8) {
        /// The work request succeeded.
        #[doc(alias = "EFA_IO_COMP_STATUS_OK")]
        OK = 0,
        /// The QP is in error or being destroyed.
        #[doc(alias = "EFA_IO_COMP_STATUS_FLUSHED")]
        FLUSHED = 1,
        /// The QP failed.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_QP_INTERNAL_ERROR")]
        LOCAL_QP_ERROR = 2,
        /// The QP or the device does not support the operation.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_UNSUPPORTED_OP")]
        LOCAL_UNSUPPORTED_OP = 3,
        /// There is no such address handle.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_INVALID_AH")]
        LOCAL_INVALID_AH = 4,
        /// The local key is unknown or does not cover the buffer.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_INVALID_LKEY")]
        LOCAL_INVALID_LKEY = 5,
        /// The message is too long.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_BAD_LENGTH")]
        LOCAL_BAD_LENGTH = 6,
        /// The remote key is unknown or does not cover the buffer.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_ADDRESS")]
        REMOTE_BAD_ADDRESS = 7,
        /// The peer reset the connection.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_ABORT")]
        REMOTE_ABORT = 8,
        /// The peer's QP does not exist or is in error.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_DEST_QPN")]
        REMOTE_BAD_QPN = 9,
        /// The peer has no receive posted.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_RNR")]
        REMOTE_RNR = 10,
        /// The peer's receive is too short.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_LENGTH")]
        REMOTE_BAD_LENGTH = 11,
        /// The peer failed in some other way.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_STATUS")]
        REMOTE_BAD_STATUS = 12,
        /// The peer has stopped answering.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_UNRESP_REMOTE")]
        LOCAL_UNRESPONSIVE_REMOTE = 13,
        /// The peer has no address handle for the sender, which RDMA needs.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_UNKNOWN_PEER")]
        REMOTE_UNKNOWN_PEER = 14,
        /// The peer never answered.
        #[doc(alias = "EFA_IO_COMP_STATUS_LOCAL_ERROR_UNREACH_REMOTE")]
        LOCAL_UNREACHABLE_REMOTE = 15,
        /// The two QPs disagree on an option.
        #[doc(alias = "EFA_IO_COMP_STATUS_REMOTE_ERROR_FEATURE_MISMATCH")]
        REMOTE_FEATURE_MISMATCH = 18,
    }
}

bit_fields! {
    /// Flags of a [`SendHeader`]. The low byte is `ctrl1` and the high byte is `ctrl2`.
    ///
    /// `EFA_IO_TX_META_DESC_META_EXTENSION_MASK` must be zero, so it is a reserved bit here.
    struct SendFlags(u16) {
        /// The opcode.
        #[doc(alias = "EFA_IO_TX_META_DESC_OP_TYPE_MASK")]
        operation, with_operation: Operation = 0..=3;
        /// [`SendHeader::immediate`] is valid.
        #[doc(alias = "EFA_IO_TX_META_DESC_HAS_IMM_MASK")]
        has_immediate, with_has_immediate: bool = 4;
        /// The data is in the WQE.
        #[doc(alias = "EFA_IO_TX_META_DESC_INLINE_MSG_MASK")]
        inline, with_inline: bool = 5;
        /// Must be set.
        #[doc(alias = "EFA_IO_TX_META_DESC_META_DESC_MASK")]
        header, with_header: bool = 7;
        /// Flipped on each pass over the ring.
        #[doc(alias = "EFA_IO_TX_META_DESC_PHASE_MASK")]
        phase, with_phase: bool = 8;
        /// Must be set.
        #[doc(alias = "EFA_IO_TX_META_DESC_FIRST_MASK")]
        first, with_first: bool = 10;
        /// Must be set.
        #[doc(alias = "EFA_IO_TX_META_DESC_LAST_MASK")]
        last, with_last: bool = 11;
        /// Post a completion even on success.
        #[doc(alias = "EFA_IO_TX_META_DESC_COMP_REQ_MASK")]
        signaled, with_signaled: bool = 12;
    }

    /// Advice to the device in a [`SendHeader`].
    struct SendHints(u8) {
        /// Bit 0 favours packet rate over latency.
        #[doc(alias(
            "EFA_IO_TX_META_DESC_PROCESSING_HINTS_MASK",
            "efa_io_processing_hint",
            "EFA_IO_PROCESSING_HINT_BURST_PPS_SENSITIVE"
        ))]
        processing, with_processing: u8 = 0..=1;
    }

    /// The key of a [`SendBuffer`].
    struct SendKey(u32) {
        /// The memory region's local key.
        #[doc(alias = "EFA_IO_TX_BUF_DESC_LKEY_MASK")]
        lkey, with_lkey: u32 = 0..=23;
    }

    /// The key of a [`RecvDescriptor`], and its place in the request.
    struct RecvKey(u32) {
        /// The memory region's local key.
        #[doc(alias = "EFA_IO_RX_DESC_LKEY_MASK")]
        lkey, with_lkey: u32 = 0..=23;
        /// The descriptor is the first of its request.
        #[doc(alias = "EFA_IO_RX_DESC_FIRST_MASK")]
        first, with_first: bool = 30;
        /// The descriptor is the last of its request.
        #[doc(alias = "EFA_IO_RX_DESC_LAST_MASK")]
        last, with_last: bool = 31;
    }

    /// Flags of a [`CompletionHeader`].
    struct CompletionFlags(u8) {
        /// Set on the first pass over the ring, and flipped on each later one.
        #[doc(alias = "EFA_IO_CDESC_COMMON_PHASE_MASK")]
        phase, with_phase: bool = 0;
        /// The queue that the CQE is for.
        #[doc(alias = "EFA_IO_CDESC_COMMON_Q_TYPE_MASK")]
        queue, with_queue: QueueType = 1..=2;
        /// [`RecvCompletion::immediate`] is valid.
        #[doc(alias = "EFA_IO_CDESC_COMMON_HAS_IMM_MASK")]
        has_immediate, with_has_immediate: bool = 3;
        /// The opcode.
        #[doc(alias = "EFA_IO_CDESC_COMMON_OP_TYPE_MASK")]
        operation, with_operation: Operation = 4..=6;
        /// No receive was consumed.
        #[doc(alias = "EFA_IO_CDESC_COMMON_UNSOLICITED_MASK")]
        unsolicited, with_unsolicited: bool = 7;
    }

    /// The value that user space writes to a CQ's doorbell. The kernel's headers do not define it.
    struct CqDoorbell(u32) {
        /// Free-running count of entries consumed, over all sub-CQs.
        consumed, with_consumed: u16 = 0..=15;
        /// Counts stores to the doorbell.
        sequence, with_sequence: u8 = 29..=30;
        /// Post an event once there is an entry beyond `consumed`.
        arm, with_arm: bool = 31;
    }
}

records! {
    /// The start of a WQE.
    #[doc(alias = "efa_io_tx_meta_desc")]
    struct SendHeader {
        /// Echoed in the completion.
        #[doc(alias = "req_id")]
        request_id: U16,
        /// The operation and its options.
        #[doc(alias("ctrl1", "ctrl2"))]
        flags: SendFlags,
        /// The peer's QP.
        dest_qp_num: U16,
        /// Inline bytes, or else the number of local buffers.
        length: U16,
        /// Passed to the peer's completion.
        #[doc(alias = "immediate_data")]
        immediate: U32,
        /// The AH of the destination.
        ah: U16,
        /// Advice to the device.
        #[doc(alias = "ctrl3")]
        hints: SendHints,
        _ reserved0: 1,
        /// The Q_Key of the peer's QP.
        qkey: U32,
        _ reserved1: 6,
        /// The rest of a 64-bit request id.
        #[doc(alias("req_id_ex", "efa_io_req_id_ex"))]
        request_id_high: [u8; 6],
    }

    /// A local buffer in a WQE.
    #[doc(alias = "efa_io_tx_buf_desc")]
    struct SendBuffer {
        /// Bytes in the buffer.
        length: U32,
        /// The MR's local key.
        #[doc(alias = "lkey")]
        key: SendKey,
        /// The buffer's address within the MR.
        #[doc(alias("buf_addr_lo", "buf_addr_hi"))]
        address: U64,
    }

    /// The peer's buffer in an RDMA request.
    #[doc(alias = "efa_io_remote_mem_addr")]
    struct RemoteBuffer {
        /// Bytes in the buffer.
        length: U32,
        /// The MR's remote key.
        rkey: U32,
        /// The buffer's address within the MR.
        #[doc(alias("buf_addr_lo", "buf_addr_hi"))]
        address: U64,
    }

    /// One buffer of a receive request.
    #[doc(alias = "efa_io_rx_desc")]
    struct RecvDescriptor {
        /// The buffer's address within the MR.
        #[doc(alias("buf_addr_lo", "buf_addr_hi"))]
        address: U64,
        /// Echoed in the completion.
        #[doc(alias = "req_id")]
        request_id: U16,
        /// Bytes in the buffer.
        length: U16,
        /// The MR's local key, and the descriptor's place in the request.
        #[doc(alias = "lkey_ctrl")]
        key: RecvKey,
    }

    /// The start of every completion.
    #[doc(alias = "efa_io_cdesc_common")]
    struct CompletionHeader {
        /// The request's id.
        #[doc(alias = "req_id")]
        request_id: U16,
        /// How the request ended.
        status: CompletionStatus,
        /// The phase and the kind of completion.
        flags: CompletionFlags,
        /// The local QP.
        qp_num: U16,
    }

    /// The completion of a WQE.
    #[doc(alias = "efa_io_tx_cdesc")]
    struct SendCompletion {
        /// The common part.
        #[doc(alias = "common")]
        header: CompletionHeader,
        /// The rest of a 64-bit request id.
        #[doc(alias = "req_id_ex")]
        request_id_high: [u8; 6],
        _ reserved: 4,
    }

    /// The completion of a receive.
    #[doc(alias = "efa_io_rx_cdesc")]
    struct RecvCompletion {
        /// The common part.
        #[doc(alias = "common")]
        header: CompletionHeader,
        /// Bytes received, low 16 bits.
        length: U16,
        /// The receiver's handle for the sender, or [`UNKNOWN_AH`].
        ah: U16,
        /// The sender's QP.
        src_qp_num: U16,
        /// The sender's immediate data.
        #[doc(alias = "imm")]
        immediate: U32,
    }

    /// The completion of a receive, in a CQ with 32-byte entries.
    #[doc(alias = "efa_io_rx_cdesc_ex")]
    struct WideRecvCompletion {
        /// The part that all entries have.
        base: RecvCompletion,
        /// For an RDMA write, the high 16 bits of the length and then zeros. For a send from an
        /// [`UNKNOWN_AH`], the sender's GID, if the CQ was created to report it.
        #[doc(alias("efa_io_rx_cdesc_rdma_write", "length_hi", "src_addr"))]
        extra: Gid,
    }
}
