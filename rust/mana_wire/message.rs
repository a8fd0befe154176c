// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The headers and opcodes of requests and responses on the HWC.
//!
//! C headers: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h),
//! [`include/net/mana/mana.h`](srctree/include/net/mana/mana.h),
//! [`drivers/infiniband/hw/mana/mana_ib.h`](srctree/drivers/infiniband/hw/mana/mana_ib.h)
//!
//! A request is a [`RequestHeader`], a [`Request`] and, for a few opcodes, a list of 64-bit values.
//! A response is a [`ResponseHeader`] and the request's [`Request::Response`].

use crate::{Wire, U16, U32};

/// Bytes in a [`RequestHeader`].
pub const REQUEST_HEADER_SIZE: usize = size_of::<RequestHeader>();
/// Bytes in a [`ResponseHeader`].
pub const RESPONSE_HEADER_SIZE: usize = size_of::<ResponseHeader>();

/// The body of a request.
pub trait Request: Wire {
    /// The opcode.
    const TYPE: MessageType;
    /// The version of this layout.
    #[doc(alias("GDMA_MESSAGE_V1", "GDMA_MESSAGE_V2", "GDMA_MESSAGE_V3"))]
    #[doc(alias("GDMA_MESSAGE_V4", "GDMA_MESSAGE_V5"))]
    const VERSION: u16;
    /// The version of [`Self::Response`].
    const RESPONSE_VERSION: u16;
    /// Which GDMA device's id goes in the header.
    const TARGET: Target;

    /// The body of the response.
    type Response: Wire;
}

