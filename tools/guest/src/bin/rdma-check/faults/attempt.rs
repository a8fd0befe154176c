// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running a part of a workload in a forked process.
//!
//! A part that cannot destroy an object exits at once, which leaves the rest to the kernel. It is
//! not a program of its own, because loading one takes longer under emulation than most parts do.

use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};
use std::time::Duration;
use std::{io, thread};

use anyhow::{bail, Result};

use super::slot::Slot;
use crate::{efa, mana, Run, Target};

/// Returns the parts of the run through every verb.
pub fn parts(slot: &Slot) -> &'static [Run] {
    match slot.is_efa() {
        true => efa::EACH_VERB,
        false => mana::EACH_VERB,
    }
}

/// Runs `body` in a child. The caller must have no other thread.
fn in_child(body: impl FnOnce() -> bool) -> Result<ExitStatus> {
    // SAFETY: This program has no other thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    if child == 0 {
        process::exit((!body()).into());
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    if child < 0 || unsafe { libc::waitpid(child, &mut status, 0) } < 0 {
        return Err(io::Error::last_os_error().into());
    }
    Ok(ExitStatus::from_raw(status))
}

/// Says whether `part` has succeeded. It must not crash.
pub fn attempt(part: Run, target: &Target) -> Result<bool> {
    let report = |error: &anyhow::Error| eprintln!("an attempt: {error:#}");
    let status = in_child(|| part(target).inspect_err(report).is_ok())?;
    match status.code() {
        Some(code @ (0 | 1)) => Ok(code == 0),
        _ => bail!("an attempt has ended with {status}"),
    }
}

/// Runs `part`, which may fail in any way, and kills it after `limit`.
pub fn venture(part: Run, target: &Target, limit: Duration) -> Result<()> {
    let body = || {
        thread::spawn(move || {
            thread::sleep(limit);
            // SAFETY: The call takes no pointers.
            unsafe { libc::raise(libc::SIGKILL) };
        });
        part(target).is_ok()
    };
    in_child(body).map(drop)
}
