// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The management channel: its opening, and the transport of requests and responses.

use super::config::{CQ_IDS, ESTABLISH, TEARDOWN};
use super::memory::{device_key, total_length, Purpose, Region};
use super::queue::{queue_id, Direction, Entry, WorkQueue, CHANNEL_SLOT};
use super::ring::{Cq, Eq, Ring};
use super::{command, state::own_id, Mana};
use crate::fault::Action;
use crate::memory::Access;
use mana_wire::hwc::*;
use mana_wire::mailbox::Establish;
use mana_wire::message::{DeviceKind, MessageType, RequestHeader};
use mana_wire::ring::{Cqe, EventKind, CQE_SIZE, EQE_SIZE};
use std::time::Duration;
use zerocopy::{FromBytes, IntoBytes};

const OWNER: DeviceKind = DeviceKind::HWC;

/// Where the requests of a physical function go.
const PF_DESTINATION_RQ: u32 = 0x51;
const PF_DESTINATION_CQ: u32 = 0x52;

pub(super) struct Channel {
    eq: u32,
    cq: u32,
    sq: WorkQueue,
    rq: WorkQueue,
    replies: Vec<Reply>,
}

/// A response that has not been sent yet.
#[derive(Clone)]
struct Reply {
    due: Duration,
    response: Vec<u8>,
    /// No fault has delayed or repeated it.
    faithful: bool,
    muted: bool,
}

impl Channel {
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.replies.iter().map(|reply| reply.due).min()
    }

    pub(super) fn queue(&mut self, direction: Direction) -> &mut WorkQueue {
        match direction {
            Direction::Send => &mut self.sq,
            Direction::Receive => &mut self.rq,
        }
    }
}

impl Mana {
    pub(super) fn open_channel(&mut self, request: &Establish) -> Result<(), String> {
        let addresses = request.rings();
        let regions = [addresses.eq, addresses.cq, addresses.rq, addresses.sq].map(Region::page);
        for region in &regions {
            region.check(&self.bus, Access::Write)?;
        }
        let vector = self.vector(request.vector.get().into())?;
        let [eq, cq, rq, sq] = regions;
        let (own, rings) = (own_id(OWNER), &mut self.state.rings);
        let eq = rings.eqs.add(|_| Eq {
            ring: Ring::new(eq, EQE_SIZE, own),
            owner: OWNER,
            vector,
        });
        let cq = rings.cqs.add(|_| Cq {
            ring: Ring::new(cq, CQE_SIZE, own),
            owner: OWNER,
            eq,
        });
        let (eq, cq) = eq.zip(cq).ok_or("there is no room for its queues")?;
        let queue =
            |direction, region| WorkQueue::new(queue_id(direction, CHANNEL_SLOT, 0), region, own);
        let (sq, rq) = (queue(Direction::Send, sq), queue(Direction::Receive, rq));

        let ids = InitIds::default().with_eq_id(eq as u16);
        let mut events = vec![(EventKind::HWC_INIT_IDS, ids.with_doorbell(own as u16).get())];
        let physical = [
            (InitKey::PF_DESTINATION_RQ, PF_DESTINATION_RQ),
            (InitKey::PF_DESTINATION_CQ, PF_DESTINATION_CQ),
        ];
        let physical = physical.into_iter().filter(|_| self.config.is_physical());
        for (key, value) in physical.chain([
            (InitKey::CQ_ID, cq),
            (InitKey::RQ_ID, rq.id),
            (InitKey::SQ_ID, sq.id),
            (InitKey::QUEUE_DEPTH, self.config.channel_depth),
            (InitKey::MAX_REQUEST, MAX_MESSAGE_SIZE as u32),
            (InitKey::MAX_RESPONSE, MAX_MESSAGE_SIZE as u32),
            (InitKey::MAX_CQS, CQ_IDS),
            (InitKey::PD, own),
            (InitKey::MEMORY_KEY, device_key(OWNER)),
        ]) {
            let data = InitData::default().with_key(key).with_value(value);
            events.push((EventKind::HWC_INIT_DATA, data.get()));
        }
        if self.bus.faults.injects(Action::Corrupt) {
            let random = &mut self.bus.faults.random;
            let victim = random.below(events.len());
            random.corrupt(events[victim].1.as_mut_bytes());
            self.bus.lied = true;
        }
        events.push((EventKind::HWC_INIT_DONE, 0));
        events.extend(self.config.timeout_ms.map(|timeout| {
            let change = Reconfig::default().with_kind(ReconfigKind::TIMEOUT);
            (EventKind::RECONFIG, change.with_value(timeout).get())
        }));
        for (kind, detail) in events {
            rings.post_event(&mut self.bus, eq, kind, detail);
        }
        let replies = Vec::new();
        self.state.channel = Some(Channel {
            eq,
            cq,
            sq,
            rq,
            replies,
        });
        Ok(())
    }

    /// Starts to open a channel, unless a fault refuses that.
    pub(super) fn admits_channel(&mut self) -> bool {
        self.reset_for("establish");
        self.bus.lied = false;
        self.bus.faults.begin_command(|| ESTABLISH.into(), false);
        !self.bus.faults.injects(Action::Fail)
    }

    /// Closes the channel and forgets every object, unless a fault refuses that.
    pub(super) fn close_channel(&mut self) -> bool {
        self.bus.faults.begin_command(|| TEARDOWN.into(), false);
        let closes = !self.bus.faults.injects(Action::Fail);
        if closes {
            self.wipe();
        }
        closes
    }

    /// Passes on the number of an MSI-X vector, if there is such a vector.
    pub(super) fn vector(&self, vector: u32) -> Result<u8, String> {
        let known = u8::try_from(vector)
            .ok()
            .filter(|&v| v < self.config.vectors);
        known.ok_or_else(|| format!("there is no vector {vector}"))
    }

