// SPDX-License-Identifier: GPL-2.0

//! The kernel's version, its CPUs and memory, and the current process. Nothing here sleeps.
//!
//! C headers: [`include/linux/utsname.h`](srctree/include/linux/utsname.h),
//! [`include/linux/cpumask.h`](srctree/include/linux/cpumask.h)

use crate::bindings;
use kernel::prelude::*;

/// Returns the number of CPUs that are online.
#[doc(alias = "num_online_cpus")]
pub fn online_cpus() -> u32 {
    // SAFETY: The function has no requirements.
    unsafe { bindings::num_online_cpus() }
}

/// Returns about how many bytes can be allocated without swapping, as `MemAvailable` shows.
#[doc(alias = "si_mem_available")]
pub fn available_memory() -> usize {
    // SAFETY: The function has no requirements.
    let pages = unsafe { bindings::si_mem_available() };
    usize::try_from(pages).map_or(0, |pages| pages.saturating_mul(kernel::page::PAGE_SIZE))
}

/// Returns the kernel's `LINUX_VERSION_CODE`.
#[doc(alias = "LINUX_VERSION_CODE")]
pub fn version_code() -> u32 {
    // SAFETY: The function has no requirements.
    unsafe { bindings::linux_version_code() }
}

/// Returns what `uname -r` prints.
#[doc(alias = "init_utsname")]
pub fn release() -> &'static CStr {
    // SAFETY: The initial UTS name is a static, whose release is a C string that never changes.
    unsafe { CStr::from_char_ptr(bindings::uts_release()) }
}

/// Returns what `uname -v` prints.
pub fn version() -> &'static CStr {
    // SAFETY: The initial UTS name is a static, whose version is a C string that never changes.
    unsafe { CStr::from_char_ptr(bindings::uts_version()) }
}

/// The name of a process, as in `/proc/PID/comm`.
#[doc(alias = "comm")]
pub struct ProcessName([u8; bindings::TASK_COMM_LEN as usize]);

impl ProcessName {
    /// Returns the `comm` of the current task's thread group leader.
    pub fn current() -> Self {
        let mut name = [0; bindings::TASK_COMM_LEN as usize];
        // SAFETY: The helper writes at most `name.len()` bytes.
        unsafe { bindings::current_process_name(name.as_mut_ptr(), name.len()) };
        Self(name)
    }

    /// Returns the name, whose formatting escapes the bytes that are not printable.
    pub fn as_cstr(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}
