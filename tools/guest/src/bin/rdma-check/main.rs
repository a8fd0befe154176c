// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Named checks of an RDMA driver, run inside the guest.
//!
//! A check asserts the same results whichever kernel driver is bound. The few
//! that the C driver cannot pass say so in their description.

/// Makes a table of checks.
macro_rules! checks {
    ($($synopsis:literal, $run:path, $about:literal;)*) => {
        &[$(Check { synopsis: $synopsis, about: $about, run: $run }),*]
    };
}

mod counters;
mod efa;
mod example;
mod expect;
mod faults;
mod mana;

use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use rdma_guest::verbs::device_names;

const USAGE: &str = "\
Usage: rdma-check NAME [--device DEVICE] [--peer DEVICE] [NUMBER...]

Runs one check, and exits with 0 if it holds, 1 if not and 2 on a usage error.
--device defaults to the first RDMA device, and --peer to --device.

Checks:";

/// What a check runs on.
pub struct Target {
    /// The device under test, which makes the requests.
    device: String,
    /// The device that responds.
    peer: String,
    /// As many numbers as the check has parameters.
    numbers: Vec<u32>,
}

/// A check, or a part of one.
type Run = fn(&Target) -> Result<()>;

/// A row of the table of checks.
pub struct Check {
    /// The name, and then a word for each number that it takes.
    synopsis: &'static str,
    about: &'static str,
    run: Run,
}

fn checks() -> impl Iterator<Item = &'static Check> {
    [
        efa::CHECKS,
        mana::CHECKS,
        counters::CHECKS,
        faults::CHECKS,
        example::CHECKS,
    ]
    .into_iter()
    .flatten()
}

fn parse(name: &str, mut args: impl Iterator<Item = String>) -> Result<(&'static Check, Target)> {
    let check = checks()
        .find(|check| check.synopsis.split(' ').next() == Some(name))
        .with_context(|| format!("no check is called {name:?}; --help lists them"))?;
    let (mut device, mut peer, mut numbers) = (None, None, Vec::new());
    while let Some(arg) = args.next() {
        let slot = match (arg.as_str(), arg.parse()) {
            ("--device", _) => &mut device,
            ("--peer", _) => &mut peer,
            (_, Ok(number)) => {
                numbers.push(number);
                continue;
            }
            _ => bail!("{arg:?} is neither a flag nor a number; see --help"),
        };
        *slot = Some(
            args.next()
                .with_context(|| format!("{arg} needs a device name"))?,
        );
    }
    ensure!(
        numbers.len() == check.synopsis.matches(' ').count(),
        "wrong number of arguments; use rdma-check {}",
        check.synopsis
    );
    let device = device
        .or_else(|| device_names().ok()?.into_iter().next())
        .context("no RDMA device; start the lab with --device efa or mana")?;
    let peer = peer.unwrap_or_else(|| device.clone());
    Ok((
        check,
        Target {
            device,
            peer,
            numbers,
        },
    ))
}

fn main() -> ExitCode {
    rdma_guest::worker::serve_if_asked();
    let mut args = std::env::args().skip(1);
    let Some(name) = args.next() else {
        eprintln!("rdma-check: no check is named; --help lists them");
        return ExitCode::from(2);
    };
    if name == "--help" || name == "-h" {
        println!("{USAGE}");
        for check in checks() {
            println!("  {:<28}{}", check.synopsis, check.about);
        }
        return ExitCode::SUCCESS;
    }
    match parse(&name, args).map(|(check, target)| (check.run)(&target)) {
        Ok(Ok(())) => {
            println!("{name}: ok");
            ExitCode::SUCCESS
        }
        Ok(Err(error)) => {
            eprintln!("rdma-check: {name}: {error:#}");
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("rdma-check: {error:#}");
            ExitCode::from(2)
        }
    }
}
