// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet device's statistics.

use crate::U64;

/// The selection of every counter in [`Stats`].
pub const ALL_STATS: u64 = (1 << 27) - 1;
/// Traffic classes in [`PhyStats`].
pub const TRAFFIC_CLASSES: usize = 8;

requests! {
    QueryStats => Stats: QUERY_STATS, 1, 2, Ethernet;
    QueryPhyStats => PhyStats: QUERY_PHY_STATS, 1, 1, Ethernet;
}

records! {
    /// Asks for the counters of all ports together.
    struct QueryStats {
        /// [`ALL_STATS`].
        selection: U64,
    }

    /// The response to [`QueryStats`].
    struct Stats {
        /// Which counters are valid.
        selection: U64,
        /// Packets dropped for want of a receive.
        rx_no_wqe: U64,
        /// Packets dropped because the port does not receive.
        rx_port_disabled: U64,
        /// Bytes received.
        rx_bytes: U64,
        /// Unicast packets received.
        rx_unicast_packets: U64,
        /// Bytes in them.
        rx_unicast_bytes: U64,
        /// Broadcast packets received.
        rx_broadcast_packets: U64,
        /// Bytes in them.
        rx_broadcast_bytes: U64,
        /// Multicast packets received.
        rx_multicast_packets: U64,
        /// Bytes in them.
        rx_multicast_bytes: U64,
        /// Sends dropped because the function is disabled.
        tx_function_disabled: U64,
        /// Sends dropped because the port is disabled.
        tx_port_disabled: U64,
        /// Sends dropped for their port offset.
        tx_invalid_port: U64,
        /// Sends dropped for their VLAN tag.
        tx_vlan_violations: U64,
        /// Sends dropped for their EtherType.
        tx_ethertype_violations: U64,
        /// Sends dropped for their source address.
        tx_source_violations: U64,
        /// Sends dropped for their send queue's protection domain.
        tx_sq_pd_violations: U64,
        /// Sends dropped for their completion queue's protection domain.
        tx_cq_pd_violations: U64,
        /// Sends dropped for their length.
        tx_mtu_violations: U64,
        /// Sends dropped for their out-of-band data.
        tx_invalid_oob: U64,
        /// Bytes sent.
        tx_bytes: U64,
        /// Unicast packets sent.
        tx_unicast_packets: U64,
        /// Bytes in them.
        tx_unicast_bytes: U64,
        /// Broadcast packets sent.
        tx_broadcast_packets: U64,
        /// Bytes in them.
        tx_broadcast_bytes: U64,
        /// Multicast packets sent.
        tx_multicast_packets: U64,
        /// Bytes in them.
        tx_multicast_bytes: U64,
        /// Sends dropped for their WQE.
        tx_gdma_errors: U64,
    }

    /// Asks for the physical port's counters.
    struct QueryPhyStats {
        /// 0.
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
    struct PhyStats {
        /// Which counters are valid.
        selection: U64,
        /// Packets dropped.
        drops: RxTx,
        /// Packets, by traffic class.
        packets: [RxTx; TRAFFIC_CLASSES],
        /// Bytes, by traffic class.
        bytes: [RxTx; TRAFFIC_CLASSES],
        /// Pause frames, by traffic class.
        pauses: [RxTx; TRAFFIC_CLASSES],
    }
}
