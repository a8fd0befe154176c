// SPDX-License-Identifier: GPL-2.0

//! Busy-waiting for a reply that is about to arrive, which saves a sleep, an IRQ and a wake-up.
//!
//! A spin that times out is wasted. So a spin should last about as long as a sleep and a wake-up
//! take, and a device that is slower than that is seldom spun for.

use kernel::{
    processor::cpu_relax,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

/// The upper bound of any spin.
const MAX_MICROSECONDS: u32 = 1000;
/// After `n + 1` spins in a row have timed out, one wait in `2^n` spins. This is the largest `n`.
const MAX_MISSES: u32 = 8;

/// Decides which waits spin, and backs off exponentially while spins time out.
///
/// It belongs under the lock of its command queue.
pub struct BusyPoll {
    limit: Delta,
    misses: u32,
    /// How many of the next waits skip the spin.
    skips: u32,
}

impl BusyPoll {
    /// Sets the length of a spin, which is capped at a millisecond. With 0, no wait spins.
    pub fn new(microseconds: u32) -> Self {
        Self {
            limit: Delta::from_micros(microseconds.min(MAX_MICROSECONDS).into()),
            misses: 0,
            skips: 0,
        }
    }

    /// Returns a spin, if this wait is to have one.
    ///
    /// It counts as timed out until [`Self::succeeded`] is called, so that concurrent waits do not
    /// all spin for a slow device.
    #[inline]
    pub fn next_spin(&mut self) -> Option<Spin> {
        if self.limit.is_zero() {
            return None;
        }
        if let Some(skips) = self.skips.checked_sub(1) {
            self.skips = skips;
            return None;
        }
        self.skips = (1 << self.misses) - 1;
        self.misses = MAX_MISSES.min(self.misses + 1);
        Some(Spin(self.limit))
    }

    /// Records that a spin has found its reply, which ends the backoff.
    #[inline]
    pub fn succeeded(&mut self) {
        (self.misses, self.skips) = (0, 0);
    }
}

/// One bounded busy-wait.
pub struct Spin(Delta);

impl Spin {
    /// Spins until `done` returns `true` or the time is up.
    pub fn until(self, mut done: impl FnMut() -> bool) {
        let start = Instant::<Monotonic>::now();
        while start.elapsed() < self.0 && !done() {
            cpu_relax();
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_rs_spinner)]
mod tests {
    use super::*;

    fn spins(poll: &mut BusyPoll, waits: usize) -> usize {
        (0..waits).filter_map(|_| poll.next_spin()).count()
    }

    #[test]
    fn a_slow_device_is_seldom_spun_for() {
        let mut poll = BusyPoll::new(1);
        assert_eq!(spins(&mut poll, 255), 8);
        assert_eq!(spins(&mut poll, 4 * 256), 4);
    }

    #[test]
    fn a_success_ends_the_backoff() {
        let mut poll = BusyPoll::new(1);
        spins(&mut poll, 1000);
        for _ in 0..3 {
            poll.succeeded();
            assert!(poll.next_spin().is_some());
        }
    }

    #[test]
    fn a_spin_ends_without_a_reply() {
        let start = Instant::<Monotonic>::now();
        if let Some(spin) = BusyPoll::new(u32::MAX).next_spin() {
            spin.until(|| false);
        }
        assert!(start.elapsed() >= Delta::from_millis(1));
    }

    #[test]
    fn a_limit_of_zero_never_spins() {
        assert_eq!(spins(&mut BusyPoll::new(0), 1000), 0);
    }
}
