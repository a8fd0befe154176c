// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A child process that creates QPs and sends on them on request, for counters in `pid` mode.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use anyhow::{bail, ensure, Context, Result};

use crate::any::{Kind, Pair};

/// The environment variable that gives a worker its name, its device and its peer.
const ROLE: &str = "RDMA_GUEST_WORKER";

/// A running worker. Its QPs are gone once it has been dropped.
pub struct Worker {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    /// Runs this program again as the process `name`. Its `main` must begin
    /// with [`serve_if_asked`].
    pub fn spawn(name: &str, device: &str, peer: &str) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .env(ROLE, format!("{name} {device} {peer}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a worker")?;
        let replies = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Self { child, replies })
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn ask(&mut self, request: &str) -> Result<String> {
        writeln!(self.child.stdin.as_ref().context("no pipe")?, "{request}")?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        ensure!(!reply.is_empty(), "the worker failed to {request}");
        Ok(reply)
    }

    /// Creates a [`Pair`], and returns its QP numbers.
    pub fn open(&mut self, kind: Kind) -> Result<[u32; 2]> {
        let reply = self.ask(&format!("open {}", kind as usize))?;
        Ok(serde_json::from_str(&reply)?)
    }

    /// Sends `count` messages of `len` bytes on the newest pair.
    pub fn send(&mut self, count: usize, len: usize) -> Result<()> {
        self.ask(&format!("send {count} {len}")).map(drop)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // `wait` closes the worker's stdin, upon which the worker destroys its objects and exits.
        if !self.child.wait().is_ok_and(|status| status.success()) {
            eprintln!("worker {} has failed", self.pid());
            process::exit(1);
        }
    }
}

fn serve(role: &str) -> Result<()> {
    let [name, device, peer] = role.split(' ').collect::<Vec<_>>()[..] else {
        bail!("{ROLE} is malformed");
    };
    fs::write("/proc/self/comm", name)?;
    let mut pairs = Vec::new();
    for line in io::stdin().lines() {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            ["open", kind] => {
                let pair = Pair::open(device, peer, Kind::ALL[kind.parse::<usize>()?])?;
                println!("{:?}", pair.numbers());
                pairs.push(pair);
            }
            ["send", count, len] => {
                let pair = pairs.last().context("no pair is open")?;
                pair.send(count.parse()?, len.parse()?)?;
                println!();
            }
            ref other => bail!("{other:?} is not a request"),
        }
    }
    Ok(())
}

/// Returns only if this process is not a worker.
pub fn serve_if_asked() {
    let Ok(role) = env::var(ROLE) else {
        return;
    };
    if let Err(error) = serve(&role) {
        eprintln!("worker: {error:#}");
        process::exit(1);
    }
    process::exit(0);
}
