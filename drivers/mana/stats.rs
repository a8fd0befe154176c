// SPDX-License-Identifier: GPL-2.0

//! Counters.
//!
//! The driver counts for each queue. The device counts for the whole function
//! (`MANA_QUERY_GF_STAT`) and for the physical port (`MANA_QUERY_PHY_STAT`).
//!
//! C counterpart: the statistics structs of `mana.h`, and their names in `mana_ethtool.c`.

use kernel::{
    fmt,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::word::SharedU64;
use mana_wire::eth::{
    PhyStats,
    Stats,
    MAX_COALESCED, //
};
use netdev::stats::Counters;

/// What only this driver counts for a channel. Each counter has one writer at a time.
#[derive(Default)]
pub(crate) struct ManaCounters {
    pub(crate) long_pkt_fmt: SharedU64,
    pub(crate) short_pkt_fmt: SharedU64,
    /// TX CQEs with a known error type.
    #[doc(alias = "tx_cqe_err")]
    pub(crate) tx_errors: SharedU64,
    /// TX CQEs with an unknown type, or that match no posted packet.
    #[doc(alias = "tx_cqe_unknown_type")]
    pub(crate) tx_unknown_cqes: SharedU64,
    #[doc(alias = "rx_cqe_unknown_type")]
    pub(crate) rx_unknown_cqes: SharedU64,
    /// RX CQEs that report no frame.
    pub(crate) pkt_len0_err: SharedU64,
    /// Entry `n` counts the CQEs that report `n + 2` frames.
    pub(crate) coalesced_cqe: [SharedU64; MAX_COALESCED - 1],
    /// The budget of the last NAPI poll.
    pub(crate) budget: SharedU64,
}

/// The counters of one channel, which last as long as the netdev.
#[doc(alias("mana_stats_rx", "mana_stats_tx", "tx_linear_pkt_cnt"))]
pub(crate) struct ChannelCounters {
    pub(crate) netdev: Arc<Counters>,
    pub(crate) mana: Arc<ManaCounters>,
}

impl ChannelCounters {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            netdev: Arc::new(Counters::default(), GFP_KERNEL)?,
            mana: Arc::new(ManaCounters::default(), GFP_KERNEL)?,
        })
    }
}

/// Passes the function's counters to `visit`, with their ethtool names less the `hc_` prefix.
#[doc(alias = "mana_hc_stats")]
pub(crate) fn hc_stats(stats: &Stats, mut visit: impl FnMut(&str, u64)) {
    for (name, value) in [
        ("rx_discards_no_wqe", &stats.rx_no_wqe),
        ("rx_err_vport_disabled", &stats.rx_port_disabled),
        ("rx_bytes", &stats.rx_bytes),
        ("rx_ucast_pkts", &stats.rx_unicast_packets),
        ("rx_ucast_bytes", &stats.rx_unicast_bytes),
        ("rx_bcast_pkts", &stats.rx_broadcast_packets),
        ("rx_bcast_bytes", &stats.rx_broadcast_bytes),
        ("rx_mcast_pkts", &stats.rx_multicast_packets),
        ("rx_mcast_bytes", &stats.rx_multicast_bytes),
        ("tx_err_gf_disabled", &stats.tx_function_disabled),
        ("tx_err_vport_disabled", &stats.tx_port_disabled),
        ("tx_err_inval_vportoffset_pkt", &stats.tx_invalid_port),
        ("tx_err_vlan_enforcement", &stats.tx_vlan_violations),
        (
            "tx_err_eth_type_enforcement",
            &stats.tx_ethertype_violations,
        ),
        ("tx_err_sa_enforcement", &stats.tx_source_violations),
        ("tx_err_sqpdid_enforcement", &stats.tx_sq_pd_violations),
        ("tx_err_cqpdid_enforcement", &stats.tx_cq_pd_violations),
        ("tx_err_mtu_violation", &stats.tx_mtu_violations),
        ("tx_err_inval_oob", &stats.tx_invalid_oob),
        ("tx_err_gdma", &stats.tx_gdma_errors),
        ("tx_bytes", &stats.tx_bytes),
        ("tx_ucast_pkts", &stats.tx_unicast_packets),
        ("tx_ucast_bytes", &stats.tx_unicast_bytes),
        ("tx_bcast_pkts", &stats.tx_broadcast_packets),
        ("tx_bcast_bytes", &stats.tx_broadcast_bytes),
        ("tx_mcast_pkts", &stats.tx_multicast_packets),
        ("tx_mcast_bytes", &stats.tx_multicast_bytes),
    ] {
        visit(name, value.get());
    }
}

/// Passes the physical port's counters to `visit`, with their ethtool names.
#[doc(alias = "mana_phy_stats")]
pub(crate) fn phy_stats(stats: &PhyStats, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
    visit(fmt!("hc_rx_pkt_drop_phy"), stats.drops.rx.get());
    visit(fmt!("hc_tx_pkt_drop_phy"), stats.drops.tx.get());
    let mut class = |class: usize, name: &str, value: mana_wire::U64| {
        visit(fmt!("hc_tc{}_{}_phy", class, name), value.get())
    };
    for (index, (packets, bytes)) in stats.packets.iter().zip(&stats.bytes).enumerate() {
        class(index, "rx_pkt", packets.rx);
        class(index, "rx_byte", bytes.rx);
        class(index, "tx_pkt", packets.tx);
        class(index, "tx_byte", bytes.tx);
    }
    for (index, pauses) in stats.pauses.iter().enumerate() {
        class(index, "rx_pause", pauses.rx);
        class(index, "tx_pause", pauses.tx);
    }
}
