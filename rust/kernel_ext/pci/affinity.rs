// SPDX-License-Identifier: GPL-2.0

//! The order in which a device's IRQs are spread over the CPUs.
//!
//! As with `cpumask_local_spread`, the nearest NUMA nodes come first. Within those, each core gets
//! one IRQ before any of its sibling threads gets one.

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

/// A CPU's position in the topology. The lowest is preferred, field by field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CpuRank {
    distance: c_int,
    thread: u32,
    cpu: u32,
}

/// Goes through `ranks` in order, and starts again after the last.
fn round_robin(ranks: impl Iterator<Item = CpuRank> + Clone) -> impl Iterator<Item = u32> {
    let first = ranks.clone().min();
    let next = move |last: &CpuRank| ranks.clone().filter(|rank| rank > last).min().or(first);
    core::iter::successors(first, next).map(|rank| rank.cpu)
}

/// Returns a CPU for each of `count` interrupts. Any may have gone offline since.
pub(super) fn spread(dev: &Device, count: usize) -> Result<KVec<CpuId>> {
    let ranks = (0..cpu::nr_cpu_ids()).filter_map(|cpu| {
        // SAFETY: The number is below `nr_cpu_ids`, a CPU that has been online keeps its topology
        // masks, and the device is valid.
        unsafe {
            bindings::cpu_is_online(cpu).then(|| CpuRank {
                distance: bindings::cpu_distance(cpu, raw_device(dev).cast()),
                thread: bindings::cpu_thread_index(cpu),
                cpu,
            })
        }
    });
    let mut cpus = KVec::with_capacity(count, GFP_KERNEL)?;
    for cpu in round_robin(ranks).filter_map(CpuId::from_u32).take(count) {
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
        let ranks = (0..8).map(|cpu| CpuRank {
            distance: if cpu < 4 { 20 } else { 10 },
            thread: cpu % 2,
            cpu,
        });
        assert!(round_robin(ranks)
            .take(10)
            .eq([4, 6, 5, 7, 0, 2, 1, 3, 4, 6]));
    }
}
