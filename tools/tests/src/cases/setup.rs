// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Set-up and the cache. `setup.sh` has the steps.

use std::process::Command;

use anyhow::Result;
use rdma_lab::Kernel;

use super::host::output_of;
use crate::harness::{Case, Lab};

fn case(name: &'static str) -> Case {
    let body = move |lab: &mut Lab| -> Result<()> {
        let script = format!(". /src/tools/tests/setup.sh; {name}");
        let mut bash = Command::new("bash");
        output_of(bash.current_dir(&lab.folder).args(["-c", &script])).map(drop)
    };
    Case::lab(format!("setup::{name}"), body).kernel(Kernel::Release)
}

pub fn cases() -> Vec<Case> {
    vec![
        case("source_from_kernel_org"),
        case("second_clone_builds_nothing"),
        case("clean_cache_keeps_what_is_used"),
        case("versions_agree"),
        case("extra_package").long(),
    ]
}
