// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Features: the device's attributes, limits and settings.
//!
//! C header: `efa_admin_cmds_defs.h`.

use crate::admin::ControlBuffer;
use crate::event::{AenqGroups, EventMask};
use crate::{from_union, to_union, Gid, Wire, U16, U32, U64};

/// The data of one feature.
///
/// Read it by sending [`GetFeature::of`] and calling
/// [`Payload::parse`](crate::admin::Payload::parse) on the response.
pub trait Feature: Wire {
    /// Identifies the feature on the wire.
    const ID: FeatureId;
}

codes! {
    /// Identifies a feature. No public source defines id 8.
    #[doc(alias = "efa_admin_aq_feature_id")]
    enum FeatureId(u8) {
        /// [`DeviceAttr`].
        #[doc(alias = "EFA_ADMIN_DEVICE_ATTR")]
        DEVICE_ATTR = 1,
        /// [`AenqConfig`].
        #[doc(alias = "EFA_ADMIN_AENQ_CONFIG")]
        AENQ_CONFIG = 2,
        /// [`NetworkAttr`].
        #[doc(alias = "EFA_ADMIN_NETWORK_ATTR")]
        NETWORK_ATTR = 3,
        /// [`QueueAttr1`].
        #[doc(alias = "EFA_ADMIN_QUEUE_ATTR_1")]
        QUEUE_ATTR_1 = 4,
        /// [`HwHints`].
        #[doc(alias = "EFA_ADMIN_HW_HINTS")]
        HW_HINTS = 5,
        /// [`HostInfo`].
        #[doc(alias = "EFA_ADMIN_HOST_INFO")]
        HOST_INFO = 6,
        /// [`EventQueueAttr`].
        #[doc(alias = "EFA_ADMIN_EVENT_QUEUE_ATTR")]
        EVENT_QUEUE_ATTR = 7,
        /// [`QueueAttr2`].
        #[doc(alias = "EFA_ADMIN_QUEUE_ATTR_2")]
        QUEUE_ATTR_2 = 9,
    }

    /// The operating system in [`HostInfo`].
    #[doc(alias = "efa_admin_os_type")]
    enum OsType(u32) {
        /// Linux.
        #[doc(alias = "EFA_ADMIN_OS_LINUX")]
        LINUX = 0,
    }
}

bit_fields! {
    /// Optional capabilities of the device.
    #[doc(alias = "EFA_DEV_CAP")]
    struct DeviceCaps(u32) {
        /// RDMA read.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_RDMA_READ_MASK")]
        rdma_read, with_rdma_read: bool = 0;
        /// The RNR retry count can be set.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_RNR_RETRY_MASK")]
        rnr_retry, with_rnr_retry: bool = 1;
        /// Aligned blocks of 128 bytes are written in order, so data can be polled.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_DATA_POLLING_128_MASK")]
        data_polling_128, with_data_polling_128: bool = 2;
        /// RDMA write.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_RDMA_WRITE_MASK")]
        rdma_write, with_rdma_write: bool = 3;
        /// Writes with immediate that consume no receive.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_UNSOLICITED_WRITE_RECV_MASK")]
        unsolicited_write_recv, with_unsolicited_write_recv: bool = 4;
        /// Event counters.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_EVENT_COUNTERS_MASK")]
        event_counters, with_event_counters: bool = 5;
        /// 64-bit request ids on send queues.
        #[doc(alias = "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_SQ_64_BIT_REQ_ID_MASK")]
        wide_request_ids, with_wide_request_ids: bool = 10;
    }

    /// The driver's version in [`HostInfo`].
    struct DriverVersion(u32) {
        /// The kind of module.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_DRIVER_MODULE_TYPE_MASK")]
        module_type, with_module_type: u8 = 0..=7;
        /// Third part of the version.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_DRIVER_SUB_MINOR_MASK")]
        sub_minor, with_sub_minor: u8 = 8..=15;
        /// Minor version.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_DRIVER_MINOR_MASK")]
        minor, with_minor: u8 = 16..=23;
        /// Major version.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_DRIVER_MAJOR_MASK")]
        major, with_major: u8 = 24..=31;
    }

    /// The device's PCI address in [`HostInfo`].
    struct Bdf(u16) {
        /// Function number.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_FUNCTION_MASK")]
        function, with_function: u8 = 0..=2;
        /// Device number.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_DEVICE_MASK")]
        device, with_device: u8 = 3..=7;
        /// Bus number.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_BUS_MASK")]
        bus, with_bus: u8 = 8..=15;
    }

    /// A version of the device specification.
    struct SpecVersion(u16) {
        /// Minor version.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_SPEC_MINOR_MASK")]
        minor, with_minor: u8 = 0..=7;
        /// Major version.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_SPEC_MAJOR_MASK")]
        major, with_major: u8 = 8..=15;
    }

    /// Flags of [`HostInfo`].
    struct HostFlags(u32) {
        /// The driver is part of the kernel's own tree.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_INTREE_MASK")]
        in_tree, with_in_tree: bool = 0;
        /// The driver supports GPUDirect RDMA.
        #[doc(alias = "EFA_ADMIN_HOST_INFO_GDR_MASK")]
        gpu_direct, with_gpu_direct: bool = 1;
    }
}