/// Which GDMA device of the PCI function a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The PCI function as a whole: the header has [`DeviceId::NONE`].
    Function,
    /// The device that is being registered, or that owns the EQ.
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
    /// The opcode of a request. Each links to its body.
    #[doc(alias("gdma_request_type", "mana_command_code"))]
    #[doc(alias = "mana_ib_command_code")]
    enum MessageType(u32) {
        /// [`crate::gdma::VerifyVersion`].
        #[doc(alias = "GDMA_VERIFY_VF_DRIVER_VERSION")]
        VERIFY_VERSION = 1,
        /// [`crate::gdma::QueryMaxResources`].
        #[doc(alias = "GDMA_QUERY_MAX_RESOURCES")]
        QUERY_MAX_RESOURCES = 2,
        /// [`crate::gdma::ListDevices`].
        #[doc(alias = "GDMA_LIST_DEVICES")]
        LIST_DEVICES = 3,
        /// [`crate::gdma::RegisterDevice`].
        #[doc(alias = "GDMA_REGISTER_DEVICE")]
        REGISTER_DEVICE = 4,
        /// [`crate::gdma::DeregisterDevice`].
        #[doc(alias = "GDMA_DEREGISTER_DEVICE")]
        DEREGISTER_DEVICE = 5,
        /// [`crate::gdma::GenerateTestEvent`].
        #[doc(alias = "GDMA_GENERATE_TEST_EQE")]
        GENERATE_TEST_EVENT = 10,
        /// [`crate::gdma::CreateQueue`].
        #[doc(alias = "GDMA_CREATE_QUEUE")]
        CREATE_QUEUE = 12,
        /// [`crate::gdma::DisableQueue`].
        #[doc(alias = "GDMA_DISABLE_QUEUE")]
        DISABLE_QUEUE = 13,
        /// [`crate::gdma::AllocateRange`].
        #[doc(alias = "GDMA_ALLOCATE_RESOURCE_RANGE")]
        ALLOCATE_RANGE = 22,
        /// [`crate::gdma::DestroyRange`].
        #[doc(alias = "GDMA_DESTROY_RESOURCE_RANGE")]
        DESTROY_RANGE = 24,
        /// [`crate::gdma::CreateRegion`].
        #[doc(alias = "GDMA_CREATE_DMA_REGION")]
        CREATE_REGION = 25,
        /// [`crate::gdma::AddPages`].
        #[doc(alias = "GDMA_DMA_REGION_ADD_PAGES")]
        ADD_PAGES = 26,
        /// [`crate::gdma::DestroyRegion`].
        #[doc(alias = "GDMA_DESTROY_DMA_REGION")]
        DESTROY_REGION = 27,
        /// [`crate::gdma::CreatePd`].
        #[doc(alias = "GDMA_CREATE_PD")]
        CREATE_PD = 29,
        /// [`crate::gdma::DestroyPd`].
        #[doc(alias = "GDMA_DESTROY_PD")]
        DESTROY_PD = 30,
        /// [`crate::gdma::CreateMr`].
        #[doc(alias = "GDMA_CREATE_MR")]
        CREATE_MR = 31,
        /// [`crate::gdma::DestroyMr`].
        #[doc(alias = "GDMA_DESTROY_MR")]
        DESTROY_MR = 32,
        /// [`crate::gdma::QueryTimeout`].
        #[doc(alias = "GDMA_QUERY_HWC_TIMEOUT")]
        QUERY_TIMEOUT = 84,
        /// [`crate::gdma::AllocDm`].
        #[doc(alias = "GDMA_ALLOC_DM")]
        ALLOC_DM = 96,
        /// [`crate::gdma::DestroyDm`].
        #[doc(alias = "GDMA_DESTROY_DM")]
        DESTROY_DM = 97,
        /// [`crate::eth::QueryDevice`].
        #[doc(alias = "MANA_QUERY_DEV_CONFIG")]
        QUERY_DEVICE = 0x20001,
        /// [`crate::eth::QueryStats`].
        #[doc(alias = "MANA_QUERY_GF_STAT")]
        QUERY_STATS = 0x20002,
        /// [`crate::eth::ConfigureTx`].
        #[doc(alias = "MANA_CONFIG_VPORT_TX")]
        CONFIGURE_TX = 0x20003,
        /// [`crate::eth::CreateWq`].
        #[doc(alias = "MANA_CREATE_WQ_OBJ")]
        CREATE_WQ = 0x20004,
        /// [`crate::eth::DestroyWq`].
        #[doc(alias = "MANA_DESTROY_WQ_OBJ")]
        DESTROY_WQ = 0x20005,
        /// [`crate::eth::FenceRq`].
        #[doc(alias = "MANA_FENCE_RQ")]
        FENCE_RQ = 0x20006,
        /// [`crate::eth::ConfigureRx`].
        #[doc(alias = "MANA_CONFIG_VPORT_RX")]
        CONFIGURE_RX = 0x20007,
        /// [`crate::eth::QueryPort`].
        #[doc(alias = "MANA_QUERY_VPORT_CONFIG")]
        QUERY_PORT = 0x20008,
        /// [`crate::eth::QueryLink`].
        #[doc(alias = "MANA_QUERY_LINK_CONFIG")]
        QUERY_LINK = 0x2000a,
        /// [`crate::eth::SetBandwidth`].
        #[doc(alias = "MANA_SET_BW_CLAMP")]
        SET_BANDWIDTH = 0x2000b,
        /// [`crate::eth::QueryPhyStats`].
        #[doc(alias = "MANA_QUERY_PHY_STAT")]
        QUERY_PHY_STATS = 0x2000c,
        /// [`crate::eth::RegisterFilter`].
        #[doc(alias = "MANA_REGISTER_FILTER")]
        REGISTER_FILTER = 0x28000,
        /// [`crate::eth::DeregisterFilter`].
        #[doc(alias = "MANA_DEREGISTER_FILTER")]
        DEREGISTER_FILTER = 0x28001,
        /// [`crate::eth::RegisterPort`].
        #[doc(alias = "MANA_REGISTER_HW_PORT")]
        REGISTER_PORT = 0x28003,
        /// [`crate::eth::DeregisterPort`].
        #[doc(alias = "MANA_DEREGISTER_HW_PORT")]
        DEREGISTER_PORT = 0x28004,
        /// [`crate::rdma::QueryAdapter`].
        #[doc(alias = "MANA_IB_GET_ADAPTER_CAP")]
        QUERY_ADAPTER = 0x30001,
        /// [`crate::rdma::CreateAdapter`].
        #[doc(alias = "MANA_IB_CREATE_ADAPTER")]
        CREATE_ADAPTER = 0x30002,
        /// [`crate::rdma::DestroyAdapter`].
        #[doc(alias = "MANA_IB_DESTROY_ADAPTER")]
        DESTROY_ADAPTER = 0x30003,
        /// [`crate::rdma::ConfigureIp`].
        #[doc(alias = "MANA_IB_CONFIG_IP_ADDR")]
        CONFIGURE_IP = 0x30004,
        /// [`crate::rdma::ConfigureMac`].
        #[doc(alias = "MANA_IB_CONFIG_MAC_ADDR")]
        CONFIGURE_MAC = 0x30005,
        /// [`crate::rdma::CreateUdQp`].
        #[doc(alias = "MANA_IB_CREATE_UD_QP")]
        CREATE_UD_QP = 0x30006,
        /// [`crate::rdma::DestroyUdQp`].
        #[doc(alias = "MANA_IB_DESTROY_UD_QP")]
        DESTROY_UD_QP = 0x30007,
        /// [`crate::rdma::CreateCq`].
        #[doc(alias = "MANA_IB_CREATE_CQ")]
        CREATE_CQ = 0x30008,
        /// [`crate::rdma::DestroyCq`].
        #[doc(alias = "MANA_IB_DESTROY_CQ")]
        DESTROY_CQ = 0x30009,
        /// [`crate::rdma::CreateRcQp`].
        #[doc(alias = "MANA_IB_CREATE_RC_QP")]
        CREATE_RC_QP = 0x3000a,
        /// [`crate::rdma::DestroyQp`].
        #[doc(alias = "MANA_IB_DESTROY_RNIC_QP")]
        DESTROY_QP = 0x3000b,
        /// [`crate::rdma::ModifyQp`].
        #[doc(alias = "MANA_IB_SET_QP_STATE")]
        MODIFY_QP = 0x3000d,
        /// [`crate::rdma::CreateUcQp`].
        #[doc(alias = "MANA_IB_CREATE_UC_QP")]
        CREATE_UC_QP = 0x30020,
        /// [`crate::rdma::QueryPortCounters`].
        #[doc(alias = "MANA_IB_QUERY_VF_COUNTERS")]
        QUERY_PORT_COUNTERS = 0x30022,
        /// [`crate::rdma::QueryDeviceCounters`].
        #[doc(alias = "MANA_IB_QUERY_DEVICE_COUNTERS")]
        QUERY_DEVICE_COUNTERS = 0x30023,
    }

    /// The status of a response. Any other value is a failure whose meaning is not public.
    enum Status(u32) {
        /// The request has succeeded.
        SUCCESS = 0,
        /// The request has succeeded, and the DMA region needs more pages.
        #[doc(alias = "GDMA_STATUS_MORE_ENTRIES")]
        MORE_ENTRIES = 0x105,
        /// The device does not know the request.
        #[doc(alias = "GDMA_STATUS_CMD_UNSUPPORTED")]
        UNSUPPORTED = 0xffff_ffff,
    }

    /// The type of a GDMA device.
    enum DeviceKind(u16) {
        /// No device.
        #[doc(alias = "GDMA_DEVICE_NONE")]
        NONE = 0,
        /// The HWC.
        #[doc(alias = "GDMA_DEVICE_HWC")]
        HWC = 1,
        /// Ethernet.
        #[doc(alias = "GDMA_DEVICE_MANA")]
        ETHERNET = 2,
        /// RDMA.
        #[doc(alias = "GDMA_DEVICE_MANA_IB")]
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
    /// Identifies a GDMA device of the PCI function.
    #[doc(alias = "gdma_dev_id")]
    struct DeviceId {
        /// The device's type.
        #[doc(alias = "type")]
        kind: DeviceKind,
        /// The device's index among those of its type.
        instance: U16,
    }

    /// Describes a message.
    #[doc(alias = "gdma_msg_hdr")]
    struct MessageHeader {
        /// 0, the only known format.
        #[doc(alias("hdr_type", "GDMA_STANDARD_HEADER_TYPE"))]
        format: U32,
        /// The opcode.
        #[doc(alias = "msg_type")]
        message_type: MessageType,
        /// The version of the body's layout.
        #[doc(alias = "msg_version")]
        version: U16,
        /// The message id. The driver picks one below the HWC's depth, and the response echoes it.
        #[doc(alias = "hwc_msg_id")]
        slot: U16,
        /// Bytes in the message, header included.
        #[doc(alias = "msg_size")]
        size: U32,
    }

    /// The start of every request.
    #[doc(alias = "gdma_req_hdr")]
    struct RequestHeader {
        /// This message.
        #[doc(alias = "req")]
        request: MessageHeader,
        /// The response that the driver has room for.
        #[doc(alias = "resp")]
        response: MessageHeader,
        /// See [`Target`].
        #[doc(alias = "dev_id")]
        device: DeviceId,
        /// Any value. The response may echo it.
        #[doc(alias = "activity_id")]
        activity: U32,
    }

    /// The start of every response.
    #[doc(alias = "gdma_resp_hdr")]
    struct ResponseHeader {
        /// This message. Its version may be older than the one asked for.
        response: MessageHeader,
        /// As in the request.
        #[doc(alias = "dev_id")]
        device: DeviceId,
        /// As in the request.
        #[doc(alias = "activity_id")]
        activity: U32,
        /// How the request ended.
        status: Status, _ reserved: 4,
    }

    /// The body of a response that is only a header.
    #[doc(alias("gdma_general_resp", "gdma_destroy_pd_resp"))]
    #[doc(alias("gdma_destroy_mr_response", "gdma_destroy_dm_resp"))]
    #[doc(alias("mana_destroy_wqobj_resp", "mana_fence_rq_resp"))]
    #[doc(alias = "mana_deregister_hw_vport_resp")]
    #[doc(alias = "mana_deregister_filter_resp")]
    #[doc(alias = "mana_rnic_destroy_adapter_resp")]
    #[doc(alias = "mana_rnic_config_addr_resp")]
    #[doc(alias = "mana_rnic_config_mac_addr_resp")]
    #[doc(alias = "mana_rnic_destroy_cq_resp")]
    #[doc(alias = "mana_rnic_destroy_rnic_qp_resp")]
    #[doc(alias = "mana_rnic_destroy_udqp_resp")]
    #[doc(alias = "mana_rnic_set_qp_state_resp")]
    struct Empty {}
}

impl DeviceId {
    /// No device.
    pub const NONE: Self = Self::first(DeviceKind::NONE);
    /// The HWC.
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
    /// The header of request `R` followed by a list of `list_bytes` bytes. Slot and activity are 0.
    #[doc(alias = "mana_gd_init_req_hdr")]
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
