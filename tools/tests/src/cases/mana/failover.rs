// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Failover when a device fails, a port does not start, or an SQ is disabled. `failover.sh` has the steps.

use anyhow::{ensure, Result};
use rdma_lab::Driver;
use serde_json::Value;

use super::features::{count, run_with};
use crate::cases::checkers::build_module;
use crate::harness::{Case, Session};

/// `eth0` has no master, `eth1` is the peer, `eth2` and `eth3` go in a bond, and `eth4` goes under
/// hv_netvsc. `eth5` disables an SQ and starves CQs.
const DEVICES: [&str; 6] = [
    "mana",
    "mana",
    "mana,rdma=off",
    "mana,rdma=off",
    "mana",
    "mana,rdma=off,disable-sq=query_phy_stats:1,starve-cqs=on",
];

/// A case that injects faults. It is for the Rust driver only, as the C driver removes a failed device.
pub(super) fn case(
    name: &str,
    body: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static,
) -> Case {
    super::case(name, body)
        .devices(&DEVICES)
        .driver(Driver::Rust)
}

fn run(guest: &mut Session, script: &str) -> Result<Vec<Value>> {
    run_with(guest, "failover.sh", script)
}

/// A case that runs `script`, in which `MODULE` stands for the path of hv_netvsc's test module.
fn script(name: &str, script: impl Into<String>) -> Case {
    let script = script.into();
    case(&format!("failover::{name}"), move |guest| {
        let mut script = script.clone();
        if script.contains("MODULE") {
            script = script.replace("MODULE", &build_module("netvsc", guest.kernel())?);
        }
        run(guest, &script).map(drop)
    })
}

fn disabled_queue(guest: &mut Session) -> Result<()> {
    let trace = run(guest, "disabled_queue")?;
    // The first is for the script's own setting.
    let starts = count(&trace, 5, "configure_tx");
    ensure!(starts == 2, "the port was started {starts} times");
    Ok(())
}

fn moderation_floor(guest: &mut Session) -> Result<()> {
    run(guest, "moderation_floor")?;
    let trace = guest.raw_trace()?;
    let version = trace.iter().find(|event| event["name"] == "verify_version");
    let claimed = version.map(|event| &event["request"]["caps"]["moderation_floor"]);
    ensure!(claimed == Some(&true.into()), "the driver sent {version:?}");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case("ethernet::moderation_floor", moderation_floor),
        case("ethernet::disabled_queue", disabled_queue),
        script("administrator_wins", "administrator_wins MODULE").long(),
        script("without_recovery", "without_recovery MODULE")
            .kernel_arguments("mana.recover=0")
            .long(),
    ];
    for (master, function) in [
        ("alone", "without_master"),
        ("bond", "bond"),
        ("netvsc", "netvsc MODULE"),
    ] {
        for failure in ["device", "port", "resume"] {
            let name = format!("{master}::{failure}");
            let case = script(&name, format!("{function} fail_{failure}"));
            // A device takes 10 s to come back.
            cases.push(match (master, failure) {
                (_, "port") | ("bond" | "netvsc", "device") => case,
                _ => case.long(),
            });
        }
    }
    cases
}
