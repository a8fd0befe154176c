// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands for AHs, MRs, CQs, PDs, UARs and EQs.
//!
//! C header: `efa_admin_cmds_defs.h`.

use crate::{event::EventMask, page_list::PageList, Gid, U16, U32, U64};

bit_fields! {
    /// How an MR is translated.
    struct MrFlags(u8) {
        /// Log2 of the size of the listed pages.
        #[doc(alias = "EFA_ADMIN_REG_MR_CMD_PHYS_PAGE_SIZE_SHIFT_MASK")]
        page_shift, with_page_shift: u8 = 0..=5;
        /// The device may use PCIe relaxed ordering for the MR. No capability bit is needed. Linux
        /// 7.3 does not define this bit.
        relaxed_ordering, with_relaxed_ordering: bool = 6;
        /// The MR is physical and not translated; privileged clients only.
        #[doc(alias = "EFA_ADMIN_REG_MR_CMD_MEM_ADDR_PHY_MODE_EN_MASK")]
        physical, with_physical: bool = 7;
    }

    /// The access that an MR allows, besides local reads.
    struct Permissions(u8) {
        /// Receives and RDMA reads may write to the MR.
        #[doc(alias = "EFA_ADMIN_REG_MR_CMD_LOCAL_WRITE_ENABLE_MASK")]
        local_write, with_local_write: bool = 0;
        /// Peers may write to the MR.
        #[doc(alias = "EFA_ADMIN_REG_MR_CMD_REMOTE_WRITE_ENABLE_MASK")]
        remote_write, with_remote_write: bool = 1;
        /// Peers may read from the MR.
        #[doc(alias = "EFA_ADMIN_REG_MR_CMD_REMOTE_READ_ENABLE_MASK")]
        remote_read, with_remote_read: bool = 2;
    }

    /// The interconnect ids of [`RegMrResponse`] that are valid.
    struct InterconnectValidity(u8) {
        /// [`RegMrResponse::recv_interconnect`].
        #[doc(alias("EFA_ADMIN_REG_MR_RESP_RECV_IC_ID_MASK", "recv_ic_id_valid"))]
        recv, with_recv: bool = 0;
        /// [`RegMrResponse::rdma_read_interconnect`].
        #[doc(alias("EFA_ADMIN_REG_MR_RESP_RDMA_READ_IC_ID_MASK", "rdma_read_ic_id_valid"))]
        rdma_read, with_rdma_read: bool = 1;
        /// [`RegMrResponse::rdma_recv_interconnect`].
        #[doc(alias("EFA_ADMIN_REG_MR_RESP_RDMA_RECV_IC_ID_MASK", "rdma_recv_ic_id_valid"))]
        rdma_recv, with_rdma_recv: bool = 2;
    }

    /// Options of [`CreateCq`]. The low byte is `cq_caps_1` and the high byte is `cq_caps_2`.
    struct CqFlags(u16) {
        /// The CQ can be armed to post events to [`CreateCq::eqn`].
        #[doc(alias(
            "EFA_ADMIN_CREATE_CQ_CMD_INTERRUPT_MODE_ENABLED_MASK",
            "interrupt_mode_enabled"
        ))]
        interrupts, with_interrupts: bool = 5;
        /// The ring's address is virtual, within an MR.
        #[doc(alias = "EFA_ADMIN_CREATE_CQ_CMD_VIRT_MASK")]
        virtual_address, with_virtual_address: bool = 6;
        /// 32-bit words in an entry: 4 or 8. C computes it from `entry_size_in_bytes`.
        #[doc(alias = "EFA_ADMIN_CREATE_CQ_CMD_CQ_ENTRY_SIZE_WORDS_MASK")]
        entry_words, with_entry_words: u8 = 8..=12;
        /// Receives from unknown senders carry their GID. Needs 8-word entries.
        #[doc(alias("EFA_ADMIN_CREATE_CQ_CMD_SET_SRC_ADDR_MASK", "set_src_addr"))]
        source_gid, with_source_gid: bool = 13;
        /// Send completions carry 64-bit request ids.
        #[doc(alias("EFA_ADMIN_CREATE_CQ_CMD_SQ_COMP_64_BIT_REQ_ID_MASK", "sq_comp_64_bit_req_id"))]
        wide_request_ids, with_wide_request_ids: bool = 14;
    }

    /// Flags of [`CreateCqResponse`].
    struct CqResponseFlags(u32) {
        /// The CQ has a doorbell. Always so with [`CqFlags::interrupts`].
        #[doc(alias("EFA_ADMIN_CREATE_CQ_RESP_DB_VALID_MASK", "db_valid"))]
        doorbell_valid, with_doorbell_valid: bool = 0;
    }

    /// Options of [`CreateEq`].
    struct EqFlags(u8) {
        /// 32-bit words in an entry. C computes it from `entry_size_in_bytes`.
        #[doc(alias = "EFA_ADMIN_CREATE_EQ_CMD_ENTRY_SIZE_WORDS_MASK")]
        entry_words, with_entry_words: u8 = 0..=4;
    }
}

