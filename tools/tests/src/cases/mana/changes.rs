// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Changing a port's settings, and the memory of its buffers. `changes.sh` has the steps.

use anyhow::{ensure, Result};
use rdma_lab::{Driver, Kernel};
use serde_json::Value;

use super::features::{self, count, of_device};
use super::{case, failover};
use crate::cases::checkers::build_module;
use crate::harness::{Case, Session};

/// The regions of two channels: an event queue, and two rings in each direction.
const RINGS: usize = 2 * 5;

fn run(guest: &mut Session, script: &str) -> Result<Vec<Value>> {
    features::run(
        guest,
        &format!(". /src/tools/tests/mana/changes.sh\n{script}"),
    )
}

fn script(script: &'static str) -> impl Fn(&mut Session) -> Result<()> {
    move |guest| run(guest, script).map(drop)
}

/// The way back needs no memory, as the old rings are used again.
fn old_rings_come_back(guest: &mut Session) -> Result<()> {
    let mut rings = |script| -> Result<Vec<Value>> {
        let trace = run(guest, script)?;
        let regions = of_device(&trace, 0).filter(|event| event["name"] == "create_region");
        let mut pages: Vec<_> = regions
            .map(|event| event["request"]["pages"].clone())
            .collect();
        ensure!(
            pages.len() >= RINGS && pages.iter().all(Value::is_array),
            "the regions have the pages {pages:?}"
        );
        Ok(pages.split_off(pages.len() - RINGS))
    };
    let before = rings("ethtool -G eth0 tx 512")?;
    let after = rings(
        "fault eth0 fail@create_wq:4; refused 'Protocol error' ethtool -G eth0 tx 256
        copy \"$FAR\" '' 192.0.2.1",
    )?;
    ensure!(
        before == after,
        "the rings moved from {before:?} to {after:?}"
    );
    run(guest, "ethtool -G eth0 tx 256").map(drop)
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
        failover::case("changes::old_rings_come_back", old_rings_come_back),
        failover::case("changes::allocations", script("failed_allocations 5")).long(),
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
