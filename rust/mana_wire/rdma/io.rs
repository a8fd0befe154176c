// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA data path: the out-of-band data of work requests, and the CQEs.
//!
//! C header: [`drivers/infiniband/hw/mana/mana_ib.h`](srctree/drivers/infiniband/hw/mana/mana_ib.h)
//!
//! The kernel posts only to UD QPs. The formats of RC and UC are for the device model, which serves
//! the user-space provider.

use crate::eth::SendOffset;
use crate::{Wire, U32};
use wire::{from_union, to_union};

/// The bits of a packet sequence number.
pub const PSN_MASK: u32 = 0xff_ffff;
/// Bytes of network header that precede a received datagram.
pub const GRH_SIZE: usize = 40;

codes! {
    /// The opcode of a WQE on an SQ.
    #[doc(alias = "WQE_OPCODE_TYPES")]
    enum Opcode(u8) {
        /// Send a datagram: [`DatagramDetails`].
        #[doc(alias = "WQE_TYPE_UD_SEND")]
        UD_SEND = 0,
        /// Send a datagram with an immediate: [`DatagramDetails`].
        UD_SEND_IMMEDIATE = 1,
        /// Send on a connection.
        SEND = 2,
        /// Send with an immediate: [`SendDetails`].
        SEND_IMMEDIATE = 3,
        /// Send, and invalidate a key: [`SendDetails`].
        SEND_INVALIDATE = 4,
        /// RDMA write: [`RemoteDetails`].
        WRITE = 5,
        /// RDMA write with an immediate: [`RemoteDetails`], in a [`WriteImmediateOob`].
        WRITE_IMMEDIATE = 6,
        /// RDMA read: [`RemoteDetails`]. Its SGEs go on the requester's RQ.
        READ = 7,
    }

    /// What an RDMA completion reports.
    enum CqeKind(u8) {
        /// A [`SendCompletion`] of UD or UC, or the [`ReceiveCompletion`] of a datagram.
        UD_SEND = 1,
        /// The [`ReceiveCompletion`] of a datagram with an immediate.
        UD_SEND_IMMEDIATE = 2,
        /// The [`ReceiveCompletion`] of a send.
        SEND = 3,
        /// The [`ReceiveCompletion`] of a send with an immediate.
        SEND_IMMEDIATE = 4,
        /// The [`ReceiveCompletion`] of a send that invalidated a key.
        SEND_INVALIDATE = 5,
        /// The [`ReceiveCompletion`] of a write with an immediate.
        WRITE_IMMEDIATE = 6,
        /// The [`PsnCompletion`] that a doorbell asked for.
        ARMED = 7,
        /// A [`PsnCompletion`]: this direction of the QP has stopped.
        ERROR = 34,
    }

    /// Why a work request failed.
    enum VendorError(u16) {
        /// It did not.
        OK = 0,
        /// The peer's request was invalid.
        RX_INVALID_REQUEST = 0x003,
        /// A packet had the wrong length.
        RX_PACKET_LENGTH = 0x005,
        /// The peer named an unknown key.
        RX_RKEY_INVALID = 0x043,
        /// The peer's key does not allow the access.
        RX_RKEY_RIGHTS = 0x083,
        /// The peer's access is out of bounds.
        RX_RKEY_RANGE = 0x0c3,
        /// The message is longer than the receive.
        RX_MESSAGE_TOO_LONG = 0x102,
        /// The receive is malformed.
        RX_MALFORMED_WQE = 0x109,
        /// A read's data is not as long as its buffers.
        RX_READ_LENGTH = 0x10f,
        /// A receive names an unknown key.
        RX_SGE_INVALID = 0x143,
        /// The peer found the request invalid.
        NAK_INVALID_REQUEST = 0x161,
        /// The peer refused the access.
        NAK_ACCESS = 0x162,
        /// The peer could not carry the request out.
        NAK_OPERATION = 0x163,
        /// The peer stayed without a receive.
        RNR_RETRIES_EXCEEDED = 0x164,
        /// A receive's key does not allow writing.
        RX_SGE_RIGHTS = 0x183,
        /// A receive is out of bounds.
        RX_SGE_RANGE = 0x1c3,
        /// The peer did not answer.
        RETRIES_EXCEEDED = 0x1c6,
        /// The QP stopped with work outstanding.
        FLUSHED = 0x1c7,
        /// The send is malformed.
        TX_MALFORMED_WQE = 0x201,
        /// A send's key does not allow reading.
        TX_SGE_RIGHTS = 0x206,
        /// A send is out of bounds.
        TX_SGE_RANGE = 0x207,
        /// A send names an unknown key.
        TX_SGE_INVALID = 0x208,
        /// A field of the send is wrong.
        TX_INVALID_FIELD = 0x211,
        /// The QP cannot send in its state.
        TX_INVALID_STATE = 0x212,
        /// The source address is not the adapter's.
        TX_INVALID_SOURCE = 0x214,
        /// The QP does not have the operation.
        TX_UNSUPPORTED = 0x215,
        /// The message is too long.
        TX_LENGTH = 0x216,
        /// The datagram is longer than the MTU, or the MTU is wrong.
        TX_MTU = 0x217,
    }
}

