// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues and event queues.

use super::config::{CQ_IDS, MAX_EQ};
use super::memory::Region;
use crate::bus::Bus;
use crate::table::Table;
use mana_wire::doorbell::RingDoorbell;
use mana_wire::message::DeviceKind;
use mana_wire::ring::*;
use zerocopy::IntoBytes;

/// A ring that the device writes, and what its doorbells have said.
pub(super) struct Ring {
    region: Region,
    pub(super) doorbell: u32,
    producer: Cursor,
    /// Entries written past the position of the last doorbell.
    unreported: u32,
    pub(super) armed: bool,
}

/// What became of a doorbell.
#[derive(PartialEq, Eq)]
pub(super) enum Rung {
    Accepted,
    /// It names an entry that the device has not reached.
    Discarded,
}

impl Ring {
    /// An armed ring that fills `region`, if it holds a power of two of entries.
    pub(super) fn new(region: Region, entry_size: usize, doorbell: u32) -> Self {
        let entries = (region.length / entry_size as u64) as u32;
        Self {
            producer: Cursor::new(entries).expect("the size of a ring is checked"),
            region,
            doorbell,
            unreported: 0,
            armed: true,
        }
    }

    fn span(&self) -> u32 {
        LAPS * self.producer.entries()
    }

    /// Writes `entry`, whose last byte holds the owner bits.
    fn push(&mut self, bus: &mut Bus, name: (&str, u32), entry: &[u8]) {
        let at = self.producer.index() * entry.len();
        let address = self.region.address(at as u64);
        bus.publish(address, entry, entry.len() - 4..entry.len());
        self.producer.advance();
        self.unreported += 1;
        if self.unreported == self.span() {
            let (kind, id) = name;
            bus.violation(format_args!(
                "{kind} {id} went {LAPS} laps with no doorbell"
            ));
            self.unreported = 0;
        }
    }

    fn ring(&mut self, page: u32, doorbell: RingDoorbell) -> Result<Rung, String> {
        let position = doorbell.position();
        if page != self.doorbell {
            return Err(format!("its doorbell is on page {}", self.doorbell));
        }
        if position >= self.span() {
            return Err(format!("position {position} is beyond {LAPS} laps"));
        }
        let unread = self.producer.since(position);
        if unread > self.unreported {
            // Positions wrap, so the nearer end of the valid range tells which was meant.
            let (back, ahead) = (unread - self.unreported, self.span() - unread);
            if back < ahead {
                return Err(format!("the position moved back by {back}"));
            }
            return Ok(Rung::Discarded);
        }
        self.unreported = unread;
        self.armed |= doorbell.arm();
        Ok(Rung::Accepted)
    }

    /// Disarms the ring if it is armed and has unread entries, and tells whether it did.
    fn fires(&mut self) -> bool {
        let fires = self.armed && self.unreported > 0;
        self.armed &= !fires;
        fires
    }
}

pub(super) struct Eq {
    pub(super) ring: Ring,
    pub(super) owner: DeviceKind,
    pub(super) vector: u8,
}

pub(super) struct Cq {
    pub(super) ring: Ring,
    pub(super) owner: DeviceKind,
    pub(super) eq: Option<u32>,
}

pub(super) struct Rings {
    pub(super) eqs: Table<Eq>,
    pub(super) cqs: Table<Cq>,
}

impl Rings {
    pub(super) fn new() -> Self {
        Self {
            eqs: Table::with_ids(MAX_EQ, 1..MAX_EQ + 1),
            cqs: Table::new(CQ_IDS),
        }
    }

    pub(super) fn post_event(&mut self, bus: &mut Bus, id: u32, kind: EventKind, detail: u32) {
        if let Some(eq) = self.eqs.get_mut(&id) {
            let mut event = Eqe::new(kind, detail);
            event.info = event.info.with_owner(eq.ring.producer.owner());
            eq.ring.push(bus, ("EQ", id), event.as_bytes());
            if eq.ring.fires() {
                bus.interrupt(eq.vector);
            }
        }
    }

    pub(super) fn complete(&mut self, bus: &mut Bus, id: u32, mut entry: Cqe) {
        if let Some(cq) = self.cqs.get_mut(&id) {
            entry.info = entry.info.with_owner(cq.ring.producer.owner());
            cq.ring.push(bus, ("CQ", id), entry.as_bytes());
            self.notify(bus, id);
        }
    }

    fn notify(&mut self, bus: &mut Bus, id: u32) {
        let cq = self.cqs.get_mut(&id);
        if let Some(eq) = cq.and_then(|cq| cq.eq.filter(|_| cq.ring.fires())) {
            self.post_event(bus, eq, EventKind::COMPLETION, id);
        }
    }

    pub(super) fn ring_cq(
        &mut self,
        bus: &mut Bus,
        page: u32,
        doorbell: RingDoorbell,
    ) -> Result<Rung, String> {
        let cq = self.cqs.get_mut(&doorbell.queue());
        let rung = cq.ok_or("there is no such CQ")?.ring.ring(page, doorbell)?;
        self.notify(bus, doorbell.queue());
        Ok(rung)
    }

    pub(super) fn ring_eq(
        &mut self,
        bus: &Bus,
        page: u32,
        doorbell: RingDoorbell,
    ) -> Result<Rung, String> {
        let eq = self.eqs.get_mut(&doorbell.queue());
        let eq = eq.ok_or("there is no such EQ")?;
        let rung = eq.ring.ring(page, doorbell)?;
        if eq.ring.fires() {
            bus.interrupt(eq.vector);
        }
        Ok(rung)
    }
}
