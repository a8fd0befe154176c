// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending side: turns work into packets, and answers into completions.

use super::packet::{Body, Endpoint, Packet, Request};
use super::window::Sequence;
use super::work::{Local, Work};
use super::Qp;
use crate::efa::config::{MAX_RDMA_SIZE, MTU};
use crate::efa::event_counter::work_event;
use crate::efa::{counters::Traffic, mr::Mr, objects::Objects, Efa};
use efa_wire::admin::{Permissions, QpState, QpType};
use efa_wire::io::{CompletionStatus as Status, *};
use efa_wire::Gid;
use std::collections::{BTreeSet, VecDeque};
use std::{mem, time::Duration};

/// How often a packet is sent again on a lossy network before its peer counts as unreachable.
const MAX_TIMEOUTS: u8 = 64;

/// Decides what the device sends next.
#[derive(Default)]
pub(in crate::efa) struct Scheduler {
    /// Slots of the QPs that may have work ready.
    active: BTreeSet<u32>,
    /// The slot of the QP whose packet awaits its answer, and the bytes that it covers.
    in_flight: Option<(u32, u32)>,
    /// [`Body::Ready`] packets to send.
    notices: VecDeque<Packet>,
    /// No stalled work gives up before this.
    pub(in crate::efa) rnr_deadline: Option<Duration>,
}

impl Scheduler {
    pub(super) fn activate(&mut self, slot: u32) {
        self.active.insert(slot);
    }

    /// Tells the senders that found no receive on `qp` to try again. This spares them polling.
    pub(in crate::efa) fn wake_senders(&mut self, gid: Gid, qp: &mut Qp) {
        let from = Endpoint {
            gid,
            qp_num: qp.number,
        };
        let senders = mem::take(&mut qp.rq.starved).into_iter();
        self.notices.extend(senders.map(|to| Packet {
            from,
            to,
            body: Body::Ready,
        }));
    }

    fn watch(&mut self, work: &Work) {
        self.rnr_deadline = self.rnr_deadline.into_iter().chain(work.give_up).min();
    }
}

/// The region behind a local buffer that is not empty.
fn local_region<'a>(
    objects: &'a Objects,
    pd: u32,
    buffer: &SendBuffer,
    write: bool,
) -> Result<&'a Mr, Status> {
    let needed = Permissions::default().with_local_write(write);
    let mr = objects.find_mr(
        pd,
        buffer.key.lkey(),
        buffer.address.get(),
        buffer.length.get(),
        needed,
    );
    mr.ok_or(Status::LOCAL_INVALID_LKEY)
}

/// Counts work that has ended with `status`.
fn count_work(traffic: &mut Traffic, work: &Work, status: Status) {
    let Traffic {
        reads,
        writes,
        messages,
        ..
    } = traffic;
    let (wrs, bytes, errors) = match work.operation() {
        Operation::RDMA_READ => (&mut reads.wrs, &mut reads.bytes, Some(&mut reads.wr_errors)),
        Operation::RDMA_WRITE => (
            &mut writes.wrs,
            &mut writes.bytes,
            Some(&mut writes.wr_errors),
        ),
        _ => (&mut messages.send_wrs, &mut messages.send_bytes, None),
    };
    if status == Status::OK {
        *wrs += 1;
        *bytes += work.length();
    } else if let Some(errors) = errors {
        *errors += 1;
    }
}

impl Efa {
    pub(in crate::efa) fn next_packet(&mut self) -> Option<Packet> {
        if let Some(notice) = self.scheduler.notices.pop_front() {
            return Some(notice);
        }
        while let Some(&slot) = self.scheduler.active.first() {
            let qp = self.objects.qps.get(&slot);
            if !qp.is_some_and(|qp| qp.state == QpState::RTS && !qp.sq.ready.is_empty()) {
                self.scheduler.active.remove(&slot);
                continue;
            }
            match self.request(slot) {
                Ok(packet) => return Some(packet),
                Err(status) => self.finish_work(slot, status),
            };
        }
        None
    }

