// SPDX-License-Identifier: GPL-2.0

//! Facts about the running system.

use crate::bindings;
use kernel::prelude::*;

/// Returns the number of CPUs that are online.
pub fn online_cpus() -> u32 {
    // SAFETY: The function has no requirements.
    unsafe { bindings::num_online_cpus() }
}

/// Returns about how many bytes can be allocated without swapping, as `MemAvailable` shows.
pub fn available_memory() -> usize {
    // SAFETY: The function has no requirements.
    let pages = unsafe { bindings::si_mem_available() };
    usize::try_from(pages).map_or(0, |pages| pages.saturating_mul(kernel::page::PAGE_SIZE))
}

/// Returns the kernel's `LINUX_VERSION_CODE`.
pub fn version_code() -> u32 {
    // SAFETY: The function has no requirements.
    unsafe { bindings::linux_version_code() }
}

/// Returns what `uname -r` prints.
pub fn release() -> &'static CStr {
    // SAFETY: The initial UTS name is a static, whose release is a C string that never changes.
    unsafe { CStr::from_char_ptr(bindings::uts_release()) }
}

/// Returns what `uname -v` prints.
pub fn version() -> &'static CStr {
    // SAFETY: The initial UTS name is a static, whose version is a C string that never changes.
    unsafe { CStr::from_char_ptr(bindings::uts_version()) }
}
