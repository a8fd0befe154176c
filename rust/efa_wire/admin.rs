// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The admin queue: commands, their responses, and how both are framed.
//!
//! C headers: `efa_admin_cmds_defs.h` and `efa_admin_defs.h`.
//!
//! A response type here is only the payload. The `acq_common_desc` that starts each response struct
//! in C is the start of [`Completion`].

mod commands;
mod event_counter;
mod frame;
mod qp;

pub use commands::*;
pub use event_counter::*;
pub use frame::*;
pub use qp::*;

use crate::{feature, stats, Wire, U32, U64};

/// The payload of an admin command. It is at most [`MAX_COMMAND_PAYLOAD`] bytes.
pub trait Command: Wire {
    /// Identifies the command on the wire.
    const OPCODE: Opcode;

    /// The payload of a successful completion.
    type Response: Wire;
}

codes! {
    /// Identifies an admin command.
    ///
    /// `EFA_ADMIN_ALLOC_MR` (`efa_admin_alloc_mr_cmd`) and `EFA_ADMIN_SERVICE`
    /// (`efa_admin_service_cmd`) are left out, as neither driver sends them. `Display` gives the
    /// command's name, as `efa_com_cmd_str` does in C.
    #[doc(alias = "efa_admin_aq_opcode")]
    enum Opcode(u8) {
        /// [`CreateQp`].
        #[doc(alias = "EFA_ADMIN_CREATE_QP")]
        CREATE_QP = 1,
        /// [`ModifyQp`].
        #[doc(alias = "EFA_ADMIN_MODIFY_QP")]
        MODIFY_QP = 2,
        /// [`QueryQp`].
        #[doc(alias = "EFA_ADMIN_QUERY_QP")]
        QUERY_QP = 3,
        /// [`DestroyQp`].
        #[doc(alias = "EFA_ADMIN_DESTROY_QP")]
        DESTROY_QP = 4,
        /// [`CreateAh`].
        #[doc(alias = "EFA_ADMIN_CREATE_AH")]
        CREATE_AH = 5,
        /// [`DestroyAh`].
        #[doc(alias = "EFA_ADMIN_DESTROY_AH")]
        DESTROY_AH = 6,
        /// [`RegMr`].
        #[doc(alias = "EFA_ADMIN_REG_MR")]
        REG_MR = 7,
        /// [`DeregMr`].
        #[doc(alias = "EFA_ADMIN_DEREG_MR")]
        DEREG_MR = 8,
        /// [`CreateCq`].
        #[doc(alias = "EFA_ADMIN_CREATE_CQ")]
        CREATE_CQ = 9,
        /// [`DestroyCq`].
        #[doc(alias = "EFA_ADMIN_DESTROY_CQ")]
        DESTROY_CQ = 10,
        /// [`feature::GetFeature`].
        #[doc(alias = "EFA_ADMIN_GET_FEATURE")]
        GET_FEATURE = 11,
        /// [`feature::SetFeature`].
        #[doc(alias = "EFA_ADMIN_SET_FEATURE")]
        SET_FEATURE = 12,
        /// [`stats::GetStats`].
        #[doc(alias = "EFA_ADMIN_GET_STATS")]
        GET_STATS = 13,
        /// [`AllocPd`].
        #[doc(alias = "EFA_ADMIN_ALLOC_PD")]
        ALLOC_PD = 14,
        /// [`DeallocPd`].
        #[doc(alias = "EFA_ADMIN_DEALLOC_PD")]
        DEALLOC_PD = 15,
        /// [`AllocUar`].
        #[doc(alias = "EFA_ADMIN_ALLOC_UAR")]
        ALLOC_UAR = 16,
        /// [`DeallocUar`].
        #[doc(alias = "EFA_ADMIN_DEALLOC_UAR")]
        DEALLOC_UAR = 17,
        /// [`CreateEq`].
        #[doc(alias = "EFA_ADMIN_CREATE_EQ")]
        CREATE_EQ = 18,
        /// [`DestroyEq`].
        #[doc(alias = "EFA_ADMIN_DESTROY_EQ")]
        DESTROY_EQ = 19,
        /// [`CreateEventCounter`].
        #[doc(alias = "EFA_ADMIN_CREATE_EVENT_COUNTER")]
        CREATE_EVENT_COUNTER = 25,
        /// [`DestroyEventCounter`].
        #[doc(alias = "EFA_ADMIN_DESTROY_EVENT_COUNTER")]
        DESTROY_EVENT_COUNTER = 26,
        /// [`AttachEventCounter`].
        #[doc(alias = "EFA_ADMIN_ATTACH_EVENT_COUNTER")]
        ATTACH_EVENT_COUNTER = 27,
        /// [`ModifyEventCounter`].
        #[doc(alias = "EFA_ADMIN_MODIFY_EVENT_COUNTER")]
        MODIFY_EVENT_COUNTER = 28,
        /// [`DetachEventCounter`].
        #[doc(alias = "EFA_ADMIN_DETACH_EVENT_COUNTER")]
        DETACH_EVENT_COUNTER = 29,
    }

    /// How an admin command ended.
    #[doc(alias = "efa_admin_aq_completion_status")]
    enum Status(u8) {
        /// The command was carried out.
        #[doc(alias = "EFA_ADMIN_SUCCESS")]
        SUCCESS = 0,
        /// The device is out of some resource.
        #[doc(alias = "EFA_ADMIN_RESOURCE_ALLOCATION_FAILURE")]
        RESOURCE_ALLOCATION_FAILURE = 1,
        /// There is no such command.
        #[doc(alias = "EFA_ADMIN_BAD_OPCODE")]
        BAD_OPCODE = 2,
        /// This device lacks the command.
        #[doc(alias = "EFA_ADMIN_UNSUPPORTED_OPCODE")]
        UNSUPPORTED_OPCODE = 3,
        /// The entry is not well formed.
        #[doc(alias = "EFA_ADMIN_MALFORMED_REQUEST")]
        MALFORMED_REQUEST = 4,
        /// A field has a value that is not allowed.
        #[doc(alias = "EFA_ADMIN_ILLEGAL_PARAMETER")]
        ILLEGAL_PARAMETER = 5,
        /// The command failed for no stated reason.
        #[doc(alias = "EFA_ADMIN_UNKNOWN_ERROR")]
        UNKNOWN_ERROR = 6,
        /// The object is in use.
        #[doc(alias = "EFA_ADMIN_RESOURCE_BUSY")]
        RESOURCE_BUSY = 7,
    }
}