    /// Checks that `qp` can carry out `work` at all.
    fn check(&self, qp: &Qp, work: &Work) -> Result<(), Status> {
        let (srd, flags) = (qp.qp_type == QpType::SRD, work.header.flags);
        let (supported, limit) = match work.operation() {
            Operation::SEND => (true, MTU),
            Operation::RDMA_READ => (
                srd && self.config.rdma_read && !flags.inline() && !flags.has_immediate(),
                MAX_RDMA_SIZE,
            ),
            Operation::RDMA_WRITE => (
                srd && self.config.rdma_write
                    && (!flags.inline() || qp.sq.wqe_size == WIDE_WQE_SIZE),
                MAX_RDMA_SIZE,
            ),
            _ => (false, 0),
        };
        let rdma = work.operation() != Operation::SEND;
        if matches!(work.local, Local::Invalid) {
            Err(Status::LOCAL_QP_ERROR)
        } else if !supported {
            Err(Status::LOCAL_UNSUPPORTED_OP)
        } else if work.length() > limit.into()
            || (rdma && work.length() != u64::from(work.remote.length))
        {
            Err(Status::LOCAL_BAD_LENGTH)
        } else {
            Ok(())
        }
    }

    /// Numbers the next packet of a QP's first ready work, if it may have to be sent again.
    fn sequence(&mut self, slot: u32) -> Option<Sequence> {
        let qp = self.objects.qp(slot);
        let ready = &mut qp.sq.ready;
        if qp.qp_type == QpType::SRD && self.bus.faults.network.is_lossy() {
            ready[0]
                .sequence
                .get_or_insert(self.counters.port.basic.tx_pkts.get());
        }
        Some(Sequence {
            number: ready[0].sequence?,
            oldest: ready.iter().filter_map(|work| work.sequence).min()?,
        })
    }

    /// Makes the next packet of a QP's first ready work.
    fn request(&mut self, slot: u32) -> Result<Packet, Status> {
        let sequence = self.sequence(slot);
        let qp = &self.objects.qps[&slot];
        let work = &qp.sq.ready[0];
        let (header, read) = (&work.header, work.operation() == Operation::RDMA_READ);
        self.check(qp, work)?;
        let ah = self
            .objects
            .ahs
            .get(&header.ah.into())
            .filter(|ah| ah.pd == qp.pd);
        let gid = ah.ok_or(Status::LOCAL_INVALID_AH)?.gid;

        // A send is one packet and RDMA has one buffer, so `done` is an offset in the first.
        let length = MTU.min(work.length() as u32 - work.done);
        let mut data = Vec::new();
        match &work.local {
            Local::Inline(bytes) => data.clone_from(bytes),
            Local::Buffers(buffers) => {
                for buffer in buffers.iter().filter(|buffer| buffer.length != 0) {
                    let mr = local_region(&self.objects, qp.pd, buffer, read)?;
                    if !read {
                        let start = data.len();
                        data.resize(start + length.min(buffer.length.get()) as usize, 0);
                        let address = buffer.address.get() + u64::from(work.done);
                        mr.read(&mut self.bus, address, &mut data[start..])
                            .map_err(|_| Status::LOCAL_QP_ERROR)?;
                    }
                }
            }
            Local::Invalid => {}
        }

        self.counters.count(slot, |traffic| {
            traffic.sent(data.len());
            if work.retrying {
                traffic.network.retrans_pkts += 1;
                traffic.network.retrans_bytes += data.len() as u64;
            }
        });
        self.scheduler.in_flight = Some((slot, length));
        Ok(Packet {
            from: Endpoint {
                gid: self.gid,
                qp_num: qp.number,
            },
            to: Endpoint {
                gid,
                qp_num: header.dest_qp_num.get(),
            },
            body: Body::Request(Request {
                qp_type: qp.qp_type,
                sequence,
                qkey: header.qkey.get(),
                operation: work.operation(),
                immediate: header.flags.has_immediate().then(|| header.immediate.get()),
                remote: work.remote,
                offset: work.done,
                length,
                data,
            }),
        })
    }

