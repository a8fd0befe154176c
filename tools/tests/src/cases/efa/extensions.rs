// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that a driver only passes on to the device.

use anyhow::{ensure, Result};
use rdma_lab::pci_address;
use serde_json::{json, Value};

use super::verbs::check;
use super::{commands, Variant};
use crate::cases::lifecycle::DRIVER_FOLDER;
use crate::harness::{Case, Session};

/// Runs a check, and returns the field at `pointer` of each `command` that it caused.
fn sent(
    guest: &mut Session,
    device: usize,
    arguments: &str,
    command: &str,
    pointer: &str,
) -> Result<Value> {
    let earlier = commands(guest, device, command)?.len();
    check(guest, device, arguments)?;
    let all = commands(guest, device, command)?;
    let field = |event: &Value| event["request"].pointer(pointer).cloned();
    Ok(all[earlier..].iter().map(field).collect())
}

fn service_level(guest: &mut Session) -> Result<()> {
    let levels = sent(guest, 0, "service-level 8", "create_qp", "/service_level")?;
    ensure!(levels == json!([8, 8, 16]), "the QPs had levels {levels}");
    Ok(())
}

/// The check's request ids need all 64 bits. The provider could also keep the ids in a table, so
/// the trace must show that it asked the device for 64-bit ids.
fn wide_request_ids(guest: &mut Session) -> Result<()> {
    for (command, count) in [("create_qp", 2), ("create_cq", 4)] {
        let flags = sent(guest, 0, "traffic", command, "/flags/wide_request_ids")?;
        ensure!(flags == json!(vec![true; count]), "{command} had {flags}");
    }
    Ok(())
}

/// Without the hint the probe would succeed, as in `efa::full_admin_queue`.
fn timeout_hint(guest: &mut Session) -> Result<()> {
    let (address, folder) = (
        pci_address(Variant::ShortTimeoutHint as usize),
        DRIVER_FOLDER,
    );
    let bind = guest.try_run(&format!("echo {address} > {folder}/bind"))?;
    let stderr = String::from_utf8_lossy(&bind.stderr);
    ensure!(
        stderr.contains("Timer expired"),
        "binding gave {stderr:?}, not ETIME"
    );
    Ok(())
}

fn port_speed(guest: &mut Session) -> Result<()> {
    check(guest, 0, "port-speed 200")?;
    // This device reports no speed, so the driver uses its default.
    check(guest, Variant::FewEventCounters as usize, "port-speed 100")
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::guest("efa::service_level", service_level),
        Case::guest("efa::wide_request_ids", wide_request_ids),
        Variant::case("efa::port_speed", port_speed),
        Variant::case("efa::timeout_hint", timeout_hint),
    ]
}
