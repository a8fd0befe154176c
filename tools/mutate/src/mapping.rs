// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mappings with wrong offsets, lengths, protections and flags.

use std::ffi::c_int;
use std::{fs, io};

use nix::libc;

use crate::{distort, Outcome, Random};

const PAGE: usize = 4096;

/// Whether `fd` is still a uverbs node, and has not been closed and given to another file.
pub fn is_node(fd: c_int) -> bool {
    fs::read_link(format!("/proc/self/fd/{fd}"))
        .is_ok_and(|path| path.starts_with("/dev/infiniband"))
}

pub fn send_mutant(
    fd: c_int,
    len: usize,
    protection: c_int,
    key: u64,
    random: &mut Random,
) -> Outcome {
    let pages = len.div_ceil(PAGE) as u64;
    let (mut new_pages, mut new_key, mut protection, mut flags) =
        (pages, key, protection, libc::MAP_SHARED);
    match random.below(8) {
        0..3 => new_pages = distort(random, pages, 16) & 0xffff,
        3..6 => new_key = distort(random, key / PAGE as u64, 32).wrapping_mul(PAGE as u64),
        6 => protection = random.below(8) as c_int,
        _ => flags = libc::MAP_PRIVATE,
    }
    let size = new_pages as usize * PAGE;
    // SAFETY: The kernel picks a free address, and the mapping is never touched.
    unsafe {
        let address = libc::syscall(libc::SYS_mmap, 0usize, size, protection, flags, fd, new_key);
        if address == -1 {
            return Ok(Err(io::Error::last_os_error()));
        }
        libc::munmap(address as _, size);
    }
    match new_pages > pages {
        true => Err(format!(
            "{new_pages} pages were mapped of a queue that has {pages}"
        )),
        false => Ok(Ok(())),
    }
}