    /// Takes the answer, or the silence, that followed the last packet.
    pub(in crate::efa) fn acknowledge(&mut self, answer: Option<Packet>) {
        let Some((slot, length)) = self.scheduler.in_flight.take() else {
            return;
        };
        let qp = self.objects.qp(slot);
        let outcome = match answer.map(|packet| packet.body) {
            Some(Body::Answer(outcome)) => outcome,
            _ if qp.qp_type == QpType::UD => Ok(Vec::new()),
            _ if qp.sq.ready[0].sequence.is_some() && qp.sq.ready[0].timeouts < MAX_TIMEOUTS => {
                return self.time_out(slot);
            }
            _ => {
                self.counters.count(slot, |traffic| {
                    traffic.network.retrans_timeout_events += 1;
                    traffic.network.unresponsive_remote_events += 1;
                });
                Err(Status::LOCAL_UNREACHABLE_REMOTE)
            }
        };
        let work = &mut qp.sq.ready[0];
        (work.sequence, work.timeouts) = (None, 0);
        if outcome == Err(Status::REMOTE_RNR) && !work.expired(self.bus.now) {
            return self.stall(slot);
        }

        if let Err(status) = outcome.and_then(|data| self.store_read(slot, &data)) {
            self.finish_work(slot, status);
            return;
        }
        let work = &mut self.objects.qp(slot).sq.ready[0];
        work.done += length;
        work.retrying = false;
        if u64::from(work.done) == work.length() {
            self.finish_work(slot, Status::OK);
        }
    }

    /// Has the last packet sent again. SRD keeps no order, so a short message may go first.
    fn time_out(&mut self, slot: u32) {
        self.counters
            .count(slot, |traffic| traffic.network.retrans_timeout_events += 1);
        let ready = &mut self.objects.qp(slot).sq.ready;
        ready[0].retrying = true;
        ready[0].timeouts += 1;
        if ready.get(1).is_some_and(|next| next.length() <= MTU.into()) {
            ready.swap(0, 1);
        }
    }

    /// Puts the data that an answer brought, if any, where the read wants it.
    fn store_read(&mut self, slot: u32, data: &[u8]) -> Result<(), Status> {
        let qp = &self.objects.qps[&slot];
        let work = &qp.sq.ready[0];
        match &work.local {
            Local::Buffers(buffers) if !data.is_empty() => {
                self.counters
                    .count(slot, |traffic| traffic.received(data.len()));
                let address = buffers[0].address.get() + u64::from(work.done);
                let mr = local_region(&self.objects, qp.pd, &buffers[0], true)?;
                mr.write(&mut self.bus, address, data)
                    .map_err(|_| Status::LOCAL_QP_ERROR)
            }
            _ => Ok(()),
        }
    }

    /// Sets aside a QP's first ready work, and any right behind it that would stall too.
    fn stall(&mut self, slot: u32) {
        let sq = &mut self.objects.qp(slot).sq;
        sq.ready[0].retrying = true;
        let followers = sq
            .ready
            .iter()
            .skip(1)
            .take_while(|work| work.sequence.is_none() && work.waits_like(&sq.ready[0]));
        for work in sq.ready.drain(..=followers.count()) {
            self.scheduler.watch(&work);
            sq.stalled.push_back(work);
        }
    }

    /// Tries a QP's stalled work again.
    pub(super) fn retry(&mut self, slot: u32) {
        self.objects.qp(slot).sq.unstall();
        self.scheduler.activate(slot);
    }

    /// Gives stalled work whose time is up its last try.
    pub(in crate::efa) fn retry_expired(&mut self) {
        let now = self.bus.now;
        if self
            .scheduler
            .rnr_deadline
            .take_if(|time| *time <= now)
            .is_none()
        {
            return;
        }
        for (&slot, qp) in self.objects.qps.iter_mut() {
            if qp.sq.stalled.iter().any(|work| work.expired(now)) {
                qp.sq.unstall();
                self.scheduler.activate(slot);
            }
            qp.sq
                .stalled
                .iter()
                .for_each(|work| self.scheduler.watch(work));
        }
    }

    /// Completes a QP's first ready work, and returns whether there was any.
    pub(super) fn finish_work(&mut self, slot: u32, status: Status) -> bool {
        let Some(work) = self.objects.qp(slot).sq.ready.pop_front() else {
            return false;
        };
        self.counters
            .count(slot, |traffic| count_work(traffic, &work, status));
        self.count_event(slot, work_event(work.operation(), status));

        if work.header.flags.signaled() || status != Status::OK {
            let qp = &self.objects.qps[&slot];
            let flags = CompletionFlags::default()
                .with_queue(QueueType::SEND)
                .with_operation(work.operation());
            let completion = SendCompletion {
                header: qp.completion_header(work.header.request_id.get(), status, flags),
                request_id_high: work.header.request_id_high,
                ..Default::default()
            };
            let target = qp.sq.completions;
            self.complete(target, &completion);
        }
        true
    }
}
