// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs one command and relays its streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child};
use std::sync::mpsc::{self, Sender};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdma_lab::protocol::{Command, Event, WindowSize, CHUNK};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::process::{self as sys, Pid, PidfdFlags, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};
use serde_bytes::ByteBuf;

use crate::Host;

/// One of a command's output streams, and the event that carries it.
struct Stream(File, fn(ByteBuf) -> Event);

impl Stream {
    fn new(fd: impl Into<OwnedFd>, event: fn(ByteBuf) -> Event) -> Self {
        Self(File::from(fd.into()), event)
    }

    /// Relays one piece. Returns whether there may be more.
    fn relay(&mut self, host: &Host) -> bool {
        let mut data = vec![0; CHUNK];
        let Ok(length @ 1..) = self.0.read(&mut data) else {
            return false;
        };
        data.truncate(length);
        host.send(&self.1(data.into()));
        true
    }
}

/// The input side of the latest command.
#[derive(Default)]
pub struct Job {
    input: Option<Sender<Vec<u8>>>,
    terminal: Option<File>,
    pidfd: Option<OwnedFd>,
}

impl Job {
    /// Starts `command`. Its output and its end go to `host`.
    pub fn start(command: &Command, host: &Arc<Host>) -> Self {
        Self::spawn(command, host).unwrap_or_else(|error| {
            let (status, cause) = match error.kind() {
                io::ErrorKind::NotFound => (127, "command not found in the guest".into()),
                _ => (126, error.to_string()),
            };
            let program = command.argv.first().cloned().unwrap_or_default();
            host.refuse(status, format!("lab: {}: {cause}", program.display()));
            Self::default()
        })
    }

    fn spawn(command: &Command, host: &Arc<Host>) -> io::Result<Self> {
        let (program, arguments) = command.argv.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut process = process::Command::new(program);
        process.args(arguments);
        let mut job = Self::default();
        let (mut stdin, streams) = match &command.terminal {
            Some((kind, size)) => {
                let terminal = attach_terminal(process.env("TERM", kind))?;
                job.terminal = Some(terminal.try_clone()?);
                job.resize(*size);
                (
                    terminal.try_clone()?,
                    vec![Stream::new(terminal, Event::Stdout)],
                )
            }
            None => attach_pipes(&mut process)?,
        };
        let child = process.spawn()?;
        drop(process);
        let pidfd = sys::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        job.pidfd = Some(pidfd.try_clone()?);
        let (feeder, host) = (host.clone(), host.clone());

        let (input, pieces) = mpsc::channel::<Vec<u8>>();
        job.input = Some(input);
        thread::spawn(move || {
            while pieces
                .recv()
                .is_ok_and(|piece| stdin.write_all(&piece).is_ok())
            {
                feeder.send(&Event::InputTaken);
            }
        });
        thread::spawn(move || match supervise(child, &pidfd, streams, &host) {
            Ok(status) => host.done(status),
            Err(error) => host.refuse(125, format!("lab: lost track of the command: {error}")),
        });
        Ok(job)
    }

    pub fn input(&self, data: Vec<u8>) {
        if let Some(input) = &self.input {
            // The command is free to close its stdin.
            let _ = input.send(data);
        }
    }

    pub fn end_input(&mut self) {
        self.input = None;
    }

    /// Ends the command, and so its process group, unless it has ended.
    pub fn kill(&self) {
        if let Some(pidfd) = &self.pidfd {
            let _ = sys::pidfd_send_signal(pidfd, Signal::KILL);
        }
    }

    pub fn resize(&self, size: WindowSize) {
        let size = Winsize {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        if let Some(terminal) = &self.terminal {
            let _ = tcsetwinsize(terminal, size);
        }
    }
}

fn attach_pipes(process: &mut process::Command) -> io::Result<(File, Vec<Stream>)> {
    let (its_stdin, stdin) = io::pipe()?;
    let (stdout, its_stdout) = io::pipe()?;
    let (stderr, its_stderr) = io::pipe()?;
    process
        .stdin(its_stdin)
        .stdout(its_stdout)
        .stderr(its_stderr)
        .process_group(0);
    let streams = vec![
        Stream::new(stdout, Event::Stdout),
        Stream::new(stderr, Event::Stderr),
    ];
    Ok((OwnedFd::from(stdin).into(), streams))
}

/// Gives `process` a new controlling terminal, and returns its master side.
fn attach_terminal(process: &mut process::Command) -> io::Result<File> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    process
        .stdin(slave.try_clone()?)
        .stdout(slave.try_clone()?)
        .stderr(slave.try_clone()?);
    let take_terminal = move || {
        sys::setsid()?;
        Ok(sys::ioctl_tiocsctty(&slave)?)
    };
    // SAFETY: The closure only makes system calls: it takes no lock and does
    // not allocate.
    unsafe { process.pre_exec(take_terminal) };
    Ok(master.into())
}

/// Relays the streams until `child` ends, and returns its status.
fn supervise(
    mut child: Child,
    pidfd: &OwnedFd,
    mut streams: Vec<Stream>,
    host: &Host,
) -> io::Result<u8> {
    let group = Pid::from_child(&child);
    let status = loop {
        let mut fds: Vec<_> = streams
            .iter()
            .map(|s| PollFd::new(&s.0, PollFlags::IN))
            .collect();
        fds.push(PollFd::new(pidfd, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        streams.retain_mut(|stream| ready.next() == Some(false) || stream.relay(host));
        if ready.next() == Some(true) {
            break child.wait()?;
        }
    };

    // Wait for the stragglers, so that their teardown counts against this command.
    while sys::kill_process_group(group, Signal::KILL).is_ok() {
        thread::sleep(Duration::from_millis(5));
    }
    // A daemon may hold the streams open, so take only what is there.
    for stream in &mut streams {
        rustix::io::ioctl_fionbio(&stream.0, true)?;
        while stream.relay(host) {}
    }
    let by_signal = status.signal().map(|signal| 128 + signal);
    Ok(status.code().or(by_signal).unwrap_or(125) as u8)
}
