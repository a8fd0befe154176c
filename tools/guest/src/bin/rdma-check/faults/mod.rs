// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks under device faults and kernel allocation failures, for both vendors.

mod attempt;
mod corruption;
mod objects;
mod removal;
mod resources;

mod sweep;
mod teardown;
mod traffic;

use anyhow::Result;
use rdma_guest::any::{Kind, Pair};

use crate::Check;

pub const CHECKS: &[Check] = checks! {
    "faults-job", removal::job, "sends until its traffic stops after a fatal event";
    "faults-survivor", removal::survivor, "Rust only: waits for a fatal event, and opens the device anew";
    "faults-busy", removal::busy, "Rust only: sends and makes objects until a fatal event";
    "faults-allocations", resources::allocations, "fails each kernel allocation and copy of the verbs",
        "faults::efa::allocations --device efa_1 : allow_allocations_to_fail; check",
        "faults::mana::allocations --device mana_1 : allow_allocations_to_fail; check";
    "faults-probe FIRST STRIDE", resources::probe, "the same for a probe; --device is a bus address";
    "faults-fail FIRST STRIDE", |target| sweep::verbs(target, "fail"), "the device refuses each command of the verbs";
    "faults-drop FIRST STRIDE", |target| sweep::verbs(target, "drop"), "Rust only: the device drops the reply to each command of the verbs";
    "faults-probe-fail FIRST STRIDE", |target| sweep::probe(target, "fail"), "the device refuses each command of a probe";
    "faults-probe-drop FIRST STRIDE", |target| sweep::probe(target, "drop"), "Rust only: the device drops the reply to each command of a probe";
    "faults-untrue SEED COUNT", corruption::random_rounds, "Rust only: the device corrupts replies and sends junk events";
    "faults-limits", resources::limits, "creates each kind of object until that fails, twice",
        "faults::efa::limits --device efa_1 : ulimit -n 4096; check",
        "faults::mana::limits --device mana_1 : ulimit -n 4096; check";
    "faults-threads ROUNDS", resources::threads, "16 threads make and destroy each kind of object";
    "faults-twins KIND", corruption::duplicate_handles, "Rust only: a reset follows when two CQs (0), MRs (1) or QPs (2) get one handle",
        "faults::efa::twins : for n in 0 1 2; do rebind_device; check $n; done",
        "faults::mana::twins : for n in 0 1 2; do rebind_device; check $n; done";
    "faults-twin-regions", corruption::duplicate_region_handles, "Rust MANA only: the same for DMA regions",
        "faults::mana::twin_regions : rebind_device; check";
    "faults-late-reply", resources::late_reply, "Rust MANA only, with timeout-ms=1500";
    "faults-refused-destroys", teardown::refused, "Rust only: a refused destroy fails, and its retry works",
        "faults::mana::refused_destroys";
    "faults-refused-raw", teardown::refused_raw, "the same on MANA's raw-packet device",
        "faults::mana::refused_raw_destroys --device manae_0 : ip link set eth0 down; check; configure_netdev; await_ready";
    "faults-refused-child", teardown::refused_child, "Rust MANA only: a QP that cannot be destroyed keeps its CQ and PD",
        "faults::mana::refused_child : check; rebind_device";
    "faults-late-memory MS", teardown::late_memory, "Rust only: memory is unpinned when a reply comes MS late",
        "faults::mana::late_memory : rebind_device; check 2500";
    "faults-stale-handles", teardown::stale_handles, "Rust MANA only: no use of a handle whose destroy has timed out",
        "faults::mana::stale_handles : ip link set eth0 down; check; rebind_device";
    "faults-hold REGIONS", teardown::hold, "registers REGIONS MRs, and waits for a fatal event";
    "faults-lost-interrupt", traffic::lost_interrupt, "Rust only: a completion event comes although its interrupt is lost",
        "faults::efa::lost_interrupt",
        "faults::mana::lost_interrupt";
    "faults-lossy ROUNDS", traffic::lossy, "reliable transfers while packets are lost and reordered";
    "faults-armed ROUNDS", traffic::armed, "destroys armed CQs while completions arrive";
};

/// Creates two reliable QPs on `device`, and sends verified data between them.
fn exchange(device: &str) -> Result<Pair> {
    let pair = Pair::open(device, device, Kind::Reliable)?;
    pair.send(3, 1000).map(|()| pair)
}
