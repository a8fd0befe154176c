// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How requests and responses on the management channel are framed.
//!
//! A request is a [`RequestHeader`], a [`Request`] and, for a few types, a list
//! of 64-bit values. A response is a [`ResponseHeader`] and the request's
//! [`Request::Response`].

use crate::{Wire, U16, U32};

/// Bytes in a [`RequestHeader`].
pub const REQUEST_HEADER_SIZE: usize = size_of::<RequestHeader>();
/// Bytes in a [`ResponseHeader`].
pub const RESPONSE_HEADER_SIZE: usize = size_of::<ResponseHeader>();

/// The body of a request.
pub trait Request: Wire {
    /// Identifies the request on the wire.
    const TYPE: MessageType;
    /// The version of this layout.
    const VERSION: u16;
    /// The version of [`Self::Response`].
    const RESPONSE_VERSION: u16;
    /// Which device the header names.
    const TARGET: Target;

    /// The body of the response.
    type Response: Wire;
}

/// Which of the function's devices a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// None: the header has [`DeviceId::NONE`].
    Function,
    /// The device that is being registered, or that owns the event queue.
    Owner,
    /// The Ethernet device.
    Ethernet,
    /// The RDMA device.
    Rdma,
}

/// Implements [`Request`]: `Body => Response: TYPE, version, response version, Target;`.
macro_rules! requests {
    ($($body:ty => $response:ty: $type:ident, $version:literal, $reply:literal, $target:ident;)*) => {$(
        impl crate::message::Request for $body {
            const TYPE: crate::message::MessageType = crate::message::MessageType::$type;
            const VERSION: u16 = $version;
            const RESPONSE_VERSION: u16 = $reply;
            const TARGET: crate::message::Target = crate::message::Target::$target;

            type Response = $response;
        }
    )*};
}

codes! {
    /// Identifies a request. Each is named after its body.
    enum MessageType(u32) {
        /// [`crate::gdma::VerifyVersion`].
        VERIFY_VERSION = 1,
        /// [`crate::gdma::QueryMaxResources`].
        QUERY_MAX_RESOURCES = 2,
        /// [`crate::gdma::ListDevices`].
        LIST_DEVICES = 3,
        /// [`crate::gdma::RegisterDevice`].
        REGISTER_DEVICE = 4,
        /// [`crate::gdma::DeregisterDevice`].
        DEREGISTER_DEVICE = 5,
        /// [`crate::gdma::GenerateTestEvent`].
        GENERATE_TEST_EVENT = 10,
        /// [`crate::gdma::CreateQueue`].
        CREATE_QUEUE = 12,
        /// [`crate::gdma::DisableQueue`].
        DISABLE_QUEUE = 13,
        /// [`crate::gdma::AllocateRange`].
        ALLOCATE_RANGE = 22,
        /// [`crate::gdma::DestroyRange`].
        DESTROY_RANGE = 24,
        /// [`crate::gdma::CreateRegion`].
        CREATE_REGION = 25,
        /// [`crate::gdma::AddPages`].
        ADD_PAGES = 26,
        /// [`crate::gdma::DestroyRegion`].
        DESTROY_REGION = 27,
        /// [`crate::gdma::CreatePd`].
        CREATE_PD = 29,
        /// [`crate::gdma::DestroyPd`].
        DESTROY_PD = 30,
        /// [`crate::gdma::CreateMr`].
        CREATE_MR = 31,
        /// [`crate::gdma::DestroyMr`].
        DESTROY_MR = 32,
        /// [`crate::gdma::QueryTimeout`].
        QUERY_TIMEOUT = 84,
        /// [`crate::gdma::AllocDm`].
        ALLOC_DM = 96,
        /// [`crate::gdma::DestroyDm`].
        DESTROY_DM = 97,
        /// [`crate::eth::QueryDevice`].
        QUERY_DEVICE = 0x20001,
        /// [`crate::eth::QueryStats`].
        QUERY_STATS = 0x20002,
        /// [`crate::eth::ConfigureTx`].
        CONFIGURE_TX = 0x20003,
        /// [`crate::eth::CreateWq`].
        CREATE_WQ = 0x20004,
        /// [`crate::eth::DestroyWq`].
        DESTROY_WQ = 0x20005,
        /// [`crate::eth::FenceRq`].
        FENCE_RQ = 0x20006,
        /// [`crate::eth::ConfigureRx`].
        CONFIGURE_RX = 0x20007,
        /// [`crate::eth::QueryPort`].
        QUERY_PORT = 0x20008,
        /// [`crate::eth::QueryLink`].
        QUERY_LINK = 0x2000a,
        /// [`crate::eth::SetBandwidth`].
        SET_BANDWIDTH = 0x2000b,
        /// [`crate::eth::QueryPhyStats`].
        QUERY_PHY_STATS = 0x2000c,
        /// [`crate::eth::RegisterFilter`].
        REGISTER_FILTER = 0x28000,
        /// [`crate::eth::DeregisterFilter`].
        DEREGISTER_FILTER = 0x28001,
        /// [`crate::eth::RegisterPort`].
        REGISTER_PORT = 0x28003,
        /// [`crate::eth::DeregisterPort`].
        DEREGISTER_PORT = 0x28004,
        /// [`crate::rdma::QueryAdapter`].
        QUERY_ADAPTER = 0x30001,
        /// [`crate::rdma::CreateAdapter`].
        CREATE_ADAPTER = 0x30002,
        /// [`crate::rdma::DestroyAdapter`].
        DESTROY_ADAPTER = 0x30003,
        /// [`crate::rdma::ConfigureIp`].
        CONFIGURE_IP = 0x30004,
        /// [`crate::rdma::ConfigureMac`].
        CONFIGURE_MAC = 0x30005,
        /// [`crate::rdma::CreateUdQp`].
        CREATE_UD_QP = 0x30006,
        /// [`crate::rdma::DestroyUdQp`].
        DESTROY_UD_QP = 0x30007,
        /// [`crate::rdma::CreateCq`].
        CREATE_CQ = 0x30008,
        /// [`crate::rdma::DestroyCq`].
        DESTROY_CQ = 0x30009,
        /// [`crate::rdma::CreateRcQp`].
        CREATE_RC_QP = 0x3000a,
        /// [`crate::rdma::DestroyQp`].
        DESTROY_QP = 0x3000b,
        /// [`crate::rdma::ModifyQp`].
        MODIFY_QP = 0x3000d,
        /// [`crate::rdma::CreateUcQp`].
        CREATE_UC_QP = 0x30020,
        /// [`crate::rdma::QueryPortCounters`].
        QUERY_PORT_COUNTERS = 0x30022,
        /// [`crate::rdma::QueryDeviceCounters`].
        QUERY_DEVICE_COUNTERS = 0x30023,
    }

    /// How a request ended. Any other value is a failure whose meaning is not public.
    enum Status(u32) {
        /// It was carried out.
        SUCCESS = 0,
        /// It was carried out, and the DMA region needs more pages.
        MORE_ENTRIES = 0x105,
        /// The device does not know the request.
        UNSUPPORTED = 0xffff_ffff,
    }

    /// What one of the function's devices is.
    enum DeviceKind(u16) {
        /// No device.
        NONE = 0,
        /// The management channel.
        HWC = 1,
        /// Ethernet.
        ETHERNET = 2,
        /// RDMA.
        RDMA = 3,
    }
}

