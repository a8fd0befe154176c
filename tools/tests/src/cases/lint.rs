// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks of `make lint`, one case each.

use std::process::Command;

use anyhow::Result;
use rdma_lab::Kernel;

use super::host::output_of;
use crate::harness::Case;

const LINT: &str = "scripts/lib/lint.sh";

pub fn cases() -> Result<Vec<Case>> {
    let checks = output_of(Command::new(LINT).arg("--list"))?;
    let case = |check: &str| {
        let (name, check) = (format!("lint::{check}"), check.to_owned());
        let needs_kernel = check.starts_with("kernel-");
        let run = move || output_of(Command::new(LINT).arg(&check)).map(drop);
        if needs_kernel {
            Case::lab(name, move |_| run()).kernel(Kernel::Release)
        } else {
            Case::host(name, run)
        }
    };
    Ok(checks.lines().map(case).collect())
}
