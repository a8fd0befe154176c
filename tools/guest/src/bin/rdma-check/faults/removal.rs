// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs that hold a device while it goes away.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{ensure, Context as _, Result};
use rdma_guest::any::{Kind, Pool};
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, PORT};

use super::exchange;
use crate::expect::in_parallel;
use crate::Target;

/// Long enough for the watchdog, a reset that gets no answer, and the probes after it.
const PATIENCE: Duration = Duration::from_secs(120);

/// Makes it no error to destroy an object of a device that has gone.
fn expect_removal() {
    env::set_var("RDMAV_ALLOW_DISASSOC_DESTROY", "1");
}

fn await_fatal_event(context: &Context) -> Result<()> {
    while context.event(PATIENCE)?.context("no fatal event came")? != IBV_EVENT_DEVICE_FATAL {}
    Ok(())
}

pub fn survivor(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (context, pair) = (Context::open(device)?, exchange(device)?);
    let attribute = File::open(format!("/sys/class/infiniband/{device}/node_type"))?;
    println!("ready");
    await_fatal_event(&context)?;

    let start = Instant::now();
    let wait_until = |what: &str, holds: &dyn Fn() -> bool| {
        while !holds() {
            ensure!(start.elapsed() < PATIENCE, "the device has not {what}");
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    };
    let cut_off = |error: std::io::Error| error.raw_os_error() == Some(libc::EIO);
    wait_until("gone", &|| context.port().is_err_and(cut_off))?;
    // Until the removal is over, an object that the device could not destroy keeps its PD busy.
    wait_until("been removed", &|| attribute.read_at(&mut [0], 0).is_err())?;
    drop(pair);
    wait_until("come back", &|| Context::open(device).is_ok())
}

pub fn busy(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (pool, pair) = (Pool::open(device)?, exchange(device)?);
    let context = Context::open(device)?;
    // It may be waiting for a completion when the device goes, so it is not joined.
    thread::spawn(move || while pair.send(1, 1000).is_ok() {});
    in_parallel(3, |index| {
        if index == 0 {
            println!("busy");
            return await_fatal_event(&context);
        }
        while pool.create(Kind::Reliable, PORT).is_ok() {}
        Ok(())
    })
}

/// It holds nothing but the device, so that a fault in any verb leaves it alone.
pub fn witness(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let context = Context::open(device)?;
    println!("ready");
    await_fatal_event(&context)?;
    println!("told");
    Ok(())
}
