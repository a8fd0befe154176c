// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs that meet a failing device or kernel, on a device of either vendor.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{ensure, Context as _, Result};
use rdma_guest::any::{is_efa, Kind, Pair, Pool};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::statistic::Port;
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, PORT};

use crate::expect::in_parallel;
use crate::{Check, Target};

pub const CHECKS: &[Check] = checks! {
    "faults-survivor", survivor, "Rust only: waits for a fatal event, then uses the device anew";
    "faults-busy", busy, "Rust only: sends and makes objects until a fatal event";
    "faults-allocations", allocations, "fails each kernel allocation and copy of some verbs";
};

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

fn exchange(device: &str) -> Result<Pair> {
    let pair = Pair::open(device, device, Kind::Reliable)?;
    pair.send(3, 1000).map(|()| pair)
}

fn survivor(Target { device, .. }: &Target) -> Result<()> {
    expect_removal();
    let (context, pair) = (Context::open(device)?, exchange(device)?);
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
    drop(pair);
    wait_until("come back", &|| Context::open(device).is_ok())
}

fn busy(Target { device, .. }: &Target) -> Result<()> {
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

/// Runs `make` with each of its allocations and copies failing in turn, and then with none.
fn starve<T, E>(what: &str, make: impl Fn() -> Result<T, E>) -> Result<()> {
    let file = File::options()
        .read(true)
        .write(true)
        .open("/proc/thread-self/fail-nth")?;
    let mut failures = 0;
    for nth in 1.. {
        file.write_at(nth.to_string().as_bytes(), 0)?;
        let result = make();
        // The read's own copy may be the one that fails.
        let mut left = [0; 2];
        let struck = file.read_at(&mut left, 0).is_ok() && left == *b"0\n";
        while file.write_at(b"0", 0).is_err() {}
        if !struck {
            ensure!(result.is_ok(), "{what} fails after {nth} faults");
            break;
        }
        failures += u32::from(result.is_err());
    }
    ensure!(failures > 0, "{what} never failed; is fault injection on?");
    Ok(())
}

fn allocations(Target { device, .. }: &Target) -> Result<()> {
    let pool = Pool::open(device)?;
    let context = &pool.context;
    let (pd, channel, gid) = (
        context.alloc_pd()?,
        context.create_channel()?,
        context.gid()?,
    );
    starve("a context", || Context::open(device))?;
    starve("a PD", || context.alloc_pd())?;
    starve("a CQ", || context.create_cq(16, Some((&channel, 0))))?;
    for pages in [1, 20] {
        let register = || pd.register(Buffer::new(pages * PAGE)?, IBV_ACCESS_LOCAL_WRITE);
        starve("a region", register)?;
    }
    if is_efa(device)? {
        starve("an AH", || pd.create_ah(gid))?;
    }
    let port = Port::new(device, PORT);
    let _auto = port.auto("type")?;
    for kind in Kind::ALL {
        starve("a QP", || pool.create(kind, PORT))?;
    }
    exchange(device).map(drop)
}
