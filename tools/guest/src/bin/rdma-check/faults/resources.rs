// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creating objects under allocation failures, device limits, concurrency and timeouts.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{ensure, Context as _, Result};
use nix::libc;
use rdma_guest::any::is_efa;
use rdma_guest::orders::Mailbox;
use rdma_guest::statistic::Port;
use rdma_guest::verbs::{Context, PORT};

use super::exchange;
use super::objects::{factories, Factory};
use crate::expect::{equal, errno, in_parallel};
use crate::Target;

/// Runs `make` with its `first` allocation or user copy failing, then with each `stride`-th after
/// that, and at last with none. Returns how many faults fired.
fn fail_allocations<T>([first, stride]: [u32; 2], make: impl Fn() -> io::Result<T>) -> Result<u32> {
    let path = "/proc/thread-self/fail-nth";
    let file = File::options().read(true).write(true).open(path)?;
    let (mut faults, mut failures) = (0, 0);
    loop {
        let nth = first + faults * stride;
        file.write_at(nth.to_string().as_bytes(), 0)?;
        let result = make();
        // The fault may instead hit this read's own copy to user space.
        let mut left = [0; 2];
        let fired = file.read_at(&mut left, 0).is_ok() && left == *b"0\n";
        while file.write_at(b"0", 0).is_err() {}
        if !fired {
            result.with_context(|| format!("it fails after {faults} faults"))?;
            ensure!(failures > 0, "it never failed; is fault injection on?");
            return Ok(faults);
        }
        faults += 1;
        failures += u32::from(result.is_err());
    }
}

pub fn allocations(Target { device, .. }: &Target) -> Result<()> {
    let port = Port::new(device, PORT);
    let _auto = port.auto("type")?;
    for factory in factories(device)? {
        fail_allocations([1, 1], || factory.make()).context(factory.name)?;
    }
    exchange(device).map(drop)
}

/// Unbinds a device when it is dropped.
struct Binding<'a> {
    driver: &'a Path,
    name: &'a str,
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        // If this fails, so does the next bind.
        let _ = fs::write(self.driver.join("unbind"), self.name);
    }
}

/// Takes a PCI address or an auxiliary device's name. Leaves the device without a driver, and
/// prints how many faults fired.
pub fn probe(target @ Target { device, .. }: &Target) -> Result<()> {
    let bus = match device.contains(':') {
        true => "pci",
        false => "auxiliary",
    };
    let driver = fs::canonicalize(format!("/sys/bus/{bus}/devices/{device}/driver"))?;
    let bind = File::options().write(true).open(driver.join("bind"))?;
    let binding = || Binding {
        driver: &driver,
        name: device,
    };
    drop(binding());
    let faults = fail_allocations([target.numbers[0], target.numbers[1]], || {
        bind.write_at(device.as_bytes(), 0).map(|_| binding())
    })?;
    println!("{faults}");
    Ok(())
}

/// Creates objects until the device refuses with `refusal`, and returns how many it accepted.
fn exhaust(factory: &Factory, refusal: i32) -> Result<usize> {
    // More than any limit that the tests set, and than EFA's for contexts.
    const ENOUGH: usize = 1100;
    let mut held = Vec::new();
    let outcome = (0..ENOUGH).try_for_each(|_| factory.make().map(|object| held.push(object)));
    errno("one too many", outcome, refusal)?;
    ensure!(!held.is_empty(), "there is room for none");
    Ok(held.len())
}

pub fn limits(Target { device, .. }: &Target) -> Result<()> {
    // MANA does not say why it refuses a request.
    let refusal = if is_efa(device)? {
        libc::ENOMEM
    } else {
        libc::EPROTO
    };
    for factory in factories(device)? {
        let count = || exhaust(&factory, refusal).context(factory.name);
        equal(factory.name, count()?, count()?).context("the second count differs")?;
    }
    exchange(device).map(drop)
}

pub fn threads(target @ Target { device, .. }: &Target) -> Result<()> {
    let (factories, rounds) = (factories(device)?, target.count(0)? as usize);
    in_parallel(16, |thread| {
        let turns = factories.iter().cycle().skip(thread);
        for factory in turns.take(rounds * factories.len()) {
            factory.make().context(factory.name)?;
        }
        Ok(())
    })?;
    exchange(device).map(drop)
}

/// The late reply to the first request comes while the second request waits for its own reply.
pub fn late_reply(Target { device, .. }: &Target) -> Result<()> {
    let (context, mailbox) = (Context::open(device)?, Mailbox::open(device)?);
    mailbox.order("delay-1700@create_pd")?;
    mailbox.order("delay-600@create_pd:2")?;
    errno("the first PD", context.alloc_pd(), libc::ETIME)?;
    context.alloc_pd().context("the second PD").map(drop)
}