records! {
    /// Creates an address handle (AH). Newer devices allow one per PD and GID.
    #[doc(alias("efa_admin_create_ah_cmd", "efa_com_create_ah", "efa_com_create_ah_params"))]
    struct CreateAh {
        /// The destination GID.
        #[doc(alias = "dest_addr")]
        gid: Gid,
        /// The PD number.
        pd: U16,
        _ reserved: 2,
    }

    /// The response to [`CreateAh`].
    #[doc(alias("efa_admin_create_ah_resp", "efa_com_create_ah_result"))]
    struct CreateAhResponse {
        /// The AH number, which WQEs carry.
        ah: U16,
        _ reserved: 2,
    }

    /// Destroys an AH.
    #[doc(alias("efa_admin_destroy_ah_cmd", "efa_com_destroy_ah", "efa_com_destroy_ah_params"))]
    struct DestroyAh {
        /// The AH number.
        ah: U16,
        /// The PD number.
        pd: U16,
    }

    /// Registers a memory region (MR).
    #[doc(alias("efa_admin_reg_mr_cmd", "efa_com_register_mr", "efa_com_reg_mr_params"))]
    struct RegMr {
        /// The PD number.
        pd: U16,
        _ reserved0: 2,
        /// The page list. The entry's [`ControlData`](super::ControlData) gives its form.
        #[doc(alias = "pbl")]
        pages: PageList,
        /// Bytes in the MR.
        #[doc(alias("mr_length", "mr_length_in_bytes"))]
        length: U64,
        /// The page size and translation options.
        flags: MrFlags,
        /// The access that the MR allows.
        permissions: Permissions,
        _ reserved1: 2,
        /// The number of pages, or zero to let the device compute it.
        #[doc(alias = "page_num")]
        page_count: U32,
        /// The address that work requests use for the MR's first byte.
        iova: U64,
    }

    /// The response to [`RegMr`].
    #[doc(alias("efa_admin_reg_mr_resp", "efa_com_reg_mr_result"))]
    struct RegMrResponse {
        /// The local key, which is also the MR's handle in [`DeregMr`].
        #[doc(alias = "l_key")]
        lkey: U32,
        /// The remote key.
        #[doc(alias = "r_key")]
        rkey: U32,
        /// Which of the next three fields are valid. C keeps all four in
        /// `efa_com_mr_interconnect_info`.
        validity: InterconnectValidity,
        /// The interconnect that receives go through.
        #[doc(alias = "recv_ic_id")]
        recv_interconnect: u8,
        /// The interconnect that RDMA reads go through.
        #[doc(alias = "rdma_read_ic_id")]
        rdma_read_interconnect: u8,
        /// The interconnect that incoming RDMA writes go through.
        #[doc(alias = "rdma_recv_ic_id")]
        rdma_recv_interconnect: u8,
    }

    /// Deregisters an MR.
    #[doc(alias("efa_admin_dereg_mr_cmd", "efa_com_dereg_mr", "efa_com_dereg_mr_params"))]
    struct DeregMr {
        /// The MR's local key.
        #[doc(alias = "l_key")]
        lkey: U32,
    }

    /// Creates a CQ, which is `sub_cq_count` rings (sub-CQs) laid end to end.
    #[doc(alias("efa_admin_create_cq_cmd", "efa_com_create_cq", "efa_com_create_cq_params"))]
    struct CreateCq {
        /// The options and the CQE size.
        #[doc(alias("cq_caps_1", "cq_caps_2"))]
        flags: CqFlags,
        /// Entries in each ring; a power of two.
        sub_cq_depth: U16,
        /// The EQ that gets the CQ's events, with [`CqFlags::interrupts`].
        eqn: U16,
        _ reserved: 2,
        /// Address of the first ring.
        #[doc(alias = "cq_ba")]
        address: U64,
        /// Key of the rings, with [`CqFlags::virtual_address`].
        #[doc(alias = "l_key")]
        lkey: U32,
        /// Must equal [`QueueAttr1::sub_cqs_per_cq`](crate::feature::QueueAttr1::sub_cqs_per_cq).
        #[doc(alias = "num_sub_cqs")]
        sub_cq_count: U16,
        /// The UAR that gets the CQ's doorbell.
        uar: U16,
    }

    /// The response to [`CreateCq`].
    #[doc(alias("efa_admin_create_cq_resp", "efa_com_create_cq_result"))]
    struct CreateCqResponse {
        /// The CQ number, which commands and EQ entries carry.
        #[doc(alias = "cq_idx")]
        cq: U16,
        /// Entries in each ring.
        #[doc(alias("sub_cq_actual_depth", "actual_depth"))]
        sub_cq_depth: U16,
        /// Offset of the CQ's doorbell in the doorbell BAR.
        #[doc(alias = "db_offset")]
        doorbell_offset: U32,
        /// Whether the CQ has a doorbell.
        flags: CqResponseFlags,
    }

    /// Destroys a CQ.
    #[doc(alias("efa_admin_destroy_cq_cmd", "efa_com_destroy_cq", "efa_com_destroy_cq_params"))]
    struct DestroyCq {
        /// The CQ number.
        #[doc(alias = "cq_idx")]
        cq: U16,
        _ reserved: 2,
    }

    /// Allocates a protection domain (PD).
    #[doc(alias = "efa_com_alloc_pd")]
    struct AllocPd {}

    /// The response to [`AllocPd`].
    #[doc(alias("efa_admin_alloc_pd_resp", "efa_com_alloc_pd_result"))]
    struct AllocPdResponse {
        /// The PD number.
        #[doc(alias = "pdn")]
        pd: U16,
        _ reserved: 2,
    }

    /// Frees a PD.
    #[doc(alias("efa_admin_dealloc_pd_cmd", "efa_com_dealloc_pd", "efa_com_dealloc_pd_params"))]
    struct DeallocPd {
        /// The PD number.
        #[doc(alias = "pdn")]
        pd: U16,
        _ reserved: 2,
    }

    /// Allocates a user access region (UAR): the doorbell pages of one user context.
    #[doc(alias = "efa_com_alloc_uar")]
    struct AllocUar {}

    /// The response to [`AllocUar`].
    #[doc(alias("efa_admin_alloc_uar_resp", "efa_com_alloc_uar_result"))]
    struct AllocUarResponse {
        /// The UAR number.
        #[doc(alias = "uarn")]
        uar: U16,
        _ reserved: 2,
    }

    /// Frees a UAR.
    #[doc(alias("efa_admin_dealloc_uar_cmd", "efa_com_dealloc_uar", "efa_com_dealloc_uar_params"))]
    struct DeallocUar {
        /// The UAR number.
        #[doc(alias = "uarn")]
        uar: U16,
        _ reserved: 2,
    }

    /// Creates an event queue (EQ), a ring of [`EqEntry`](crate::event::EqEntry).
    #[doc(alias("efa_admin_create_eq_cmd", "efa_com_create_eq", "efa_com_create_eq_params"))]
    struct CreateEq {
        /// Entries in the ring; a power of two.
        depth: U16,
        /// The MSI-X vector that the EQ raises.
        #[doc(alias = "msix_vec")]
        vector: u8,
        /// The entry size.
        #[doc(alias = "caps")]
        flags: EqFlags,
        /// DMA address of the ring.
        #[doc(alias = "ba")]
        address: U64,
        /// The event types to report.
        #[doc(alias = "event_bitmask")]
        events: EventMask,
        _ reserved: 4,
    }

    /// The response to [`CreateEq`].
    #[doc(alias("efa_admin_create_eq_resp", "efa_com_create_eq_result"))]
    struct CreateEqResponse {
        /// The EQ number.
        eqn: U16,
        _ reserved: 2,
    }

    /// Destroys an EQ.
    #[doc(alias("efa_admin_destroy_eq_cmd", "efa_com_destroy_eq", "efa_com_destroy_eq_params"))]
    struct DestroyEq {
        /// The EQ number.
        eqn: U16,
        _ reserved: 2,
    }
}
