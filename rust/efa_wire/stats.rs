// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device's traffic counters.

use crate::{admin::ControlBuffer, Wire, U16, U64};

/// One set of counters.
///
/// Read it by sending [`GetStats::of`] and calling
/// [`Payload::parse`](crate::admin::Payload::parse) on the reply.
pub trait Stats: Wire {
    /// Identifies the set on the wire.
    const TYPE: StatsType;
}

codes! {
    /// Identifies a set of counters.
    enum StatsType(u8) {
        /// [`BasicStats`].
        BASIC = 0,
        /// [`MessageStats`].
        MESSAGES = 1,
        /// [`RdmaReadStats`].
        RDMA_READ = 2,
        /// [`RdmaWriteStats`].
        RDMA_WRITE = 3,
        /// [`NetworkStats`].
        NETWORK = 4,
    }

    /// The traffic that counters cover.
    enum StatsScope(u8) {
        /// The whole port.
        ALL = 0,
        /// One queue. No public source says how it is named.
        QUEUE = 1,
    }
}

records! {
    /// Reads a set of counters.
    struct GetStats {
        /// Room for a reply that does not fit in the completion; unused.
        buffer: ControlBuffer,
        /// The set.
        stats_type: StatsType,
        /// The traffic to cover.
        scope: StatsScope,
        /// The queue, for [`StatsScope::QUEUE`].
        scope_modifier: U16,
    }

    /// Packets of every kind.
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
        qkey_violations: U64,
    }

    /// Sends and receives.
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
    struct RdmaReadStats {
        /// Requests completed.
        wrs: U64,
        /// Bytes read from peers.
        bytes: U64,
        /// Requests that failed.
        wr_errors: U64,
        /// Bytes that peers read.
        response_bytes: U64,
    }

    /// RDMA writes.
    struct RdmaWriteStats {
        /// Requests completed.
        wrs: U64,
        /// Bytes written to peers.
        bytes: U64,
        /// Requests that failed.
        wr_errors: U64,
        /// Bytes that peers wrote.
        recv_bytes: U64,
    }

    /// Trouble on the fabric.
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
    /// That a QP is named by its number is inferred from the width of the field.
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
