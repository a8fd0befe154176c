// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Features: the device's attributes, limits and settings.

use crate::admin::ControlBuffer;
use crate::event::{AenqGroups, EventMask};
use crate::{from_union, to_union, Gid, Wire, U16, U32, U64};

/// The data of one feature.
///
/// Read it by sending [`GetFeature::of`] and calling
/// [`Payload::parse`](crate::admin::Payload::parse) on the reply.
pub trait Feature: Wire {
    /// Identifies the feature on the wire.
    const ID: FeatureId;
}

codes! {
    /// Identifies a feature. No public source defines id 8.
    enum FeatureId(u8) {
        /// [`DeviceAttr`].
        DEVICE_ATTR = 1,
        /// [`AenqConfig`].
        AENQ_CONFIG = 2,
        /// [`NetworkAttr`].
        NETWORK_ATTR = 3,
        /// [`QueueAttr1`].
        QUEUE_ATTR_1 = 4,
        /// [`HwHints`].
        HW_HINTS = 5,
        /// [`HostInfo`].
        HOST_INFO = 6,
        /// [`EventQueueAttr`].
        EVENT_QUEUE_ATTR = 7,
        /// [`QueueAttr2`].
        QUEUE_ATTR_2 = 9,
    }

    /// The operating system in [`HostInfo`].
    enum OsType(u32) {
        /// Linux.
        LINUX = 0,
    }
}

bit_fields! {
    /// Optional abilities of the device.
    struct DeviceCaps(u32) {
        /// RDMA read.
        rdma_read, with_rdma_read: bool = 0;
        /// The RNR retry count can be set.
        rnr_retry, with_rnr_retry: bool = 1;
        /// Aligned blocks of 128 bytes are written in order, so data can be polled.
        data_polling_128, with_data_polling_128: bool = 2;
        /// RDMA write.
        rdma_write, with_rdma_write: bool = 3;
        /// Writes with immediate that consume no receive.
        unsolicited_write_recv, with_unsolicited_write_recv: bool = 4;
        /// Event counters.
        event_counters, with_event_counters: bool = 5;
        /// 64-bit request ids on send queues.
        wide_request_ids, with_wide_request_ids: bool = 10;
    }

    /// The driver's version in [`HostInfo`].
    struct DriverVersion(u32) {
        /// The kind of module.
        module_type, with_module_type: u8 = 0..=7;
        /// Third part of the version.
        sub_minor, with_sub_minor: u8 = 8..=15;
        /// Minor version.
        minor, with_minor: u8 = 16..=23;
        /// Major version.
        major, with_major: u8 = 24..=31;
    }

    /// The device's PCI address in [`HostInfo`].
    struct Bdf(u16) {
        /// Function number.
        function, with_function: u8 = 0..=2;
        /// Device number.
        device, with_device: u8 = 3..=7;
        /// Bus number.
        bus, with_bus: u8 = 8..=15;
    }

    /// A version of the device specification.
    struct SpecVersion(u16) {
        /// Minor version.
        minor, with_minor: u8 = 0..=7;
        /// Major version.
        major, with_major: u8 = 8..=15;
    }

    /// Flags of [`HostInfo`].
    struct HostFlags(u32) {
        /// The driver is part of the kernel's own tree.
        in_tree, with_in_tree: bool = 0;
        /// The driver supports GPUDirect RDMA.
        gpu_direct, with_gpu_direct: bool = 1;
    }
}

impl SpecVersion {
    /// The version that this crate follows: 2.0.
    pub const CURRENT: Self = Self::new(0x200);
}

