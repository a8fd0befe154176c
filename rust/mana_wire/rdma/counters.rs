// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA device's counters. They cover the whole function, never one port or queue pair.

use crate::{U32, U64};

/// Counters in [`PortCounters`].
pub const PORT_COUNTERS: usize = 34;
/// Counters in [`DeviceCounters`].
pub const DEVICE_COUNTERS: usize = 6;

requests! {
    QueryPortCounters => PortCounters: QUERY_PORT_COUNTERS, 1, 2, Rdma;
    QueryDeviceCounters => DeviceCounters: QUERY_DEVICE_COUNTERS, 1, 1, Rdma;
}

records! {
    /// Asks for the transport's counters.
    struct QueryPortCounters {
        /// The adapter's handle.
        adapter: U64,
    }

    /// The response to [`QueryPortCounters`]. The fields have the names that sysfs shows.
    struct PortCounters {
        /// Acknowledgements that did not come in time.
        requester_timeout: U64,
        /// Sequence-error NAKs received.
        requester_oos_nak: U64,
        /// Receiver-not-ready NAKs received.
        requester_rnr_nak: U64,
        /// Receiver-not-ready NAKs sent.
        responder_rnr_nak: U64,
        /// Requests that arrived out of sequence.
        responder_oos: U64,
        /// Requests that arrived again.
        responder_dup_request: U64,
        /// Acknowledgements that passed over a read.
        requester_implicit_nak: U64,
        /// Read responses out of sequence.
        requester_readresp_psn_mismatch: U64,
        /// Invalid-request NAKs received.
        nak_inv_req: U64,
        /// Access-error NAKs received.
        nak_access_error: U64,
        /// Operational-error NAKs received.
        nak_opp_error: U64,
        /// Invalid-read NAKs received.
        nak_inv_read: U64,
        /// Messages too long for their receive.
        responder_local_len_error: U64,
        /// Requests with a bad local key.
        requestor_local_prot_error: U64,
        /// Requests received with a bad remote key.
        responder_rem_access_error: U64,
        /// Receives that could not be used.
        responder_local_qp_error: U64,
        /// Malformed receives.
        responder_malformed_wqe: U64,
        /// Internal errors.
        general_hw_error: U64,
        /// Requests that ran out of receiver-not-ready retries.
        requester_rnr_nak_retries_exceeded: U64,
        /// Requests that ran out of retries.
        requester_retries_exceeded: U64,
        /// Errors that stopped a queue pair.
        total_fatal_error: U64,
        /// Congestion notifications received.
        received_cnps: U64,
        /// Queue pairs that were slowed.
        num_qps_congested: U64,
        /// Rate increases.
        rate_inc_events: U64,
        /// Queue pairs that regained their rate.
        num_qps_recovered: U64,
        /// The present rate.
        current_rate: U64,
        /// Duplicate requests received.
        dup_rx_requests: U64,
        /// Bytes sent.
        tx_bytes: U64,
        /// Bytes received.
        rx_bytes: U64,
        /// Sends received.
        rx_send_requests: U64,
        /// Writes received.
        rx_write_requests: U64,
        /// Reads received.
        rx_read_requests: U64,
        /// Packets sent.
        tx_packets: U64,
        /// Packets received.
        rx_packets: U64,
    }

    /// Asks for the congestion counters, if [`Features::device_counters`](super::Features).
    struct QueryDeviceCounters {
        /// The adapter's handle.
        adapter: U64,
    }

    /// The response to [`QueryDeviceCounters`]. The fields have the names that sysfs shows.
    struct DeviceCounters {
        /// Congestion notifications sent.
        sent_cnps: U32,
        /// Packets received with a congestion mark.
        received_ecns: U32, _ reserved: 4,
        /// Congestion notifications received.
        received_cnp_count: U32,
        /// Times a queue pair was slowed.
        qp_congested_events: U32,
        /// Times a queue pair regained its rate.
        qp_recovered_events: U32,
        /// Rate increases.
        rate_inc_events: U32, _ reserved2: 4,
    }
}

impl PortCounters {
    /// The counters in the order of the fields.
    #[inline]
    pub fn values(&self) -> [u64; PORT_COUNTERS] {
        let values: [U64; PORT_COUNTERS] = zerocopy::transmute!(*self);
        values.map(U64::get)
    }
}

impl DeviceCounters {
    /// The counters in the order of the fields.
    #[inline]
    pub fn values(&self) -> [u64; DEVICE_COUNTERS] {
        [
            self.sent_cnps,
            self.received_ecns,
            self.received_cnp_count,
            self.qp_congested_events,
            self.qp_recovered_events,
            self.rate_inc_events,
        ]
        .map(|value| value.get().into())
    }
}
