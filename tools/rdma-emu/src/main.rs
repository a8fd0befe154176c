// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `rdma-emu` program. See `Documentation/emulator.rst`.

use clap::Parser;
use nix::sys::signal::{SigSet, Signal};
use rdma_emu::trace::{self, Trace};
use rdma_emu::{fabric::Fabric, options::DeviceOptions, pcap::Pcap, transport::Transport};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

/// Serves models of RDMA adapters to QEMU's vfio-user-pci device.
#[derive(Parser)]
#[command(version, after_help = DeviceOptions::help())]
struct Args {
    /// Listen on DIR/dev0.sock, DIR/dev1.sock, ...
    #[arg(long, value_name = "DIR", required = true)]
    socket_dir: Option<PathBuf>,

    /// Add a device to the fabric (repeatable)
    #[arg(long, value_name = "KIND[,KEY=VALUE...]", required = true)]
    device: Vec<DeviceOptions>,

    /// Write register accesses and commands to FILE as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Print the trace in FILE in a readable form, and exit
    #[arg(long, value_name = "FILE", exclusive = true)]
    show_trace: Option<PathBuf>,

    /// Write the Ethernet frames to FILE as pcap
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Take orders for faults on SOCKET
    #[arg(long, value_name = "SOCKET")]
    control: Option<PathBuf>,

    /// At exit, write violations, live objects and counters to FILE as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

fn cannot(action: impl Display) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot {action}: {error}")
}

fn create(path: &Option<PathBuf>) -> Result<Option<File>, String> {
    let create = |path: &Path| {
        File::create(path).map_err(|error| {
            format!(
                "cannot create {}: {error}; name a file in a writable directory",
                path.display()
            )
        })
    };
    path.as_deref().map(create).transpose()
}

fn print_violation(device: usize, message: &str) {
    let line = format!("rdma-emu: violation: device {device}: {message}\n");
    // Ignore a closed stderr: the report and the exit status also show the violation.
    let _ = io::stderr().write_all(line.as_bytes());
}

fn show_trace(path: &Path) -> Result<(), String> {
    let cannot_read =
        |error: &dyn Display| format!("cannot read the trace {}: {error}", path.display());
    let text = fs::read_to_string(path).map_err(|error| cannot_read(&error))?;
    let text = trace::readable(&text).map_err(|error| cannot_read(&error))?;
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.map_err(cannot("write to standard output")),
    }
}

/// Serves the devices, and returns whether they saw no violation.
fn run(args: Args) -> Result<bool, String> {
    if let Some(path) = &args.show_trace {
        return show_trace(path).map(|()| true);
    }
    // Block them before any thread starts, so that only the `signals.wait` below receives them.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals
        .thread_block()
        .map_err(io::Error::from)
        .map_err(cannot("block signals"))?;

    // The default timer slack would add 50 µs to each command's latency. A failure is harmless.
    let _ = nix::sys::prctl::set_timerslack(1);

    let trace = create(&args.trace)?.map(Trace::new).unwrap_or_default();
    let report_file = create(&args.report)?;
    let mut fabric = Fabric::new(&args.device, &trace).map_err(cannot("make the devices"))?;
    for device in 0..args.device.len() {
        fabric.bus(device).on_violation = Some(print_violation);
    }
    let capture = create(&args.pcap)?.map(Pcap::new).unwrap_or_default();
    fabric.capture = capture.clone();
    let mut transport = Transport::listen(fabric, &args.socket_dir.unwrap_or_default())?;
    if let Some(path) = &args.control {
        transport.control(path)?;
    }
    let stop = transport.stopper();
    thread::spawn(move || {
        if signals.wait().is_ok() {
            stop();
        }
    });
    writeln!(io::stdout(), "ready").map_err(cannot("write to standard output"))?;

    let report = transport.wait();
    if let Some(mut file) = report_file {
        let text = serde_json::to_string_pretty(&report).map_err(io::Error::from);
        text.and_then(|text| writeln!(file, "{text}"))
            .map_err(cannot("write the report"))?;
    }
    trace.finish().map_err(cannot("write the trace"))?;
    capture.finish().map_err(cannot("write the capture"))?;
    Ok(report.devices.iter().all(|dev| dev.violations.is_empty()))
}

/// Joins the first paragraph of a usage error into one line.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    let cause: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    format!("{} (see --help)", cause.join(" "))
}

fn main() -> ExitCode {
    let outcome = match Args::try_parse() {
        Ok(args) => run(args),
        Err(error) if error.use_stderr() => Err(one_line(&error)),
        Err(help) => help.exit(),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(message) => {
            eprintln!("rdma-emu: {message}");
            ExitCode::from(2)
        }
    }
}
