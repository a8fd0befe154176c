// SPDX-License-Identifier: GPL-2.0

//! The events in which the device describes a new management channel.

use crate::{
    doorbell::Doorbell,
    queue::Reader, //
    smc::HwcGuard,
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    time::Delta, //
};
use mana_wire::{
    doorbell,
    hwc::{
        Destination,
        InitData,
        InitIds,
        InitKey,
        MAX_MESSAGE_SIZE, //
    },
    ring::{
        Eqe,
        EventKind, //
    }, //
};

const TIMEOUT: Delta = Delta::from_secs(60);
const POLL: Delta = Delta::from_millis(1);

/// What the device has said so far.
#[derive(Default)]
struct Announced {
    ids: Option<InitIds>,
    cq: Option<u32>,
    rq: Option<u32>,
    sq: Option<u32>,
    key: Option<u32>,
    max_request: Option<u32>,
    depth: Option<u32>,
    destination: Destination,
    done: bool,
}

impl Announced {
    fn note(&mut self, event: &Eqe) {
        let data = InitData::new(event.detail.get());
        let value = Some(data.value());
        match (event.info.kind(), data.key()) {
            (EventKind::HWC_INIT_IDS, _) => self.ids = Some(InitIds::new(event.detail.get())),
            (EventKind::HWC_INIT_DATA, InitKey::CQ_ID) => self.cq = value,
            (EventKind::HWC_INIT_DATA, InitKey::RQ_ID) => self.rq = value,
            (EventKind::HWC_INIT_DATA, InitKey::SQ_ID) => self.sq = value,
            (EventKind::HWC_INIT_DATA, InitKey::MEMORY_KEY) => self.key = value,
            (EventKind::HWC_INIT_DATA, InitKey::QUEUE_DEPTH) => self.depth = value,
            (EventKind::HWC_INIT_DATA, InitKey::MAX_REQUEST) => self.max_request = value,
            (EventKind::HWC_INIT_DATA, InitKey::PF_DESTINATION_RQ) => {
                self.destination = self.destination.with_rq(data.value())
            }
            (EventKind::HWC_INIT_DATA, InitKey::PF_DESTINATION_CQ) => {
                self.destination = self.destination.with_cq(data.value())
            }
            (EventKind::HWC_INIT_DONE, _) => self.done = true,
            _ => (),
        }
    }
}

/// The names of the channel's queues, and its limits. They never change.
pub(crate) struct Parameters {
    pub(crate) eq: u16,
    pub(crate) cq: u32,
    pub(super) rq: u32,
    pub(super) sq: u32,
    pub(crate) doorbell: Doorbell,
    pub(super) key: u32,
    pub(super) max_request: usize,
    /// How many requests may be in flight: at least one.
    pub(super) depth: usize,
    pub(super) destination: Destination,
}

impl Parameters {
    /// Polls the event queue, which no interrupt handler can serve before its id is known.
    ///
    /// The depth is `max_depth`, unless the device allows less.
    pub(crate) fn read(
        session: &HwcGuard,
        reader: &mut Reader<Eqe>,
        max_depth: usize,
    ) -> Result<Self> {
        let mut announced = Announced::default();
        let poll = || {
            let mut count = 0;
            while !announced.done && count < reader.entries() {
                let Some(event) = reader.pop(&*session.eq)? else {
                    break;
                };
                announced.note(&event);
                count += 1;
            }
            // The device holds events back if too many are unacknowledged.
            if let (Some(ids), 1.., false) = (announced.ids, count, announced.done) {
                let page = Doorbell::new(&session.registers, ids.doorbell().into())?;
                page.ring(doorbell::EQ, reader.report(ids.eq_id().into(), true).get());
            }
            Ok(announced.done)
        };
        read_poll_timeout(poll, |done| *done, POLL, TIMEOUT)?;

        let ids = announced.ids.ok_or(EPROTO)?;
        Ok(Self {
            eq: ids.eq_id(),
            cq: announced.cq.ok_or(EPROTO)?,
            rq: announced.rq.ok_or(EPROTO)?,
            sq: announced.sq.ok_or(EPROTO)?,
            doorbell: Doorbell::new(&session.registers, ids.doorbell().into())?,
            key: announced.key.ok_or(EPROTO)?,
            destination: if session.registers.is_physical() {
                announced.destination
            } else {
                Destination::default()
            },
            depth: announced
                .depth
                .map_or(1, |depth| max_depth.min(depth as usize).max(1)),
            max_request: announced
                .max_request
                .map_or(MAX_MESSAGE_SIZE, |max| MAX_MESSAGE_SIZE.min(max as usize)),
        })
    }
}
