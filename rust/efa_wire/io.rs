// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path: work requests, completions and their doorbells.
//!
//! User space and the device exchange these; the kernel only sizes their rings.
//!
//! A send request (WQE) is a [`SendHeader`] and then inline bytes or
//! [`SendBuffer`]s. An RDMA request puts a [`RemoteBuffer`] between the two.
//! The send and receive doorbells take free-running 16-bit counts, of WQEs and
//! of [`RecvDescriptor`]s.

use crate::{Gid, U16, U32, U64};

/// Bytes in an ordinary WQE.
pub const WQE_SIZE: usize = 64;
/// Bytes in a wide WQE.
pub const WIDE_WQE_SIZE: usize = 128;
/// Inline bytes in an ordinary WQE, for a send only.
pub const INLINE_SIZE: usize = 32;
/// Inline bytes in a wide WQE, for a send or an RDMA write.
pub const WIDE_INLINE_SIZE: usize = 80;
/// Local buffers in a send.
pub const MAX_SEND_BUFFERS: usize = 2;
/// Local buffers in an RDMA request.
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
    enum Operation(u8) {
        /// Send a message.
        SEND = 0,
        /// Read a peer's memory.
        RDMA_READ = 1,
        /// Write a peer's memory.
        RDMA_WRITE = 2,
    }

    /// The queue that a completion is for.
    enum QueueType(u8) {
        /// The send queue.
        SEND = 1,
        /// The receive queue.
        RECV = 2,
    }

    /// How a work request ended.
    enum CompletionStatus(u8) {
        /// It was carried out.
        OK = 0,
        /// The QP is in error or being destroyed.
        FLUSHED = 1,
        /// The QP failed.
        LOCAL_QP_ERROR = 2,
        /// The QP or device cannot do this.
        LOCAL_UNSUPPORTED_OP = 3,
        /// There is no such address handle.
        LOCAL_INVALID_AH = 4,
        /// The local key is unknown or does not cover the buffer.
        LOCAL_INVALID_LKEY = 5,
        /// The message is too long.
        LOCAL_BAD_LENGTH = 6,
        /// The remote key is unknown or does not cover the buffer.
        REMOTE_BAD_ADDRESS = 7,
        /// The peer reset the connection.
        REMOTE_ABORT = 8,
        /// The peer's QP does not exist or is in error.
        REMOTE_BAD_QPN = 9,
        /// The peer has no receive posted.
        REMOTE_RNR = 10,
        /// The peer's receive is too short.
        REMOTE_BAD_LENGTH = 11,
        /// The peer failed in some other way.
        REMOTE_BAD_STATUS = 12,
        /// The peer has stopped answering.
        LOCAL_UNRESPONSIVE_REMOTE = 13,
        /// The peer has no address handle for the sender, which RDMA needs.
        REMOTE_UNKNOWN_PEER = 14,
        /// The peer never answered.
        LOCAL_UNREACHABLE_REMOTE = 15,
        /// The two QPs disagree on an option.
        REMOTE_FEATURE_MISMATCH = 18,
    }
}

bit_fields! {
    /// Flags of a [`SendHeader`].
    struct SendFlags(u16) {
        /// What is asked for.
        operation, with_operation: Operation = 0..=3;
        /// [`SendHeader::immediate`] is valid.
        has_immediate, with_has_immediate: bool = 4;
        /// The data is in the WQE.
        inline, with_inline: bool = 5;
        /// Must be set.
        header, with_header: bool = 7;
        /// Flipped on each pass over the ring.
        phase, with_phase: bool = 8;
        /// Must be set.
        first, with_first: bool = 10;
        /// Must be set.
        last, with_last: bool = 11;
        /// Post a completion even on success.
        signaled, with_signaled: bool = 12;
    }

    /// Advice to the device in a [`SendHeader`].
    struct SendHints(u8) {
        /// Bit 0 favours packet rate over latency.
        processing, with_processing: u8 = 0..=1;
    }

    /// The key of a [`SendBuffer`].
    struct SendKey(u32) {
        /// The memory region's local key.
        lkey, with_lkey: u32 = 0..=23;
    }

    /// The key of a [`RecvDescriptor`], and its place in the request.
    struct RecvKey(u32) {
        /// The memory region's local key.
        lkey, with_lkey: u32 = 0..=23;
        /// It starts a request.
        first, with_first: bool = 30;
        /// It ends a request.
        last, with_last: bool = 31;
    }

    /// Flags of a [`CompletionHeader`].
    struct CompletionFlags(u8) {
        /// Set on the first pass over the ring, and flipped on each later one.
        phase, with_phase: bool = 0;
        /// The queue that it is for.
        queue, with_queue: QueueType = 1..=2;
        /// [`RecvCompletion::immediate`] is valid.
        has_immediate, with_has_immediate: bool = 3;
        /// What was done.
        operation, with_operation: Operation = 4..=6;
        /// No receive was consumed.
        unsolicited, with_unsolicited: bool = 7;
    }

    /// The value stored to a CQ's doorbell.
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
    struct SendHeader {
        /// Echoed in the completion.
        request_id: U16,
        /// The operation and its options.
        flags: SendFlags,
        /// The peer's QP.
        dest_qp_num: U16,
        /// Inline bytes, or else the number of local buffers.
        length: U16,
        /// Passed to the peer's completion.
        immediate: U32,
        /// The peer.
        ah: U16,
        /// Advice to the device.
        hints: SendHints,
        _ reserved0: 1,
        /// The key of the peer's QP.
        qkey: U32,
        _ reserved1: 6,
        /// The rest of a 64-bit request id.
        request_id_high: [u8; 6],
    }

    /// A local buffer in a WQE.
    struct SendBuffer {
        /// Its size in bytes.
        length: U32,
        /// Its memory region.
        key: SendKey,
        /// Its address within the region.
        address: U64,
    }

    /// The peer's buffer in an RDMA request.
    struct RemoteBuffer {
        /// Its size in bytes.
        length: U32,
        /// Its memory region.
        rkey: U32,
        /// Its address within the region.
        address: U64,
    }

    /// One buffer of a receive request.
    struct RecvDescriptor {
        /// Its address within the region.
        address: U64,
        /// Echoed in the completion.
        request_id: U16,
        /// Its size in bytes.
        length: U16,
        /// Its memory region and its place in the request.
        key: RecvKey,
    }

    /// The start of every completion.
    struct CompletionHeader {
        /// The request's id.
        request_id: U16,
        /// How the request ended.
        status: CompletionStatus,
        /// The phase and the kind of completion.
        flags: CompletionFlags,
        /// The local QP.
        qp_num: U16,
    }

    /// The completion of a WQE.
    struct SendCompletion {
        /// The common part.
        header: CompletionHeader,
        /// The rest of a 64-bit request id.
        request_id_high: [u8; 6],
        _ reserved: 4,
    }

    /// The completion of a receive.
    struct RecvCompletion {
        /// The common part.
        header: CompletionHeader,
        /// Bytes received, low 16 bits.
        length: U16,
        /// The receiver's handle for the sender, or [`UNKNOWN_AH`].
        ah: U16,
        /// The sender's QP.
        src_qp_num: U16,
        /// The sender's immediate data.
        immediate: U32,
    }

    /// The completion of a receive, in a CQ with 32-byte entries.
    struct WideRecvCompletion {
        /// The part that all entries have.
        base: RecvCompletion,
        /// For an RDMA write, the high 16 bits of the length and then zeros.
        /// For a send from an [`UNKNOWN_AH`], the sender, if the CQ asks for it.
        extra: Gid,
    }
}
