// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling for a condition.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};

/// Long enough for the watchdog, a reset that gets no reply, and the probes after it.
pub const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `holds`. Only the timeout of the calling test limits the wait.
pub fn wait_until(mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    while !holds()? {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Like [`wait_until`], but fails [`RECOVERY_TIMEOUT`] after `start`.
pub fn wait_for(what: &str, start: Instant, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_until(|| {
        let (done, in_time) = (holds()?, start.elapsed() < RECOVERY_TIMEOUT);
        ensure!(done || in_time, "timed out waiting for {what}");
        Ok(done)
    })
}
