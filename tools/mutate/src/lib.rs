// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A library for `LD_PRELOAD` that turns one of a program's uverbs requests into malformed ones.
//!
//! With `MUTATE="INDEX SEED COUNT"` the program runs up to its request number INDEX, counting its
//! ioctls and mappings from 0. That request has valid handles, so COUNT mutated copies of it get
//! far into the driver. The library then prints `mutants: ACCEPTED REFUSED` and ends the program.
//! If the kernel gives a forbidden errno, overruns a buffer or leaks an address, the library reports
//! that and exits with 3.

mod distort;
mod mapping;

mod request;

use std::ffi::{c_int, c_ulong, c_void};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::LazyLock;
use std::{env, io};

use distort::distort;
use nix::libc;
use rdma_random::Random;

/// `RDMA_VERBS_IOCTL`.
const UVERBS_IOCTL: c_ulong = 0xc018_1b01;

/// The errnos with which a request may be refused. The drivers' `ETIME` and `EIO` are not among
/// them. `ENETUNREACH`, `ENODEV` and `ETIMEDOUT` are the core's, for a GID without a route, an
/// interface or a neighbour.
const REFUSALS: [c_int; 18] = [
    libc::E2BIG,
    libc::EACCES,
    libc::EBADF,
    libc::EBUSY,
    libc::EFAULT,
    libc::EINVAL,
    libc::ENETUNREACH,
    libc::ENODATA,
    libc::ENODEV,
    libc::ENOENT,
    libc::ENOMEM,
    libc::ENOSPC,
    libc::EOPNOTSUPP,
    libc::EOVERFLOW,
    libc::EPERM,
    libc::EPROTO,
    libc::EPROTONOSUPPORT,
    libc::ETIMEDOUT,
];

/// The result of the system call, or else a description of the kernel's misbehaviour.
type Outcome = Result<io::Result<()>, String>;

static PLAN: LazyLock<Option<[u64; 3]>> = LazyLock::new(|| {
    let text = env::var("MUTATE").ok()?;
    let numbers: Option<Vec<_>> = text.split(' ').map(|word| word.parse().ok()).collect();
    let plan = numbers.and_then(|numbers| numbers.try_into().ok());
    Some(plan.unwrap_or_else(|| fail("MUTATE must be \"INDEX SEED COUNT\"")))
});
static REQUESTS: AtomicU64 = AtomicU64::new(0);
/// The descriptor of the last ioctl. A provider maps its queues right after making them.
static NODE: AtomicI32 = AtomicI32::new(c_int::MIN);

fn exit(status: c_int) -> ! {
    // SAFETY: `_exit` has no requirements. It skips destructors, whose objects may be gone.
    unsafe { libc::_exit(status) }
}

fn fail(message: &str) -> ! {
    eprintln!("mutate: {message}");
    exit(3)
}

/// Counts a request. If it is the chosen one, sends its mutants and ends the program.
fn intercept(mut send_mutant: impl FnMut(&mut Random) -> Outcome) {
    let index = REQUESTS.fetch_add(1, Relaxed);
    let Some([_, seed, count]) = PLAN.filter(|plan| plan[0] == index) else {
        return;
    };
    let (mut random, mut accepted) = (Random::new(seed), 0);
    for number in 0..count {
        let problem = match send_mutant(&mut random) {
            Ok(Ok(())) => {
                accepted += 1;
                continue;
            }
            Ok(Err(error)) if REFUSALS.contains(&error.raw_os_error().unwrap_or(0)) => continue,
            Ok(Err(error)) => format!("it gave {error}"),
            Err(problem) => problem,
        };
        fail(&format!(
            "mutant {number} of request {index}, with seed {seed}: {problem}"
        ));
    }
    println!("mutants: {accepted} {}", count - accepted);
    exit(0)
}

/// Replaces libc's `ioctl`. The ABI passes its variadic argument like a fixed one.
///
/// # Safety
///
/// The same as for libc's `ioctl`.
#[no_mangle]
pub unsafe extern "C" fn ioctl(fd: c_int, code: c_ulong, argument: *mut c_void) -> c_int {
    if code == UVERBS_IOCTL {
        NODE.store(fd, Relaxed);
        // SAFETY: The caller passes a valid request.
        intercept(|random| unsafe { request::send_mutant(fd, argument.cast(), random) });
    }
    // SAFETY: These are the caller's arguments, which meet the requirements of `ioctl`.
    unsafe { libc::syscall(libc::SYS_ioctl, fd, code, argument) as c_int }
}

/// Replaces libc's `mmap`.
///
/// # Safety
///
/// The same as for libc's `mmap`.
#[no_mangle]
pub unsafe extern "C" fn mmap(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    key: libc::off_t,
) -> *mut c_void {
    if fd == NODE.load(Relaxed) && flags & libc::MAP_ANONYMOUS == 0 && mapping::is_node(fd) {
        intercept(|random| mapping::send_mutant(fd, len, protection, key as u64, random));
    }
    // SAFETY: These are the caller's arguments, which meet the requirements of `mmap`.
    unsafe { libc::syscall(libc::SYS_mmap, address, len, protection, flags, fd, key) as _ }
}
