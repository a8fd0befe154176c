// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reports each job when it ends, from the drivers' `*_counter_end` tracepoints.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{mem, process};

use anyhow::{ensure, Context, Result};
use nix::libc::O_NONBLOCK;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;

use crate::format;
use crate::usage::{Process, Traffic};

const TRACEFS: &str = "/sys/kernel/tracing";

/// A trace buffer of our own, so that other users of ftrace are not disturbed.
struct Instance(PathBuf);

impl Instance {
    fn create() -> Result<Self> {
        let path = Path::new(TRACEFS).join(format!("instances/rdma-usage-{}", process::id()));
        fs::create_dir(&path).with_context(|| {
            format!(
                "cannot create {}; run as root, with tracefs mounted",
                path.display()
            )
        })?;
        let instance = Self(path);
        // The clock orders the events of different CPUs.
        for (file, value) in [
            ("trace_clock", "mono"),
            ("options/context-info", "0"),
            ("buffer_percent", "0"),
        ] {
            fs::write(instance.0.join(file), value)
                .with_context(|| format!("cannot set {file}"))?;
        }
        let enable = |driver: &&str| {
            fs::write(
                instance
                    .0
                    .join(format!("events/{driver}/{driver}_counter_end/enable")),
                "1",
            )
            .is_ok()
        };
        let enabled = ["efa", "mana_ib"].into_iter().filter(enable).count();
        ensure!(
            enabled > 0,
            "no driver traces its counters; load the Rust efa or mana_ib"
        );
        Ok(instance)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("rdma-usage: cannot remove {}: {error}", self.0.display());
        }
    }
}

/// Undoes the tracepoint's `\xNN` escapes.
fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split(r"\x");
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(String::from_utf8_lossy(&bytes).into())
}

/// Returns an event's counter, and whether it was its process's last on that port.
fn parse(line: &str) -> Option<(Process, bool)> {
    let fields: BTreeMap<_, _> = line
        .split_whitespace()
        .filter_map(|word| word.split_once('='))
        .collect();
    let values = fields
        .iter()
        .filter_map(|(&name, value)| Some((name.into(), value.parse().ok()?)));
    let pid = Some(fields.get("pid")?.parse().ok()?).filter(|&pid| pid != 0);
    let process = Process {
        device: fields.get("dev")?.to_string(),
        port: fields.get("port")?.parse().ok()?,
        pid,
        comm: pid.and(unescape(fields.get("comm")?)),
        traffic: Traffic::new(&values.collect()),
    };
    Some((process, *fields.get("last")? == "1"))
}

/// The ended counters of processes that still have others.
#[derive(Default)]
struct Pending(BTreeMap<(String, u32, Option<u32>), Process>);

impl Pending {
    /// Adds a counter, and returns the rows that are now complete.
    fn add(&mut self, mut process: Process, last: bool) -> Vec<Process> {
        if process.pid.is_none() {
            // Before others joined it, this counter may have been what some process is waiting for.
            let on_port = |_: &_, other: &mut Process| {
                other.device == process.device && other.port == process.port
            };
            let mut rows: Vec<_> = self.0.extract_if(.., on_port).map(|(_, row)| row).collect();
            rows.push(process);
            return rows;
        }
        let key = (process.device.clone(), process.port, process.pid);
        if let Some(earlier) = self.0.remove(&key) {
            process.traffic.add(earlier.traffic);
        }
        if last {
            return vec![process];
        }
        self.0.insert(key, process);
        Vec::new()
    }
}

/// Runs until a signal comes. Then it also prints the ended part of each job that still runs.
pub fn run(json: bool) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::new(&signals)?;
    let instance = Instance::create()?;
    let pipe = File::options()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(instance.0.join("trace_pipe"))?;
    let mut lines = BufReader::new(&pipe);

    let print = |process: &Process| match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(process)?),
        false => write!(io::stdout(), "{}", format::row(process)),
    };
    eprintln!("rdma-usage: waiting for jobs to end");
    if !json {
        write!(io::stdout(), "{}", format::heading())?;
    }
    let (mut pending, mut line, mut complete, mut stopping) =
        (Pending::default(), Vec::new(), true, false);
    loop {
        match lines.read_until(b'\n', &mut line) {
            Ok(_) => {
                let text = String::from_utf8_lossy(&line);
                match parse(&text) {
                    Some((process, last)) => {
                        pending.add(process, last).iter().try_for_each(print)?
                    }
                    // Such as "CPU:1 [LOST 3 EVENTS]".
                    None => {
                        eprintln!(
                            "rdma-usage: jobs are missing: {}",
                            text.trim().escape_debug()
                        );
                        complete = false;
                        // Their last counters may be among those.
                        mem::take(&mut pending).0.values().try_for_each(print)?;
                    }
                }
                line.clear();
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if stopping => break,
            Err(_) => {
                let mut fds =
                    [pipe.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                poll(&mut fds, PollTimeout::NONE)?;
                stopping = fds[1].any() == Some(true);
            }
        }
    }
    pending.0.values().try_for_each(print)?;
    ensure!(
        complete,
        "the kernel has dropped events, because the output was not read in time"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_reported_once_with_all_its_counters() {
        let mut pending = Pending::default();
        let mut add = |pid, last, bytes| {
            let line = format!(
                r"efa_counter_end: dev=efa_0 port=1 cntn=9 pid={pid} comm=a\x20pid=1\x0a\x5cx last={last} tx_bytes={bytes}"
            );
            let (process, last) = parse(&line).unwrap();
            let rows = pending.add(process, last).into_iter();
            Vec::from_iter(rows.map(|job| (job.pid, job.comm, job.traffic.fields())))
        };
        let row = |pid: Option<u32>, bytes| {
            (
                pid,
                pid.map(|_| "a pid=1\n\\x".into()),
                [Some(bytes), None, None, None],
            )
        };
        assert_eq!(add(7, 0, 10), []);
        assert_eq!(add(8, 1, 5), [row(Some(8), 5)]);
        assert_eq!(add(7, 1, 20), [row(Some(7), 30)]);
        assert_eq!(add(7, 0, 1), []);
        assert_eq!(add(0, 0, 2), [row(Some(7), 1), row(None, 2)]);
        assert!(parse("CPU:1 [LOST 3 EVENTS]").is_none());
    }
}
