// SPDX-License-Identifier: GPL-2.0

//! A port's link speed and bandwidth clamp.
//!
//! `MANA_QUERY_LINK_CONFIG` reports the speed. `MANA_SET_BW_CLAMP` limits the TX rate in steps of
//! 100 Mb/s, and only on a port that has a speed. The clamp is sent again after a device reset.
//!
//! C counterpart: the shaper operations of `mana_en.c`.

use super::State;
use crate::{
    debugfs::Status,
    vport::Vport, //
};
use kernel::prelude::*;

const STEP_MBPS: u64 = 100;
const MEGA: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Link {
    /// The cached maximum speed, or `EOPNOTSUPP`. Other errors are not cached.
    #[doc(alias("max_speed", "link_cfg_error"))]
    max_mbps: Option<Result<u32>>,
    /// The shaper's limit.
    limit_mbps: Option<u32>,
}

/// Converts bits per second to Mb/s. Returns `None` unless the result is a nonzero multiple of 100
/// that fits in 32 bits.
pub(super) fn megabits(limit: u64) -> Option<u32> {
    let steps = limit / (STEP_MBPS * MEGA);
    let exact = steps != 0 && steps * STEP_MBPS * MEGA == limit;
    (steps * STEP_MBPS).try_into().ok().filter(|_| exact)
}

impl State {
    /// Returns the vPort with its current handle, which on a PF differs while the port is up.
    fn current_vport(&self) -> &Vport {
        self.queues
            .as_ref()
            .map_or(&self.vport, |queues| &queues.vport)
    }

    /// Returns the port's maximum speed in Mb/s.
    pub(super) fn max_speed(&mut self, status: &Status) -> Result<u32> {
        if let Some(known) = self.link.max_mbps {
            return known;
        }
        let link = self.current_vport().query_link();
        let answer = link
            .inspect(|link| status.speed.set(link.mbps.get()))
            .map(|link| link.max_mbps.get());
        if matches!(answer, Ok(_) | Err(EOPNOTSUPP)) {
            self.link.max_mbps = Some(answer);
        }
        answer
    }

    /// Sets or removes the bandwidth clamp.
    pub(super) fn set_limit(&mut self, mbps: Option<u32>, status: &Status) -> Result {
        let speed = match mbps {
            // A port without a speed cannot be limited.
            Some(mbps) => self.max_speed(status).map(|_| mbps)?,
            None => self.max_speed(status).unwrap_or(0),
        };
        self.current_vport().set_bw_clamp(mbps)?;
        self.link.limit_mbps = mbps;
        status.speed.set(speed);
        Ok(())
    }

    /// After a device restart, forgets the cached speed and sets the clamp again.
    pub(super) fn restore_link(&mut self) {
        self.link.max_mbps = None;
        if self.link.limit_mbps.is_some() {
            // A failure is logged, and is no reason to keep the port down.
            let _ = self.current_vport().set_bw_clamp(self.link.limit_mbps);
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_shaper)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_whole_steps_that_fit_the_request() {
        assert_eq!(megabits(300_000_000), Some(300));
        for limit in [0, 1, 150_000_000, 4_294_967_300 * MEGA, u64::MAX] {
            assert_eq!(megabits(limit), None);
        }
    }
}
