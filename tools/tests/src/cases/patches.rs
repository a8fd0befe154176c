// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The series in `patches/`: each fault on the release kernel, and its absence on the patched one.

use std::process::Command;

use anyhow::{ensure, Result};
use rdma_lab::{Driver, Kernel};

use super::checkers::build_module;
use super::host::output_of;
use crate::harness::{Case, Session};

/// A function of `patches.sh`, and what it prints without and with the series.
const OUTCOMES: [(&str, &str, &str); 8] = [
    ("dump_ends", "status 124", "status 1"),
    ("dump_splits", "status 124", "all QPs, 1 set of values"),
    ("auto_race", "counters: 2", "counters: 1"),
    ("unbind_race", "failed: 1, stale: 1", "failed: 1, stale: 0"),
    ("port_totals", "counted 2 times", "counted 1 times"),
    ("gid_listen", "rbind: No such device", "listening"),
    ("gid_connect", "rconnect: No such device", "verified"),
    ("gid_rxe", "rconnect: No such device", "verified"),
];

fn observe(guest: &mut Session, name: &str, wanted: &str) -> Result<()> {
    let module = build_module("counter_ops", guest.kernel())?;
    let program = module.replace("counter_ops.ko", "qps");
    let source = "/src/tools/tests/counter_ops/qps.c";
    output_of(Command::new("gcc").args([source, "-libverbs", "-o", &program]))?;
    let seen = guest.run(&format!(
        ". /src/tools/tests/patches.sh; rxe {module}; {name}"
    ))?;
    ensure!(
        seen.trim() == wanted.trim(),
        "expected {wanted:?}, but saw {seen:?}"
    );
    Ok(())
}

fn case(name: &'static str, kernel: Kernel, wanted: String) -> Case {
    Case::guest(format!("patches::{name}::{kernel}"), move |guest| {
        observe(guest, name, &wanted)
    })
    .devices(&["mana"; 2])
    // The module stays loaded, so this keeps other tests out of the guest.
    .kernel_arguments("dummy.numdummies=0")
    .driver(Driver::Rust)
    .kernel(kernel)
    .long()
}

fn checkpatch() -> Result<()> {
    let script = "cd /src/build/release/kernel/source &&
        perl scripts/checkpatch.pl --strict --no-signoff /src/patches/*.patch";
    output_of(Command::new("sh").args(["-c", script])).map(drop)
}

pub fn cases() -> Vec<Case> {
    let mut cases =
        vec![Case::lab("patches::checkpatch", |_| checkpatch()).kernel(Kernel::Release)];
    for (name, without, with) in OUTCOMES {
        cases.push(case(name, Kernel::Release, without.into()));
        cases.push(case(name, Kernel::Patched, with.into()));
    }
    cases.push(case("gid_formats", Kernel::Patched, "verified\n".repeat(9)));
    cases
}
