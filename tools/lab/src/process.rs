// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Child processes that cannot outlive this one.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use nix::sys::{prctl, signal::Signal};
use nix::unistd::{getpid, getppid};

use crate::sys::PidFd;

/// A child that is killed when this value is dropped or this process dies.
pub(crate) struct Process {
    id: u32,
    pidfd: PidFd,
    ended: Receiver<ExitStatus>,
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts `command`.
    ///
    /// The kernel sends the parent-death signal when the *thread* that made
    /// the child ends, so each child has a thread of its own.
    pub(crate) fn spawn(mut command: Command) -> Result<Self> {
        let parent = getpid();
        let tie_to_parent = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != parent {
                return Err(io::ErrorKind::NotFound.into());
            }
            Ok(())
        };
        // SAFETY: The closure only makes system calls: it takes no lock and
        // does not allocate.
        unsafe { command.pre_exec(tie_to_parent) };
        // A child that died of the user's Ctrl-C would be reported as a failure.
        command.process_group(0);

        let (report_start, started) = mpsc::channel();
        let (report_end, ended) = mpsc::channel();
        thread::spawn(move || {
            let start = move || {
                // Dropping it closes this side of the child's streams.
                let mut command = command;
                let child = command
                    .spawn()
                    .with_context(|| format!("cannot start {:?}", command.get_program()))?;
                let pidfd = PidFd::open(&child)?;
                anyhow::Ok((child, pidfd))
            };
            match start() {
                Ok((mut child, pidfd)) => {
                    let _ = report_start.send(Ok((child.id(), pidfd)));
                    if let Ok(status) = child.wait() {
                        let _ = report_end.send(status);
                    }
                }
                Err(error) => drop(report_start.send(Err(error))),
            }
        });
        let (id, pidfd) = started.recv()??;
        Ok(Self {
            id,
            pidfd,
            ended,
            status: None,
        })
    }

    /// Returns how the process ended, or `None` if it still runs after `timeout`.
    pub(crate) fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        if self.status.is_none() {
            self.status = self.ended.recv_timeout(timeout).ok();
        }
        self.status
    }

    /// The longest time for which one of the threads has waited for a CPU.
    pub(crate) fn time_waited(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id));
        let waits = threads.into_iter().flatten().flatten().filter_map(|task| {
            let statistics = fs::read_to_string(task.path().join("schedstat")).ok()?;
            statistics.split(' ').nth(1)?.parse().ok()
        });
        Duration::from_nanos(waits.max().unwrap_or(0))
    }

    /// Sends `signal`, unless the process has ended.
    pub(crate) fn signal(&self, signal: Signal) {
        self.pidfd.signal(signal);
    }

    /// Ends the process and waits until it is gone.
    pub(crate) fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait(Duration::MAX);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
