// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How SRD carries out each packet once, on a network that makes senders repeat them.

use efa_wire::io::CompletionStatus;
use std::collections::BTreeMap;

/// The answer to an SRD request: with the data, for a read.
pub(super) type Answer = Result<Vec<u8>, CompletionStatus>;

/// Names a packet and its copies. A device never uses a number twice.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    pub(super) number: u64,
    /// The lowest number whose answer the sending QP still waits for.
    pub(super) oldest: u64,
}

/// What a QP remembers of one sender.
#[derive(Default)]
pub(super) struct Window {
    oldest: u64,
    answers: BTreeMap<u64, Answer>,
}

impl Window {
    /// Returns what to answer, if the packet must not be carried out.
    pub(super) fn recall(&mut self, Sequence { number, oldest }: Sequence) -> Option<Answer> {
        self.oldest = self.oldest.max(oldest);
        self.answers = self.answers.split_off(&self.oldest);
        let unwanted = (number < self.oldest).then_some(Err(CompletionStatus::FLUSHED));
        unwanted.or_else(|| self.answers.get(&number).cloned())
    }

    pub(super) fn record(&mut self, sequence: Sequence, answer: Answer) {
        self.answers.insert(sequence.number, answer);
    }
}
