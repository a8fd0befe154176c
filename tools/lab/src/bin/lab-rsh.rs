// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a shell command in another guest of the lab, in the manner of `ssh`.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::{env, thread};

use anyhow::{bail, Context, Result};
use rdma_lab::protocol::{self, Command, Event, Request, CHUNK, RSH_PORT};

/// The exit status after a failure of `lab-rsh` itself, as for `ssh`.
const FAILED: u8 = 255;

/// Copies stdin to the command, sending a chunk only after the agent has taken the last.
fn feed(agent: &TcpStream, taken: &Receiver<()>) -> Result<()> {
    let mut buffer = vec![0; CHUNK];
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        protocol::send(agent, &Request::Input(buffer[..length].to_vec().into()))?;
        taken.recv()?;
    }
    Ok(protocol::send(agent, &Request::EndOfInput)?)
}

fn run() -> Result<u8> {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let [guest, words @ ..] = &arguments[..] else {
        bail!("no guest is named; use lab-rsh GUEST COMMAND...");
    };
    if words.is_empty() {
        bail!("no command is given; use lab-rsh GUEST COMMAND...");
    }
    let guest = guest.to_string_lossy();
    let agent = TcpStream::connect((&*guest, RSH_PORT)).with_context(|| {
        format!("cannot reach {guest}; with --guests, the guests are lab1, lab2 and so on")
    })?;
    agent.set_nodelay(true)?;
    let command = Command {
        argv: vec!["bash".into(), "-c".into(), words.join(OsStr::new(" "))],
        terminal: None,
    };
    protocol::send(&agent, &Request::Run(command))?;

    let mut events = BufReader::new(agent.try_clone()?);
    let (acknowledge, taken) = mpsc::channel();
    thread::spawn(move || feed(&agent, &taken));
    loop {
        let event = protocol::receive(&mut events);
        match event.with_context(|| format!("lost the connection to {guest}"))? {
            Event::Stdout(data) => {
                io::stdout().write_all(&data)?;
                io::stdout().flush()?;
            }
            Event::Stderr(data) => io::stderr().write_all(&data)?,
            Event::InputTaken => drop(acknowledge.send(())),
            Event::Done { status, .. } => return Ok(status),
            Event::Hello => {}
        }
    }
}

fn main() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(|error| {
        eprintln!("lab-rsh: {error:#}");
        FAILED
    }))
}
