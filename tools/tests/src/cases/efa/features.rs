// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The feature query, and the inline sizes that follow from it.

use anyhow::{ensure, Result};
use rdma_lab::{pci_address, Driver};

use super::{commands, Variant};
use crate::cases::lifecycle::DRIVER_FOLDER;
use crate::harness::{Case, Session};

/// Checks a device's inline sizes through the provider and through the raw ABI,
/// and that the driver asked for queue attributes 2 if and only if the device supports them.
fn sizes(
    guest: &mut Session,
    device: usize,
    (size, size_ex): (u32, u32),
    has_attr_2: bool,
) -> Result<()> {
    guest.run(&format!(
        "rdma-check inline {size} {size_ex} --device efa_{device}
         rdma-check context-abi {size} {size_ex} --device efa_{device}
         rdma-check inline-abi {size_ex} --device efa_{device}"
    ))?;
    let queries = commands(guest, device, "get_feature")?;
    let ids: Vec<_> = queries
        .iter()
        .filter_map(|query| query["request"]["id"].as_str())
        .collect();
    let asked = ["queue_attr_1", "queue_attr_2", "8"].map(|id| ids.contains(&id));
    ensure!(
        asked == [true, has_attr_2, false],
        "the driver asked for features {ids:?}"
    );
    Ok(())
}

fn failed_query(guest: &mut Session) -> Result<()> {
    let index = Variant::FailsProbe as usize;
    let (address, folder) = (pci_address(index), DRIVER_FOLDER);
    // The first probe was at boot. This one puts its messages in this case's log.
    let bind = guest.try_run(&format!("echo {address} > {folder}/bind"))?;
    let stderr = String::from_utf8_lossy(&bind.stderr);
    ensure!(
        stderr.contains("Invalid argument"),
        "binding gave {stderr:?}, not EINVAL"
    );
    let names = guest.run(&format!(
        "test ! -e /sys/bus/pci/devices/{address}/driver; ls /sys/class/infiniband"
    ))?;
    ensure!(
        names.lines().count() == index,
        "the RDMA devices are {names:?}"
    );

    let message = match guest.driver() {
        Driver::C => "queue attributes2",
        Driver::Rust => "queue attributes 2",
    };
    let log = guest.kernel_log();
    ensure!(
        log.iter().any(|line| line.contains(message)),
        "the kernel log does not name {message:?}:\n{}",
        log.join("\n")
    );
    Ok(())
}

fn demo(guest: &mut Session) -> Result<()> {
    let output = guest.run("rdma-demo")?;
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let driver = match guest.driver() {
        Driver::C => "kernel driver efa (C)",
        Driver::Rust => "kernel driver efa (Rust)",
    };
    // The lines of the processes, without their ids.
    let traffic: &[[&str; 2]] = match guest.driver() {
        Driver::C => &[["none:", "binds no QP to a counter"]],
        Driver::Rust => &[["bulk ", " 50 200000"], ["chatter ", " 200 3200"]],
    };
    for [start, end] in traffic {
        let mut lines = output.lines().map(words);
        ensure!(
            lines.any(|line| line.starts_with(start) && line.ends_with(end)),
            "no {start:?} with {end:?} in:\n{output}"
        );
    }
    for line in [
        driver,
        "inline size 32 bytes",
        "extended inline size 80 bytes",
        "80 bytes arrived intact",
    ] {
        ensure!(
            output.lines().any(|shown| words(shown) == line),
            "no {line:?} in:\n{output}"
        );
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::guest("efa::demo", demo),
        Case::guest("efa::inline::default", |guest| {
            sizes(guest, 0, (32, 80), true)
        }),
        Variant::case("efa::inline::failed_query", failed_query),
    ];
    for (name, device, want, has_attr_2) in [
        ("no_queue_attr_2", Variant::NoQueueAttr2, (32, 32), false),
        ("junk_feature_8", Variant::Junk8, (32, 80), true),
        (
            "junk_feature_8_alone",
            Variant::Junk8NoQueueAttr2,
            (32, 32),
            false,
        ),
        ("other_sizes", Variant::OtherInlineSizes, (16, 48), true),
        (
            "first_generation",
            Variant::FirstGeneration,
            (32, 32),
            false,
        ),
    ] {
        let body = move |guest: &mut Session| sizes(guest, device as usize, want, has_attr_2);
        cases.push(Variant::case(&format!("efa::inline::{name}"), body));
    }
    cases
}
