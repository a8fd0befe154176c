// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP counters, on a device of either vendor. The C drivers pass none of these.

mod accounting;
mod grouping;
mod load;

use anyhow::{ensure, Result};
use rdma_guest::statistic::{Port, Values};
use rdma_guest::verbs::PORT;

use crate::expect::equal;
use crate::{Check, Target};

pub const CHECKS: &[Check] = checks! {
    "counters-auto", grouping::auto, "Rust only: auto mode groups QPs by type, process or both",
        "counters::efa::auto_mode_groups",
        "counters::mana::auto_mode_groups";
    "counters-together ROUNDS", grouping::together, "Rust only: QPs that start together share a counter",
        "counters::efa::one_group_one_counter : check 5",
        "counters::mana::one_group_one_counter : check 5";
    "counters-reused-id", grouping::reused_id, "Rust only: a reused thread ID starts a new counter",
        "counters::efa::reused_thread_id";
    "counters-off", grouping::off, "Rust only: counters outlive auto mode, but not their QPs",
        "counters::efa::counters_outlive_auto_mode",
        "counters::mana::counters_outlive_auto_mode";
    "counters-ports", grouping::ports, "Rust only: each of two ports has its own mode",
        "counters::mana::mode_is_per_port --on mana,ports=2";
    "counters-refusals", grouping::refusals, "Rust only: a refused request changes nothing",
        "counters::efa::refusals_change_nothing",
        "counters::mana::refusals_change_nothing";
    "counters-events", accounting::events, "Rust only: binds, state changes and failed commands",
        "counters::efa::events",
        "counters::mana::events";
    "counters-qp-fatal", accounting::qp_fatal, "Rust only: a MANA QP's fatal event",
        "counters::mana::fatal_event";
    "counters-device-fatal", accounting::device_fatal, "Rust only: needs fault=fatal@query_qp",
        "counters::efa::fatal_event --on efa,fault=fatal@query_qp";
    "counters-processes COUNTED", accounting::processes, "Rust only: each process's traffic, or none if COUNTED is 0",
        "counters::efa::traffic_by_process : check 1",
        "counters::mana::no_traffic_is_invented : check 0";
    "counters-by-hand", accounting::by_hand, "Rust only: EFA counts from bind to unbind",
        "counters::efa::traffic_from_bind_to_unbind";
    "counters-totals STAGE", load::totals, "Rust only: prints totals at stage 0, 1 or 2";
    "counters-cost QPS", load::cost, "Rust only: two reads, with a new PD around each";
    "counters-crowd QPS", load::crowd, "Rust only: iproute2 lists a group of over 256 QPs",
        "counters::efa::large_group_is_listed --on efa,max-qp=1024 : check 300",
        "counters::mana::large_group_is_listed : check 300",
        "counters::efa::largest_group_is_listed --on efa,max-qp=1024 --long : check 1024",
        "counters::mana::largest_group_is_listed --on mana,max-qp=4096 --long : check 4000";
    "counters-hold QPS", load::hold, "Holds QPs in INIT until stdin ends";
    "counters-job THREADS MESSAGES", load::job, "Each thread sends, and holds its QPs until stdin ends";
    "counters-storm", load::storm, "Rust only: binds, changes modes and reads until the device is gone";
};

impl Target {
    fn port(&self) -> Port {
        Port::new(&self.device, PORT)
    }
}

/// Fails unless the statistics in `want` have those values, and all others are zero.
fn expect_values(what: &str, got: &Values, want: &[(&str, u64)]) -> Result<()> {
    for (name, _) in want {
        ensure!(got.contains_key(*name), "{what} has no {name}");
    }
    let got = got.iter().map(|(name, value)| (name.as_str(), *value));
    let got: Vec<_> = got.filter(|(_, value)| *value != 0).collect();
    let mut want = want.to_vec();
    want.retain(|(_, value)| *value != 0);
    want.sort_unstable();
    equal(what, got, want)
}

/// How much each statistic has grown from `before` to `after`.
fn growth(before: &Values, after: Values) -> Values {
    let grown = |(name, value): (String, u64)| {
        let growth = value.wrapping_sub(before[&name]);
        (name, growth)
    };
    after.into_iter().map(grown).collect()
}
