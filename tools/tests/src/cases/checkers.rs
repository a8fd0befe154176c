// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The debug kernel's checkers are on, and the lab notices what they report.

use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{ensure, Result};
use rdma_lab::{paths, Driver, Finding, Guest, Kernel};

use super::host::output_of;
use crate::harness::{Case, Lab, Session, UNLOCKED_NETDEV};

/// Each deliberate bug in `provoke.ko`, and a part of the report that it must cause.
/// Most reports turn lockdep off, so lockdep's comes first.
const MISTAKES: &[(&str, &str)] = &[
    ("lock-inversion", "possible circular locking dependency"),
    ("use-after-free", "KASAN: slab-use-after-free"),
    (
        "atomic-sleep",
        "sleeping function called from invalid context",
    ),
    ("stray-unmap", "check_unmap"),
];

/// Builds the module in `tools/tests/NAME`, and returns its path in the guest.
pub fn build_module(name: &str, kernel: Kernel) -> Result<String> {
    // Tests that run in parallel may need the same module.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _building = BUILDING.lock();
    let out = paths::build().join(format!("{kernel}/{name}"));
    let mut make = Command::new("make");
    make.arg("-C")
        .arg(paths::kernel(kernel))
        .args([
            &format!("M=/src/tools/tests/{name}"),
            &format!("MO={}", out.display()),
            "modules",
        ])
        .args((kernel == Kernel::Debug).then_some("LLVM=1"));
    output_of(&mut make)?;
    Ok(format!("{}/{name}.ko", out.display()))
}

fn reports_are_noticed(lab: &mut Lab) -> Result<()> {
    let module = build_module("provoke", lab.kernel)?;
    let mut guest = Guest::boot(&lab.config(Driver::C, &[""; 0]))?;
    let mut provoke = |mistake: &str, then: &str, expected: &str| {
        let script = format!("insmod {module} mistake={mistake} && rmmod provoke\n{then}");
        let output = guest.run(&script, Duration::from_secs(600))?;
        let wanted =
            |finding: &Finding| matches!(finding, Finding::Kernel(line) if line.contains(expected));
        ensure!(
            output.findings.iter().any(wanted),
            "{mistake} was not reported: {:?}\n{}",
            output.findings,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    };
    for (mistake, expected) in MISTAKES {
        provoke(mistake, "", expected)?;
    }
    provoke("leak", Session::LEAK_SCAN, "new suspected memory leaks")
}

/// Once this fails, the harness must stop ignoring the warning.
fn c_mana_lacks_a_lock(guest: &mut Session) -> Result<()> {
    guest.run("rmmod mana_ib mana")?;
    let log = guest.kernel_log().join("\n");
    ensure!(log.contains(UNLOCKED_NETDEV), "there is no report:\n{log}");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let known = Case::guest("checkers::c_mana_lacks_a_lock", c_mana_lacks_a_lock);
    [
        Case::lab("checkers::each_report_is_noticed", reports_are_noticed),
        known.devices(&["mana"]).driver(Driver::C).alone(),
    ]
    .map(|case| case.kernel(Kernel::Debug))
    .into()
}
