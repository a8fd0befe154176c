// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starts and stops `rdma-emu`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{bail, Context, Result};
use nix::sys::signal::Signal;
use rdma_emu::report::{DeviceReport, Report};

use crate::findings::Tail;
use crate::process::Process;
use crate::{paths, Config, Finding};

/// How long the model may take to write its report and exit.
const EXIT_LIMIT: Duration = Duration::from_secs(60);

/// A running `rdma-emu`.
pub(crate) struct Emulator {
    process: Process,
    log: Tail,
    /// The lines of the log that are not violations.
    other_lines: Vec<String>,
    report: PathBuf,
}

impl Emulator {
    /// The socket of the device with this index.
    pub(crate) fn socket(sockets: &Path, index: usize) -> PathBuf {
        sockets.join(format!("dev{index}.sock"))
    }

    /// Starts the models and waits until they listen.
    pub(crate) fn start(config: &Config, sockets: &Path, logs: &Path) -> Result<Self> {
        let (log_path, report) = (logs.join("model.log"), logs.join("model.json"));
        let log = Tail::create(&log_path)?;
        let (stdout, its_stdout) = io::pipe()?;
        let mut command = Command::new(paths::tools()?.join("rdma-emu"));
        command
            .arg("--socket-dir")
            .arg(sockets)
            .arg("--report")
            .arg(&report);
        for device in (0..config.guest_count()).flat_map(|_| config.all_devices()) {
            command.args(["--device", device]);
        }
        for (flag, path) in [("--trace", &config.trace), ("--pcap", &config.pcap)] {
            if let Some(path) = path {
                command.arg(flag).arg(path);
            }
        }
        command
            .stdin(Stdio::null())
            .stdout(its_stdout)
            .stderr(File::create(&log_path)?);
        let mut emulator = Self {
            process: Process::spawn(command)?,
            log,
            other_lines: Vec::new(),
            report,
        };

        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line)?;
        if line.trim_end() != "ready" {
            emulator.process.wait(EXIT_LIMIT);
            bail!("{}", emulator.log.lines().join("\n"));
        }
        Ok(emulator)
    }

    /// Returns the violations since the last call.
    pub(crate) fn violations(&mut self) -> Vec<Finding> {
        let mut found = Vec::new();
        for line in self.log.lines() {
            match Finding::in_model_log(&line) {
                Some(finding) => found.push(finding),
                None => self.other_lines.push(line),
            }
        }
        found
    }

    /// Whether the process has ended.
    pub(crate) fn has_ended(&mut self) -> bool {
        self.process.wait(Duration::ZERO).is_some()
    }

    /// Ends the models, adds their last violations to `findings`, and returns
    /// their report.
    pub(crate) fn finish(mut self, findings: &mut Vec<Finding>) -> Result<Vec<DeviceReport>> {
        self.process.signal(Signal::SIGTERM);
        let status = self.process.wait(EXIT_LIMIT);
        findings.extend(self.violations());
        let status = status.context("rdma-emu did not exit")?;
        let failure = || {
            format!(
                "rdma-emu failed ({status}): {}",
                self.other_lines.join("\n")
            )
        };
        // Status 1 stands for violations, and those have been passed on.
        if !matches!(status.code(), Some(0 | 1)) {
            bail!(failure());
        }
        let report = fs::read(&self.report).with_context(failure)?;
        Ok(serde_json::from_slice::<Report>(&report)
            .with_context(failure)?
            .devices)
    }
}
