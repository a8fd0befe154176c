// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Allocating CQ rings when there is free memory, but no contiguous 32 KiB.

use std::{fs, io};

use anyhow::{ensure, Context as _, Result};
use nix::libc;
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::verbs::Context;

use crate::expect::errno;
use crate::Target;

/// How much memory is not fragmented.
const SPARE: usize = 96 << 20;
/// The largest ring for which `GFP_KERNEL` would call the OOM killer.
const RING_PAGES: usize = 8;
const CQE_SIZE: usize = 32;

fn meminfo(field: &str) -> Result<usize> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let line = text.lines().find_map(|line| line.strip_prefix(field));
    let kilobytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kilobytes.context("no such field")?.parse::<usize>()? << 10)
}

/// If a ring allocation invokes the OOM killer, it kills this process. The guest's memory stays
/// fragmented, so the test needs a boot of its own.
pub fn check(Target { device, .. }: &Target) -> Result<()> {
    let context = Context::open(device)?;
    let limit = context.attributes()?.max_cq as usize;
    let size = (meminfo("MemAvailable:")? - SPARE) / (RING_PAGES * PAGE) * (RING_PAGES * PAGE);
    let buffer = Buffer::new(size)?;
    fs::write("/proc/sys/vm/compact_unevictable_allowed", "0")?;

    // SAFETY: The range is the buffer's.
    let locked = unsafe { libc::mlock(buffer.address() as _, size) };
    ensure!(locked == 0, "mlock: {}", io::Error::last_os_error());
    // The pages around each hole cannot be moved.
    for offset in (0..size).step_by(RING_PAGES * PAGE) {
        buffer.advise(offset, 4 * PAGE, libc::MADV_DONTNEED_LOCKED)?;
    }

    let mut cqs = Vec::with_capacity(limit);
    for pages in [256, 64, 16, RING_PAGES] {
        let create = || context.create_cq((pages * PAGE / CQE_SIZE) as u32, None);
        let outcome = (0..).try_for_each(|_| create().map(|cq| cqs.push(cq)));
        errno(&format!("a ring of {pages} pages"), outcome, libc::ENOMEM)?;
    }
    ensure!(!cqs.is_empty(), "no CQ could be created at all");
    ensure!(cqs.len() < limit, "the device ran out of CQs first");
    let free = meminfo("MemFree:")?;
    ensure!(free > size / 4, "only {free} bytes are free");
    Ok(())
}
