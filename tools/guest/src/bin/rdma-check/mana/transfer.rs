// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests that succeed.

use anyhow::{ensure, Context, Result};
use rdma_guest::roce::{Link, Options, MTU};
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Operation, RemoteAddress};

use super::connect;
use crate::expect::equal;
use crate::Target;

const KINDS: [(&str, u32); 2] = [("RC", IBV_QPT_RC), ("UC", IBV_QPT_UC)];

pub fn check(target: &Target) -> Result<()> {
    for (name, kind) in KINDS {
        for ipv6 in [false, true] {
            let options = Options {
                kind,
                ipv6,
                ..Options::default()
            };
            let link = connect(target, options)?;
            for len in [1, MTU - 1, MTU, MTU + 1, 70_001] {
                link.exercise(len)
                    .with_context(|| format!("on {name}, with IPv6 {ipv6}"))?;
            }
        }
    }
    Ok(())
}

/// Fills the receive queue while in INIT, and then keeps it full.
fn empty_requests(target: &Target, kind: u32) -> Result<()> {
    // This many of the shortest receives fill the smallest ring exactly.
    const DEPTH: u64 = 128;
    const LAPS: u64 = 4;
    let options = Options {
        kind,
        depth: DEPTH as u32,
        sges: 0,
        ..Options::default()
    };
    let link = Link::unconnected(&target.device, &target.peer, options)?;
    let Link { local, remote } = &link;
    (0..DEPTH).try_for_each(|id| remote.qp.post_recv(id, &[]))?;
    link.connect()?;

    // The rkey is not checked for a length of zero, and rsockets relies on that.
    let nowhere = RemoteAddress {
        rkey: 0xdead_beef,
        address: 1,
    };
    for lap in 0..LAPS {
        let ids = lap * DEPTH..(lap + 1) * DEPTH;
        for id in ids.clone() {
            let write = Operation::Write(nowhere, Some(id as u32));
            local.qp.post_send(id, write, &[])?;
        }
        for id in ids {
            local.send_cq.expect(id)?;
            let got = remote.recv_cq.expect(id)?;
            equal(
                "the opcode, length and immediate",
                (got.opcode, got.len, got.immediate),
                (IBV_WC_RECV_RDMA_WITH_IMM, 0, Some(id as u32)),
            )?;
            if lap + 1 < LAPS {
                remote.qp.post_recv(id + DEPTH, &[])?;
            }
        }
    }
    link.exercise(0)
}

pub fn no_sge(target: &Target) -> Result<()> {
    KINDS.into_iter().try_for_each(|(name, kind)| {
        empty_requests(target, kind).with_context(|| format!("on {name}"))
    })
}

pub fn counters(target: &Target) -> Result<()> {
    const LEN: usize = 3 * MTU;
    let link = connect(target, Options::default())?;
    let (sender, receiver) = (Counters::port(&target.device), Counters::port(&target.peer));
    let before = (sender.snapshot()?, receiver.snapshot()?);
    link.send(LEN, None)?;
    (0..2).try_for_each(|_| link.write(LEN, None))?;
    (0..3).try_for_each(|_| link.read(1))?;
    let after = (sender.snapshot()?, receiver.snapshot()?);
    let (sent, received) = (after.0.since(&before.0), after.1.since(&before.1));

    for request in [
        ("rx_send_requests", 1),
        ("rx_write_requests", 2),
        ("rx_read_requests", 3),
    ] {
        ensure!(
            received.contains(&request),
            "no {request:?} in {received:?}"
        );
    }
    for (growth, name, least) in [
        (&sent, "tx_packets", 12),
        (&sent, "tx_bytes", 3 * LEN as u64),
        (&received, "rx_packets", 12),
        (&received, "rx_bytes", 3 * LEN as u64),
    ] {
        ensure!(
            growth.iter().any(|&(n, by)| n == name && by >= least),
            "{name} did not grow by {least}: {growth:?}"
        );
    }
    Ok(())
}
