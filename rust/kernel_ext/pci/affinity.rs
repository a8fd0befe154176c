// SPDX-License-Identifier: GPL-2.0

//! The order in which a device's interrupts take the CPUs.
//!
//! The nearest NUMA nodes come first. Within those, each core gets one interrupt before any sibling
//! thread does.

use crate::{
    bindings,
    raw_device, //
};
use kernel::{
    cpu::{
        self,
        CpuId, //
    },
    device::Device,
    prelude::*, //
};

/// Where a CPU is. The order of the fields is the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    distance: c_int,
    thread: u32,
    cpu: u32,
}

/// Goes through `places` in order, and starts again after the last.
fn in_turn(places: impl Iterator<Item = Place> + Clone) -> impl Iterator<Item = u32> {
    let first = places.clone().min();
    let next = move |last: &Place| places.clone().filter(|place| place > last).min().or(first);
    core::iter::successors(first, next).map(|place| place.cpu)
}

/// Returns a CPU for each of `count` interrupts. Any may have gone offline since.
pub(super) fn spread(dev: &Device, count: usize) -> Result<KVec<CpuId>> {
    let places = (0..cpu::nr_cpu_ids()).filter_map(|cpu| {
        // SAFETY: The number is below `nr_cpu_ids`, a CPU that has been online keeps its topology
        // masks, and the device is valid.
        unsafe {
            bindings::cpu_is_online(cpu).then(|| Place {
                distance: bindings::cpu_distance(cpu, raw_device(dev).cast()),
                thread: bindings::cpu_thread_index(cpu),
                cpu,
            })
        }
    });
    let mut cpus = KVec::with_capacity(count, GFP_KERNEL)?;
    for cpu in in_turn(places).filter_map(CpuId::from_u32).take(count) {
        cpus.push(cpu, GFP_KERNEL)?;
    }
    Ok(cpus)
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_affinity)]
mod tests {
    use super::*;

    #[test]
    fn near_cores_come_first_and_then_their_siblings() {
        // Two nodes of two cores of two threads, with the device on the second node.
        let places = (0..8).map(|cpu| Place {
            distance: if cpu < 4 { 20 } else { 10 },
            thread: cpu % 2,
            cpu,
        });
        assert!(in_turn(places).take(10).eq([4, 6, 5, 7, 0, 2, 1, 3, 4, 6]));
    }
}
