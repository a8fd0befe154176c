// SPDX-License-Identifier: GPL-2.0 OR MIT

//! For the same workload, both EFA drivers must leave the same trace in the model.

use std::fs;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rdma_lab::{pci_address, Driver};
use serde_json::Value;

use super::host::output_of;
use super::lifecycle::DRIVER_FOLDER;
use crate::harness::{Case, Lab};

/// The first is probed, used and unbound. The second has the oldest firmware,
/// and is probed and shut down.
const DEVICES: [&str; 2] = ["efa", "efa,id=efa0,admin-version=0.1,queue-attr-2=off"];

/// The workload must cause each of these, or the comparison would prove little.
const COMMANDS: &str =
    "get_feature set_feature get_stats create_eq destroy_eq alloc_uar dealloc_uar \
    alloc_pd dealloc_pd create_cq destroy_cq create_qp modify_qp query_qp destroy_qp \
    create_ah destroy_ah reg_mr dereg_mr \
    create_event_counter attach_event_counter modify_event_counter destroy_event_counter";

/// The fields in which the drivers are meant to differ, as JSON pointers.
/// Documentation/testing.rst gives the reasons.
const INTENDED: &[&str] = &["/request/data/flags/in_tree"];

fn record(lab: &mut Lab, driver: Driver) -> Result<Vec<Value>> {
    let mut guest = lab.boot(driver, &DEVICES)?;
    let unbind = format!("echo {} >{}/unbind", pci_address(0), DRIVER_FOLDER);
    guest.run(&format!("rdma-check each-verb --device efa_0; {unbind}"))?;
    guest.finish()?;
    let mut trace = guest.trace()?;
    for command in COMMANDS.split_whitespace() {
        ensure!(
            trace.iter().any(|event| event["name"] == command),
            "the {driver} trace has no {command}"
        );
    }
    for event in &mut trace {
        for pointer in INTENDED {
            event.pointer_mut(pointer).map(Value::take);
        }
    }
    Ok(trace)
}

/// Fails, showing the differences, unless `record` gives the same for both drivers.
pub fn compare(lab: &mut Lab, record: fn(&mut Lab, Driver) -> Result<Vec<Value>>) -> Result<()> {
    let mut diff = Command::new("diff");
    diff.current_dir(&lab.folder).arg("--unified=2");
    for driver in [Driver::C, Driver::Rust] {
        let lines: Vec<_> = record(lab, driver)?
            .iter()
            .map(|event| format!("{event}\n"))
            .collect();
        let name = format!("normalised-{driver}.jsonl");
        fs::write(lab.folder.join(&name), lines.concat())?;
        diff.arg(name);
    }
    output_of(&mut diff).map(drop).context("the traces differ")
}

pub fn cases() -> Vec<Case> {
    vec![Case::lab("traces::drivers_agree", |lab| {
        compare(lab, record)
    })]
}
