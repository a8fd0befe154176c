// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receiving half of RC and UC: sequence numbers, key checks and receives.

use super::packet::{Answer, Operation, Request};
use super::qp::{header, psn_add, psn_before, receive_error};
use super::{Context, Qp, Service};
use crate::mana::memory::{total_length, Purpose};
use crate::mana::queue::{Direction, Entry};
use mana_wire::rdma::*;
use mana_wire::wqe::{Sge, MAX_RECEIVE_SIZE};

#[derive(Default)]
pub(super) struct Responder {
    /// The sequence number to expect.
    pub(super) psn: u32,
    /// The message that has begun to arrive, and how many of its bytes have.
    partial: Option<(Operation, u32)>,
}

impl Responder {
    pub(super) fn new(psn: u32) -> Self {
        Self {
            psn: psn & PSN_MASK,
            partial: None,
        }
    }
}

/// Why a packet was not taken.
enum Rejection {
    NoReceive,
    Invalid,
    Access,
    /// The oldest receive cannot take it.
    Receive(VendorError),
}

impl Qp {
    pub(super) fn respond(
        &mut self,
        context: &mut Context<'_>,
        route: &Route,
        request: &Request,
    ) -> Option<Answer> {
        let ready = matches!(self.state, QpState::RTR | QpState::RTS);
        if !ready || request.service != self.service || request.destination_qpn != self.rq.id {
            return None;
        }
        match self.service {
            Service::Rc => return Some(self.respond_reliably(context, request)),
            Service::Uc => self.respond_unreliably(context, request),
            Service::Ud => self.receive_datagram(context, route, request),
        }
        None
    }

    fn respond_reliably(&mut self, context: &mut Context<'_>, request: &Request) -> Answer {
        let counters = &mut context.counters.roce;
        let outcome = if request.psn == self.responder.psn {
            self.take(context, request)
        } else if psn_before(request.psn, self.responder.psn) {
            counters.responder_dup_request += 1;
            counters.dup_rx_requests += 1;
            match request.operation {
                Operation::Read(remote) => self.read(context, remote),
                _ => Ok(Answer::Ack),
            }
        } else {
            counters.responder_oos += 1;
            Ok(Answer::OutOfSequence)
        };
        outcome.unwrap_or_else(|rejection| {
            let (culprit, nak) = match rejection {
                Rejection::NoReceive => {
                    context.counters.roce.responder_rnr_nak += 1;
                    return Answer::NotReady(self.attributes.min_rnr_timer);
                }
                Rejection::Invalid => (None, VendorError::NAK_INVALID_REQUEST),
                Rejection::Access => (None, VendorError::NAK_ACCESS),
                Rejection::Receive(error @ VendorError::RX_MESSAGE_TOO_LONG) => {
                    (Some(error), VendorError::NAK_INVALID_REQUEST)
                }
                Rejection::Receive(error) => (Some(error), VendorError::NAK_OPERATION),
            };
            self.fail(context, culprit.map(|error| (Direction::Receive, error)));
            Answer::Refused(nak)
        })
    }

    /// A message that loses a packet, or is not wanted, is dropped without a word.
    fn respond_unreliably(&mut self, context: &mut Context<'_>, request: &Request) {
        if request.psn != self.responder.psn {
            context.counters.roce.responder_oos += 1;
            self.responder = Responder::new(request.psn);
        }
        if let Err(rejection) = self.take(context, request) {
            self.responder = Responder::new(psn_add(request.psn, 1));
            if let Rejection::Receive(error) = rejection {
                self.fail(context, Some((Direction::Receive, error)));
            }
        }
    }

