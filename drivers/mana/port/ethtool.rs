// SPDX-License-Identifier: GPL-2.0

//! A port's settings and counters.

use super::Port;
use crate::{
    queues::Channel,
    stats::{
        device_counters,
        Counter, //
    }, //
};
use kernel::{
    fmt,
    prelude::*, //
};
use mana_wire::eth::{
    QueryStats,
    ALL_STATS, //
};
use netdev::{
    ethtool::{
        Ethtool,
        Rings,
        Setting, //
    },
    Control, //
};

/// A work queue of this many entries is the one page that the device needs.
const MIN_RING: u32 = 128;
const MAX_RINGS: Rings = Rings {
    rx: 8192,
    tx: 16384,
};

type Select = fn(&Channel) -> &Counter;

/// The counters that are shown as sums over all channels.
const TOTALS: [(&str, Select); 6] = [
    ("stop_queue", |channel| &channel.sender.counters.stops),
    ("wake_queue", |channel| &channel.sender.counters.wakes),
    ("tx_cq_err", |channel| &channel.sender.counters.errors),
    ("tx_cqe_unknown_type", |channel| {
        &channel.sender.counters.unknown
    }),
    ("tx_linear_pkt_cnt", |channel| {
        &channel.sender.counters.linearized
    }),
    ("rx_cqe_unknown_type", |channel| {
        &channel.receiver.counters.unknown
    }),
];

/// The counters that are shown for each channel, with what goes before and after its number.
const PER_CHANNEL: [(&str, &str, Select); 6] = [
    ("rx", "packets", |channel| {
        &channel.receiver.counters.packets
    }),
    ("rx", "bytes", |channel| &channel.receiver.counters.bytes),
    ("rx", "pkt_len0_err", |channel| {
        &channel.receiver.counters.empty
    }),
    ("tx", "packets", |channel| &channel.sender.counters.packets),
    ("tx", "bytes", |channel| &channel.sender.counters.bytes),
    ("tx", "csum_partial", |channel| {
        &channel.sender.counters.offloaded_checksums
    }),
];

/// Rounds a ring's size up to one that the device takes.
fn ring_size(wanted: u32) -> Result<u32> {
    wanted
        .checked_next_power_of_two()
        .filter(|_| wanted >= MIN_RING)
        .ok_or(EINVAL)
}

impl Ethtool for Port {
    fn speed(&self) -> Option<u32> {
        let state = &mut *self.state.lock();
        if state.speed.is_none() {
            state.speed = match state.vport.speed() {
                Ok(speed) => Some(Some(speed)),
                Err(EOPNOTSUPP) => Some(None),
                Err(_) => None,
            };
        }
        state.speed.flatten()
    }

    fn channels(&self) -> Setting<u16> {
        Setting {
            current: self.state.lock().settings.channels,
            max: self.channels.len() as u16,
        }
    }

    fn set_channels(&self, control: &Control<'_>, count: u16) -> Result {
        if count == 0 {
            return Err(EINVAL);
        }
        self.reconfigure(control, |settings| settings.channels = count)
    }

    fn rings(&self) -> Setting<Rings> {
        Setting {
            current: self.state.lock().settings.rings,
            max: MAX_RINGS,
        }
    }

    fn set_rings(&self, control: &Control<'_>, rings: Rings) -> Result {
        let rings = Rings {
            rx: ring_size(rings.rx)?,
            tx: ring_size(rings.tx)?,
        };
        self.reconfigure(control, |settings| settings.rings = rings)
    }

    fn refresh_counters(&self) {
        let state = &mut *self.state.lock();
        // A failure is logged, and leaves the old values.
        if let Ok(counters) = state.vport.function.run(&QueryStats {
            selection: ALL_STATS.into(),
        }) {
            state.device_counters = counters;
        }
    }

    fn counters(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        for (name, select) in TOTALS {
            visit(fmt!("{}", name), self.total(select));
        }
        device_counters(&self.state.lock().device_counters, |name, value| {
            visit(fmt!("hc_{}", name), value)
        });
        for (index, channel) in self.channels.iter().enumerate() {
            for (direction, name, select) in PER_CHANNEL {
                visit(
                    fmt!("{}_{}_{}", direction, index, name),
                    select(channel).get(),
                );
            }
        }
    }
}
