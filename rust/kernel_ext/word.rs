// SPDX-License-Identifier: GPL-2.0

//! A 64-bit word that other CPUs or a device may access at the same time.
//!
//! Each access to the `kernel` crate's `Atomic` is a call to a C helper, and its `add` is a locked
//! operation. That is too much for a counter or a ring entry on the packet path.
//!
//! C header: [`include/asm-generic/rwonce.h`](srctree/include/asm-generic/rwonce.h)

use core::cell::UnsafeCell;
use kernel::sync::atomic::Atomic;

/// A word that is accessed with `READ_ONCE()` and `WRITE_ONCE()`, in any context. Those give no
/// ordering, which needs [`Self::as_atomic`].
///
/// # Examples
///
/// ```
/// use kernel_ext::word::SharedU64;
///
/// fn count_packet(bytes: &SharedU64, len: u32) -> u64 {
///     bytes.add(len);
///     bytes.get()
/// }
/// ```
#[doc(alias("READ_ONCE", "WRITE_ONCE", "u64_stats_t"))]
#[derive(Default)]
#[repr(transparent)]
pub struct SharedU64(UnsafeCell<u64>);

// SAFETY: Every access is volatile or atomic, aligned and of the machine's word size. In the kernel's
// memory model such accesses are marked, and so do not race.
unsafe impl Sync for SharedU64 {}

const _: () = assert!(usize::BITS == 64);

impl SharedU64 {
    /// Returns the value.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: The cell is valid and aligned, and every bit pattern is a `u64`.
        unsafe { self.0.get().read_volatile() }
    }

    /// Replaces the value.
    #[inline(always)]
    pub fn set(&self, value: impl Into<u64>) {
        // SAFETY: The cell is valid and aligned, and no reference assumes that it stays the same.
        unsafe { self.0.get().write_volatile(value.into()) }
    }

    /// Returns the word as an atomic, for an access with ordering.
    #[inline(always)]
    pub fn as_atomic(&self) -> &Atomic<u64> {
        // SAFETY: The cell is valid and aligned while `self` is borrowed, and every other access to
        // it is marked.
        unsafe { Atomic::from_ptr(self.0.get()) }
    }

    /// Adds `amount`, and wraps around. It is for one writer at a time: of two concurrent
    /// additions, one may be lost.
    #[doc(alias = "u64_stats_add")]
    #[inline(always)]
    pub fn add(&self, amount: u32) {
        self.set(self.get().wrapping_add(amount.into()));
    }

    /// Adds 1, like [`Self::add`].
    #[doc(alias = "u64_stats_inc")]
    #[inline(always)]
    pub fn increment(&self) {
        self.add(1);
    }
}
