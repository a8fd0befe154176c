// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The hardware channel (HWC), which carries requests: its events, sends and completions.
//!
//! C header: [`include/net/mana/hw_channel.h`](srctree/include/net/mana/hw_channel.h)
//!
//! After [`Kind::ESTABLISH`](crate::mailbox::Kind::ESTABLISH) the device posts to the HWC's EQ:
//! [`InitIds`], one [`InitData`] for each parameter, and `HWC_INIT_DONE`. From then on each request
//! is a WQE on the SQ, and each response consumes a WQE of the RQ. A response that finds the RQ
//! empty is lost.

use crate::{Reserved, U32};

/// Bytes in the largest request or response.
#[doc(alias = "HW_CHANNEL_MAX_REQUEST_SIZE")]
#[doc(alias = "HW_CHANNEL_MAX_RESPONSE_SIZE")]
pub const MAX_MESSAGE_SIZE: usize = 4096;
/// Bytes in each of the HWC's four rings.
pub const RING_SIZE: usize = crate::PAGE_SIZE;
/// How long a response may take unless the device says otherwise.
#[doc(alias = "HW_CHANNEL_WAIT_RESOURCE_TIMEOUT_MS")]
pub const DEFAULT_TIMEOUT_MS: u32 = 30_000;

codes! {
    /// The parameter that an [`InitData`] gives.
    enum InitKey(u8) {
        /// The CQ's id.
        #[doc(alias = "HWC_INIT_DATA_CQID")]
        CQ_ID = 1,
        /// The RQ's id.
        #[doc(alias = "HWC_INIT_DATA_RQID")]
        RQ_ID = 2,
        /// The SQ's id.
        #[doc(alias = "HWC_INIT_DATA_SQID")]
        SQ_ID = 3,
        /// Requests that may be outstanding.
        #[doc(alias = "HWC_INIT_DATA_QUEUE_DEPTH")]
        QUEUE_DEPTH = 4,
        /// Bytes in the largest request.
        #[doc(alias = "HWC_INIT_DATA_MAX_REQUEST")]
        MAX_REQUEST = 5,
        /// Bytes in the largest response.
        #[doc(alias = "HWC_INIT_DATA_MAX_RESPONSE")]
        MAX_RESPONSE = 6,
        /// All CQ ids of the PCI function are below this.
        #[doc(alias = "HWC_INIT_DATA_MAX_NUM_CQS")]
        MAX_CQS = 7,
        /// The HWC's PD.
        #[doc(alias = "HWC_INIT_DATA_PDID")]
        PD = 8,
        /// The memory key for the HWC's SGEs, which hold DMA addresses.
        #[doc(alias = "HWC_INIT_DATA_GPA_MKEY")]
        MEMORY_KEY = 9,
        /// For a physical function: [`Destination::rq`].
        #[doc(alias = "HWC_INIT_DATA_PF_DEST_RQ_ID")]
        PF_DESTINATION_RQ = 10,
        /// For a physical function: [`Destination::cq`].
        #[doc(alias = "HWC_INIT_DATA_PF_DEST_CQ_ID")]
        PF_DESTINATION_CQ = 11,
    }

    /// What a [`Reconfig`] changes.
    enum ReconfigKind(u8) {
        /// The value is the new timeout in milliseconds.
        #[doc(alias = "HWC_DATA_CFG_HWC_TIMEOUT")]
        TIMEOUT = 1,
        /// All ports have a carrier.
        #[doc(alias = "HWC_DATA_HW_LINK_CONNECT")]
        LINK_UP = 2,
        /// No port has a carrier.
        #[doc(alias = "HWC_DATA_HW_LINK_DISCONNECT")]
        LINK_DOWN = 3,
    }

    /// The type of a [`Service`] event.
    #[doc(alias = "gdma_service_type")]
    enum ServiceKind(u8) {
        /// The RDMA device is about to go away.
        #[doc(alias = "GDMA_SERVICE_TYPE_RDMA_SUSPEND")]
        RDMA_SUSPEND = 1,
        /// The RDMA device is back.
        #[doc(alias = "GDMA_SERVICE_TYPE_RDMA_RESUME")]
        RDMA_RESUME = 2,
    }
}

