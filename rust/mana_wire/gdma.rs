// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests that Ethernet and RDMA share: versions, devices, event queues and doorbell pages.

mod memory;

pub use memory::*;

use crate::message::{DeviceId, Empty};
use crate::{U32, U64};

/// The only version of the protocol.
pub const PROTOCOL_VERSION: u64 = 1;
/// [`VerifyVersion::os_type`] of Linux.
pub const OS_LINUX: u32 = 0x10;
/// Slots in [`DeviceList::devices`].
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
    /// What a queue is for.
    enum QueueKind(u32) {
        /// Sends.
        SQ = 1,
        /// Receives.
        RQ = 2,
        /// Completions.
        CQ = 3,
        /// Events.
        EQ = 4,
    }

    /// What a range is made of.
    enum ResourceKind(u32) {
        /// Doorbell pages.
        DOORBELL_PAGE = 27,
    }
}

bit_fields! {
    /// What a driver tells the device that it can do.
    struct DriverCaps(u64) {
        /// Ports may share event queues.
        eq_sharing, with_eq_sharing: bool = 0;
        /// Completion queue doorbells are rung in order, even when busy polling.
        ordered_doorbells, with_ordered_doorbells: bool = 2;
        /// The device may change the management timeout.
        timeout_reconfig, with_timeout_reconfig: bool = 3;
        /// DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
        huge_pages, with_huge_pages: bool = 4;
        /// The indirection table may have other sizes than 64.
        variable_indirection_table, with_variable_indirection_table: bool = 5;
        /// Link events are followed.
        link_events, with_link_events: bool = 6;
        /// The device list may have holes.
        device_list_holes, with_device_list_holes: bool = 11;
        /// Vectors are allocated after the limits are known.
        dynamic_vectors, with_dynamic_vectors: bool = 13;
        /// Reset requests are obeyed.
        reset_on_event, with_reset_on_event: bool = 14;
        /// Reprogramming events are handled.
        fpga_reconfig, with_fpga_reconfig: bool = 17;
        /// Stalled send queues are recovered.
        stall_recovery, with_stall_recovery: bool = 18;
        /// Each port has its own event queues.
        eq_per_port, with_eq_per_port: bool = 19;
        /// Packets with too many fragments are linearised.
        linearize, with_linearize: bool = 20;
        /// Statistics are queried periodically.
        periodic_stats, with_periodic_stats: bool = 21;
        /// Reset requests during probe are handled.
        probe_recovery, with_probe_recovery: bool = 22;
        /// A management timeout leads to a reset.
        timeout_recovery, with_timeout_recovery: bool = 25;
        /// Interrupt moderation is adapted.
        moderation, with_moderation: bool = 28;
        /// Several management requests may be in flight.
        deep_channel, with_deep_channel: bool = 29;
        /// Rings may be scattered.
        scattered_rings, with_scattered_rings: bool = 30;
        /// Throttling events are handled.
        throttled_events, with_throttled_events: bool = 32;
        /// Moderation is never set below 1 microsecond and 1 completion.
        moderation_floor, with_moderation_floor: bool = 33;
    }

    /// What the device can do.
    struct FunctionCaps(u64) {
        /// It answers [`QueryTimeout`].
        timeout_reconfig, with_timeout_reconfig: bool = 3;
        /// DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
        huge_pages, with_huge_pages: bool = 4;
        /// It has the moderation doorbell.
        moderation, with_moderation: bool = 15;
    }
}

