// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Applies injected faults to the MANA model: HWC events, and corrupt responses.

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
                self.post_hwc_event(EventKind::SERVICE, service(ServiceKind::RDMA_SUSPEND))
            }
            Event::RdmaResume => {
                self.post_hwc_event(EventKind::SERVICE, service(ServiceKind::RDMA_RESUME))
            }
            Event::Stall => self.state.ethernet.stalled_until = Some(self.bus.now + STALL),
            Event::DisableSq => self.state.ethernet.disables_next_sq = true,
            Event::Fatal => {
                self.bus.record_reset("event");
                self.state.awaits_reset = true;
                self.post_hwc_event(EventKind::RESET_REQUEST, 0);
            }
            Event::Reprogram => self.post_hwc_event(EventKind::FPGA_RECONFIG, 0),
            Event::Silence => self.state.awaits_reset = true,
            Event::Junk => self.state.rings.post_junk(&mut self.bus),
            Event::Vanish => self.bus.vanished = true,
            Event::Return => {
                // A driver that missed the outage still rings the doorbells of its old queues.
                (self.bus.vanished, self.bus.sent_bad_data) = (false, true);
                self.mailbox = Default::default();
                self.reset_for("pci");
            }
        }
    }

    /// Applies `corrupt` and `garble` to the response to the request in progress.
    pub(super) fn corrupt_response(&mut self, response: &mut [u8]) {
        let faults = &mut self.bus.faults;
        if faults.injects(Action::Corrupt) {
            let status = offset_of!(ResponseHeader, status);
            let part = match response.len() {
                RESPONSE_HEADER_SIZE => status..status + size_of::<u32>(),
                length => RESPONSE_HEADER_SIZE..length,
            };
            crate::fault::corrupt(&mut faults.random, &mut response[part]);
        }
        if faults.injects(Action::Garble) {
            crate::fault::garble(&mut faults.random, response);
        }
        self.bus.sent_bad_data |= faults.alters_reply();
    }
}
