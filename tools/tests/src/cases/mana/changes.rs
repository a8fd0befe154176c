// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Changing a port's settings, and the memory of its buffers. `changes.sh` has the steps.

use anyhow::{ensure, Result};
use rdma_lab::{Driver, Kernel};
use serde_json::Value;

use super::features::{count, run_with};
use super::{case, failover};
use crate::cases::checkers::build_module;
use crate::harness::{Case, Session};

fn run(guest: &mut Session, script: &str) -> Result<Vec<Value>> {
    run_with(guest, "changes.sh", script)
}

fn script(script: &'static str) -> impl Fn(&mut Session) -> Result<()> {
    move |guest| run(guest, script).map(drop)
}

fn low_memory(guest: &mut Session) -> Result<()> {
    run(guest, "ip link set eth0 mtu 9000")?;
    let trace = run(guest, "low_memory")?;
    let stops = count(&trace, 0, "configure_rx");
    ensure!(stops == 0, "reception was changed {stops} times");
    run(guest, "low_memory_at_open").map(drop)
}

fn budget_zero(guest: &mut Session) -> Result<()> {
    let module = build_module("netpoll", guest.kernel())?;
    run(guest, &format!("budget_zero {module}")).map(drop)
}

pub fn cases() -> Vec<Case> {
    vec![
        failover::case("changes::refused", script("refused_changes")),
        failover::case("changes::refused_teardown", script("refused_teardown")),
        failover::case("changes::way_back", script("rollback")),
        failover::case("changes::allocations", script("failed_allocations")).long(),
        case("changes::low_memory", low_memory)
            .kernel_arguments("mem=512M")
            .kernel(Kernel::Release),
        case(
            "ethernet::bounce_buffers",
            script("bounce_buffers; ip link set eth0 mtu 1500; xdp"),
        )
        .kernel_arguments("swiotlb=force"),
        case("ethernet::budget_zero", budget_zero).driver(Driver::Rust),
    ]
}