    /// Takes the packet that was expected.
    fn take(&mut self, context: &mut Context<'_>, request: &Request) -> Result<Answer, Rejection> {
        let (size, mtu) = (request.data.len() as u32, self.attributes.mtu());
        let done = match self.responder.partial {
            None if request.first => 0,
            Some((operation, done)) if !request.first && operation == request.operation => done,
            _ => return Err(Rejection::Invalid),
        };
        if size > mtu || (size < mtu && !request.last) {
            return Err(Rejection::Invalid);
        }
        let receive = match request.operation {
            Operation::Send => Some(self.place_send(context, done, &request.data)?),
            Operation::Write(remote) => self.place_write(context, remote, done, request)?,
            Operation::Read(remote) => {
                let answer = self.read(context, remote)?;
                let packets = self.attributes.packets(remote.length.get());
                self.responder.psn = psn_add(request.psn, packets);
                context.counters.roce.rx_read_requests += 1;
                return Ok(answer);
            }
            Operation::Datagram { .. } => return Err(Rejection::Invalid),
        };
        self.responder.psn = psn_add(request.psn, 1);
        self.responder.partial = (!request.last).then_some((request.operation, done + size));
        if !request.last {
            return Ok(Answer::Taken);
        }

        let counters = &mut context.counters.roce;
        let (counter, kind) = match (request.operation, request.immediate) {
            (Operation::Send, None) => (&mut counters.rx_send_requests, CqeKind::SEND),
            (Operation::Send, _) => (&mut counters.rx_send_requests, CqeKind::SEND_IMMEDIATE),
            _ => (&mut counters.rx_write_requests, CqeKind::WRITE_IMMEDIATE),
        };
        *counter += 1;
        if let Some(entry) = receive {
            self.rq.consume(&entry);
            let completion = ReceiveCompletion {
                header: header(kind, VendorError::OK),
                length: (done + size).into(),
                source: Sequence::default().with_number(request.psn),
                immediate: request.immediate.unwrap_or(0).into(),
                wqe_offset: entry.offset.into(),
            };
            self.complete(context, Direction::Receive, &completion);
        }
        Ok(Answer::Ack)
    }

    fn oldest_receive(&mut self, context: &mut Context<'_>) -> Result<Entry, Rejection> {
        match self.rq.peek(context.bus) {
            Ok(None) => Err(Rejection::NoReceive),
            Ok(Some(entry)) if !entry.exceeds(MAX_RECEIVE_SIZE) => Ok(entry),
            _ => {
                context.counters.roce.responder_malformed_wqe += 1;
                Err(Rejection::Receive(VendorError::RX_MALFORMED_WQE))
            }
        }
    }

    fn place_send(
        &mut self,
        context: &mut Context<'_>,
        done: u32,
        data: &[u8],
    ) -> Result<Entry, Rejection> {
        let entry = self.oldest_receive(context)?;
        self.fill(context, &entry, done, data)
            .map_err(Rejection::Receive)?;
        Ok(entry)
    }

    /// Writes `data` to the buffers of a receive, after `done` bytes.
    pub(super) fn fill(
        &self,
        context: &mut Context<'_>,
        entry: &Entry,
        done: u32,
        data: &[u8],
    ) -> Result<(), VendorError> {
        if u64::from(done) + data.len() as u64 > total_length(&entry.sges) {
            context.counters.roce.responder_local_len_error += 1;
            return Err(VendorError::RX_MESSAGE_TOO_LONG);
        }
        let access = (self.pd, Purpose::LocalWrite);
        let written = context
            .memory
            .scatter(context.bus, access, &entry.sges, done.into(), data);
        context.counters.roce.responder_local_qp_error += u64::from(written.is_err());
        written.map_err(receive_error)
    }

    /// Returns the receive that the write's immediate consumes, if it has one.
    fn place_write(
        &mut self,
        context: &mut Context<'_>,
        remote: Sge,
        done: u32,
        request: &Request,
    ) -> Result<Option<Entry>, Rejection> {
        self.admit(context, remote, Purpose::RemoteWrite)?;
        let receive = request.immediate.map(|_| self.oldest_receive(context));
        let (receive, access) = (receive.transpose()?, (self.pd, Purpose::RemoteWrite));
        let written =
            context
                .memory
                .scatter(context.bus, access, &[remote], done.into(), &request.data);
        written.map_err(|_| Rejection::Access)?;
        Ok(receive)
    }

    fn read(&self, context: &mut Context<'_>, remote: Sge) -> Result<Answer, Rejection> {
        if self.attributes.max_inbound_reads == 0 {
            return Err(Rejection::Invalid);
        }
        self.admit(context, remote, Purpose::RemoteRead)?;
        let (length, access) = (remote.length.get(), (self.pd, Purpose::RemoteRead));
        let bytes = context
            .memory
            .gather(context.bus, access, &[remote], 0, length as usize);
        Ok(Answer::Data {
            bytes: bytes.map_err(|_| Rejection::Access)?,
            packets: self.attributes.packets(length),
        })
    }

    /// Checks that both the queue pair and the key allow an access to all of `remote`.
    fn admit(
        &self,
        context: &mut Context<'_>,
        remote: Sge,
        purpose: Purpose,
    ) -> Result<(), Rejection> {
        let enabled = match purpose {
            Purpose::RemoteRead => self.attributes.access.remote_read(),
            _ => self.attributes.access.remote_write(),
        };
        if enabled && context.memory.check(self.pd, &[remote], purpose).is_ok() {
            return Ok(());
        }
        context.counters.roce.responder_rem_access_error += 1;
        Err(Rejection::Access)
    }
}
