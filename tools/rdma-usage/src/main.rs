// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Prints RDMA traffic by port and by process. See `Documentation/counters.rst`.

mod follow;
mod format;
mod nldev;
mod usage;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{ensure, Result};
use clap::{Parser, ValueEnum};

use nldev::Nldev;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Prometheus,
}

/// Prints RDMA traffic by port and by process.
///
/// A process is listed if its port was in auto mode when it started, as after
/// 'rdma statistic qp set link efa_0/1 auto pid on'.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// How to print it
    #[arg(long, short, value_enum, default_value = "table")]
    format: Format,
    /// Print each job's totals when it ends, until interrupted (needs root)
    #[arg(long)]
    follow: bool,
}

fn run(Arguments { format, follow }: Arguments) -> Result<()> {
    ensure!(
        !follow || format != Format::Prometheus,
        "Prometheus reads a snapshot; use --follow with --format table or json"
    );
    let nldev = Nldev::open()?;
    let usage = usage::read(&nldev)?;
    if follow || format == Format::Table {
        for link in &usage.ungrouped {
            eprintln!("rdma-usage: to see {link}'s processes, run: rdma statistic qp set link {link} auto pid on");
        }
    }
    if follow {
        return follow::run(format == Format::Json);
    }
    let text = match format {
        Format::Table => format::table(&usage),
        Format::Json => serde_json::to_string(&usage)? + "\n",
        Format::Prometheus => format::prometheus(&usage),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn main() -> ExitCode {
    let is_closed_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    let arguments = Arguments::parse();
    // With --follow, a reader that has gone has lost jobs.
    let follow = arguments.follow;
    match run(arguments) {
        Err(error) if follow || !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("rdma-usage: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
