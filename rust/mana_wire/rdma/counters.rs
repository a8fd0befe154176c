// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA device's counters. They cover the whole PCI function, never one port or QP.
//!
//! C headers:
//! [`drivers/infiniband/hw/mana/mana_ib.h`](srctree/drivers/infiniband/hw/mana/mana_ib.h),
//! [`drivers/infiniband/hw/mana/counters.h`](srctree/drivers/infiniband/hw/mana/counters.h)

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
    #[doc(alias = "mana_rnic_query_vf_cntrs_req")]
    struct QueryPortCounters {
        /// The adapter's handle.
        adapter: U64,
    }

    /// The response to [`QueryPortCounters`]. The fields have the names that sysfs shows.
    #[doc(alias("mana_rnic_query_vf_cntrs_resp", "mana_ib_port_counters"))]
    struct PortCounters {
        /// Acknowledgements that did not come in time.
        #[doc(alias = "MANA_IB_REQUESTER_TIMEOUT")]
        requester_timeout: U64,
        /// Sequence-error NAKs received.
        #[doc(alias = "MANA_IB_REQUESTER_OOS_NAK")]
        requester_oos_nak: U64,
        /// Receiver-not-ready NAKs received.
        #[doc(alias = "MANA_IB_REQUESTER_RNR_NAK")]
        requester_rnr_nak: U64,
        /// Receiver-not-ready NAKs sent.
        #[doc(alias = "MANA_IB_RESPONDER_RNR_NAK")]
        responder_rnr_nak: U64,
        /// Requests that arrived out of sequence.
        #[doc(alias = "MANA_IB_RESPONDER_OOS")]
        responder_oos: U64,
        /// Requests that arrived again.
        #[doc(alias = "MANA_IB_RESPONDER_DUP_REQUEST")]
        responder_dup_request: U64,
        /// Acknowledgements that passed over a read.
        #[doc(alias = "MANA_IB_REQUESTER_IMPLICIT_NAK")]
        requester_implicit_nak: U64,
        /// Read responses out of sequence.
        #[doc(alias = "MANA_IB_REQUESTER_READRESP_PSN_MISMATCH")]
        requester_readresp_psn_mismatch: U64,
        /// Invalid-request NAKs received.
        #[doc(alias = "MANA_IB_NAK_INV_REQ")]
        nak_inv_req: U64,
        /// Access-error NAKs received.
        #[doc(alias("nak_access_err", "MANA_IB_NAK_ACCESS_ERR"))]
        nak_access_error: U64,
        /// Operational-error NAKs received.
        #[doc(alias("nak_opp_err", "MANA_IB_NAK_OPP_ERR"))]
        nak_opp_error: U64,
        /// Invalid-read NAKs received.
        #[doc(alias = "MANA_IB_NAK_INV_READ")]
        nak_inv_read: U64,
        /// Messages too long for their receive.
        #[doc(alias = "responder_local_len_err")]
        #[doc(alias = "MANA_IB_RESPONDER_LOCAL_LEN_ERR")]
        responder_local_len_error: U64,
        /// Requests with a bad local key.
        #[doc(alias = "requestor_local_prot_err")]
        #[doc(alias = "MANA_IB_REQUESTOR_LOCAL_PROT_ERR")]
        requestor_local_prot_error: U64,
        /// Requests received with a bad remote key.
        #[doc(alias = "responder_rem_access_err")]
        #[doc(alias = "MANA_IB_RESPONDER_REM_ACCESS_ERR")]
        responder_rem_access_error: U64,
        /// Receives that could not be used.
        #[doc(alias = "responder_local_qp_err")]
        #[doc(alias = "MANA_IB_RESPONDER_LOCAL_QP_ERR")]
        responder_local_qp_error: U64,
        /// Malformed receives.
        #[doc(alias = "MANA_IB_RESPONDER_MALFORMED_WQE")]
        responder_malformed_wqe: U64,
        /// Internal errors.
        #[doc(alias("general_hw_err", "MANA_IB_GENERAL_HW_ERR"))]
        general_hw_error: U64,
        /// Requests that ran out of receiver-not-ready retries.
        #[doc(alias = "MANA_IB_REQUESTER_RNR_NAK_RETRIES_EXCEEDED")]
        requester_rnr_nak_retries_exceeded: U64,
        /// Requests that ran out of retries.
        #[doc(alias = "MANA_IB_REQUESTER_RETRIES_EXCEEDED")]
        requester_retries_exceeded: U64,
        /// Errors that stopped a QP.
        #[doc(alias("total_fatal_err", "MANA_IB_TOTAL_FATAL_ERR"))]
        total_fatal_error: U64,
        /// Congestion notifications received.
        #[doc(alias = "MANA_IB_RECEIVED_CNPS")]
        received_cnps: U64,
        /// QPs that were slowed.
        #[doc(alias = "MANA_IB_NUM_QPS_CONGESTED")]
        num_qps_congested: U64,
        /// Rate increases.
        #[doc(alias = "MANA_IB_RATE_INC_EVENTS")]
        rate_inc_events: U64,
        /// QPs that regained their rate.
        #[doc(alias = "MANA_IB_NUM_QPS_RECOVERED")]
        num_qps_recovered: U64,
        /// The present rate.
        #[doc(alias = "MANA_IB_CURRENT_RATE")]
        current_rate: U64,
        /// Duplicate requests received.
        #[doc(alias("dup_rx_req", "MANA_IB_DUP_RX_REQ"))]
        dup_rx_requests: U64,
        /// Bytes sent.
        #[doc(alias = "MANA_IB_TX_BYTES")]
        tx_bytes: U64,
        /// Bytes received.
        #[doc(alias = "MANA_IB_RX_BYTES")]
        rx_bytes: U64,
        /// Sends received.
        #[doc(alias("rx_send_req", "MANA_IB_RX_SEND_REQ"))]
        rx_send_requests: U64,
        /// Writes received.
        #[doc(alias("rx_write_req", "MANA_IB_RX_WRITE_REQ"))]
        rx_write_requests: U64,
        /// Reads received.
        #[doc(alias("rx_read_req", "MANA_IB_RX_READ_REQ"))]
        rx_read_requests: U64,
        /// Packets sent.
        #[doc(alias("tx_pkt", "MANA_IB_TX_PKT"))]
        tx_packets: U64,
        /// Packets received.
        #[doc(alias("rx_pkt", "MANA_IB_RX_PKT"))]
        rx_packets: U64,
    }

    /// Asks for the congestion counters, if [`Features::device_counters`](super::Features).
    #[doc(alias = "mana_rnic_query_device_cntrs_req")]
    struct QueryDeviceCounters {
        /// The adapter's handle.
        adapter: U64,
    }

    /// The response to [`QueryDeviceCounters`]. The fields have the names that sysfs shows.
    #[doc(alias = "mana_rnic_query_device_cntrs_resp")]
    #[doc(alias = "mana_ib_device_counters")]
    struct DeviceCounters {
        /// Congestion notifications sent.
        #[doc(alias = "MANA_IB_SENT_CNPS")]
        sent_cnps: U32,
        /// Packets received with a congestion mark.
        #[doc(alias = "MANA_IB_RECEIVED_ECNS")]
        received_ecns: U32, _ reserved: 4,
        /// Congestion notifications received.
        #[doc(alias = "MANA_IB_RECEIVED_CNP_COUNT")]
        received_cnp_count: U32,
        /// Times a QP was slowed.
        #[doc(alias = "MANA_IB_QP_CONGESTED_EVENTS")]
        qp_congested_events: U32,
        /// Times a QP regained its rate.
        #[doc(alias = "MANA_IB_QP_RECOVERED_EVENTS")]
        qp_recovered_events: U32,
        /// Rate increases.
        #[doc(alias = "MANA_IB_DEV_RATE_INC_EVENTS")]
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
