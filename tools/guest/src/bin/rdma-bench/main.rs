// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's part of `make bench`. It swaps the drivers itself, and prints a line of JSON for
//! each measurement.

mod meter;
mod network;
mod scale;
mod verbs;

use std::process::Command;

use anyhow::{bail, ensure, Result};

use meter::Meter;

const USAGE: &str = "usage: rdma-bench rows|scale efa|mana ROUNDS [PART-OF-A-NAME]";

/// Replaces the drivers of `kind` with the `c` or `rust` ones, and waits until the devices are ready.
fn load(kind: &str, driver: &str) -> Result<()> {
    let status = Command::new("/src/tools/bench/load")
        .args([kind, driver])
        .status()?;
    ensure!(
        status.success(),
        "cannot load the {driver} drivers for {kind}"
    );
    Ok(())
}

/// Runs `pass` under both drivers in each round. They take turns to go first.
fn interleave(
    [kind, rounds, filter]: [&str; 3],
    mut pass: impl FnMut(&Meter) -> Result<()>,
) -> Result<()> {
    let mut loaded = "";
    let turns = ["c", "rust", "rust", "c"].into_iter().cycle();
    for driver in turns.take(2 * rounds.parse::<usize>()?) {
        // The probe row leaves MANA's netdev without its IP addresses.
        if loaded != driver || kind == "mana" {
            load(kind, driver)?;
        }
        loaded = driver;
        pass(&Meter::new(kind, driver, filter)?)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut words: Vec<_> = arguments.iter().map(String::as_str).collect();
    words.resize(words.len().max(4), "");
    match *words {
        ["rows", kind, rounds, filter] => {
            let memory = verbs::Memory::default();
            interleave([kind, rounds, filter], |meter| {
                verbs::rows(meter, &memory)?;
                if !meter.is_efa() {
                    network::rows(meter)?;
                }
                verbs::probe(meter)
            })
        }
        ["scale", kind, rounds, filter] => interleave([kind, rounds, filter], scale::rows),
        [network::CONNECTIONS, driver, "", ""] => {
            network::connections(&Meter::new("mana", driver, "")?)
        }
        _ => bail!(USAGE),
    }
}
