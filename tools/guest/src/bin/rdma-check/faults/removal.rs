// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs that hold a device while it goes away.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{mpsc, Arc};
use std::time::{Duration, Instant};
use std::{env, mem, process, thread};

use anyhow::{Context as _, Result};
use nix::libc;
use rdma_guest::any::{Kind, Pool};
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, PORT};
use rdma_guest::wait::{wait_for, RECOVERY_TIMEOUT};

use super::exchange;

use crate::expect::in_parallel;
use crate::Target;

/// How long a job sends nothing before it counts as stopped.
const STALL: Duration = Duration::from_secs(5);

/// Makes libibverbs report success for destroying an object of a disassociated device.
fn expect_removal() {
    env::set_var("RDMAV_ALLOW_DISASSOC_DESTROY", "1");
}

pub fn await_fatal_event(context: &Context) -> Result<()> {
    let next_event = || {
        context
            .event(RECOVERY_TIMEOUT)?
            .context("no fatal event came")
    };
    while next_event()? != IBV_EVENT_DEVICE_FATAL {}
    Ok(())
}

/// Opens a sysfs attribute of `device`. Reading it fails once this device is unregistered, even
/// if a new one has taken its name.
fn open_attribute(device: &str) -> Result<File> {
    let path = format!("/sys/class/infiniband/{device}/node_type");
    Ok(File::open(path)?)
}

/// The fatal event can come long before the device is unregistered. Until then, an object that the
/// device could not destroy keeps its PD busy.
fn await_removal(attribute: &File, start: Instant) -> Result<()> {
    let removed = || Ok(attribute.read_at(&mut [0], 0).is_err());
    wait_for("the removal", start, removed)
}

pub fn survivor(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (context, pair) = (Context::open(device)?, exchange(device)?);
    let attribute = open_attribute(device)?;
    println!("ready");
    await_fatal_event(&context)?;

    let start = Instant::now();
    let eio = |error: std::io::Error| error.raw_os_error() == Some(libc::EIO);
    wait_for("EIO", start, || Ok(context.port().is_err_and(eio)))?;
    await_removal(&attribute, start)?;
    drop(pair);
    wait_for(
        "the new device",
        start,
        || Ok(Context::open(device).is_ok()),
    )
}

pub fn busy(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (pool, pair) = (Pool::open(device)?, Arc::new(exchange(device)?));
    let (context, attribute) = (Context::open(device)?, open_attribute(device)?);
    // The loops below end at their first error, so show that they can succeed.
    pool.create(Kind::Reliable, PORT).context("create QP")?;
    // This thread may be waiting for a completion when the device goes, so it is not joined.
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
    await_removal(&attribute, Instant::now())
}

/// Prints a line for each message sent. Like libfabric, it keeps sending after a fatal event, and
/// exits only when its traffic has stopped too.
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