records! {
    /// Points to data that does not fit in a command.
    #[doc(alias("efa_admin_ctrl_buff_info", "efa_com_ctrl_buff_info"))]
    struct ControlBuffer {
        /// Bytes in the buffer.
        length: U32,
        /// DMA address of the buffer.
        #[doc(alias("efa_common_mem_addr", "mem_addr_low", "mem_addr_high", "efa_com_mem_addr"))]
        address: U64,
    }

    /// The response of a command that returns nothing.
    #[doc(alias(
        "efa_admin_modify_qp_resp",
        "efa_admin_destroy_qp_resp",
        "efa_admin_destroy_ah_resp",
        "efa_admin_dereg_mr_resp",
        "efa_admin_destroy_cq_resp",
        "efa_admin_set_feature_resp",
        "efa_admin_dealloc_pd_resp",
        "efa_admin_dealloc_uar_resp",
        "efa_admin_destroy_eq_resp",
        "efa_admin_destroy_event_counter_resp",
        "efa_admin_attach_detach_event_counter_resp",
        "efa_admin_modify_event_counter_resp"
    ))]
    struct Empty {}
}

macro_rules! commands {
    ($($opcode:ident: $command:ty => $response:ty;)*) => {$(
        impl Command for $command {
            const OPCODE: Opcode = Opcode::$opcode;
            type Response = $response;
        }
    )*};
}

commands! {
    CREATE_QP: CreateQp => CreateQpResponse;
    MODIFY_QP: ModifyQp => Empty;
    QUERY_QP: QueryQp => QueryQpResponse;
    DESTROY_QP: DestroyQp => Empty;
    CREATE_AH: CreateAh => CreateAhResponse;
    DESTROY_AH: DestroyAh => Empty;
    REG_MR: RegMr => RegMrResponse;
    DEREG_MR: DeregMr => Empty;
    CREATE_CQ: CreateCq => CreateCqResponse;
    DESTROY_CQ: DestroyCq => Empty;
    GET_FEATURE: feature::GetFeature => Payload;
    SET_FEATURE: feature::SetFeature => Empty;
    GET_STATS: stats::GetStats => Payload;
    ALLOC_PD: AllocPd => AllocPdResponse;
    DEALLOC_PD: DeallocPd => Empty;
    ALLOC_UAR: AllocUar => AllocUarResponse;
    DEALLOC_UAR: DeallocUar => Empty;
    CREATE_EQ: CreateEq => CreateEqResponse;
    DESTROY_EQ: DestroyEq => Empty;
    CREATE_EVENT_COUNTER: CreateEventCounter => CreateEventCounterResponse;
    DESTROY_EVENT_COUNTER: DestroyEventCounter => Empty;
    ATTACH_EVENT_COUNTER: AttachEventCounter => Empty;
    MODIFY_EVENT_COUNTER: ModifyEventCounter => Empty;
    DETACH_EVENT_COUNTER: DetachEventCounter => Empty;
}
