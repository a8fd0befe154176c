// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The admin queue: commands, their replies, and how both are framed.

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
    enum Opcode(u8) {
        /// [`CreateQp`].
        CREATE_QP = 1,
        /// [`ModifyQp`].
        MODIFY_QP = 2,
        /// [`QueryQp`].
        QUERY_QP = 3,
        /// [`DestroyQp`].
        DESTROY_QP = 4,
        /// [`CreateAh`].
        CREATE_AH = 5,
        /// [`DestroyAh`].
        DESTROY_AH = 6,
        /// [`RegMr`].
        REG_MR = 7,
        /// [`DeregMr`].
        DEREG_MR = 8,
        /// [`CreateCq`].
        CREATE_CQ = 9,
        /// [`DestroyCq`].
        DESTROY_CQ = 10,
        /// [`feature::GetFeature`].
        GET_FEATURE = 11,
        /// [`feature::SetFeature`].
        SET_FEATURE = 12,
        /// [`stats::GetStats`].
        GET_STATS = 13,
        /// [`AllocPd`].
        ALLOC_PD = 14,
        /// [`DeallocPd`].
        DEALLOC_PD = 15,
        /// [`AllocUar`].
        ALLOC_UAR = 16,
        /// [`DeallocUar`].
        DEALLOC_UAR = 17,
        /// [`CreateEq`].
        CREATE_EQ = 18,
        /// [`DestroyEq`].
        DESTROY_EQ = 19,
        /// [`CreateEventCounter`].
        CREATE_EVENT_COUNTER = 25,
        /// [`DestroyEventCounter`].
        DESTROY_EVENT_COUNTER = 26,
        /// [`AttachEventCounter`].
        ATTACH_EVENT_COUNTER = 27,
        /// [`ModifyEventCounter`].
        MODIFY_EVENT_COUNTER = 28,
        /// [`DetachEventCounter`].
        DETACH_EVENT_COUNTER = 29,
    }

    /// How an admin command ended.
    enum Status(u8) {
        /// It was carried out.
        SUCCESS = 0,
        /// The device is out of some resource.
        RESOURCE_ALLOCATION_FAILURE = 1,
        /// There is no such command.
        BAD_OPCODE = 2,
        /// This device lacks the command.
        UNSUPPORTED_OPCODE = 3,
        /// The entry is not well formed.
        MALFORMED_REQUEST = 4,
        /// A field has a value that is not allowed.
        ILLEGAL_PARAMETER = 5,
        /// It failed for no stated reason.
        UNKNOWN_ERROR = 6,
        /// The object is in use.
        RESOURCE_BUSY = 7,
    }
}

records! {
    /// Points to data that does not fit in a command.
    struct ControlBuffer {
        /// Bytes in the buffer.
        length: U32,
        /// DMA address of the buffer.
        address: U64,
    }

    /// The reply of a command that returns nothing.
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
