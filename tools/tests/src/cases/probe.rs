// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Probing every kind of EFA device, and probes that fail.

use anyhow::{ensure, Context, Result};
use rdma_lab::{pci_address, Driver};
use serde_json::Value;

use super::lifecycle::DRIVER_FOLDER;
use crate::harness::{Case, Session};

const IDS: [&str; 5] = ["efa0", "efa1", "efa2", "efa3", "efa4"];
const ADMIN_VERSIONS: [&str; 3] = ["0.1", "0.2", "0.3"];

/// The commands of a probe, and how often each is sent. `get_stats` is left out: the RDMA
/// core asks for it during registration, and ignores a failure.
const PROBE_COMMANDS: [(&str, usize); 3] =
    [("get_feature", 7), ("set_feature", 2), ("create_eq", 2)];

/// Checks that the device with this index is bound and carries traffic.
fn works(guest: &mut Session, index: usize) -> Result<String> {
    let address = pci_address(index);
    guest.run(&format!(
        "cd {}/{address}/infiniband
        name=(*)
        rdma-check traffic --device $name
        echo \"$(<../device)\"",
        DRIVER_FOLDER
    ))
}

fn is_bound(guest: &mut Session, index: usize) -> Result<bool> {
    let test = format!("[ -e {}/{} ]", DRIVER_FOLDER, pci_address(index));
    Ok(guest.try_run(&test)?.status == Some(0))
}

/// The events of one device's first probe, from its first command on.
fn first_probe(trace: &[Value], device: usize) -> Vec<&Value> {
    let mut events: Vec<_> = trace
        .iter()
        .filter(|event| event["device"] == device)
        .skip_while(|event| event["event"] != "command")
        .collect();
    let end = events
        .iter()
        .position(|event| event["event"] == "reset" || event["name"] == "alloc_uar");
    events.truncate(end.map_or(events.len(), |at| at + 1));
    events
}

/// Device 0 refuses nothing, and each other device one command of its first probe.
fn refusals(guest: &mut Session, devices: &[String]) -> Result<()> {
    let log = guest.run("dmesg")?;
    let mut bound = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        bound.push(is_bound(guest, index)?);
        if !bound[index] {
            guest.run(&format!(
                "echo {} >{}/bind",
                pci_address(index),
                DRIVER_FOLDER
            ))?;
        }
        works(guest, index).with_context(|| device.clone())?;
    }
    guest.finish()?;

    let trace = guest.trace()?;
    let commands: Vec<_> = first_probe(&trace, 0)
        .into_iter()
        .filter(|event| event["event"] == "command")
        .filter(|event| event["name"] != "get_stats" && event["name"] != "alloc_uar")
        .collect();
    ensure!(
        commands.len() == devices.len() - 1,
        "PROBE_COMMANDS does not match {commands:#?}"
    );

    for (index, device) in devices.iter().enumerate().skip(1) {
        let events = first_probe(&trace, index);
        let refused = events
            .iter()
            .find(|event| event["event"] == "command" && event["status"] != "success");
        let feature =
            &refused.with_context(|| format!("{device} refused nothing"))?["request"]["id"];
        // The driver only informs the device of the host, so a refusal is not fatal.
        let harmless = feature == "host_info";
        ensure!(
            bound[index] == harmless,
            "{device} ({feature}): bound is {}",
            bound[index]
        );
        let last = events[events.len() - 1];
        ensure!(
            harmless || last["reason"] == "init_error",
            "{device}: the failed probe ended with {last}"
        );
        if feature == "queue_attr_2" && guest.driver() == Driver::Rust {
            let names_query = |line: &str| {
                line.contains(&pci_address(index)) && line.contains("queue attributes 2")
            };
            ensure!(
                log.to_lowercase().lines().any(names_query),
                "no message names the failed query:\n{log}"
            );
        }
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let kinds: Vec<_> = IDS
        .iter()
        .flat_map(|&id| ADMIN_VERSIONS.map(|version| (id, version)))
        .collect();
    let devices: Vec<_> = kinds
        .iter()
        .map(|(id, version)| format!("efa,id={id},admin-version={version}"))
        .collect();
    let mut cases = Vec::new();
    for (index, (id, version)) in kinds.into_iter().enumerate() {
        let case = Case::guest(format!("probe::{id}_admin_{version}"), move |guest| {
            let output = works(guest, index)?;
            ensure!(
                output.ends_with(&format!("0x{id}\n")),
                "the PCI id is not {id}:\n{output}"
            );
            Ok(())
        });
        cases.push(case.devices(&devices));
    }

    let mut devices = vec!["efa".to_owned()];
    for (command, count) in PROBE_COMMANDS {
        devices.extend((1..=count).map(|nth| format!("efa,refuse={command}:{nth}")));
    }
    let listed = devices.clone();
    cases.push(
        Case::guest("probe::each_command_fails_in_turn", move |guest| {
            refusals(guest, &listed)
        })
        .devices(&devices),
    );
    cases
}
