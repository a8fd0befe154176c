// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests that Ethernet and RDMA share: versions, devices, EQs and doorbell pages.
//!
//! C header: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h)

mod memory;

pub use memory::*;

use crate::message::{DeviceId, Empty};
use crate::{U32, U64};

/// The only version of the protocol.
#[doc(alias("GDMA_PROTOCOL_V1", "GDMA_PROTOCOL_FIRST"))]
#[doc(alias = "GDMA_PROTOCOL_LAST")]
pub const PROTOCOL_VERSION: u64 = 1;
/// [`VerifyVersion::os_type`] of Linux.
pub const OS_LINUX: u32 = 0x10;
/// Slots in [`DeviceList::devices`].
#[doc(alias = "GDMA_DEV_LIST_SIZE")]
pub const DEVICE_LIST_SIZE: usize = 64;

requests! {
    VerifyVersion => VersionInfo: VERIFY_VERSION, 1, 1, Function;
    QueryMaxResources => MaxResources: QUERY_MAX_RESOURCES, 1, 1, Function;
    ListDevices => DeviceList: LIST_DEVICES, 1, 1, Function;
    RegisterDevice => Registration: REGISTER_DEVICE, 1, 1, Owner;
    DeregisterDevice => Empty: DEREGISTER_DEVICE, 1, 1, Owner;
    GenerateTestEvent => Empty: GENERATE_TEST_EVENT, 1, 1, Owner;
    CreateQueue => CreatedQueue: CREATE_QUEUE, 1, 1, Owner;
    DisableQueue => Empty: DISABLE_QUEUE, 1, 1, Owner;
    AllocateRange => AllocatedRange: ALLOCATE_RANGE, 1, 1, Function;
    DestroyRange => Empty: DESTROY_RANGE, 1, 1, Function;
    QueryTimeout => Timeout: QUERY_TIMEOUT, 1, 1, Function;
}

codes! {
    /// The type of a queue.
    #[doc(alias = "gdma_queue_type")]
    enum QueueKind(u32) {
        /// A send queue.
        #[doc(alias = "GDMA_SQ")]
        SQ = 1,
        /// A receive queue.
        #[doc(alias = "GDMA_RQ")]
        RQ = 2,
        /// A completion queue.
        #[doc(alias = "GDMA_CQ")]
        CQ = 3,
        /// An event queue.
        #[doc(alias = "GDMA_EQ")]
        EQ = 4,
    }

    /// What a range is made of.
    enum ResourceKind(u32) {
        /// Doorbell pages.
        #[doc(alias = "GDMA_RESOURCE_DOORBELL_PAGE")]
        DOORBELL_PAGE = 27,
    }
}

bit_fields! {
    /// The capabilities that a driver declares to the device.
    #[doc(alias("GDMA_DRV_CAP_FLAGS1", "GDMA_DRV_CAP_FLAGS1_PCI"))]
    struct DriverCaps(u64) {
        /// Ports may share EQs.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_EQ_SHARING_MULTI_VPORT")]
        eq_sharing, with_eq_sharing: bool = 0;
        /// CQ doorbells are rung in order, even when busy polling.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_NAPI_WKDONE_FIX")]
        ordered_doorbells, with_ordered_doorbells: bool = 2;
        /// The device may change the HWC's timeout.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_HWC_TIMEOUT_RECONFIG")]
        timeout_reconfig, with_timeout_reconfig: bool = 3;
        /// DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB")]
        huge_pages, with_huge_pages: bool = 4;
        /// The indirection table may have other sizes than 64.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_VARIABLE_INDIRECTION_TABLE_SUPPORT")]
        variable_indirection_table, with_variable_indirection_table: bool = 5;
        /// The driver sets the carrier from link events.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_HW_VPORT_LINK_AWARE")]
        link_events, with_link_events: bool = 6;
        /// The device list may have holes.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_DEV_LIST_HOLES_SUP")]
        device_list_holes, with_device_list_holes: bool = 11;
        /// Vectors are allocated after the limits are known.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_DYNAMIC_IRQ_ALLOC_SUPPORT")]
        dynamic_vectors, with_dynamic_vectors: bool = 13;
        /// The driver resets the device when an EQE asks for it.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_SELF_RESET_ON_EQE")]
        reset_on_event, with_reset_on_event: bool = 14;
        /// The driver handles the EQE that announces an FPGA update.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_HANDLE_RECONFIG_EQE")]
        fpga_reconfig, with_fpga_reconfig: bool = 17;
        /// Stalled SQs are recovered.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_HANDLE_STALL_SQ_RECOVERY")]
        stall_recovery, with_stall_recovery: bool = 18;
        /// Each port has its own EQs.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_EQ_MSI_UNSHARE_MULTI_VPORT")]
        eq_per_port, with_eq_per_port: bool = 19;
        /// Packets with too many fragments are linearised.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_SKB_LINEARIZE")]
        linearize, with_linearize: bool = 20;
        /// Statistics are queried periodically.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_PERIODIC_STATS_QUERY")]
        periodic_stats, with_periodic_stats: bool = 21;
        /// Reset requests during probe are handled.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_PROBE_RECOVERY")]
        probe_recovery, with_probe_recovery: bool = 22;
        /// The driver resets the device after an HWC timeout.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_HWC_TIMEOUT_RECOVERY")]
        timeout_recovery, with_timeout_recovery: bool = 25;
        /// The driver uses dynamic interrupt moderation (DIM).
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_DYN_INTERRUPT_MODERATION")]
        moderation, with_moderation: bool = 28;
        /// Several requests may be in flight on the HWC.
        deep_channel, with_deep_channel: bool = 29;
        /// A ring's pages need not be contiguous.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_NON_CONTIGUOUS_BUFFERS")]
        scattered_rings, with_scattered_rings: bool = 30;
        /// Throttling events are handled.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_THROTTLED_EVENT_QUEUE")]
        throttled_events, with_throttled_events: bool = 32;
        /// Moderation is never set below 1 microsecond and 1 completion.
        moderation_floor, with_moderation_floor: bool = 33;
    }

    /// The capabilities of the PCI function.
    struct FunctionCaps(u64) {
        /// The device answers [`QueryTimeout`].
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_HWC_TIMEOUT_RECONFIG")]
        timeout_reconfig, with_timeout_reconfig: bool = 3;
        /// DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
        #[doc(alias = "GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB")]
        huge_pages, with_huge_pages: bool = 4;
        /// The device has the moderation doorbell.
        #[doc(alias = "GDMA_PF_CAP_FLAG_1_DYN_INTERRUPT_MODERATION")]
        moderation, with_moderation: bool = 15;
    }
}

