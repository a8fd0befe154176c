// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the options make happen at a chosen request.

use super::config::Occasion;
use super::Mana;
use mana_wire::hwc::{Service, ServiceKind};
use mana_wire::ring::EventKind;
use serde_json::json;
use std::time::Duration;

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
        if config.reset == now {
            self.bus.trace("reset", || json!({ "reason": "event" }));
            self.resets.push("event".into());
            self.state.awaits_reset = true;
            self.announce(EventKind::RESET_REQUEST, 0);
        }
    }
}
