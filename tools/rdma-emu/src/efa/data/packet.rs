// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What EFA models send each other. The real wire protocol is not public.

use super::window::{Answer, Sequence};
use efa_wire::admin::QpType;
use efa_wire::io::{Operation, RemoteBuffer};
use efa_wire::Gid;

/// A QP on the fabric.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::efa) struct Endpoint {
    pub(in crate::efa) gid: Gid,
    pub(super) qp_num: u16,
}

pub(crate) struct Packet {
    pub(super) from: Endpoint,
    pub(in crate::efa) to: Endpoint,
    pub(super) body: Body,
}

impl Packet {
    /// Whether it only spares the models a timer.
    pub(crate) fn is_notice(&self) -> bool {
        matches!(self.body, Body::Ready)
    }
}

pub(super) enum Body {
    Request(Request),
    Answer(Answer),
    /// A QP that had no receive posted has changed, so a retry is worthwhile.
    Ready,
}

/// A send, or up to one MTU of an RDMA operation.
pub(super) struct Request {
    pub(super) qp_type: QpType,
    /// Only if the sender may repeat it.
    pub(super) sequence: Option<Sequence>,
    pub(super) qkey: u32,
    pub(super) operation: Operation,
    pub(super) immediate: Option<u32>,
    /// The whole of an RDMA operation's target.
    pub(super) remote: RemoteBuffer,
    /// Where this packet's part starts in `remote`.
    pub(super) offset: u32,
    /// Bytes in this packet's part.
    pub(super) length: u32,
    /// The part itself, except for a read.
    pub(super) data: Vec<u8>,
}
