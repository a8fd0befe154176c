// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows each kind of device and its driver, and sends traffic through it.

mod efa;
mod mana;
mod processes;

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::{ensure, Result};
use rdma_guest::sys;
use rdma_guest::sysfs::{self, Snapshot};
use rdma_guest::verbs::device_names;

fn row(label: &str, value: impl Display) {
    println!("  {label:<22}{value}");
}

/// Prints the heading, the driver and the PCI ids of the device `name`.
fn print_heading(name: &str, device: &sys::ibv_device_attr) -> Result<()> {
    let driver = sysfs::driver(name)?;
    let language = if sysfs::has_rust_driver(name) {
        "Rust"
    } else {
        "C"
    };
    println!("Device {name}");
    row("kernel driver", format!("{driver} ({language})"));
    row(
        "vendor and part",
        format!("{:04x}:{:04x}", device.vendor_id, device.vendor_part_id),
    );
    Ok(())
}

fn print_limits(device: &sys::ibv_device_attr) {
    let (qps, cqs, mrs) = (device.max_qp, device.max_cq, device.max_mr);
    row("limits", format!("{qps} QPs, {cqs} CQs, {mrs} MRs"));
}

fn state(port: &sys::ibv_port_attr) -> &'static str {
    match port.state {
        sys::IBV_PORT_ACTIVE => "active",
        _ => "down",
    }
}

/// Prints the counters that have changed.
fn show_changes(title: &str, before: &Snapshot, after: &Snapshot) {
    println!("\n{title:<24}{:>8}{:>8}", "before", "after");
    for ((counter, then), (_, now)) in before.0.iter().zip(&after.0) {
        if then != now {
            println!("  {counter:<22}{then:>8}{now:>8}");
        }
    }
}

fn demo() -> Result<()> {
    ensure!(
        std::env::args().len() == 1,
        "no arguments are taken; run it alone"
    );
    let names = device_names().unwrap_or_default();
    let of_kind = |prefix| names.iter().filter(move |name| name.starts_with(prefix));
    let efa = of_kind("efa_").next();
    let mana: Vec<_> = of_kind("mana_").collect();
    ensure!(
        efa.is_some() || !mana.is_empty(),
        "no RDMA device; start the lab with --device efa or mana"
    );
    if let Some(name) = efa {
        efa::demo(name)?;
        processes::demo(name)?;
    }
    if let Some(name) = mana.first() {
        if efa.is_some() {
            println!();
        }
        mana::demo(name, mana.get(1).unwrap_or(name))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    rdma_guest::worker::serve_if_asked();
    if let Err(error) = demo() {
        eprintln!("rdma-demo: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
