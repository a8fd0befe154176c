// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs that meet a failing device or kernel, on a device of either vendor.

mod attempt;
mod lies;
mod objects;
mod removal;
mod resources;
mod slot;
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
    "faults-fail FIRST STRIDE", sweep::refuse, "the device refuses each command of the verbs";
    "faults-drop FIRST STRIDE", sweep::time_out, "Rust only: it drops each reply";
    "faults-probe-fail FIRST STRIDE", sweep::refuse_probe, "it refuses each command of a probe";
    "faults-probe-drop FIRST STRIDE", sweep::time_out_probe, "Rust only: it drops each reply of one";
    "faults-untrue SEED COUNT", lies::untrue, "Rust only: it corrupts replies and invents events";
    "faults-limits", resources::limits, "makes each kind of object until that fails, twice",
        "faults::efa::limits --device efa_1 : ulimit -n 4096; check",
        "faults::mana::limits --device mana_1 : ulimit -n 4096; check";
    "faults-threads ROUNDS", resources::threads, "16 threads make and destroy each kind of object";
    "faults-twins", lies::twins, "Rust only: the device gives two objects one name",
        "faults::efa::twins : start_afresh; check; start_afresh",
        "faults::mana::twins : start_afresh; check; start_afresh";
    "faults-twin-regions", lies::twin_regions, "Rust MANA only: the same for DMA regions",
        "faults::mana::twin_regions : start_afresh; check; start_afresh";
    "faults-late-reply", resources::late_reply, "Rust MANA only, with timeout-ms=1500";
    "faults-refused-destroys", teardown::refused, "Rust only: a refused destroy fails, and its retry works",
        "faults::mana::refused_destroys";
    "faults-refused-raw", teardown::refused_raw, "the same on MANA's raw-packet device",
        "faults::mana::refused_raw_destroys --device manae_0 : ip link set eth0 down; check; raise; await_ready";
    "faults-late-memory MS", teardown::late_memory, "Rust only: a reply that is so late frees its memory",
        "faults::mana::late_memory : start_afresh; check 2500";
    "faults-stale-handles", teardown::stale_handles, "Rust MANA only: no use of a handle whose destroy has timed out",
        "faults::mana::stale_handles : ip link set eth0 down; check; start_afresh";
    "faults-hold REGIONS", teardown::hold, "registers so many regions, and waits for a fatal event";
    "faults-lost-interrupt", traffic::lost_interrupt, "Rust only: a completion event comes even so",
        "faults::efa::lost_interrupt",
        "faults::mana::lost_interrupt";
    "faults-lossy ROUNDS", traffic::lossy, "reliable transfers while packets are lost and reordered";
    "faults-armed ROUNDS", traffic::armed, "destroys armed CQs while completions arrive";
};

fn exchange(device: &str) -> Result<Pair> {
    let pair = Pair::open(device, device, Kind::Reliable)?;
    pair.send(3, 1000).map(|()| pair)
}
