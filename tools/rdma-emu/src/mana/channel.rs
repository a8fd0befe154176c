// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The management channel: its opening, and the transport of requests and responses.

use super::config::{CHANNEL_DEPTH, CQ_IDS};
use super::memory::{device_key, total_length, Purpose, Region};
use super::queue::{queue_id, Direction, Entry, WorkQueue, CHANNEL_SLOT};
use super::ring::{Cq, Eq, Ring};
use super::{state::own_id, Mana};
use crate::memory::Access;
use mana_wire::hwc::*;
use mana_wire::mailbox::Establish;
use mana_wire::message::DeviceKind;
use mana_wire::ring::{Cqe, EventKind, CQE_SIZE, EQE_SIZE};

const OWNER: DeviceKind = DeviceKind::HWC;

/// Where the requests of a physical function go.
const PF_DESTINATION_RQ: u32 = 0x51;
const PF_DESTINATION_CQ: u32 = 0x52;

pub(super) struct Channel {
    eq: u32,
    cq: u32,
    sq: WorkQueue,
    rq: WorkQueue,
}

impl Channel {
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

        let mut post = |kind, detail| rings.post_event(&mut self.bus, eq, kind, detail);
        let ids = InitIds::default().with_eq_id(eq as u16);
        post(EventKind::HWC_INIT_IDS, ids.with_doorbell(own as u16).get());
        let physical = [
            (InitKey::PF_DESTINATION_RQ, PF_DESTINATION_RQ),
            (InitKey::PF_DESTINATION_CQ, PF_DESTINATION_CQ),
        ];
        let physical = physical.into_iter().filter(|_| self.config.is_physical());
        for (key, value) in physical.chain([
            (InitKey::CQ_ID, cq),
            (InitKey::RQ_ID, rq.id),
            (InitKey::SQ_ID, sq.id),
            (InitKey::QUEUE_DEPTH, CHANNEL_DEPTH),
            (InitKey::MAX_REQUEST, MAX_MESSAGE_SIZE as u32),
            (InitKey::MAX_RESPONSE, MAX_MESSAGE_SIZE as u32),
            (InitKey::MAX_CQS, CQ_IDS),
            (InitKey::PD, own),
            (InitKey::MEMORY_KEY, device_key(OWNER)),
        ]) {
            let data = InitData::default().with_key(key).with_value(value);
            post(EventKind::HWC_INIT_DATA, data.get());
        }
        post(EventKind::HWC_INIT_DONE, 0);
        self.state.channel = Some(Channel { eq, cq, sq, rq });
        Ok(())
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
            let served = self
                .take_request(&entry, sq, cq)
                .and_then(|request| self.execute(&request))
                .and_then(|response| self.reply(&response));
            if let Err(cause) = served {
                let message = format_args!("management channel: {cause}");
                self.bus.violation(message);
            }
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
        let request = request.map_err(|_| "a request's buffer cannot be read with its key")?;
        let completion = Completion {
            wqe_offset: entry.offset.into(),
            ..Default::default()
        };
        let rings = &mut self.state.rings;
        rings.complete(&mut self.bus, cq, Cqe::new(sq, true, &completion));
        Ok(request)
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
