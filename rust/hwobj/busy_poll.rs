// SPDX-License-Identifier: GPL-2.0

//! Waiting on the processor for what is about to happen, which saves a sleep and a wake-up.

use kernel::{
    processor::cpu_relax,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

/// The longest that any caller can make a spin.
const MAX_MICROSECONDS: u32 = 1000;
/// After so many misses in a row, only one wait in two to the power of this spins.
const MAX_MISSES: u32 = 6;

/// Spins for a bounded time, and ever less often while that does not pay.
///
/// Threads that race on the counts can only make it spin a little more or less often.
pub struct BusyPoll {
    limit: Delta,
    misses: Atomic<u32>,
    /// How many waits are to go without spinning.
    skips: Atomic<u32>,
}

impl BusyPoll {
    /// Creates one that spins for at most so long, and never for over a millisecond.
    pub fn new(microseconds: u32) -> Self {
        Self {
            limit: Delta::from_micros(microseconds.min(MAX_MICROSECONDS).into()),
            misses: Atomic::new(0),
            skips: Atomic::new(0),
        }
    }

    /// Returns whether `done` has come true. If not, the caller has to sleep.
    pub fn until(&self, mut done: impl FnMut() -> bool) -> bool {
        if let Some(skips) = self.skips.load(Relaxed).checked_sub(1) {
            self.skips.store(skips, Relaxed);
            return false;
        }
        let start = Instant::<Monotonic>::now();
        while start.elapsed() < self.limit {
            if done() {
                self.misses.store(0, Relaxed);
                return true;
            }
            cpu_relax();
        }
        let misses = self.misses.load(Relaxed);
        self.skips.store((1 << misses) - 1, Relaxed);
        self.misses.store(MAX_MISSES.min(misses + 1), Relaxed);
        false
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_rs_spinner)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_device_is_seldom_spun_for() {
        let spinner = BusyPoll::new(1);
        let mut spins = 0;
        for _ in 0..1 + 2 + 4 + 8 + 16 + 32 + 64 + 64 {
            spins += u32::from(spinner.skips.load(Relaxed) == 0);
            assert!(!spinner.until(|| false));
        }
        assert_eq!((spins, spinner.skips.load(Relaxed)), (8, 0));
    }

    #[test]
    fn a_limit_of_zero_never_looks() {
        assert!(!BusyPoll::new(0).until(|| true));
    }
}
