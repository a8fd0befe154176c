// SPDX-License-Identifier: GPL-2.0

//! What the driver counts on the admin queue and the AENQ. The counts go on through a reset.

use kernel::sync::atomic::Atomic;

pub(crate) struct AdminStats {
    pub(crate) submitted_cmd: Atomic<u64>,
    pub(crate) completed_cmd: Atomic<u64>,
    pub(crate) cmd_err: Atomic<u64>,
    pub(crate) no_completion: Atomic<u64>,
    pub(crate) keep_alive_rcvd: Atomic<u64>,
}

impl AdminStats {
    pub(crate) fn new() -> Self {
        Self {
            submitted_cmd: Atomic::new(0),
            completed_cmd: Atomic::new(0),
            cmd_err: Atomic::new(0),
            no_completion: Atomic::new(0),
            keep_alive_rcvd: Atomic::new(0),
        }
    }
}
