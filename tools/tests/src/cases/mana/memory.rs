// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Short PD numbers. `rdma-check` declares the other `mana::memory::` tests.

use anyhow::{ensure, Context, Result};

use super::case;
use crate::harness::{Case, Session};

/// The model's PD numbers always fit in 16 bits, so only the trace shows that the driver asked for that.
fn short_pd_number(guest: &mut Session) -> Result<()> {
    let output = guest.run("rdma-check mana-short-pd --device mana_0")?;
    let number: u64 = output.lines().next().unwrap_or_default().parse()?;
    let trace = guest.raw_trace()?;
    let event = trace.iter().rfind(|event| event["name"] == "create_pd");
    let event = event.context("the device has made no PD")?;
    ensure!(
        event["request"]["flags"]["short_number"] == true && event["response"]["number"] == number,
        "the process has PD {number} from {event}"
    );
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![case("memory::short_pd_number", short_pd_number)]
}
