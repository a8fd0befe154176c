// SPDX-License-Identifier: GPL-2.0

//! The driver's counts of admin commands and keep-alives. A reset does not clear them.

use kernel::sync::atomic::Atomic;

#[doc(alias = "efa_com_stats_admin")]
pub(crate) struct AdminStats {
    pub(crate) submitted_cmd: Atomic<u64>,
    pub(crate) completed_cmd: Atomic<u64>,
    pub(crate) cmd_err: Atomic<u64>,
    pub(crate) no_completion: Atomic<u64>,
    pub(crate) keep_alive_rcvd: Atomic<u64>,
}

impl AdminStats {
    #[doc(alias = "efa_com_stats_init")]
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
