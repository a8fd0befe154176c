// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Named checks of an RDMA driver, run inside the guest.
//!
//! A check expects the same results under the C and the Rust driver, unless its description says
//! "Rust only".

/// Builds a table of checks. A row is the synopsis, the function and the description, followed by
/// the tests of `make test` that run the check. "Adding a test" in Documentation/testing.rst gives
/// the syntax of a test.
macro_rules! checks {
    ($($synopsis:literal, $run:expr, $about:literal $(, $test:literal)*;)*) => {
        &[$(Check { synopsis: $synopsis, about: $about, run: $run, tests: &[$($test),*] }),*]
    };
}

mod counters;
mod efa;
mod example;
mod expect;
mod faults;
mod mana;

use std::process::ExitCode;

use anyhow::{ensure, Result};
use clap::{error::ErrorKind, CommandFactory, Parser};
use rdma_guest::verbs::device_names;

/// Runs one check, and exits with 0 if it holds, 1 if not and 2 on a usage error.
#[derive(Parser)]
#[command(name = "rdma-check", after_help = help())]
struct Arguments {
    /// Prints the tests that each check declares, for the test harness.
    #[arg(long, exclusive = true)]
    list: bool,
    /// The check to run.
    #[arg(required = true)]
    name: Option<String>,
    /// The device under test [default: the first RDMA device]
    #[arg(long)]
    device: Option<String>,
    /// The device that responds [default: --device]
    #[arg(long, value_name = "DEVICE")]
    peer: Option<String>,
    /// The parameters of the check.
    #[arg(value_name = "NUMBER")]
    numbers: Vec<u32>,
}

/// What a check runs on.
pub struct Target {
    /// The device under test, which posts the requests.
    device: String,
    /// The device that responds.
    peer: String,
    /// One number for each parameter of the check.
    numbers: Vec<u32>,
}

impl Target {
    /// Returns a parameter that counts rounds or objects. With 0, a check would prove nothing.
    fn count(&self, index: usize) -> Result<u32> {
        ensure!(self.numbers[index] > 0, "a count must be at least 1");
        Ok(self.numbers[index])
    }
}

/// A check, or a part of a check.
type Run = fn(&Target) -> Result<()>;

/// A row of [`checks!`].
pub struct Check {
    /// The name, followed by a word for each parameter.
    synopsis: &'static str,
    about: &'static str,
    run: Run,
    tests: &'static [&'static str],
}

impl Check {
    fn name(&self) -> &str {
        self.synopsis.split(' ').next().unwrap_or_default()
    }
}

fn checks() -> impl Iterator<Item = &'static Check> {
    let (efa, mana, example) = (efa::CHECKS, mana::CHECKS, example::CHECKS);
    let tables = [efa, mana, counters::CHECKS, faults::CHECKS, example];
    tables.into_iter().flatten()
}

fn help() -> String {
    let rows = checks().map(|check| format!("\n  {:<32}{}", check.synopsis, check.about));
    format!("Checks:{}", String::from_iter(rows))
}

fn usage_error(message: String) -> ! {
    let mut command = Arguments::command();
    command.error(ErrorKind::InvalidValue, message).exit()
}

fn main() -> ExitCode {
    rdma_guest::worker::serve_if_asked();
    let arguments = Arguments::parse();
    let Some(name) = arguments.name else {
        for check in checks() {
            (check.tests.iter()).for_each(|test| println!("{} {test}", check.name()));
        }
        return ExitCode::SUCCESS;
    };
    let Some(check) = checks().find(|check| check.name() == name) else {
        usage_error(format!("no check is called {name:?}; --help lists them"));
    };
    if arguments.numbers.len() != check.synopsis.matches(' ').count() {
        let usage = check.synopsis;
        usage_error(format!("wrong number of arguments; use rdma-check {usage}"));
    }
    let first_device = || device_names().ok()?.into_iter().next();
    let Some(device) = arguments.device.or_else(first_device) else {
        usage_error("no RDMA device; start the lab with --device efa or mana".into());
    };
    let target = Target {
        peer: arguments.peer.unwrap_or_else(|| device.clone()),
        numbers: arguments.numbers,
        device,
    };
    if let Err(error) = (check.run)(&target) {
        eprintln!("rdma-check: {name}: {error:#}");
        return ExitCode::FAILURE;
    }
    println!("{name}: ok");
    ExitCode::SUCCESS
}
