// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet device's statistics.
//!
//! C header: [`include/net/mana/mana.h`](srctree/include/net/mana/mana.h)

use crate::U64;

/// The mask that selects every counter in [`Stats`]. Each counter has its C flag as an alias.
pub const ALL_STATS: u64 = (1 << 27) - 1;
/// Traffic classes in [`PhyStats`].
pub const TRAFFIC_CLASSES: usize = 8;

requests! {
    QueryStats => Stats: QUERY_STATS, 1, 2, Ethernet;
    QueryPhyStats => PhyStats: QUERY_PHY_STATS, 1, 1, Ethernet;
}

records! {
    /// Asks for the counters of all ports together.
    #[doc(alias = "mana_query_gf_stat_req")]
    struct QueryStats {
        /// [`ALL_STATS`].
        #[doc(alias = "req_stats")]
        selection: U64,
    }

    /// The response to [`QueryStats`].
    #[doc(alias = "mana_query_gf_stat_resp")]
    struct Stats {
        /// Which counters are valid.
        #[doc(alias = "reported_stats")]
        selection: U64,
        /// Packets dropped because their RQ was empty.
        #[doc(alias(
            "rx_discards_nowqe",
            "STATISTICS_FLAGS_RX_DISCARDS_NO_WQE",
            "hc_rx_discards_no_wqe"
        ))]
        rx_no_wqe: U64,
        /// Packets dropped because the port does not receive.
        #[doc(alias(
            "rx_err_vport_disabled",
            "STATISTICS_FLAGS_RX_ERRORS_VPORT_DISABLED",
            "hc_rx_err_vport_disabled"
        ))]
        rx_port_disabled: U64,
        /// Bytes received.
        #[doc(alias("hc_rx_bytes", "STATISTICS_FLAGS_HC_RX_BYTES"))]
        rx_bytes: U64,
        /// Unicast packets received.
        #[doc(alias = "hc_rx_ucast_pkts")]
        #[doc(alias = "STATISTICS_FLAGS_HC_RX_UCAST_PACKETS")]
        rx_unicast_packets: U64,
        /// Unicast bytes received.
        #[doc(alias("hc_rx_ucast_bytes", "STATISTICS_FLAGS_HC_RX_UCAST_BYTES"))]
        rx_unicast_bytes: U64,
        /// Broadcast packets received.
        #[doc(alias = "hc_rx_bcast_pkts")]
        #[doc(alias = "STATISTICS_FLAGS_HC_RX_BCAST_PACKETS")]
        rx_broadcast_packets: U64,
        /// Broadcast bytes received.
        #[doc(alias("hc_rx_bcast_bytes", "STATISTICS_FLAGS_HC_RX_BCAST_BYTES"))]
        rx_broadcast_bytes: U64,
        /// Multicast packets received.
        #[doc(alias = "hc_rx_mcast_pkts")]
        #[doc(alias = "STATISTICS_FLAGS_HC_RX_MCAST_PACKETS")]
        rx_multicast_packets: U64,
        /// Multicast bytes received.
        #[doc(alias("hc_rx_mcast_bytes", "STATISTICS_FLAGS_HC_RX_MCAST_BYTES"))]
        rx_multicast_bytes: U64,
        /// Sends dropped because the function is disabled.
        #[doc(alias(
            "tx_err_gf_disabled",
            "STATISTICS_FLAGS_TX_ERRORS_GF_DISABLED",
            "hc_tx_err_gf_disabled"
        ))]
        tx_function_disabled: U64,
        /// Sends dropped because the port is disabled.
        #[doc(alias(
            "tx_err_vport_disabled",
            "STATISTICS_FLAGS_TX_ERRORS_VPORT_DISABLED",
            "hc_tx_err_vport_disabled"
        ))]
        tx_port_disabled: U64,
        /// Sends dropped for their port offset.
        #[doc(alias(
            "tx_err_inval_vport_offset_pkt",
            "STATISTICS_FLAGS_TX_ERRORS_INVAL_VPORT_OFFSET_PACKETS",
            "hc_tx_err_inval_vportoffset_pkt"
        ))]
        tx_invalid_port: U64,
        /// Sends dropped for their VLAN tag.
        #[doc(alias(
            "tx_err_vlan_enforcement",
            "STATISTICS_FLAGS_TX_ERRORS_VLAN_ENFORCEMENT",
            "hc_tx_err_vlan_enforcement"
        ))]
        tx_vlan_violations: U64,
        /// Sends dropped for their EtherType.
        #[doc(alias(
            "tx_err_ethtype_enforcement",
            "STATISTICS_FLAGS_TX_ERRORS_ETH_TYPE_ENFORCEMENT",
            "hc_tx_err_eth_type_enforcement"
        ))]
        tx_ethertype_violations: U64,
        /// Sends dropped for their source address.
        #[doc(alias(
            "tx_err_SA_enforcement",
            "STATISTICS_FLAGS_TX_ERRORS_SA_ENFORCEMENT",
            "hc_tx_err_sa_enforcement"
        ))]
        tx_source_violations: U64,
        /// Sends dropped for their SQ's PD.
        #[doc(alias(
            "tx_err_SQPDID_enforcement",
            "STATISTICS_FLAGS_TX_ERRORS_SQPDID_ENFORCEMENT",
            "hc_tx_err_sqpdid_enforcement"
        ))]
        tx_sq_pd_violations: U64,
        /// Sends dropped for their CQ's PD.
        #[doc(alias(
            "tx_err_CQPDID_enforcement",
            "STATISTICS_FLAGS_TX_ERRORS_CQPDID_ENFORCEMENT",
            "hc_tx_err_cqpdid_enforcement"
        ))]
        tx_cq_pd_violations: U64,
        /// Sends dropped for their length.
        #[doc(alias(
            "tx_err_mtu_violation",
            "STATISTICS_FLAGS_TX_ERRORS_MTU_VIOLATION",
            "hc_tx_err_mtu_violation"
        ))]
        tx_mtu_violations: U64,
        /// Sends dropped for their out-of-band data.
        #[doc(alias(
            "tx_err_inval_oob",
            "STATISTICS_FLAGS_TX_ERRORS_INVALID_OOB",
            "hc_tx_err_inval_oob"
        ))]
        tx_invalid_oob: U64,
        /// Bytes sent.
        #[doc(alias("hc_tx_bytes", "STATISTICS_FLAGS_HC_TX_BYTES"))]
        tx_bytes: U64,
        /// Unicast packets sent.
        #[doc(alias = "hc_tx_ucast_pkts")]
        #[doc(alias = "STATISTICS_FLAGS_HC_TX_UCAST_PACKETS")]
        tx_unicast_packets: U64,
        /// Unicast bytes sent.
        #[doc(alias("hc_tx_ucast_bytes", "STATISTICS_FLAGS_HC_TX_UCAST_BYTES"))]
        tx_unicast_bytes: U64,
        /// Broadcast packets sent.
        #[doc(alias = "hc_tx_bcast_pkts")]
        #[doc(alias = "STATISTICS_FLAGS_HC_TX_BCAST_PACKETS")]
        tx_broadcast_packets: U64,
        /// Broadcast bytes sent.
        #[doc(alias("hc_tx_bcast_bytes", "STATISTICS_FLAGS_HC_TX_BCAST_BYTES"))]
        tx_broadcast_bytes: U64,
        /// Multicast packets sent.
        #[doc(alias = "hc_tx_mcast_pkts")]
        #[doc(alias = "STATISTICS_FLAGS_HC_TX_MCAST_PACKETS")]
        tx_multicast_packets: U64,
        /// Multicast bytes sent.
        #[doc(alias("hc_tx_mcast_bytes", "STATISTICS_FLAGS_HC_TX_MCAST_BYTES"))]
        tx_multicast_bytes: U64,
        /// Sends dropped for their WQE.
        #[doc(alias("tx_err_gdma", "STATISTICS_FLAGS_TX_ERRORS_GDMA_ERROR", "hc_tx_err_gdma"))]
        tx_gdma_errors: U64,
    }

    /// Asks for the physical port's counters.
    #[doc(alias = "mana_query_phy_stat_req")]
    struct QueryPhyStats {
        /// 0.
        #[doc(alias = "req_stats")]
        selection: U64,
    }

    /// A counter for each direction.
    struct RxTx {
        /// Received.
        rx: U64,
        /// Sent.
        tx: U64,
    }

    /// The response to [`QueryPhyStats`].
    #[doc(alias = "mana_query_phy_stat_resp")]
    struct PhyStats {
        /// Which counters are valid.
        #[doc(alias = "reported_stats")]
        selection: U64,
        /// Packets dropped.
        #[doc(alias("rx_pkt_drop_phy", "tx_pkt_drop_phy"))]
        drops: RxTx,
        /// Packets, by traffic class.
        #[doc(alias("rx_pkt_tc0_phy", "tx_pkt_tc0_phy", "rx_pkt_tc1_phy"))]
        #[doc(alias("tx_pkt_tc1_phy", "rx_pkt_tc2_phy", "tx_pkt_tc2_phy"))]
        #[doc(alias("rx_pkt_tc3_phy", "tx_pkt_tc3_phy", "rx_pkt_tc4_phy"))]
        #[doc(alias("tx_pkt_tc4_phy", "rx_pkt_tc5_phy", "tx_pkt_tc5_phy"))]
        #[doc(alias("rx_pkt_tc6_phy", "tx_pkt_tc6_phy", "rx_pkt_tc7_phy"))]
        #[doc(alias = "tx_pkt_tc7_phy")]
        packets: [RxTx; TRAFFIC_CLASSES],
        /// Bytes, by traffic class.
        #[doc(alias("rx_byte_tc0_phy", "tx_byte_tc0_phy", "rx_byte_tc1_phy"))]
        #[doc(alias("tx_byte_tc1_phy", "rx_byte_tc2_phy", "tx_byte_tc2_phy"))]
        #[doc(alias("rx_byte_tc3_phy", "tx_byte_tc3_phy", "rx_byte_tc4_phy"))]
        #[doc(alias("tx_byte_tc4_phy", "rx_byte_tc5_phy", "tx_byte_tc5_phy"))]
        #[doc(alias("rx_byte_tc6_phy", "tx_byte_tc6_phy", "rx_byte_tc7_phy"))]
        #[doc(alias = "tx_byte_tc7_phy")]
        bytes: [RxTx; TRAFFIC_CLASSES],
        /// Pause frames, by traffic class.
        #[doc(alias("rx_pause_tc0_phy", "tx_pause_tc0_phy"))]
        #[doc(alias("rx_pause_tc1_phy", "tx_pause_tc1_phy"))]
        #[doc(alias("rx_pause_tc2_phy", "tx_pause_tc2_phy"))]
        #[doc(alias("rx_pause_tc3_phy", "tx_pause_tc3_phy"))]
        #[doc(alias("rx_pause_tc4_phy", "tx_pause_tc4_phy"))]
        #[doc(alias("rx_pause_tc5_phy", "tx_pause_tc5_phy"))]
        #[doc(alias("rx_pause_tc6_phy", "tx_pause_tc6_phy"))]
        #[doc(alias("rx_pause_tc7_phy", "tx_pause_tc7_phy"))]
        pauses: [RxTx; TRAFFIC_CLASSES],
    }
}
