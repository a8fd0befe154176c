// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SRD's duplicate detection, which makes a retransmitted packet take effect only once.
//!
//! The responder keeps its response to each packet until the sender stops waiting for it.

use efa_wire::io::CompletionStatus;
use std::collections::BTreeMap;

/// The response to an SRD packet: the data of a read, or an error status.
pub(super) type Response = Result<Vec<u8>, CompletionStatus>;

/// The sequence number of a packet and its retransmissions. A device never reuses one.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    pub(super) number: u64,
    /// The lowest number for which the sending QP still waits for a response.
    pub(super) oldest: u64,
}

/// The responses that a QP has sent to one sender.
#[derive(Default)]
pub(super) struct Window {
    oldest: u64,
    responses: BTreeMap<u64, Response>,
}

impl Window {
    /// Returns the response for a duplicate or stale packet, which must not be executed.
    pub(super) fn cached_response(
        &mut self,
        Sequence { number, oldest }: Sequence,
    ) -> Option<Response> {
        self.oldest = self.oldest.max(oldest);
        self.responses = self.responses.split_off(&self.oldest);
        let stale = (number < self.oldest).then_some(Err(CompletionStatus::FLUSHED));
        stale.or_else(|| self.responses.get(&number).cloned())
    }

    pub(super) fn record(&mut self, sequence: Sequence, response: Response) {
        self.responses.insert(sequence.number, response);
    }
}
