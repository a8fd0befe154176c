// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Everything that a driver has set up.

use super::channel::Channel;
use super::ethernet::Ethernet;
use super::memory::Memory;
use super::ring::Rings;
use super::roce::Roce;
use super::Config;
use crate::report::{counts, Counts};
use crate::table::Table;
use mana_wire::message::DeviceKind;

/// Ids below this, of doorbell pages and protection domains, are the devices' own.
pub(super) const FIRST_USER_ID: u32 = 4;

/// The doorbell page and the protection domain of one of the function's devices.
pub(super) fn own_id(device: DeviceKind) -> u32 {
    device.get().into()
}

/// What a handle names. It is part of the handle, so that mixing them up is caught.
#[derive(Clone, Copy, Debug)]
pub(super) enum Handle {
    Region = 1,
    Pd,
    Mr,
    Dm,
    Port,
    Wq,
    Adapter,
    Cq,
    Qp,
    RegisteredPort,
    Filter,
}

impl Handle {
    pub(super) fn of(self, id: u32) -> u64 {
        (self as u64) << 32 | u64::from(id)
    }

    /// The id in `handle`, if it is of this kind.
    pub(super) fn id(self, handle: u64) -> Option<u32> {
        (handle >> 32 == self as u64).then_some(handle as u32)
    }
}

pub(super) struct State {
    pub(super) channel: Option<Channel>,
    pub(super) version_verified: bool,
    pub(super) registered: Vec<DeviceKind>,
    /// A request was refused on purpose, so the driver may have had to leave objects behind.
    pub(super) obstructed: bool,
    /// The function has asked for a reset. Until then it answers no request and receives no frame.
    pub(super) awaits_reset: bool,
    /// Pages allocated for user contexts.
    pub(super) doorbells: Table<()>,
    pub(super) memory: Memory,
    pub(super) rings: Rings,
    pub(super) ethernet: Ethernet,
    pub(super) roce: Roce,
}

impl State {
    pub(super) fn new(config: &Config, index: usize) -> Self {
        let pages = FIRST_USER_ID..FIRST_USER_ID + config.max_doorbells;
        Self {
            channel: None,
            version_verified: false,
            registered: Vec::new(),
            obstructed: false,
            awaits_reset: false,
            doorbells: Table::with_ids(config.max_doorbells, pages),
            memory: Memory::new(config),
            rings: Rings::new(config.throttle),
            ethernet: Ethernet::new(config, index),
            roce: Roce::new(config),
        }
    }

    /// Whether queues may be created with this doorbell page.
    pub(super) fn has_doorbell(&self, page: u32) -> bool {
        self.doorbells.contains_key(&page) || self.registered.iter().any(|&d| own_id(d) == page)
    }

    /// Live objects by kind, apart from the channel's own queues.
    pub(super) fn census(&self) -> Counts {
        let channel = usize::from(self.channel.is_some());
        let sizes = [
            ("adapter", self.roce.adapter.iter().count()),
            ("cq", self.rings.cqs.len() - channel),
            ("device", self.registered.len()),
            ("dm", self.memory.dms.len()),
            ("doorbell", self.doorbells.len()),
            ("eq", self.rings.eqs.len() - channel),
            ("filter", self.ethernet.has_filter.into()),
            ("mr", self.memory.mrs.len()),
            ("pd", self.memory.pds.len()),
            ("port", self.ethernet.has_registered_port.into()),
            ("qp", self.roce.qps.len()),
            ("region", self.memory.regions.len()),
            ("wq", self.ethernet.wqs.len()),
        ];
        counts(sizes.map(|(kind, count)| (kind, count as u64)))
    }
}