impl SpecVersion {
    /// The version that this crate follows: 2.0.
    #[doc(alias("EFA_COMMON_SPEC_VERSION_MAJOR", "EFA_COMMON_SPEC_VERSION_MINOR"))]
    pub const CURRENT: Self = Self::new(0x200);
}

records! {
    /// Reads a feature.
    #[doc(alias("efa_admin_get_feature_cmd", "efa_com_get_feature", "efa_com_get_feature_ex"))]
    struct GetFeature {
        /// Room for a response that does not fit in the completion; unused.
        #[doc(alias = "control_buffer")]
        buffer: ControlBuffer,
        _ reserved0: 1,
        /// The feature.
        #[doc(alias("feature_id", "feature_common", "efa_admin_get_set_feature_common_desc"))]
        id: FeatureId,
        _ reserved1: 46,
    }

    /// Writes a feature.
    #[doc(alias("efa_admin_set_feature_cmd", "efa_com_set_feature"))]
    struct SetFeature {
        /// Holds the data, if it does not fit in `data`.
        #[doc(alias = "control_buffer")]
        buffer: ControlBuffer,
        _ reserved0: 1,
        /// The feature.
        #[doc(alias("feature_id", "feature_common"))]
        id: FeatureId,
        _ reserved1: 2,
        /// The data, then zeros.
        data: [u8; 44],
    }

    /// Identity and capabilities. Every device has this feature.
    #[doc(alias("efa_admin_feature_device_attr_desc", "device_attr"))]
    struct DeviceAttr {
        /// One bit for each [`FeatureId`]; see [`Self::supports`].
        supported_features: U64,
        /// The page sizes that a memory region may use, one bit each.
        #[doc(alias = "page_size_cap")]
        page_sizes: U64,
        /// Firmware version.
        #[doc(alias = "fw_version")]
        firmware_version: U32,
        /// Version of the command set; at least 1.
        admin_api_version: U32,
        /// Hardware version.
        device_version: U32,
        /// The BAR that holds the QP and CQ doorbells.
        #[doc(alias = "db_bar")]
        doorbell_bar: U16,
        /// Bits in a physical address.
        #[doc(alias = "phys_addr_width")]
        physical_address_width: u8,
        /// Bits in a virtual address.
        #[doc(alias = "virt_addr_width")]
        virtual_address_width: u8,
        /// Optional capabilities.
        #[doc(alias = "device_caps")]
        caps: DeviceCaps,
        /// The most bytes in one RDMA read or write.
        max_rdma_size: U32,
        /// The node GUID, in network byte order.
        guid: [u8; 8],
        /// Link speed in Gbit/s, or zero if the device does not say.
        max_link_speed_gbps: U16,
        _ reserved: 6,
    }

    /// Which asynchronous events are reported.
    #[doc(alias = "efa_admin_feature_aenq_desc")]
    struct AenqConfig {
        /// The groups that the device can report; ignored when written.
        #[doc(alias = "supported_groups")]
        supported: AenqGroups,
        /// The groups that the device reports.
        #[doc(alias = "enabled_groups")]
        enabled: AenqGroups,
    }

    /// The port's address and MTU.
    #[doc(alias("efa_admin_feature_network_attr_desc", "network_attr"))]
    struct NetworkAttr {
        /// The port's GID.
        #[doc(alias = "addr")]
        gid: Gid,
        /// The most payload bytes in a packet.
        mtu: U32,
    }

    /// Limits on queues and other objects. Each `max_` field is the greatest number of what it
    /// lists.
    #[doc(alias("efa_admin_feature_queue_attr_desc_1", "queue_attr_1"))]
    struct QueueAttr1 {
        /// Queue pairs.
        max_qp: U32,
        /// Requests in a send queue.
        max_sq_depth: U32,
        /// Inline bytes in a 64-byte send request; see also [`QueueAttr2`].
        #[doc(alias = "inline_buf_size")]
        inline_size: U32,
        /// Descriptors in a receive queue.
        max_rq_depth: U32,
        /// Completion queues.
        max_cq: U32,
        /// Entries in a completion queue.
        max_cq_depth: U32,
        /// Rings that each completion queue must have.
        sub_cqs_per_cq: U16,
        /// The fewest requests in a send queue.
        min_sq_depth: U16,
        /// SGEs in a send request.
        #[doc(alias = "max_wr_send_sges")]
        max_send_sges: U16,
        /// SGEs in a receive request.
        #[doc(alias = "max_wr_recv_sges")]
        max_recv_sges: U16,
        /// Memory regions.
        max_mr: U32,
        /// Pages in a memory region.
        max_mr_pages: U32,
        /// Protection domains.
        max_pd: U32,
        /// Address handles.
        max_ah: U32,
        /// Bytes in a send ring.
        max_llq_size: U32,
        /// Local SGEs in an RDMA request.
        #[doc(alias("max_wr_rdma_sges", "max_wr_rdma_sge"))]
        max_rdma_sges: U16,
        /// 64-byte units that one send doorbell may cover; zero is no limit.
        max_tx_batch: U16,
    }

    /// Further limits, on newer devices only.
    #[doc(alias("efa_admin_feature_queue_attr_desc_2", "queue_attr_2"))]
    struct QueueAttr2 {
        /// Inline bytes in the largest WQE that the device supports.
        #[doc(alias = "inline_buf_size_ex")]
        inline_size_ex: U16,
        _ reserved: 6,
        /// The QP events that an event counter can count, one bit each.
        #[doc(alias = "supported_event_counter_qp_events")]
        event_counter_qp_events: U32,
        /// Event counters.
        max_event_counters: U32,
        /// The value after which an event counter wraps to zero.
        #[doc(alias = "event_counter_max_val")]
        event_counter_max_value: U64,
    }

    /// Suggested timeouts. Zero means that the driver chooses.
    #[doc(alias("efa_admin_hw_hints", "hw_hints", "efa_com_get_hw_hints_result"))]
    struct HwHints {
        /// For a register read.
        #[doc(alias = "mmio_read_timeout")]
        register_read_timeout_ms: U16,
        /// Between keep-alive events.
        #[doc(alias = "driver_watchdog_timeout")]
        watchdog_timeout_ms: U16,
        /// For an admin command.
        #[doc(alias = "admin_completion_timeout")]
        admin_timeout_ms: U16,
        /// Between polls of the admin completion ring.
        #[doc(alias = "poll_interval")]
        poll_interval_ms: U16,
    }

    /// Tells the device about its host. It is only written, with [`SetFeature::external`].
    #[doc(alias = "efa_admin_host_info")]
    struct HostInfo {
        /// The distribution or kernel release, NUL-terminated.
        #[doc(alias = "os_dist_str")]
        os_release: [u8; 128],
        /// The operating system.
        os_type: OsType,
        /// The kernel's version string, NUL-terminated.
        #[doc(alias = "kernel_ver_str")]
        kernel_version_text: [u8; 32],
        /// The kernel's version number.
        #[doc(alias = "kernel_ver")]
        kernel_version: U32,
        /// The driver's version.
        #[doc(alias = "driver_ver")]
        driver_version: DriverVersion,
        /// The device's PCI address.
        bdf: Bdf,
        /// The specification that the driver follows.
        #[doc(alias = "spec_ver")]
        spec_version: SpecVersion,
        /// More about the driver.
        flags: HostFlags,
    }

    /// Limits on event queues.
    #[doc(alias("efa_admin_event_queue_attr_desc", "event_queue_attr"))]
    struct EventQueueAttr {
        /// Event queues.
        max_eq: U32,
        /// Entries in an event queue.
        max_eq_depth: U32,
        /// The events that the device can report.
        #[doc(alias = "event_bitmask")]
        events: EventMask,
    }
}

