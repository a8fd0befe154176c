// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What MANA models send each other: the fields of RoCE v2 packets, not their bytes.

use super::Service;
use mana_wire::rdma::{Route, VendorError};
use mana_wire::wqe::Sge;

pub(crate) struct Packet {
    /// The sender's number on the fabric.
    pub(super) device: usize,
    pub(in crate::mana) route: Route,
    pub(super) body: Body,
}

pub(super) enum Body {
    Request(Request),
    Answer(Answer),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Send,
    /// To the peer's buffer, which every packet of the message names.
    Write(Sge),
    Read(Sge),
    Datagram {
        source_qpn: u32,
        qkey: u32,
    },
}

/// Up to one MTU of a message.
pub(super) struct Request {
    pub(super) service: Service,
    pub(super) destination_qpn: u32,
    pub(super) psn: u32,
    pub(super) operation: Operation,
    pub(super) first: bool,
    pub(super) last: bool,
    /// Only in the last packet.
    pub(super) immediate: Option<u32>,
    pub(super) data: Vec<u8>,
}

/// An RC responder's answer to one request packet.
pub(super) enum Answer {
    /// It was taken, and the acknowledgement of the message's last packet will cover it.
    Taken,
    Ack,
    /// All the responses to a read.
    Data {
        bytes: Vec<u8>,
        packets: u32,
    },
    /// No receive is posted: try again after the delay with this code.
    NotReady(u32),
    OutOfSequence,
    /// One of the `NAK_` errors.
    Refused(VendorError),
}

impl Body {
    /// The packets and the bytes of payload that it stands for.
    pub(super) fn size(&self) -> (u64, u64) {
        match self {
            Self::Request(request) => (1, request.data.len() as u64),
            Self::Answer(Answer::Taken) => (0, 0),
            Self::Answer(Answer::Data { bytes, packets }) => {
                ((*packets).into(), bytes.len() as u64)
            }
            Self::Answer(_) => (1, 0),
        }
    }
}
