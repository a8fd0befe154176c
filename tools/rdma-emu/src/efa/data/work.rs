// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Send requests, decoded from their WQEs.

use efa_wire::inspect::Inspect;
use efa_wire::io::*;
use std::time::Duration;
use zerocopy::FromBytes;

/// Where a request's local bytes are.
pub(super) enum Local {
    Inline(Vec<u8>),
    Buffers(Vec<SendBuffer>),
    /// The WQE is malformed.
    Invalid,
}

pub(super) struct Work {
    pub(super) header: SendHeader,
    /// Zero for a send.
    pub(super) remote: RemoteBuffer,
    pub(super) local: Local,
    /// Bytes that the peer has acknowledged.
    pub(super) done: u32,
    /// When a receiver that is not ready becomes an error.
    pub(super) give_up: Option<Duration>,
    /// Its packet is being sent again.
    pub(super) retrying: bool,
    /// On a lossy network, the number of the packet that has had no answer yet.
    pub(super) sequence: Option<u64>,
    /// How often that packet has timed out.
    pub(super) timeouts: u8,
}

impl Work {
    /// Decodes a whole WQE. One that no provider may write comes with the reason.
    pub(super) fn decode(
        wqe: &[u8],
        inline_limit: usize,
        wide_ids: bool,
        give_up: Option<Duration>,
    ) -> (Self, Result<(), String>) {
        let (header, mut rest) = SendHeader::read_from_prefix(wqe).unwrap_or_default();
        let mut remote = RemoteBuffer::default();
        if header.flags.operation() != Operation::SEND {
            (remote, rest) = RemoteBuffer::read_from_prefix(rest).unwrap_or_default();
        }
        let (local, verdict) = match check_header(&header, wide_ids)
            .and_then(|()| decode_local(&header, rest, inline_limit))
        {
            Ok(local) => (local, Ok(())),
            Err(cause) => (Local::Invalid, Err(cause)),
        };
        (
            Self {
                header,
                remote,
                local,
                done: 0,
                give_up,
                retrying: false,
                sequence: None,
                timeouts: 0,
            },
            verdict,
        )
    }

    pub(super) fn operation(&self) -> Operation {
        self.header.flags.operation()
    }

    /// Bytes in the local buffers.
    pub(super) fn length(&self) -> u64 {
        match &self.local {
            Local::Inline(data) => data.len() as u64,
            Local::Buffers(buffers) => buffers.iter().map(|buffer| u64::from(buffer.length)).sum(),
            Local::Invalid => 0,
        }
    }

    pub(super) fn expired(&self, now: Duration) -> bool {
        self.give_up.is_some_and(|time| time <= now)
    }

    /// Whether this is sure to find no receive, given that `other` just found none.
    pub(super) fn waits_like(&self, other: &Self) -> bool {
        let kind = |work: &Self| (work.operation(), work.header.flags.has_immediate());
        let peer = |work: &Self| (work.header.ah, work.header.dest_qp_num, work.header.qkey);
        peer(self) == peer(other)
            && (self.operation() == Operation::SEND || kind(self) == kind(other))
    }
}

fn check_header(header: &SendHeader, wide_ids: bool) -> Result<(), String> {
    let flags = header.flags;
    if header.has_reserved_bits() || (!wide_ids && header.request_id_high != [0; 6]) {
        Err("reserved bits are set".into())
    } else if !(flags.header() && flags.first() && flags.last()) {
        Err("the header, first and last flags must all be set".into())
    } else {
        Ok(())
    }
}

fn decode_local(header: &SendHeader, bytes: &[u8], inline_limit: usize) -> Result<Local, String> {
    let count = usize::from(header.length.get());
    if header.flags.inline() {
        let data = bytes.get(..count).filter(|_| count <= inline_limit);
        return data
            .map(|data| Local::Inline(data.to_vec()))
            .ok_or_else(|| format!("{count} inline bytes are too many"));
    }
    let limit = match header.flags.operation() {
        Operation::SEND => MAX_SEND_BUFFERS,
        _ => MAX_RDMA_BUFFERS,
    };
    match <[SendBuffer]>::ref_from_prefix_with_elems(bytes, count) {
        Ok((buffers, _)) if buffers.iter().any(Inspect::has_reserved_bits) => {
            Err("reserved bits are set".into())
        }
        Ok((buffers, _)) if count <= limit => Ok(Local::Buffers(buffers.to_vec())),
        _ => Err(format!("{count} buffers are too many")),
    }
}
