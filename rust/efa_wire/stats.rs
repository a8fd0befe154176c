// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device's traffic counters.
//!
//! C header: `efa_admin_cmds_defs.h`.

use crate::{admin::ControlBuffer, Wire, U16, U64};

/// One set of counters.
///
/// Read it by sending [`GetStats::of`] and calling
/// [`Payload::parse`](crate::admin::Payload::parse) on the response.
pub trait Stats: Wire {
    /// Identifies the set on the wire.
    const TYPE: StatsType;
}

codes! {
    /// Identifies a set of counters.
    #[doc(alias = "efa_admin_get_stats_type")]
    enum StatsType(u8) {
        /// [`BasicStats`].
        #[doc(alias = "EFA_ADMIN_GET_STATS_TYPE_BASIC")]
        BASIC = 0,
        /// [`MessageStats`].
        #[doc(alias = "EFA_ADMIN_GET_STATS_TYPE_MESSAGES")]
        MESSAGES = 1,
        /// [`RdmaReadStats`].
        #[doc(alias = "EFA_ADMIN_GET_STATS_TYPE_RDMA_READ")]
        RDMA_READ = 2,
        /// [`RdmaWriteStats`].
        #[doc(alias = "EFA_ADMIN_GET_STATS_TYPE_RDMA_WRITE")]
        RDMA_WRITE = 3,
        /// [`NetworkStats`].
        #[doc(alias = "EFA_ADMIN_GET_STATS_TYPE_NETWORK")]
        NETWORK = 4,
    }

    /// The traffic that counters cover.
    #[doc(alias = "efa_admin_get_stats_scope")]
    enum StatsScope(u8) {
        /// The whole port.
        #[doc(alias = "EFA_ADMIN_GET_STATS_SCOPE_ALL")]
        ALL = 0,
        /// One queue. No public source says how the command identifies the queue.
        #[doc(alias = "EFA_ADMIN_GET_STATS_SCOPE_QUEUE")]
        QUEUE = 1,
    }
}

records! {
    /// Reads a set of counters.
    #[doc(alias("efa_admin_aq_get_stats_cmd", "efa_com_get_stats", "efa_com_get_stats_params"))]
    struct GetStats {
        /// Room for a response that does not fit in the completion; unused.
        #[doc(alias = "control_buffer")]
        buffer: ControlBuffer,
        /// The set of counters.
        #[doc(alias = "type")]
        stats_type: StatsType,
        /// The traffic to cover.
        scope: StatsScope,
        /// The queue, for [`StatsScope::QUEUE`].
        scope_modifier: U16,
    }

    /// Packets of every kind.
    #[doc(alias("efa_admin_basic_stats", "efa_com_basic_stats", "basic_stats"))]
    struct BasicStats {
        /// Bytes sent.
        tx_bytes: U64,
        /// Packets sent.
        tx_pkts: U64,
        /// Bytes received.
        rx_bytes: U64,
        /// Packets received.
        rx_pkts: U64,
        /// Packets received and dropped.
        rx_drops: U64,
        /// Packets received with the wrong Q_Key.
        #[doc(alias = "qkey_viol")]
        qkey_violations: U64,
    }

    /// Sends and receives.
    #[doc(alias("efa_admin_messages_stats", "efa_com_messages_stats", "messages_stats"))]
    struct MessageStats {
        /// Bytes sent.
        send_bytes: U64,
        /// Send requests completed.
        send_wrs: U64,
        /// Bytes received.
        recv_bytes: U64,
        /// Receive requests completed.
        recv_wrs: U64,
    }

    /// RDMA reads.
    #[doc(alias("efa_admin_rdma_read_stats", "efa_com_rdma_read_stats", "rdma_read_stats"))]
    struct RdmaReadStats {
        /// Requests completed.
        #[doc(alias = "read_wrs")]
        wrs: U64,
        /// Bytes read from peers.
        #[doc(alias = "read_bytes")]
        bytes: U64,
        /// Requests that failed.
        #[doc(alias = "read_wr_err")]
        wr_errors: U64,
        /// Bytes that peers read.
        #[doc(alias = "read_resp_bytes")]
        response_bytes: U64,
    }

    /// RDMA writes.
    #[doc(alias("efa_admin_rdma_write_stats", "efa_com_rdma_write_stats", "rdma_write_stats"))]
    struct RdmaWriteStats {
        /// Requests completed.
        #[doc(alias = "write_wrs")]
        wrs: U64,
        /// Bytes written to peers.
        #[doc(alias = "write_bytes")]
        bytes: U64,
        /// Requests that failed.
        #[doc(alias = "write_wr_err")]
        wr_errors: U64,
        /// Bytes that peers wrote.
        #[doc(alias = "write_recv_bytes")]
        recv_bytes: U64,
    }

    /// Retransmissions and unresponsive peers.
    #[doc(alias("efa_admin_network_stats", "efa_com_network_stats", "network_stats"))]
    struct NetworkStats {
        /// Bytes sent again.
        retrans_bytes: U64,
        /// Packets sent again.
        retrans_pkts: U64,
        /// Times that an acknowledgement was late.
        retrans_timeout_events: U64,
        /// Times that a peer stopped answering.
        unresponsive_remote_events: U64,
        /// Times that a connection was slowed.
        impaired_remote_conn_events: U64,
    }
}

impl GetStats {
    /// The command that reads `S` for the whole port.
    pub fn of<S: Stats>() -> Self {
        Self {
            stats_type: S::TYPE,
            ..Default::default()
        }
    }

    /// The command that reads `S` for the QP numbered `qp_num`.
    ///
    /// The field has 16 bits, so it is assumed to take the QP number and not the 32-bit handle.
    pub fn of_queue<S: Stats>(qp_num: u16) -> Self {
        Self {
            scope: StatsScope::QUEUE,
            scope_modifier: qp_num.into(),
            ..Self::of::<S>()
        }
    }
}

macro_rules! stats {
    ($($type:ident: $stats:ty;)*) => {$(
        impl Stats for $stats {
            const TYPE: StatsType = StatsType::$type;
        }
    )*};
}

stats! {
    BASIC: BasicStats;
    MESSAGES: MessageStats;
    RDMA_READ: RdmaReadStats;
    RDMA_WRITE: RdmaWriteStats;
    NETWORK: NetworkStats;
}
