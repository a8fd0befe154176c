// SPDX-License-Identifier: GPL-2.0

//! The counters of `ethtool -S`, with the C driver's names and in its order.
//!
//! The driver counts per queue. The device's counters are fetched over the HWC before each read.
//!
//! C counterpart: the statistics half of `mana_ethtool.c`.

use super::Port;
use crate::{
    stats::{
        hc_stats,
        phy_stats,
        ChannelCounters, //
    }, //
};
use kernel::{
    fmt,
    prelude::*, //
};
use kernel_ext::word::SharedU64;
use mana_wire::eth::{
    QueryPhyStats,
    QueryStats,
    ALL_STATS, //
};

impl Port {
    /// Fetches the device's counters. A failure is logged, and leaves the old values.
    #[doc(alias("mana_query_gf_stats", "mana_query_phy_stats"))]
    pub(super) fn query_stats(&self) {
        let gd = self.state.lock().vport.gd.clone();
        if let Ok(counters) = gd.run(&QueryStats {
            selection: ALL_STATS.into(),
        }) {
            self.set_hc_stats(&counters);
        }
        if let Ok(counters) = gd.run(&QueryPhyStats::default()) {
            self.state.lock().phy_stats = counters;
        }
    }

    /// Passes the name and value of each counter to `visit`.
    #[doc(alias(
        "mana_get_ethtool_stats",
        "mana_get_sset_count",
        "mana_get_strings",
        "mana_get_strings_stats",
        "mana_ethtool_stats",
        "eth_stats"
    ))]
    pub(super) fn visit_stats(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        let state = self.state.lock();
        let mut total = |name: &str, select: fn(&ChannelCounters) -> &SharedU64| {
            visit(fmt!("{}", name), self.total(select))
        };
        total("stop_queue", |ch| &ch.netdev.tx.stop);
        total("wake_queue", |ch| &ch.netdev.tx.wake);
        total("tx_cq_err", |ch| &ch.mana.tx_errors);
        total("tx_cqe_unknown_type", |ch| &ch.mana.tx_unknown_cqes);
        total("tx_linear_pkt_cnt", |ch| &ch.netdev.tx.linearized);
        total("rx_cqe_unknown_type", |ch| &ch.mana.rx_unknown_cqes);
        hc_stats(&state.hc_stats, |name, value| {
            visit(fmt!("hc_{}", name), value)
        });
        phy_stats(&state.phy_stats, visit);

        let channels = || {
            self.channels
                .iter()
                .take(state.settings.channels.into())
                .enumerate()
        };
        for (index, channel) in channels() {
            let (rx, mana) = (&channel.netdev.rx, &channel.mana);
            for (name, counter) in [
                ("packets", &rx.packets),
                ("bytes", &rx.bytes),
                ("xdp_drop", &rx.xdp_drop),
                ("xdp_tx", &rx.xdp_tx),
                ("xdp_redirect", &rx.xdp_redirect),
                ("pkt_len0_err", &mana.pkt_len0_err),
            ] {
                visit(fmt!("rx_{}_{}", index, name), counter.get());
            }
            for (frames, counter) in (2u32..).zip(&mana.coalesced_cqe) {
                visit(fmt!("rx_{}_coalesced_cqe_{}", index, frames), counter.get());
            }
        }
        // The `tso_inner_*` counters stay 0: like the C driver, we advertise no tunnel TSO.
        let never = SharedU64::default();
        for (index, channel) in channels() {
            let (tx, mana) = (&channel.netdev.tx, &channel.mana);
            for (name, counter) in [
                ("packets", &tx.packets),
                ("bytes", &tx.bytes),
                ("xdp_xmit", &tx.xdp_xmit),
                ("tso_packets", &tx.hw_gso_packets),
                ("tso_bytes", &tx.hw_gso_payload),
                ("tso_inner_packets", &never),
                ("tso_inner_bytes", &never),
                ("long_pkt_fmt", &mana.long_pkt_fmt),
                ("short_pkt_fmt", &mana.short_pkt_fmt),
                ("csum_partial", &tx.needs_csum),
                ("mana_map_err", &tx.map_errors),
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
