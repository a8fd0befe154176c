// SPDX-License-Identifier: GPL-2.0

//! Busy-waiting for a reply that is about to arrive, which saves a sleep, an IRQ and a wake-up.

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

/// The upper bound of any spin.
const MAX_MICROSECONDS: u32 = 1000;
/// After `n` spins in a row have timed out, one wait in `2^n` spins. This is the largest `n`.
const MAX_MISSES: u32 = 6;

/// Spins for a bounded time, and backs off exponentially while the device is slower than that.
///
/// It needs no lock: a race on the counters only changes how often it spins.
pub struct BusyPoll {
    limit: Delta,
    misses: Atomic<u32>,
    /// How many of the next waits skip the spin.
    skips: Atomic<u32>,
}

impl BusyPoll {
    /// Sets the length of a spin, which is capped at a millisecond.
    pub fn new(microseconds: u32) -> Self {
        Self {
            limit: Delta::from_micros(microseconds.min(MAX_MICROSECONDS).into()),
            misses: Atomic::new(0),
            skips: Atomic::new(0),
        }
    }

    /// Spins until `done` returns `true`. If this returns `false`, the caller has to sleep.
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
        let poll = BusyPoll::new(1);
        let mut spins = 0;
        for _ in 0..1 + 2 + 4 + 8 + 16 + 32 + 64 + 64 {
            spins += u32::from(poll.skips.load(Relaxed) == 0);
            assert!(!poll.until(|| false));
        }
        assert_eq!((spins, poll.skips.load(Relaxed)), (8, 0));
    }

    #[test]
    fn a_limit_of_zero_never_looks() {
        assert!(!BusyPoll::new(0).until(|| true));
    }
}
