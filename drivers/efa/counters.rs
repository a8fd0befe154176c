// SPDX-License-Identifier: GPL-2.0

//! What the driver counts on the admin queue and the AENQ. The counts go on through a reset.

use kernel::sync::atomic::Atomic;

pub(crate) struct Counters {
    pub(crate) submitted: Atomic<u64>,
    pub(crate) completed: Atomic<u64>,
    pub(crate) failed: Atomic<u64>,
    pub(crate) timed_out: Atomic<u64>,
    pub(crate) keep_alives: Atomic<u64>,
}

impl Counters {
    pub(crate) fn new() -> Self {
        Self {
            submitted: Atomic::new(0),
            completed: Atomic::new(0),
            failed: Atomic::new(0),
            timed_out: Atomic::new(0),
            keep_alives: Atomic::new(0),
        }
    }
}
