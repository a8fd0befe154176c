// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion events, RNR retries, flushes and fatal QP errors.

use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use rdma_guest::roce::{Link, Options};
use rdma_guest::sys::*;
use rdma_guest::verbs::{Cq, Operation};

use super::connect;
use crate::expect::equal;
use crate::Target;

/// How long to watch for something that must not happen.
const QUIET: Duration = Duration::from_millis(50);

fn expect_status(cq: &Cq, id: u64, status: u32) -> Result<()> {
    let got = cq.wait()?;
    equal(
        "the request and its status",
        (got.id, got.status),
        (id, status),
    )
}

pub fn rearm(target: &Target) -> Result<()> {
    let link = connect(target, Options::default())?;
    let (cq, channel) = (&link.remote.recv_cq, &link.remote.channel);
    cq.arm()?;
    for receive in 1..=3 {
        cq.arm()?;
        ensure!(!channel.wait(cq, QUIET)?, "an idle CQ raised an event");
        link.send(8, None)?;
        ensure!(
            channel.wait(cq, Cq::TIMEOUT)?,
            "no event for receive {receive}"
        );
    }
    link.send(8, None)?;
    ensure!(!channel.wait(cq, QUIET)?, "an unarmed CQ raised an event");
    Ok(())
}

pub fn rnr(target: &Target) -> Result<()> {
    let Link { local, remote } = connect(target, Options::default())?;
    local.qp.post_send(1, Operation::Send(Some(5)), &[])?;
    thread::sleep(QUIET);
    ensure!(
        local.send_cq.poll()?.is_none(),
        "a send ended without a receive"
    );
    remote.qp.post_recv(2, &[])?;
    local.send_cq.expect(1)?;
    equal(
        "the immediate",
        remote.recv_cq.expect(2)?.immediate,
        Some(5),
    )?;

    let one_retry = Options {
        rnr_retry: 1,
        ..Options::default()
    };
    let link = connect(target, one_retry)?;
    link.local.qp.post_send(3, Operation::Send(None), &[])?;
    expect_status(&link.local.send_cq, 3, IBV_WC_RNR_RETRY_EXC_ERR)
}

pub fn flush(target: &Target) -> Result<()> {
    let link = connect(target, Options::default())?;
    let local = &link.local;
    // The peer posts no receive, so the sends wait.
    for id in 0..3 {
        local.qp.post_recv(id, &[local.mr.sge(0, 8)])?;
        local.qp.post_send(id, Operation::Send(None), &[])?;
    }
    local.enter(IBV_QPS_ERR)?;
    for id in 0..3 {
        expect_status(&local.recv_cq, id, IBV_WC_WR_FLUSH_ERR)?;
        expect_status(&local.send_cq, id, IBV_WC_WR_FLUSH_ERR)?;
    }
    for end in [local, &link.remote] {
        end.enter(IBV_QPS_RESET)?;
        end.enter(IBV_QPS_INIT)?;
    }
    link.connect()?;
    link.exercise(100)
}

pub fn qp_fatal(target: &Target) -> Result<()> {
    let bystander = connect(target, Options::default())?;
    let Link { local, remote } = connect(target, Options::default())?;
    let mut place = remote.mr.remote(0);
    place.rkey = !place.rkey;
    local.mr.write(0, b"trespass");
    let write = Operation::Write(place, None);
    local.qp.post_send(1, write, &[local.mr.sge(0, 8)])?;

    expect_status(&local.send_cq, 1, IBV_WC_REM_ACCESS_ERR)?;
    let event = remote.qp.wait_for_event(Cq::TIMEOUT)?;
    equal("the responder's event", event, Some(IBV_EVENT_QP_FATAL))?;
    equal("the responder's memory", remote.mr.read(0, 8), vec![0; 8])?;

    bystander.exercise(100)?;
    equal(
        "another QP's event",
        bystander.remote.qp.wait_for_event(QUIET)?,
        None,
    )
}