impl Status {
    /// Whether the request was carried out.
    #[inline]
    pub fn is_ok(self) -> bool {
        self == Self::SUCCESS || self == Self::MORE_ENTRIES
    }
}

records! {
    /// Names one of the function's devices.
    struct DeviceId {
        /// What it is.
        kind: DeviceKind,
        /// Which one of that kind.
        instance: U16,
    }

    /// Describes a message.
    struct MessageHeader {
        /// 0, the only known format.
        format: U32,
        /// What the message is.
        message_type: MessageType,
        /// The version of its layout.
        version: U16,
        /// Chosen by the driver below the channel's depth, and echoed in the response.
        slot: U16,
        /// Bytes in the message, header included.
        size: U32,
    }

    /// The start of every request.
    struct RequestHeader {
        /// This message.
        request: MessageHeader,
        /// The response that the driver has room for.
        response: MessageHeader,
        /// See [`Target`].
        device: DeviceId,
        /// Any value. The response may echo it.
        activity: U32,
    }

    /// The start of every response.
    struct ResponseHeader {
        /// This message. Its version may be older than the one asked for.
        response: MessageHeader,
        /// As in the request.
        device: DeviceId,
        /// As in the request.
        activity: U32,
        /// How the request ended.
        status: Status, _ reserved: 4,
    }

    /// The body of a response that has none.
    struct Empty {}
}

impl DeviceId {
    /// No device.
    pub const NONE: Self = Self::first(DeviceKind::NONE);
    /// The management channel.
    pub const HWC: Self = Self::first(DeviceKind::HWC);

    /// Instance 0 of `kind`.
    #[inline]
    pub const fn first(kind: DeviceKind) -> Self {
        Self {
            kind,
            instance: U16::ZERO,
        }
    }
}

impl RequestHeader {
    /// The header of an `R` that `list_bytes` more bytes follow, with slot and activity 0.
    #[inline]
    pub fn new<R: Request>(device: DeviceId, list_bytes: usize) -> Self {
        let describe = |version: u16, size: usize| MessageHeader {
            message_type: R::TYPE,
            version: version.into(),
            size: u32::try_from(size).unwrap_or(u32::MAX).into(),
            ..MessageHeader::default()
        };
        let request = const { REQUEST_HEADER_SIZE + size_of::<R>() };
        let response = const { RESPONSE_HEADER_SIZE + size_of::<R::Response>() };
        Self {
            request: describe(R::VERSION, request.saturating_add(list_bytes)),
            response: describe(R::RESPONSE_VERSION, response),
            device,
            activity: U32::ZERO,
        }
    }
}

/// How many 64-bit values fit after an `R` in a request of `max_size` bytes.
#[inline]
pub const fn list_capacity<R: Request>(max_size: usize) -> usize {
    max_size.saturating_sub(const { REQUEST_HEADER_SIZE + size_of::<R>() }) / 8
}
