// SPDX-License-Identifier: GPL-2.0

//! The first requests on a new HWC: the protocol version, the timeout, the devices and the limits.
//!
//! The version must be negotiated first, because the driver's capability flags decide how the
//! device behaves afterwards. All of this comes before a device is registered, as in
//! `mana_gd_setup`.

use crate::hwc::Hwc;
use kernel::prelude::*;
use kernel_ext::system;
use mana_wire::{
    gdma::{
        DriverCaps,
        FunctionCaps,
        ListDevices,
        MaxResources,
        QueryMaxResources,
        QueryTimeout,
        VerifyVersion,
        VersionInfo,
        OS_LINUX,
        PROTOCOL_VERSION, //
    },
    hwc::DEFAULT_TIMEOUT_MS,
    message::{
        DeviceId,
        DeviceKind, //
    }, //
};

/// The most queues of a vPort, and the most completion vectors of the RDMA device.
#[doc(alias = "MANA_MAX_NUM_QUEUES")]
pub(crate) const MAX_QUEUES: u32 = 64;

/// Copies `text` into a string field, truncated to leave room for a NUL.
fn text(text: &CStr) -> [u8; 128] {
    let mut field = [0; 128];
    wire::copy_prefix(&mut field[..127], text.to_bytes());
    field
}

/// Negotiates the protocol. Not inlined, because the request takes much of a stack frame.
#[doc(alias = "mana_gd_verify_vf_version")]
#[inline(never)]
fn verify_version(hwc: &Hwc) -> Result<VersionInfo> {
    let [_, major, minor, patch] = system::version_code().to_be_bytes().map(u32::from);
    let request = VerifyVersion {
        protocol_min: PROTOCOL_VERSION.into(),
        protocol_max: PROTOCOL_VERSION.into(),
        caps: DriverCaps::default()
            .with_eq_sharing(true)
            .with_ordered_doorbells(true)
            .with_timeout_reconfig(true)
            .with_variable_indirection_table(true)
            .with_link_events(true)
            .with_device_list_holes(true)
            .with_stall_recovery(true)
            .with_eq_per_port(true)
            .with_linearize(true)
            .with_reset_on_event(true)
            .with_fpga_reconfig(true)
            .with_probe_recovery(true)
            .with_periodic_stats(true)
            .with_timeout_recovery(true)
            .with_moderation(true)
            .with_moderation_floor(true)
            .with_deep_channel(hwc.depth() > 1)
            .with_scattered_rings(true)
            .with_throttled_events(true),
        os_type: OS_LINUX.into(),
        os_major: major.into(),
        os_minor: minor.into(),
        os_build: patch.into(),
        os_name: text(c"Linux"),
        os_release: text(system::release()),
        os_version: text(system::version()),
        ..Default::default()
    };
    hwc.run(&request)
}

/// Returns how many of the `allocated` vectors are usable, and how many queues there can be.
/// Returns `None` if there is no room for one queue.
#[doc(alias = "mana_gd_query_max_resources")]
fn budget(resources: &MaxResources, allocated: u32, cpus: u32) -> Option<(u32, u16)> {
    let vectors = allocated.min(resources.max_vectors.get());
    let queues = [
        resources.max_eq,
        resources.max_cq,
        resources.max_sq,
        resources.max_rq,
    ]
    .into_iter()
    // The first vector is the HWC's.
    .fold(
        vectors.saturating_sub(1).min(cpus).min(MAX_QUEUES),
        |queues, max| queues.min(max.get()),
    );
    (queues != 0).then_some((vectors, queues as u16))
}

/// What the device has reported about itself.
pub(crate) struct Limits {
    #[doc(alias = "gdma_protocol_ver")]
    pub(crate) protocol: u64,
    #[doc(alias = "pf_cap_flags1")]
    pub(crate) caps: FunctionCaps,
    pub(crate) ethernet: DeviceId,
    pub(crate) rdma: Option<DeviceId>,
    /// The usable MSI-X vectors: at least two.
    #[doc(alias = "num_msix_usable")]
    pub(crate) vectors: u32,
    /// The most queues: at least one, and less than `vectors`.
    #[doc(alias = "max_num_queues")]
    pub(crate) queues: u16,
}

impl Limits {
    /// Sends the first requests. `vectors` is how many MSI-X vectors the driver has allocated.
    #[doc(alias("mana_gd_detect_devices", "mana_gd_query_hwc_timeout"))]
    pub(crate) fn query(hwc: &Hwc, vectors: u32) -> Result<Self> {
        let VersionInfo { protocol, caps, .. } = verify_version(hwc)?;
        if caps.timeout_reconfig() {
            let request = QueryTimeout {
                timeout_ms: DEFAULT_TIMEOUT_MS.into(),
                ..Default::default()
            };
            hwc.set_timeout(hwc.run(&request)?.timeout_ms.get());
        }
        let devices = hwc.run(&ListDevices {})?;
        let find = |kind| devices.iter().filter(|id| id.kind == kind).last();
        let ethernet = find(DeviceKind::ETHERNET).ok_or(ENODEV)?;
        let resources = hwc.run(&QueryMaxResources {})?;
        let (vectors, queues) = budget(&resources, vectors, system::online_cpus()).ok_or(ENOSPC)?;
        Ok(Self {
            protocol: protocol.get(),
            caps,
            ethernet,
            rdma: find(DeviceKind::RDMA),
            vectors,
            queues,
        })
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_limits)]
mod tests {
    use super::*;

    fn resources(max_vectors: u32, max_rq: u32) -> MaxResources {
        let many = u32::MAX.into();
        MaxResources {
            max_vectors: max_vectors.into(),
            max_rq: max_rq.into(),
            max_sq: many,
            max_cq: many,
            max_eq: many,
            ..Default::default()
        }
    }

    #[test]
    fn the_scarcest_resource_limits_the_queues() {
        assert_eq!(budget(&resources(32, 32), 5, 4), Some((5, 4)));
        assert_eq!(budget(&resources(3, 32), 5, 4), Some((3, 2)));
        assert_eq!(budget(&resources(32, 1), 5, 4), Some((5, 1)));
        assert_eq!(
            budget(&resources(u32::MAX, u32::MAX), 200, 500),
            Some((200, 64))
        );
    }

    #[test]
    fn a_device_without_room_for_one_queue_is_refused() {
        assert_eq!(budget(&resources(0, 32), 5, 4), None);
        assert_eq!(budget(&resources(32, 32), 1, 4), None);
        assert_eq!(budget(&resources(32, 0), 5, 4), None);
    }
}
