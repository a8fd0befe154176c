// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs that hold a device while it goes away.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{mpsc, Arc};
use std::time::{Duration, Instant};
use std::{env, mem, process, thread};

use anyhow::{ensure, Context as _, Result};
use rdma_guest::any::{Kind, Pool};
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, PORT};

use super::exchange;
use super::slot::wait_until;
use crate::expect::in_parallel;
use crate::Target;

/// Long enough for the watchdog, a reset that gets no answer, and the probes after it.
const PATIENCE: Duration = Duration::from_secs(120);

/// How long a job sends nothing before it counts as stopped.
const STALL: Duration = Duration::from_secs(5);

/// Makes it no error to destroy an object of a device that has gone.
fn expect_removal() {
    env::set_var("RDMAV_ALLOW_DISASSOC_DESTROY", "1");
}

pub fn await_fatal_event(context: &Context) -> Result<()> {
    while context.event(PATIENCE)?.context("no fatal event came")? != IBV_EVENT_DEVICE_FATAL {}
    Ok(())
}

/// The waits that follow one fatal event share the time since `start`.
fn await_device(start: Instant, what: &str, holds: impl Fn() -> bool) -> Result<()> {
    wait_until(|| {
        let done = holds();
        let in_time = start.elapsed() < PATIENCE;
        ensure!(done || in_time, "the device has not {what}");
        Ok(done)
    })
}

/// An open attribute of a device, which tells that device from a successor of the same name.
struct Presence(File);

impl Presence {
    fn of(device: &str) -> Result<Self> {
        let path = format!("/sys/class/infiniband/{device}/node_type");
        Ok(Self(File::open(path)?))
    }

    /// The fatal event can come long before the removal. Until that is over, an object that the
    /// device could not destroy keeps its PD busy.
    fn await_removal(&self, start: Instant) -> Result<()> {
        let removed = || self.0.read_at(&mut [0], 0).is_err();
        await_device(start, "been removed", removed)
    }
}

pub fn survivor(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (context, pair) = (Context::open(device)?, exchange(device)?);
    let presence = Presence::of(device)?;
    println!("ready");
    await_fatal_event(&context)?;

    let start = Instant::now();
    let cut_off = |error: std::io::Error| error.raw_os_error() == Some(libc::EIO);
    await_device(start, "gone", || context.port().is_err_and(cut_off))?;
    presence.await_removal(start)?;
    drop(pair);
    await_device(start, "come back", || Context::open(device).is_ok())
}

pub fn busy(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (pool, pair) = (Pool::open(device)?, Arc::new(exchange(device)?));
    let (context, presence) = (Context::open(device)?, Presence::of(device)?);
    // It may be waiting for a completion when the device goes, so it is not joined.
    let sender = pair.clone();
    thread::spawn(move || while sender.send(1, 1000).is_ok() {});
    in_parallel(3, |index| {
        if index == 0 {
            println!("busy");
            return await_fatal_event(&context);
        }
        while pool.create(Kind::Reliable, PORT).is_ok() {}
        Ok(())
    })?;
    presence.await_removal(Instant::now())
}

/// Prints a line for each message that it has sent. As libfabric does, it goes on after a fatal
/// event. It ends only if its traffic has stopped too.
pub fn job(Target { device, .. }: &Target) -> Result<()> {
    let (context, pair) = (Context::open(device)?, exchange(device)?);
    let (progress, sent) = mpsc::channel();
    thread::spawn(move || {
        while pair.send(1, 1000).is_ok() && progress.send(()).is_ok() {
            println!("sent");
            thread::sleep(Duration::from_millis(200));
        }
        // The objects can no longer be destroyed.
        mem::forget(pair);
    });
    await_fatal_event(&context)?;
    while sent.recv_timeout(STALL).is_ok() {}
    println!("told");
    process::exit(0)
}