impl GetFeature {
    /// The command that reads `F`.
    pub fn of<F: Feature>() -> Self {
        Self {
            id: F::ID,
            ..Default::default()
        }
    }
}

impl SetFeature {
    /// The command that writes `feature`. An `F` that is too large fails the build.
    pub fn inline<F: Feature>(feature: &F) -> Self {
        Self {
            id: F::ID,
            data: to_union(feature),
            ..Default::default()
        }
    }

    /// The command that writes the `F` at DMA address `address`. Send it with
    /// [`ControlData::Direct`](crate::admin::ControlData::Direct).
    #[doc(alias = "efa_com_set_feature_ex")]
    pub fn external<F: Feature>(address: u64) -> Self {
        let buffer = ControlBuffer {
            length: U32::new(size_of::<F>() as u32),
            address: address.into(),
        };
        Self {
            buffer,
            id: F::ID,
            ..Default::default()
        }
    }

    /// The inverse of [`Self::inline`].
    pub fn parse<F: Feature>(&self) -> F {
        from_union(&self.data)
    }
}

impl FeatureId {
    /// This feature's bit in [`DeviceAttr::supported_features`], or zero for an id above 63.
    #[inline]
    pub fn mask(self) -> u64 {
        1u64.checked_shl(self.get().into()).unwrap_or(0)
    }
}

impl DeviceAttr {
    /// Whether the device has feature `id`.
    #[doc(alias = "efa_com_check_supported_feature_id")]
    #[inline]
    pub fn supports(&self, id: FeatureId) -> bool {
        id == FeatureId::DEVICE_ATTR || self.supported_features.get() & id.mask() != 0
    }
}

macro_rules! features {
    ($($id:ident: $feature:ty;)*) => {$(
        impl Feature for $feature {
            const ID: FeatureId = FeatureId::$id;
        }
    )*};
}

features! {
    DEVICE_ATTR: DeviceAttr;
    AENQ_CONFIG: AenqConfig;
    NETWORK_ATTR: NetworkAttr;
    QUEUE_ATTR_1: QueueAttr1;
    HW_HINTS: HwHints;
    HOST_INFO: HostInfo;
    EVENT_QUEUE_ATTR: EventQueueAttr;
    QUEUE_ATTR_2: QueueAttr2;
}
