// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compares the Rust drivers with the C drivers. `Documentation/performance.rst` has the method.

mod chart;
mod results;
mod table;

use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{ensure, Context, Result};
use clap::Parser;
use rdma_lab::{paths, Config, Guest};

use results::{Results, Row};

/// Room for the rows that hold many objects.
const EFA: &str = "efa,max-qp=1024,max-cq=2048,max-pd=2048,max-mr=16384";
const MANA: &str = "mana,max-qp=2048,max-pd=2048";
const LATENCIES_US: [u32; 2] = [0, 100];
/// The row that is repeated with `hwc_depth=8`.
const PARALLEL: &str = "8 x 32 QPs at once";
/// The table of `tools/bench/counters`.
const BOUND: &str = "1000 bound QPs";
/// The time limit of a script, which only has to catch a hang.
const LIMIT: Duration = Duration::from_secs(1200);

/// Runs the benchmarks. Use it through `make bench`.
#[derive(Parser)]
struct Arguments {
    /// How often each driver runs each row.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Runs only the rows whose names contain this, and no extra measurements.
    #[arg(default_value = "", hide_default_value = true)]
    row: String,
}

fn boot(devices: Vec<String>) -> Result<Guest> {
    let memory = Some("2G".into());
    Guest::boot(&Config {
        devices,
        memory,
        ..Config::default()
    })
}

/// Runs a script, ends the guest, and returns the script's output.
fn run(mut guest: Guest, label: &str, script: &str) -> Result<String> {
    eprintln!("bench: {label}");
    let output = guest.run(script, LIMIT)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status == Some(0) && output.findings.is_empty(),
        "{script}: {complaint}{:?}",
        output.findings
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs a script that prints samples.
fn measure(guest: Guest, label: &str, script: &str) -> Result<Vec<Row>> {
    results::summarise(label, &run(guest, label, script)?)
}

/// Runs `rdma-bench MODE` on a device, with a second MANA as the peer of a MANA.
fn bench(device: &str, label: &str, mode: &str, rounds: u8, row: &str) -> Result<Vec<Row>> {
    let (kind, _) = device
        .split_once(',')
        .context("the device has no options")?;
    let guest = boot(vec![device.into(); if kind == "mana" { 2 } else { 1 }])?;
    let row = row.replace('\'', "");
    measure(
        guest,
        label,
        &format!("rdma-bench {mode} {kind} {rounds} '{row}'"),
    )
}

/// The nanoseconds that this process's emulators have spent on a processor.
fn emulator_cpu() -> Result<u64> {
    let (mut total, id) = (0, process::id().to_string());
    for entry in fs::read_dir("/proc")?.flatten() {
        let status = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        if let [_, "(rdma-emu)", _, parent, ..] = *status.split(' ').collect::<Vec<_>>() {
            for task in fs::read_dir(entry.path().join("task"))?.filter(|_| parent == id) {
                let times = fs::read_to_string(task?.path().join("schedstat"))?;
                total += times.split(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
    }
    ensure!(total > 0, "no emulator is running");
    Ok(total)
}

/// The measurements that are not part of the mean.
fn add_extras(results: &mut Results, rounds: u8) -> Result<()> {
    let few = rounds.div_ceil(2);
    for (name, device) in [("EFA", EFA), ("MANA", MANA)] {
        results
            .scale
            .extend(bench(device, name, "scale", few.min(2), "")?);
    }
    let guest = boot([EFA, MANA, MANA].map(String::from).into())?;
    let (before, idle) = (emulator_cpu()?, Duration::from_secs(4));
    thread::sleep(idle);
    results.idle_cpu_percent =
        Some((emulator_cpu()? - before) as f64 * 100.0 / idle.as_nanos() as f64);
    results.perftest = measure(
        guest,
        "perftest",
        &format!("/src/tools/bench/perftest {few}"),
    )?;
    Ok(())
}

fn main() -> Result<()> {
    let Arguments { rounds, row } = Arguments::parse();
    if row.is_empty() || row == BOUND {
        let guest = boot(vec![EFA.into(), MANA.into()])?;
        print!(
            "{}",
            run(guest, BOUND, &format!("/src/tools/bench/counters {rounds}"))?
        );
        if row == BOUND {
            return Ok(());
        }
    }
    let mut results = Results::new(rounds);
    for (name, device) in [("EFA", EFA), ("MANA", MANA)] {
        for latency in LATENCIES_US {
            let (device, label) = (
                format!("{device},latency-us={latency}"),
                format!("{name} {latency} us"),
            );
            results
                .rows
                .extend(bench(&device, &label, "rows", rounds, &row)?);
        }
    }
    ensure!(!results.rows.is_empty(), "no row's name contains '{row}'");
    if PARALLEL.contains(&row) {
        let guest = boot(vec![format!("{MANA},latency-us=100"); 2])?;
        let script = format!("RUST_OPTIONS=hwc_depth=8 rdma-bench rows mana {rounds} '{PARALLEL}'");
        results.deep = measure(guest, "MANA 100 us, hwc_depth=8", &script)?;
    }
    if row.is_empty() {
        add_extras(&mut results, rounds)?;
    }

    print!("{}", table::render(&results));
    let folder = paths::build().join("bench");
    fs::create_dir_all(&folder)?;
    fs::write(
        folder.join("results.json"),
        serde_json::to_string_pretty(&results)? + "\n",
    )?;
    fs::write(folder.join("performance.svg"), chart::render(&results.rows))?;
    eprintln!(
        "bench: results.json and performance.svg are in {}",
        paths::on_host(&folder).display()
    );
    Ok(())
}
