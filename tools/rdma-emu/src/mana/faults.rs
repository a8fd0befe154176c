// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the options make happen at a chosen request, and what a user orders.

use super::Mana;
use crate::fault::{Action, Event};
use mana_wire::hwc::{Service, ServiceKind};
use mana_wire::message::{ResponseHeader, RESPONSE_HEADER_SIZE};
use mana_wire::ring::EventKind;
use std::{mem::offset_of, time::Duration};

/// Longer than the 15 s after which the drivers restart a port.
const STALL: Duration = Duration::from_secs(25);

impl Mana {
    /// Applies the fault events that are due.
    pub(super) fn raise_faults(&mut self) {
        for event in self.bus.faults.take_events() {
            self.raise_fault(event);
        }
    }

    pub(super) fn raise_fault(&mut self, event: Event) {
        let service = |kind| Service::default().with_kind(kind).get();
        match event {
            Event::LinkDown | Event::LinkUp => self.set_link(event == Event::LinkUp),
            Event::RdmaSuspend => {
                self.announce(EventKind::SERVICE, service(ServiceKind::RDMA_SUSPEND))
            }
            Event::RdmaResume => {
                self.announce(EventKind::SERVICE, service(ServiceKind::RDMA_RESUME))
            }
            Event::Stall => self.state.ethernet.stalled_until = Some(self.bus.now + STALL),
            Event::DisableSq => self.state.ethernet.disables_next_sq = true,
            Event::Fatal => {
                self.bus.record_reset("event");
                self.state.awaits_reset = true;
                self.announce(EventKind::RESET_REQUEST, 0);
            }
            Event::Reprogram => self.announce(EventKind::FPGA_RECONFIG, 0),
            Event::Silence => self.state.awaits_reset = true,
            Event::Junk => self.state.rings.post_junk(&mut self.bus),
            Event::Vanish => self.bus.vanished = true,
            Event::Return => {
                // A driver that missed the outage still rings the doorbells of its old queues.
                (self.bus.vanished, self.bus.lied) = (false, true);
                self.mailbox = Default::default();
                self.reset_for("pci");
            }
        }
    }

    /// Makes the response to the current request untrue, if that has been ordered.
    pub(super) fn falsify(&mut self, response: &mut [u8]) {
        let faults = &mut self.bus.faults;
        if faults.injects(Action::Corrupt) {
            let status = offset_of!(ResponseHeader, status);
            let part = match response.len() {
                RESPONSE_HEADER_SIZE => status..status + size_of::<u32>(),
                length => RESPONSE_HEADER_SIZE..length,
            };
            faults.random.corrupt(&mut response[part]);
        }
        if faults.injects(Action::Garble) {
            faults.random.garble(response);
        }
        self.bus.lied |= faults.alters_reply();
    }
}