records! {
    /// Negotiates the protocol. Only the test of the HWC's EQ may come before it.
    #[doc(alias = "gdma_verify_ver_req")]
    struct VerifyVersion {
        /// The oldest protocol that the driver speaks.
        #[doc(alias = "protocol_ver_min")]
        protocol_min: U64,
        /// The newest protocol that the driver speaks.
        #[doc(alias = "protocol_ver_max")]
        protocol_max: U64,
        /// What the driver can do. `gd_drv_cap_flags2`, `gd_drv_cap_flags3` and `gd_drv_cap_flags4`
        /// follow, and are 0.
        #[doc(alias = "gd_drv_cap_flags1")]
        caps: DriverCaps, _ reserved: 24,
        /// The driver's version, for information only.
        #[doc(alias = "drv_ver")]
        driver_version: U64,
        /// [`OS_LINUX`].
        os_type: U32, _ reserved2: 4,
        /// The kernel's major version.
        #[doc(alias = "os_ver_major")]
        os_major: U32,
        /// The kernel's minor version.
        #[doc(alias = "os_ver_minor")]
        os_minor: U32,
        /// The kernel's patch level.
        #[doc(alias = "os_ver_build")]
        os_build: U32,
        /// The platform, for information only.
        #[doc(alias = "os_ver_platform")]
        os_platform: U32, _ reserved3: 8,
        /// The system's name, ending in NUL.
        #[doc(alias = "os_ver_str1")]
        os_name: [u8; 128],
        /// The system's release, ending in NUL.
        #[doc(alias = "os_ver_str2")]
        os_release: [u8; 128],
        /// The system's version, ending in NUL.
        #[doc(alias = "os_ver_str3")]
        os_version: [u8; 128],
        /// More text, ending in NUL.
        #[doc(alias = "os_ver_str4")]
        os_extra: [u8; 128],
    }

    /// The response to [`VerifyVersion`].
    #[doc(alias = "gdma_verify_ver_resp")]
    struct VersionInfo {
        /// The protocol in use.
        #[doc(alias = "gdma_protocol_ver")]
        protocol: U64,
        /// What the device can do.
        #[doc(alias = "pf_cap_flags1")]
        caps: FunctionCaps, _ reserved: 24,
    }

    /// Asks for the function's limits.
    #[doc(alias = "gdma_general_req")]
    struct QueryMaxResources {}

    /// The response to [`QueryMaxResources`]: how many of each resource there can be.
    #[doc(alias = "gdma_query_max_resources_resp")]
    struct MaxResources {
        /// Not used.
        status: U32,
        /// SQs.
        max_sq: U32,
        /// RQs.
        max_rq: U32,
        /// CQs.
        max_cq: U32,
        /// EQs.
        max_eq: U32,
        /// Doorbell pages.
        #[doc(alias = "max_db")]
        max_doorbells: U32,
        /// MRs.
        #[doc(alias = "max_mst")]
        max_mr: U32,
        /// Moderation contexts.
        #[doc(alias = "max_cq_mod_ctx")]
        max_moderation_contexts: U32,
        /// Moderated CQs.
        #[doc(alias = "max_mod_cq")]
        max_moderated_cq: U32,
        /// MSI-X vectors.
        #[doc(alias = "max_msix")]
        max_vectors: U32,
    }

    /// Asks which GDMA devices the PCI function has.
    #[doc(alias = "gdma_general_req")]
    struct ListDevices {}

    /// The response to [`ListDevices`].
    #[doc(alias = "gdma_list_devices_resp")]
    struct DeviceList {
        /// The number of entries that are not [`DeviceId::NONE`].
        #[doc(alias = "num_of_devs")]
        count: U32, _ reserved: 4,
        /// The devices, possibly with holes between them.
        #[doc(alias = "devs")]
        devices: [DeviceId; DEVICE_LIST_SIZE],
    }

    /// Starts using the GDMA device whose id is in the header.
    #[doc(alias = "gdma_general_req")]
    struct RegisterDevice {}

    /// The response to [`RegisterDevice`].
    #[doc(alias = "gdma_register_device_resp")]
    struct Registration {
        /// The device's own PD.
        #[doc(alias = "pdid")]
        pd: U32,
        /// The memory key for SGEs in that PD that hold DMA addresses.
        #[doc(alias = "gpa_mkey")]
        memory_key: U32,
        /// The device's own doorbell page.
        #[doc(alias = "db_id")]
        doorbell: U32,
    }

    /// Stops using the GDMA device whose id is in the header.
    #[doc(alias = "gdma_general_req")]
    struct DeregisterDevice {}

    /// Makes the device post a test EQE, after all earlier EQEs of that EQ.
    #[doc(alias = "gdma_generate_test_event_req")]
    struct GenerateTestEvent {
        /// The EQ.
        #[doc(alias = "queue_index")]
        eq: U32,
    }

    /// Creates an EQ, which starts armed and takes over its DMA region.
    #[doc(alias = "gdma_create_queue_req")]
    struct CreateQueue {
        /// [`QueueKind::EQ`].
        #[doc(alias = "type")]
        kind: QueueKind, _ reserved: 4,
        /// [`Registration::pd`].
        #[doc(alias = "pdid")]
        pd: U32,
        /// [`Registration::doorbell`].
        #[doc(alias = "doolbell_id")]
        doorbell: U32,
        /// The DMA region that holds the ring.
        #[doc(alias = "gdma_region")]
        region: U64, _ reserved2: 4,
        /// Bytes in the ring.
        #[doc(alias = "queue_size")]
        size: U32,
        /// Base-two logarithm of the unread events at which throttling starts.
        log2_throttle_limit: U32,
        /// The MSI-X vector.
        #[doc(alias = "eq_pci_msix_index")]
        vector: U32, _ reserved3: 16,
    }

    /// The response to [`CreateQueue`].
    #[doc(alias = "gdma_create_queue_resp")]
    struct CreatedQueue {
        /// The queue's id.
        #[doc(alias = "queue_index")]
        id: U32,
    }

    /// Destroys an EQ and its DMA region.
    #[doc(alias = "gdma_disable_queue_req")]
    struct DisableQueue {
        /// [`QueueKind::EQ`].
        #[doc(alias = "type")]
        kind: QueueKind,
        /// The queue's id.
        #[doc(alias = "queue_index")]
        id: U32,
        /// 1, as the device chose the id.
        #[doc(alias = "alloc_res_id_on_creation")]
        release_id: U32,
    }

    /// Allocates doorbell pages.
    #[doc(alias = "gdma_allocate_resource_range_req")]
    struct AllocateRange {
        /// [`ResourceKind::DOORBELL_PAGE`].
        #[doc(alias = "resource_type")]
        kind: ResourceKind,
        /// The number of pages.
        #[doc(alias = "num_resources")]
        count: U32,
        /// The index of the first page must be a multiple of this.
        alignment: U32,
        /// The index at which the search starts.
        #[doc(alias = "allocated_resources")]
        start: U32,
    }

    /// The response to [`AllocateRange`].
    #[doc(alias = "gdma_allocate_resource_range_resp")]
    struct AllocatedRange {
        /// The index of the first page.
        #[doc(alias = "allocated_resources")]
        first: U32,
    }

    /// Frees doorbell pages.
    #[doc(alias = "gdma_destroy_resource_range_req")]
    struct DestroyRange {
        /// [`ResourceKind::DOORBELL_PAGE`].
        #[doc(alias = "resource_type")]
        kind: ResourceKind,
        /// The number of pages.
        #[doc(alias = "num_resources")]
        count: U32,
        /// The index of the first page.
        #[doc(alias = "allocated_resources")]
        first: U32,
    }

    /// Asks how long a response may take.
    #[doc(alias = "gdma_query_hwc_timeout_req")]
    struct QueryTimeout {
        /// The driver's present timeout.
        timeout_ms: U32, _ reserved: 4,
    }

    /// The response to [`QueryTimeout`].
    #[doc(alias = "gdma_query_hwc_timeout_resp")]
    struct Timeout {
        /// The timeout to use.
        timeout_ms: U32, _ reserved: 4,
    }
}

impl DeviceList {
    /// The devices, without the holes.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = DeviceId> + '_ {
        let present = self.devices.iter().filter(|id| **id != DeviceId::NONE);
        present.take(self.count.get() as usize).copied()
    }
}
