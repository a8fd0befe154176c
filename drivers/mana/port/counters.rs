// SPDX-License-Identifier: GPL-2.0

//! What `ethtool -S` shows, under the C driver's names and in its order.

use super::Port;
use crate::{
    queues::Channel,
    stats::{
        device_counters,
        physical_counters,
        Counter, //
    }, //
};
use kernel::{
    fmt,
    prelude::*, //
};
use mana_wire::eth::{
    QueryPhyStats,
    QueryStats,
    ALL_STATS, //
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

impl Port {
    /// Asks the device for its counters. A failure is logged, and leaves the old values.
    pub(super) fn query_counters(&self) {
        let gd = self.state.lock().vport.gd.clone();
        if let Ok(counters) = gd.run(&QueryStats {
            selection: ALL_STATS.into(),
        }) {
            self.note_counters(&counters);
        }
        if let Ok(counters) = gd.run(&QueryPhyStats::default()) {
            self.state.lock().physical_counters = counters;
        }
    }

    pub(super) fn visit_counters(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        let state = self.state.lock();
        for (name, select) in TOTALS {
            visit(fmt!("{}", name), self.total(select));
        }
        device_counters(&state.device_counters, |name, value| {
            visit(fmt!("hc_{}", name), value)
        });
        physical_counters(&state.physical_counters, visit);

        let channels = || {
            self.channels
                .iter()
                .take(state.settings.channels.into())
                .enumerate()
        };
        for (index, channel) in channels() {
            let rx = &channel.receiver.counters;
            for (name, counter) in [
                ("packets", &rx.packets),
                ("bytes", &rx.bytes),
                ("xdp_drop", &rx.xdp_dropped),
                ("xdp_tx", &rx.xdp_reflected),
                ("xdp_redirect", &rx.xdp_redirected),
                ("pkt_len0_err", &rx.empty),
            ] {
                visit(fmt!("rx_{}_{}", index, name), counter.get());
            }
            for (frames, counter) in (2u32..).zip(&rx.coalesced) {
                visit(fmt!("rx_{}_coalesced_cqe_{}", index, frames), counter.get());
            }
        }
        // Neither driver offers to segment a tunnel's packets.
        let never = Counter::default();
        for (index, channel) in channels() {
            let tx = &channel.sender.counters;
            for (name, counter) in [
                ("packets", &tx.packets),
                ("bytes", &tx.bytes),
                ("xdp_xmit", &tx.redirected),
                ("tso_packets", &tx.segmented),
                ("tso_bytes", &tx.segmented_bytes),
                ("tso_inner_packets", &never),
                ("tso_inner_bytes", &never),
                ("long_pkt_fmt", &tx.long_entries),
                ("short_pkt_fmt", &tx.short_entries),
                ("csum_partial", &tx.offloaded_checksums),
                ("mana_map_err", &tx.mapping_errors),
            ] {
                visit(fmt!("tx_{}_{}", index, name), counter.get());
            }
        }
        for (index, _) in channels() {
            let events = state
                .queues
                .as_ref()
                .map_or(0, |queues| queues.throttled(index));
            visit(fmt!("eq_{}_throttle_events", index), events);
        }
    }
}