records! {
    /// Reads a feature.
    struct GetFeature {
        /// Room for a reply that does not fit in the completion; unused.
        buffer: ControlBuffer,
        _ reserved0: 1,
        /// The feature.
        id: FeatureId,
        _ reserved1: 46,
    }

    /// Writes a feature.
    struct SetFeature {
        /// Holds the data, if it does not fit in `data`.
        buffer: ControlBuffer,
        _ reserved0: 1,
        /// The feature.
        id: FeatureId,
        _ reserved1: 2,
        /// The data, then zeros.
        data: [u8; 44],
    }

    /// Identity and abilities. Every device has this feature.
    struct DeviceAttr {
        /// One bit for each [`FeatureId`]; see [`Self::supports`].
        supported_features: U64,
        /// The page sizes that a memory region may use, one bit each.
        page_sizes: U64,
        /// Firmware version.
        firmware_version: U32,
        /// Version of the command set; at least 1.
        admin_api_version: U32,
        /// Hardware version.
        device_version: U32,
        /// The BAR that holds the QP and CQ doorbells.
        doorbell_bar: U16,
        /// Bits in a physical address.
        physical_address_width: u8,
        /// Bits in a virtual address.
        virtual_address_width: u8,
        /// Optional abilities.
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
    struct AenqConfig {
        /// The groups that the device can report; ignored when written.
        supported: AenqGroups,
        /// The groups that it does report.
        enabled: AenqGroups,
    }

    /// The port's place on the fabric.
    struct NetworkAttr {
        /// Its address.
        gid: Gid,
        /// The most payload bytes in a packet.
        mtu: U32,
    }

    /// Limits on queues and other objects.
    struct QueueAttr1 {
        /// Queue pairs.
        max_qp: U32,
        /// Requests in a send queue.
        max_sq_depth: U32,
        /// Inline bytes in a 64-byte send request; see also [`QueueAttr2`].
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
        /// Buffers in a send request.
        max_send_sges: U16,
        /// Buffers in a receive request.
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
        /// Local buffers in an RDMA request.
        max_rdma_sges: U16,
        /// 64-byte units that one send doorbell may cover; zero is no limit.
        max_tx_batch: U16,
    }

    /// Further limits, on newer devices only.
    struct QueueAttr2 {
        /// Inline bytes in a send request of any size.
        inline_size_ex: U16,
        _ reserved: 6,
        /// The QP events that an event counter can count, one bit each.
        event_counter_qp_events: U32,
        /// Event counters.
        max_event_counters: U32,
        /// The value after which an event counter wraps to zero.
        event_counter_max_value: U64,
    }

    /// Suggested timeouts. Zero leaves one to the driver.
    struct HwHints {
        /// For a register read.
        register_read_timeout_ms: U16,
        /// Between keep-alive events.
        watchdog_timeout_ms: U16,
        /// For an admin command.
        admin_timeout_ms: U16,
        /// Between polls of the admin completion ring.
        poll_interval_ms: U16,
    }

    /// Tells the device about its host. It is only written, with [`SetFeature::external`].
    struct HostInfo {
        /// The distribution or kernel release, NUL-terminated.
        os_release: [u8; 128],
        /// The operating system.
        os_type: OsType,
        /// The kernel's version string, NUL-terminated.
        kernel_version_text: [u8; 32],
        /// The kernel's version number.
        kernel_version: U32,
        /// The driver's version.
        driver_version: DriverVersion,
        /// The device's PCI address.
        bdf: Bdf,
        /// The specification that the driver follows.
        spec_version: SpecVersion,
        /// More about the driver.
        flags: HostFlags,
    }

    /// Limits on event queues.
    struct EventQueueAttr {
        /// Event queues.
        max_eq: U32,
        /// Entries in an event queue.
        max_eq_depth: U32,
        /// The events that the device can report.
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
    /// The command that writes `feature`. One that is too large fails the build.
    pub fn inline<F: Feature>(feature: &F) -> Self {
        Self {
            id: F::ID,
            data: to_union(feature),
            ..Default::default()
        }
    }

    /// The command that writes the `F` at DMA address `address`. Send it with
    /// [`ControlData::Direct`](crate::admin::ControlData::Direct).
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
    /// This feature's bit in [`DeviceAttr::supported_features`], or zero if it can have none.
    #[inline]
    pub fn mask(self) -> u64 {
        1u64.checked_shl(self.get().into()).unwrap_or(0)
    }
}

impl DeviceAttr {
    /// Whether the device has feature `id`.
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
