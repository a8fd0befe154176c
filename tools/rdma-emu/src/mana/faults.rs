// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the options make happen at a chosen request, and what a user orders.

use super::config::Occasion;
use super::Mana;
use crate::fault::{Action, Event};
use mana_wire::hwc::{Service, ServiceKind};
use mana_wire::message::{ResponseHeader, RESPONSE_HEADER_SIZE};
use mana_wire::ring::EventKind;
use serde_json::json;
use std::{mem::offset_of, time::Duration};

/// Longer than the 15 s after which the drivers restart a port.
const STALL: Duration = Duration::from_secs(25);

impl Mana {
    pub(super) fn inject_faults(&mut self, occasion: Occasion) {
        let (config, now) = (self.config.clone(), Some(occasion));
        for (trigger, up) in [(config.link_down, false), (config.link_up, true)] {
            if trigger == now {
                self.set_link(up);
            }
        }
        for (trigger, kind) in [
            (config.rdma_suspend, ServiceKind::RDMA_SUSPEND),
            (config.rdma_resume, ServiceKind::RDMA_RESUME),
        ] {
            if trigger == now {
                self.announce(EventKind::SERVICE, Service::default().with_kind(kind).get());
            }
        }
        if config.stall == now {
            self.state.ethernet.stalled_until = Some(self.bus.now + STALL);
        }
        self.state.ethernet.disables_next_sq |= config.disable_sq == now;
        if config.reset == now {
            self.ask_for_reset();
        }
    }

    fn ask_for_reset(&mut self) {
        self.bus.trace("reset", || json!({ "reason": "event" }));
        self.resets.push("event".into());
        self.state.awaits_reset = true;
        self.announce(EventKind::RESET_REQUEST, 0);
    }

    /// Carries out the faults that need no request.
    pub(super) fn raise_faults(&mut self) {
        for event in self.bus.faults.take_events() {
            match event {
                Event::Fatal => self.ask_for_reset(),
                Event::Reprogram => self.announce(EventKind::FPGA_RECONFIG, 0),
                Event::Silence => self.state.awaits_reset = true,
                Event::Junk => self.state.rings.post_junk(&mut self.bus),
                Event::Link(up) => self.set_link(up),
                Event::Vanish => self.bus.vanished = true,
                Event::Return => {
                    // A driver that has not noticed goes on ringing for its old queues.
                    (self.bus.vanished, self.bus.lied) = (false, true);
                    self.mailbox = Default::default();
                    self.reset_for("pci");
                }
            }
        }
    }

    /// Makes the response to the current request untrue, if that has been ordered.
    pub(super) fn falsify(&mut self, response: &mut [u8]) {
        let faults = &mut self.bus.faults;
        if faults.befalls(Action::Corrupt) {
            let status = offset_of!(ResponseHeader, status);
            let part = match response.len() {
                RESPONSE_HEADER_SIZE => status..status + size_of::<u32>(),
                length => RESPONSE_HEADER_SIZE..length,
            };
            faults.random.corrupt(&mut response[part]);
        }
        if faults.befalls(Action::Garble) {
            faults.random.garble(response);
        }
        self.bus.lied |= faults.befalls(Action::Corrupt) || faults.befalls(Action::Garble);
    }
}