records! {
    /// Agrees on the protocol. It precedes all requests but the channel's test event.
    struct VerifyVersion {
        /// The oldest protocol that the driver speaks.
        protocol_min: U64,
        /// The newest.
        protocol_max: U64,
        /// What the driver can do.
        caps: DriverCaps, _ reserved: 24,
        /// Advisory.
        driver_version: U64,
        /// [`OS_LINUX`].
        os_type: U32, _ reserved2: 4,
        /// The kernel's major version.
        os_major: U32,
        /// Its minor version.
        os_minor: U32,
        /// Its patch level.
        os_build: U32,
        /// Advisory.
        os_platform: U32, _ reserved3: 8,
        /// The system's name, ending in NUL.
        os_name: [u8; 128],
        /// Its release, ending in NUL.
        os_release: [u8; 128],
        /// Its version, ending in NUL.
        os_version: [u8; 128],
        /// More text, ending in NUL.
        os_extra: [u8; 128],
    }

    /// The response to [`VerifyVersion`].
    struct VersionInfo {
        /// The protocol in use.
        protocol: U64,
        /// What the device can do.
        caps: FunctionCaps, _ reserved: 24,
    }

    /// Asks for the function's limits.
    struct QueryMaxResources {}

    /// The response to [`QueryMaxResources`].
    struct MaxResources {
        /// Not used.
        status: U32,
        /// Send queues.
        max_sq: U32,
        /// Receive queues.
        max_rq: U32,
        /// Completion queues.
        max_cq: U32,
        /// Event queues.
        max_eq: U32,
        /// Doorbell pages.
        max_doorbells: U32,
        /// Memory regions.
        max_mr: U32,
        /// Moderation contexts.
        max_moderation_contexts: U32,
        /// Moderated completion queues.
        max_moderated_cq: U32,
        /// MSI-X vectors.
        max_vectors: U32,
    }

    /// Asks which devices the function has.
    struct ListDevices {}

    /// The response to [`ListDevices`].
    struct DeviceList {
        /// Slots that are not [`DeviceId::NONE`].
        count: U32, _ reserved: 4,
        /// The devices, possibly with holes between them.
        devices: [DeviceId; DEVICE_LIST_SIZE],
    }

    /// Starts using the device that the header names.
    struct RegisterDevice {}

    /// The response to [`RegisterDevice`].
    struct Registration {
        /// The device's own protection domain.
        pd: U32,
        /// The key under which that domain's SGEs hold bus addresses.
        memory_key: U32,
        /// The device's own doorbell page.
        doorbell: U32,
    }

    /// Stops using the device that the header names.
    struct DeregisterDevice {}

    /// Has a test event posted, after all earlier events of the queue.
    struct GenerateTestEvent {
        /// The event queue.
        eq: U32,
    }

    /// Creates an event queue, which starts armed and takes over its DMA region.
    struct CreateQueue {
        /// [`QueueKind::EQ`].
        kind: QueueKind, _ reserved: 4,
        /// [`Registration::pd`].
        pd: U32,
        /// [`Registration::doorbell`].
        doorbell: U32,
        /// The DMA region that holds the ring.
        region: U64, _ reserved2: 4,
        /// Bytes in the ring.
        size: U32,
        /// Base-two logarithm of the unread events at which throttling starts.
        log2_throttle_limit: U32,
        /// The MSI-X vector.
        vector: U32, _ reserved3: 16,
    }

    /// The response to [`CreateQueue`].
    struct CreatedQueue {
        /// The queue's id.
        id: U32,
    }

    /// Destroys an event queue and its DMA region.
    struct DisableQueue {
        /// [`QueueKind::EQ`].
        kind: QueueKind,
        /// The queue's id.
        id: U32,
        /// 1, as the device chose the id.
        release_id: U32,
    }

    /// Allocates doorbell pages.
    struct AllocateRange {
        /// [`ResourceKind::DOORBELL_PAGE`].
        kind: ResourceKind,
        /// How many.
        count: U32,
        /// What the first one's index is a multiple of.
        alignment: U32,
        /// Where the search starts.
        start: U32,
    }

    /// The response to [`AllocateRange`].
    struct AllocatedRange {
        /// The index of the first.
        first: U32,
    }

    /// Frees doorbell pages.
    struct DestroyRange {
        /// [`ResourceKind::DOORBELL_PAGE`].
        kind: ResourceKind,
        /// How many.
        count: U32,
        /// The index of the first.
        first: U32,
    }

    /// Asks how long a response may take.
    struct QueryTimeout {
        /// The driver's present timeout.
        timeout_ms: U32, _ reserved: 4,
    }

    /// The response to [`QueryTimeout`].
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
