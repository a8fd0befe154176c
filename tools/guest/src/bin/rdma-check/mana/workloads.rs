// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Workloads for the tests that compare traces or inject faults, and checks of QP attributes.

use std::process::Command;

use anyhow::{ensure, Result};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::mana::alloc_short_pd;
use rdma_guest::roce::{Endpoint, Link, Options, ALL_ACCESS, FIRST_PSN};
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{qp_cap, Context, Cq, Pd};

use super::connect;
use crate::expect::equal;
use crate::{Run, Target};

pub fn traffic(target: &Target) -> Result<()> {
    connect(target, Options::default())?.exercise(3000)
}

/// The parts of `each-verb`, each of which can run alone.
pub const EACH_VERB: &[Run] = &[
    queries_and_memory,
    large_region,
    |target| transfers(target, IBV_QPT_RC, false),
    |target| transfers(target, IBV_QPT_RC, true),
    |target| transfers(target, IBV_QPT_UC, false),
];

/// Issues the same commands on every run.
pub fn each_verb(target: &Target) -> Result<()> {
    EACH_VERB.iter().try_for_each(|part| part(target))
}

/// Registers an MR whose IOVA is aligned so that the driver must use 4 KiB pages.
fn register(pd: &Pd, pages: usize, access: u32) -> Result<()> {
    let buffer = Buffer::new(pages * PAGE)?;
    pd.register_range(buffer, 8..pages * PAGE, 0x7000_1008, access)?;
    Ok(())
}

fn queries_and_memory(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    ensure!(context.attributes()?.max_qp > 0, "the device has no QPs");
    equal("the port state", context.port()?.state, IBV_PORT_ACTIVE)?;
    equal("the partition key", context.pkey()?, 0xffff)?;
    Counters::device(&target.device).get("sent_cnps")?;

    let pd = context.alloc_pd()?;
    register(&pd, 1, 0)?;
    register(&pd, 3, IBV_ACCESS_LOCAL_WRITE)?;

    let windows = [pd.alloc_mw(IBV_MW_TYPE_1)?, pd.alloc_mw(IBV_MW_TYPE_2)?];
    ensure!(
        windows[0].rkey() != windows[1].rkey(),
        "two windows have one key"
    );
    drop(windows);

    let zero_based = ALL_ACCESS | IBV_ACCESS_ZERO_BASED;
    drop(pd.register_range(Buffer::new(PAGE)?, 0..PAGE, 0x7000_1000, zero_based)?);
    drop(pd.register_dm(&context.alloc_dm(PAGE, 3)?, 8, 64, zero_based)?);
    drop(alloc_short_pd(&context)?);
    Ok(())
}

/// The page list of this MR takes several HWC requests.
fn large_region(target: &Target) -> Result<()> {
    let pd = Context::open(&target.device)?.alloc_pd()?;
    register(&pd, 1200, ALL_ACCESS)
}

fn transfers(target: &Target, kind: ibv_qp_type, ipv6: bool) -> Result<()> {
    let options = Options {
        kind,
        ipv6,
        ..Options::default()
    };
    let link = connect(target, options)?;
    let remote = &link.remote;
    remote.recv_cq.arm()?;
    link.exercise(3000)?;
    let raised = remote.channel.wait(&remote.recv_cq, Cq::TIMEOUT)?;
    ensure!(raised, "no completion event");
    remote.enter(IBV_QPS_ERR)?;
    remote.enter(IBV_QPS_RESET)?;
    let packets = Counters::port(&target.device).get("tx_packets")?;
    ensure!(packets > 0, "no packet was counted");
    Ok(())
}

pub fn inline(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(2, None)?);
    for kind in [IBV_QPT_RC, IBV_QPT_UC] {
        let mut cap = qp_cap(1, 1, 64);
        pd.create_connected_qp(kind, [&cq, &cq], &mut cap)?;
        equal("the inline size", cap.max_inline_data, target.numbers[0])?;
    }
    Ok(())
}

/// Fails unless iproute2's line for the QP has each of `fields`.
fn expect_listed(device: &str, end: &Endpoint, fields: &[&str]) -> Result<()> {
    let (link, number) = (format!("{device}/1"), end.qp.number().to_string());
    let output = Command::new("rdma")
        .args(["resource", "show", "qp", "link", &link, "lqpn", &number])
        .output()?;
    let line = String::from_utf8_lossy(&output.stdout);
    for field in fields {
        ensure!(
            line.contains(&format!(" {field} ")),
            "rdma resource does not show {field:?}: {output:?}"
        );
    }
    Ok(())
}

pub fn resources(target: &Target) -> Result<()> {
    for (kind, name) in [(IBV_QPT_RC, "type RC"), (IBV_QPT_UC, "type UC")] {
        let options = Options {
            kind,
            ..Options::default()
        };
        let link = Link::unconnected(&target.device, &target.peer, options)?;
        let expect = |fields: &[&str]| expect_listed(&target.device, &link.local, fields);
        expect(&[name, "state INIT", "comm rdma-check"])?;
        link.connect()?;
        expect(&[
            "state RTS",
            &format!("rqpn {}", link.remote.qp.number()),
            &format!("rq-psn {FIRST_PSN}"),
            &format!("sq-psn {FIRST_PSN}"),
        ])?;
        link.local.enter(IBV_QPS_ERR)?;
        expect(&["state ERR"])?;
    }
    Ok(())
}
