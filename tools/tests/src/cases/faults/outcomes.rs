// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks the manual's table of how each driver fares under each fault.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use rdma_lab::{paths, Driver, Finding, Guest, Kernel};

use super::{EFA, FAULTY, MANA};
use crate::harness::{Case, Lab};

const MANUAL: &str = "Documentation/faults.rst";
/// Longer than all of the script's own limits.
const LIMIT: Duration = Duration::from_secs(240);

fn observe(lab: &mut Lab, driver: Driver, device: &str, steps: &str) -> Result<String> {
    // Dropping the guest ends it. A driver that hangs would not let it shut down.
    let mut guest = Guest::boot(&lab.config(driver, &[device]))?;
    let output = guest.run(&format!("/src/tools/tests/faults/observe {steps}"), LIMIT)?;
    let word = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    let is_report = |finding: &Finding| matches!(finding, Finding::Kernel(_));
    match (output.findings.iter().any(is_report), output.status) {
        (true, None) => Ok("crashes".into()),
        (true, Some(0)) => Ok(format!("{word}, warns")),
        (false, Some(0)) => Ok(word),
        _ => bail!(
            "{:?}: {}",
            output.findings,
            String::from_utf8_lossy(&output.stderr)
        ),
    }
}

/// The cells of each row: the device, the steps, and the outcomes for C and for Rust.
fn rows(manual: &str) -> impl Iterator<Item = [&str; 4]> {
    manual.lines().filter_map(|line| {
        let cells = line.split("  ").map(|cell| cell.trim_matches([' ', '`']));
        let cells: Vec<_> = cells.filter(|cell| !cell.is_empty()).collect();
        <[_; 4]>::try_from(cells)
            .ok()
            .filter(|[device, ..]| ["EFA", "MANA"].contains(device))
    })
}

pub fn cases() -> Result<Vec<Case>> {
    let manual = fs::read_to_string(Path::new(paths::CHECKOUT).join(MANUAL)).context(MANUAL)?;
    let mut cases = Vec::new();
    for [device, steps, c, rust] in rows(&manual) {
        let vendor = if device == "EFA" { EFA } else { MANA };
        for (driver, stated) in [(Driver::C, c), (Driver::Rust, rust)] {
            let label = steps.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let name = format!("stress::outcomes::{}::{label}::{driver}", vendor.name);
            let (steps, stated) = (steps.to_owned(), stated.to_owned());
            let case = Case::lab(name, move |lab| {
                let seen = observe(lab, driver, vendor.devices[FAULTY], &steps)?;
                ensure!(
                    seen == stated,
                    "the outcome is '{seen}', and {MANUAL} says '{stated}'"
                );
                Ok(())
            });
            cases.push(case.kernel(Kernel::Release));
        }
    }
    ensure!(!cases.is_empty(), "{MANUAL} has no table of outcomes");
    Ok(cases)
}