    /// Changes the carrier of all ports, and tells the driver.
    pub(super) fn set_link(&mut self, up: bool) {
        self.link_up = up;
        let kind = match up {
            true => ReconfigKind::LINK_UP,
            false => ReconfigKind::LINK_DOWN,
        };
        self.announce(
            EventKind::RECONFIG,
            Reconfig::default().with_kind(kind).get(),
        );
    }

    /// Posts an event to the channel, if that is open.
    pub(super) fn announce(&mut self, kind: EventKind, detail: u32) {
        if let Some(channel) = &self.state.channel {
            self.state
                .rings
                .post_event(&mut self.bus, channel.eq, kind, detail);
        }
    }

    /// Answers every request that has been posted.
    pub(super) fn serve_channel(&mut self) {
        while let Some(channel) = &mut self.state.channel {
            let Ok(Some(entry)) = channel.sq.pop(&mut self.bus) else {
                return;
            };
            let (sq, cq) = (channel.sq.id, channel.cq);
            if let Err(cause) = self.serve(&entry, sq, cq) {
                let message = format_args!("management channel: {cause}");
                self.bus.violation(message);
            }
            self.bus.muted = false;
            self.raise_faults();
        }
    }

    fn serve(&mut self, entry: &Entry, sq: u32, cq: u32) -> Result<(), String> {
        let request = self.take_request(entry, sq, cq)?;
        let (header, body) = RequestHeader::read_from_prefix(&request)
            .map_err(|_| "a request is shorter than its header")?;
        // Drivers read these by the clock, which would make the count differ from run to run.
        let any = header.request.message_type != MessageType::QUERY_STATS;
        self.bus
            .faults
            .begin_command(|| command::name(&header), any);
        self.bus.muted = self.bus.faults.injects(Action::NoInterrupt);
        let completion = Completion {
            wqe_offset: entry.offset.into(),
            ..Default::default()
        };
        let rings = &mut self.state.rings;
        rings.complete(&mut self.bus, cq, Cqe::new(sq, true, &completion));

        self.bus.count_command();
        let mut response = self.execute(&header, body)?;
        self.falsify(&mut response);
        let (copies, delay) = (self.bus.faults.copies(), self.bus.faults.delay());
        let faithful = (copies, delay) == (1, None);
        // The driver may never learn what the request has made.
        self.state.obstructed |= copies == 0 || delay.is_some();
        let channel = self.state.channel.as_mut().ok_or("it is closed")?;
        let in_flight = 1 + channel
            .replies
            .iter()
            .filter(|reply| reply.faithful)
            .count();
        let reply = Reply {
            due: self.bus.now + self.config.latency + delay.unwrap_or_default(),
            response,
            faithful,
            muted: self.bus.muted,
        };
        channel.replies.extend(vec![reply; copies]);
        let most = &mut self.counters.max_requests_in_flight;
        *most = (*most).max(in_flight as u64);
        self.send_replies();
        match in_flight > self.config.channel_depth as usize {
            true => Err(format!("{in_flight} requests are in flight")),
            false => Ok(()),
        }
    }

    /// Sends the responses that are due.
    pub(super) fn send_replies(&mut self) {
        let Some(channel) = &mut self.state.channel else {
            return;
        };
        let due = channel
            .replies
            .extract_if(.., |reply| reply.due <= self.bus.now);
        for reply in due.collect::<Vec<_>>() {
            self.bus.muted = reply.muted;
            // No driver has to keep a receive ready for one that a fault has delayed or repeated.
            if let (Err(cause), true) = (self.reply(&reply.response), reply.faithful) {
                self.bus
                    .violation(format_args!("management channel: {cause}"));
            }
            self.bus.muted = false;
        }
    }

    fn take_request(&mut self, entry: &Entry, sq: u32, cq: u32) -> Result<Vec<u8>, String> {
        let length = total_length(&entry.sges) as usize;
        let mut oob = SendOob::new(sq, cq);
        if self.config.is_physical() {
            oob.destination = oob
                .destination
                .with_rq(PF_DESTINATION_RQ)
                .with_cq(PF_DESTINATION_CQ);
        }
        if entry.oob() != Some(oob) {
            return Err("a request's out-of-band data does not name the channel's queues".into());
        } else if length > MAX_MESSAGE_SIZE {
            return Err(format!("a request of {length} bytes is too long"));
        }
        let (memory, access) = (&self.state.memory, (own_id(OWNER), Purpose::LocalRead));
        let request = memory.gather(&mut self.bus, access, &entry.sges, 0, length);
        request.map_err(|_| "a request's buffer cannot be read with its key".into())
    }

    fn reply(&mut self, response: &[u8]) -> Result<(), String> {
        let (state, bus) = (&mut self.state, &mut self.bus);
        let channel = state.channel.as_mut().ok_or("it is closed")?;
        let Ok(Some(entry)) = channel.rq.pop(bus) else {
            self.counters.dropped_replies += 1;
            return Err("a response was dropped, as no receive was posted".into());
        };
        if total_length(&entry.sges) < response.len() as u64 {
            return Err("a response does not fit its receive".into());
        }
        let access = (own_id(OWNER), Purpose::LocalWrite);
        let written = state.memory.scatter(bus, access, &entry.sges, 0, response);
        written.map_err(|_| "a receive's buffer cannot be written with its key")?;
        let completion = Completion {
            status: CompletionStatus::default()
                .with_start_of_message(true)
                .with_end_of_message(true),
            wqe_offset: entry.offset.into(),
            length: (response.len() as u32).into(),
            ..Default::default()
        };
        let entry = Cqe::new(channel.rq.id, false, &completion);
        state.rings.complete(bus, channel.cq, entry);
        Ok(())
    }
}
