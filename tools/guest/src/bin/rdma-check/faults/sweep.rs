// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Harming each command of a run through every verb in turn.
//!
//! That takes hundreds of runs. Each is of one part of the workload only, in a forked process,
//! because loading a program takes longer under emulation than most parts do.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{bail, ensure, Context, Result};
use rdma_guest::any::is_efa;
use rdma_guest::orders::Mailbox;
use rdma_guest::verbs::device_names;

use crate::{efa, mana, Run, Target};

/// Runs `part` in a process of its own, and says whether it has succeeded. A part that cannot
/// destroy an object exits at once, which leaves the rest to the kernel.
fn attempt(part: Run, target: &Target) -> Result<bool> {
    // SAFETY: This program has no other thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcome = part(target).inspect_err(|error| eprintln!("an attempt: {error:#}"));
        process::exit(outcome.is_err().into());
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    if child < 0 || unsafe { libc::waitpid(child, &mut status, 0) } < 0 {
        return Err(io::Error::last_os_error().into());
    }
    let status = ExitStatus::from_raw(status);
    match status.code() {
        Some(code @ (0 | 1)) => Ok(code == 0),
        _ => bail!("an attempt has ended with {status}"),
    }
}

/// What differs each time that the device is registered.
fn generation(device: &str) -> Option<u64> {
    let folder = fs::metadata(format!("/sys/class/infiniband/{device}"));
    folder.ok().map(|folder| folder.ino())
}

/// `efa_rs` holds its module while it binds a device anew.
fn await_recovery(device: &str, before: Option<u64>) -> Result<()> {
    while [None, before].contains(&generation(device))
        || fs::read("/sys/module/efa_rs/refcnt")? != b"0\n"
    {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Gives `order`, and says whether `part` has had a command for it to befall.
fn harm(order: &str, resets: bool, part: Run, target: &Target) -> Result<bool> {
    let device = &target.device;
    let (mailbox, before) = (Mailbox::open(device)?, generation(device));
    mailbox.order(order)?;
    let succeeded = attempt(part, target)?;
    if mailbox.pending()? != 0 {
        ensure!(succeeded, "it fails without a fault");
        return mailbox.order("clear").map(|()| false);
    }
    match resets {
        true => await_recovery(device, before)?,
        false => ensure!(generation(device) == before, "the device was reset"),
    }
    ensure!(attempt(part, target)?, "the next attempt fails");
    Ok(true)
}

/// Prints how many commands `action` has befallen.
fn sweep(target: &Target, action: &str) -> Result<()> {
    let (parts, resets) = match is_efa(&target.device)? {
        true => (efa::EACH_VERB, action == "drop"),
        false => (mana::EACH_VERB, false),
    };
    // This loads the providers once for all.
    device_names()?;
    let mut tried = 0;
    for (index, &part) in parts.iter().enumerate() {
        for nth in (target.numbers[0]..).step_by(target.numbers[1].max(1) as usize) {
            let order = format!("{action}@any:{nth}");
            let struck = harm(&order, resets, part, target);
            if !struck.with_context(|| format!("{order} in part {index}"))? {
                break;
            }
            tried += 1;
        }
    }
    println!("{tried}");
    Ok(())
}

pub fn refuse(target: &Target) -> Result<()> {
    sweep(target, "fail")
}

pub fn time_out(target: &Target) -> Result<()> {
    sweep(target, "drop")
}
