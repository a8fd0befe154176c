// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A port whose device, start or send queue fails. `failover.sh` has the steps.

use anyhow::{ensure, Result};
use rdma_lab::Driver;
use serde_json::Value;

use super::features::{self, count};
use crate::cases::checkers::build_module;
use crate::harness::{Case, Session};

/// One stands alone, the second is the peer, two go in a bond and one under hv_netvsc.
const DEVICES: [&str; 6] = [
    "mana",
    "mana",
    "mana,rdma=off",
    "mana,rdma=off",
    "mana",
    "mana,rdma=off,disable-sq=query_phy_stats:1,starve-cqs=on",
];

/// A case in the guest whose devices are given faults. The C driver removes a failed device.
pub(super) fn case(
    name: &str,
    body: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static,
) -> Case {
    super::case(name, body)
        .devices(&DEVICES)
        .driver(Driver::Rust)
}

fn run(guest: &mut Session, script: &str) -> Result<Vec<Value>> {
    features::run(
        guest,
        &format!(". /src/tools/tests/mana/failover.sh\n{script}"),
    )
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
        ("alone", "alone"),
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