bit_fields! {
    /// The data of an `HWC_INIT_IDS` event.
    #[doc(alias = "hwc_init_eq_id_db")]
    struct InitIds(u32) {
        /// The EQ's id.
        eq_id, with_eq_id: u16 = 0..=15;
        /// The HWC's doorbell page.
        doorbell, with_doorbell: u16 = 16..=31;
    }

    /// The data of an `HWC_INIT_DATA` event.
    #[doc(alias = "hwc_init_type_data")]
    struct InitData(u32) {
        /// The parameter's value.
        value, with_value: u32 = 0..=23;
        /// The parameter.
        #[doc(alias = "type")]
        key, with_key: InitKey = 24..=31;
    }

    /// The data of a `RECONFIG` event, which changes a setting.
    #[doc(alias = "hwc_init_type_data")]
    struct Reconfig(u32) {
        /// The new value, if the setting has one.
        value, with_value: u32 = 0..=23;
        /// The setting.
        #[doc(alias = "type")]
        kind, with_kind: ReconfigKind = 24..=31;
    }

    /// The data of a `SERVICE` event.
    #[doc(alias = "hwc_init_soc_service_type")]
    struct Service(u32) {
        /// Not used by any known kind.
        value, with_value: u32 = 0..=27;
        /// What happens.
        #[doc(alias = "type")]
        kind, with_kind: ServiceKind = 28..=31;
    }

    /// Where a request goes. All zeros from a virtual function.
    struct Destination(u64) {
        /// The RQ.
        #[doc(alias("vrq_id", "pf_dest_vrq_id"))]
        rq, with_rq: u32 = 0..=23;
        /// The function.
        #[doc(alias = "dest_vfid")]
        function, with_function: u8 = 24..=31;
        /// The CQ.
        #[doc(alias("vrcq_id", "pf_dest_vrcq_id"))]
        cq, with_cq: u32 = 32..=55;
    }

    /// Where a request comes from.
    struct Source(u64) {
        /// The HWC's CQ.
        #[doc(alias = "vscq_id")]
        cq, with_cq: u32 = 0..=23;
        /// Deliver to the sender.
        loopback, with_loopback: bool = 24;
        /// Override segmentation.
        #[doc(alias = "lso_override")]
        segmentation_override, with_segmentation_override: bool = 25;
        /// Deliver to the physical function.
        #[doc(alias = "dest_pf")]
        to_pf, with_to_pf: bool = 26;
        /// The HWC's SQ.
        #[doc(alias = "vsq_id")]
        sq, with_sq: u32 = 32..=55;
    }

    /// The first word of a [`Completion`].
    struct CompletionStatus(u32) {
        /// The kind of completion.
        #[doc(alias = "type")]
        kind, with_kind: u8 = 0..=5;
        /// The buffer holds the end of a message.
        #[doc(alias = "eom")]
        end_of_message, with_end_of_message: bool = 6;
        /// The buffer holds the start of a message.
        #[doc(alias = "som")]
        start_of_message, with_start_of_message: bool = 7;
        /// 0 for success.
        #[doc(alias = "vendor_err")]
        vendor_error, with_vendor_error: u8 = 8..=15;
    }
}

records! {
    /// The out-of-band data of a request.
    #[doc(alias = "hwc_tx_oob")]
    struct SendOob {
        /// Must be zero.
        reserved: Reserved<8>,
        /// The receiver.
        destination: Destination,
        /// The sender.
        source: Source,
    }

    /// The completion of a send or a receive.
    #[doc(alias = "hwc_rx_oob")]
    struct Completion {
        /// The completion's type and status.
        status: CompletionStatus,
        /// The sender's queue and function.
        #[doc(alias("src_virt_wq", "src_vfid"))]
        sender: U32, _ reserved: 4,
        /// The byte offset of the WQE, to be wrapped to the ring.
        #[doc(alias = "wqe_addr_low")]
        wqe_offset: U32,
        /// The high half of the WQE's address, if `wqe_offset` is the low half.
        #[doc(alias = "wqe_addr_high")]
        wqe_address_high: U32,
        /// The sender's segment size.
        #[doc(alias = "client_data_unit")]
        segment_size: U32,
        /// Bytes received.
        #[doc(alias = "tx_oob_data_size")]
        length: U32,
        /// Where in the message this buffer starts.
        chunk_offset: U32,
    }
}

impl SendOob {
    /// The out-of-band data of every request of a virtual function. A physical function must also
    /// set `destination`.
    #[inline]
    pub fn new(sq: u32, cq: u32) -> Self {
        Self {
            source: Source::default().with_sq(sq).with_cq(cq),
            ..Self::default()
        }
    }
}
