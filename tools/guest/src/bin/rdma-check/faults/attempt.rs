// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running a part of a workload in a forked process.
//!
//! A part that fails to destroy an object exits at once, and leaves the cleanup to the kernel.
//! The child does not exec, because under emulation that takes longer than most parts do.

use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{bail, ensure, Result};
use nix::sys::signal::{raise, SIGKILL};
use nix::sys::wait::{waitpid, WaitStatus};
use nix::unistd::{fork, ForkResult};
use rdma_guest::orders::Mailbox;
use rdma_guest::slot::Slot;
use rdma_guest::sysfs;
use rdma_guest::verbs::device_names;

use crate::{efa, mana, Run, Target};

/// Prepares a registered device for many binds and forked attempts.
pub fn open(device: &str) -> Result<(Slot, Mailbox)> {
    // This loads the providers once, for all children.
    device_names()?;
    let mut slot = Slot::new(&sysfs::pci_address(device)?, device)?;
    // MANA's minimum. Mapping the default 1,024 buffers is most of the cost of a bind.
    slot.ring_size = Some(128);
    Ok((slot, Mailbox::open(device)?))
}

/// Unbinds the device, and fails if a huge page of an earlier attempt stays pinned.
pub fn unbind(slot: &Slot) -> Result<()> {
    slot.unbind()?;
    let pages = fs::read("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")?;
    ensure!(pages == b"0\n", "a huge page is still pinned");
    Ok(())
}

/// Returns the parts of the `each-verb` workload.
pub fn parts(slot: &Slot) -> &'static [Run] {
    match slot.is_efa() {
        true => efa::EACH_VERB,
        false => mana::EACH_VERB,
    }
}

/// Runs `body` in a child. The caller must have no other thread.
fn in_child(body: impl FnOnce() -> bool) -> Result<WaitStatus> {
    // SAFETY: This program has no other thread, so the child may call any function.
    match unsafe { fork() }? {
        ForkResult::Child => process::exit((!body()).into()),
        ForkResult::Parent { child } => Ok(waitpid(child, None)?),
    }
}

/// Runs `part` in a child, and returns whether it succeeded. A crash is an error.
pub fn attempt(part: Run, target: &Target) -> Result<bool> {
    let report = |error: &anyhow::Error| eprintln!("an attempt: {error:#}");
    let status = in_child(|| part(target).inspect_err(report).is_ok())?;
    match status {
        WaitStatus::Exited(_, code @ (0 | 1)) => Ok(code == 0),
        _ => bail!("an attempt has ended with {status:?}"),
    }
}

/// Runs `part` in a child for at most `limit`, and ignores how it ends.
pub fn run_unchecked(part: Run, target: &Target, limit: Duration) -> Result<()> {
    let body = || {
        thread::spawn(move || {
            thread::sleep(limit);
            raise(SIGKILL)
        });
        part(target).is_ok()
    };
    in_child(body).map(drop)
}
