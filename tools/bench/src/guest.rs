// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the guests of all benchmarks have in common.

use std::time::Duration;

use anyhow::{ensure, Result};
use rdma_lab::{paths, Config, Guest, Kernel};

/// The time limit of a script, which only has to catch a hang.
const LIMIT: Duration = Duration::from_secs(1200);

/// A guest without devices. On the release kernel it has the modules of `scripts/build bench`.
pub fn config(kernel: Kernel) -> Config {
    Config {
        kernel,
        own_kernel: (kernel == Kernel::Release).then(|| paths::build().join("release/bench")),
        memory: Some("2G".into()),
        ..Config::default()
    }
}

/// Runs a script, ends the guest, and returns the script's output.
pub fn run(mut guest: Guest, script: &str) -> Result<String> {
    let output = guest.run(script, LIMIT)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status == Some(0) && output.findings.is_empty(),
        "{script}: {complaint}{:?}",
        output.findings
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
