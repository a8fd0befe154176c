// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs one command and relays its streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child};
use std::sync::mpsc::{self, Sender};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{fcntl, FcntlArg, OFlag};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::signal::{killpg, Signal};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use nix::{libc, pty};
use rdma_lab::protocol::{Command, Event, WindowSize, CHUNK};
use rdma_lab::sys::PidFd;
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
    pidfd: Option<Arc<PidFd>>,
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
        let pidfd = Arc::new(PidFd::open(&child)?);
        job.pidfd = Some(pidfd.clone());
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
            pidfd.signal(Signal::SIGKILL);
        }
    }

    pub fn resize(&self, size: WindowSize) {
        // The fields of a `struct winsize`.
        let size = [size.rows, size.columns, 0, 0];
        if let Some(terminal) = &self.terminal {
            // SAFETY: `TIOCSWINSZ` reads one `struct winsize`.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) };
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
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = pty::posix_openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = nix::fcntl::open(&*pty::ptsname_r(&master)?, flags, Mode::empty())?;
    // SAFETY: `login_tty` only makes system calls: it takes no lock and does not allocate. It
    // closes `slave` in the child, which never drops the closure.
    unsafe {
        process.pre_exec(move || Ok(Errno::result(libc::login_tty(slave.as_raw_fd())).map(drop)?))
    };
    Ok(OwnedFd::from(master).into())
}

/// Relays the streams until `child` ends, and returns its status.
fn supervise(
    mut child: Child,
    pidfd: &PidFd,
    mut streams: Vec<Stream>,
    host: &Host,
) -> io::Result<u8> {
    let group = Pid::from_raw(child.id() as i32);
    let status = loop {
        let mut fds: Vec<_> = streams
            .iter()
            .map(|s| PollFd::new(s.0.as_fd(), PollFlags::POLLIN))
            .collect();
        fds.push(PollFd::new(pidfd.as_fd(), PollFlags::POLLIN));
        match poll(&mut fds, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        let ready: Vec<_> = fds.iter().map(|fd| fd.any() != Some(false)).collect();
        let mut ready = ready.into_iter();
        streams.retain_mut(|stream| ready.next() == Some(false) || stream.relay(host));
        if ready.next() == Some(true) {
            break child.wait()?;
        }
    };

    // Wait for the rest of the process group, so that its teardown counts against this command.
    while killpg(group, Signal::SIGKILL).is_ok() {
        thread::sleep(Duration::from_millis(5));
    }
    // A daemon may hold the streams open, so take only what is there.
    for stream in &mut streams {
        fcntl(&stream.0, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        while stream.relay(host) {}
    }
    let by_signal = status.signal().map(|signal| 128 + signal);
    Ok(status.code().or(by_signal).unwrap_or(125) as u8)
}