bit_fields! {
    /// The start of a send's out-of-band data.
    struct SendControl(u64) {
        /// The opcode.
        #[doc(alias = "wqe_type")]
        opcode, with_opcode: Opcode = 0..=4;
        /// The WQE waits for earlier reads.
        fence, with_fence: bool = 5;
        /// The WQE gets a CQE. On a UD QP it gets one regardless.
        signaled, with_signaled: bool = 6;
        /// The message solicits an event.
        solicited, with_solicited: bool = 7;
        /// The PSN of the message's first packet.
        psn, with_psn: u32 = 8..=31;
        /// For a datagram, the peer's QP; otherwise the message's number, from 1.
        #[doc(alias = "ssn_or_rqpn")]
        qpn_or_ssn, with_qpn_or_ssn: u32 = 32..=55;
    }

    /// The out-of-band data of a read's entry on the requester's RQ.
    struct ReadOob(u64) {
        /// The sequence number of the read's first packet.
        psn, with_psn: u32 = 0..=23;
        /// Not used.
        psn_range, with_psn_range: u32 = 32..=55;
    }

    /// The first word of every RDMA completion.
    struct CqeHeader(u32) {
        /// The CQE's type.
        #[doc(alias = "cqe_type")]
        kind, with_kind: CqeKind = 0..=7;
        /// Why the work failed, in send and error completions.
        #[doc(alias = "vendor_error")]
        error, with_error: VendorError = 8..=17;
    }

    /// A 24-bit number and the byte above it.
    struct Sequence(u32) {
        /// The number.
        number, with_number: u32 = 0..=23;
        /// A byte whose meaning depends on the field that holds this word.
        tag, with_tag: u8 = 24..=31;
    }
}

records! {
    /// The out-of-band data of a send.
    #[doc(alias = "rdma_send_oob")]
    struct SendOob {
        /// The part that every send has.
        control: SendControl,
        /// The rest, whose layout depends on the opcode.
        details: [u8; 16],
    }

    /// The details of a datagram.
    #[doc(alias = "ud_send")]
    struct DatagramDetails {
        /// The peer's Q_Key.
        #[doc(alias = "remote_qkey")]
        qkey: U32,
        /// The immediate, as a number.
        immediate: U32, _ reserved: 8,
    }

    /// The details of a send on a connection.
    struct SendDetails {
        /// The immediate as a number, or the key to invalidate.
        immediate: U32, _ reserved: 12,
    }

    /// The details of a write or a read.
    struct RemoteDetails {
        /// The high half of the peer's address.
        address_high: U32,
        /// The low half.
        address_low: U32,
        /// The peer's key.
        rkey: U32,
        /// Bytes to transfer.
        length: U32,
    }

    /// The out-of-band data of [`Opcode::WRITE_IMMEDIATE`].
    struct WriteImmediateOob {
        /// As for any write.
        send: SendOob,
        /// The immediate, as a number.
        immediate: U32, _ reserved: 12,
    }

    /// The completion of a UD or UC send.
    #[doc(alias("mana_rdma_cqe", "ud_send"))]
    struct SendCompletion {
        /// The CQE's type and error.
        header: CqeHeader,
        /// The WQE that has completed.
        offset: SendOffset,
    }

    /// The completion of a receive.
    #[doc(alias("mana_rdma_cqe", "ud_recv"))]
    struct ReceiveCompletion {
        /// What arrived.
        header: CqeHeader,
        /// Bytes received. For a datagram this includes [`GRH_SIZE`].
        #[doc(alias = "msg_len")]
        length: U32,
        /// For a datagram, the sender's QP; otherwise the last sequence number.
        #[doc(alias = "src_qpn")]
        source: Sequence,
        /// The immediate, as a number.
        #[doc(alias = "imm_data")]
        immediate: U32,
        /// The byte offset of the WQE, not wrapped to the ring.
        #[doc(alias = "rx_wqe_offset")]
        wqe_offset: U32,
    }

    /// A completion that reports how far a connection got.
    struct PsnCompletion {
        /// Why it was posted.
        header: CqeHeader,
        /// Messages acknowledged; the tag is the acknowledgement's syndrome.
        msn: Sequence,
        /// The last packet acknowledged or, in an error, the first that failed.
        psn: Sequence,
    }
}

impl CqeHeader {
    /// Returns why a datagram's send or receive failed.
    ///
    /// Only an error CQE has all ten bits of the error field. A send CQE has nine of them, and in a
    /// receive CQE they are reserved.
    #[inline]
    pub fn datagram_error(self, is_send: bool) -> VendorError {
        match self.kind() == CqeKind::ERROR || (is_send && self.error().get() & 0x1ff != 0) {
            true => self.error(),
            false => VendorError::OK,
        }
    }
}

impl SendOob {
    /// Joins the control word and the details that its opcode names.
    #[inline]
    pub fn new<T: Wire>(control: SendControl, details: &T) -> Self {
        Self {
            control,
            details: to_union(details),
        }
    }

    /// Reads the details as the layout that the opcode names.
    #[inline]
    pub fn decode<T: Wire>(&self) -> T {
        from_union(&self.details)
    }
}

impl RemoteDetails {
    /// The peer's address.
    #[inline]
    pub fn address(&self) -> u64 {
        (u64::from(self.address_high.get()) << 32) | u64::from(self.address_low.get())
    }
}
