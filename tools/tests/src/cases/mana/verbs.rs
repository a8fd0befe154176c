// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's own requests, and what the RDMA core shows of a device.

use anyhow::{ensure, Result};
use rdma_lab::Driver;

use super::{case, expect, NEAR};
use crate::cases::checkers::build_module;
use crate::harness::{Case, Session};

fn resources(guest: &mut Session) -> Result<()> {
    let script = "rdma resource show qp link mana_0/1";
    if guest.driver() == Driver::C {
        // It has no query_qp, so the kernel cannot describe even the GSI QP.
        let output = guest.try_run(script)?;
        ensure!(
            output.stdout.is_empty(),
            "the C driver now lists QPs: {output:?}"
        );
        return Ok(());
    }
    expect(&guest.run(script)?, "lqpn 1 type GSI state RTS", 1)?;
    NEAR.check(guest, "resources")
}

/// Only a module can reach the kernel's own post_send and post_recv.
fn kernel_requests_without_sges(guest: &mut Session) -> Result<()> {
    let module = build_module("kverbs", guest.kernel())?;
    NEAR.run(
        guest,
        &format!("insmod {module} device=mana_0; rmmod kverbs"),
    )
    .map(drop)
}

pub fn cases() -> Vec<Case> {
    vec![
        case("verbs::resource_show_qp", resources),
        case(
            "verbs::kernel_requests_without_sges",
            kernel_requests_without_sges,
        )
        .driver(Driver::Rust),
    ]
}
