// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs whose commands the device refuses, or answers too late.

use std::thread;
use std::time::Instant;

use anyhow::{ensure, Context as _, Result};
use nix::libc::{EBUSY, EINVAL, ETIME};
use rdma_guest::efa::{Endpoint, Options};
use rdma_guest::orders::Mailbox;
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Context, Destroy};
use rdma_guest::wait::{wait_for, RECOVERY_TIMEOUT};

use crate::expect::{equal, errno, in_parallel};
use crate::Target;

/// Keeps the device open until it is killed.
pub fn holder(Target { device, .. }: &Target) -> Result<()> {
    let context = Context::open(device)?;
    let pds = (0..40).map(|_| context.alloc_pd());
    let _pds = pds.collect::<Result<Vec<_>, _>>()?;
    println!("ready");
    while context.event(RECOVERY_TIMEOUT)? != Some(IBV_EVENT_DEVICE_FATAL) {}
    println!("told");
    loop {
        thread::park();
    }
}

/// Four commands time out at once. The driver cleans up after each when its late reply comes.
pub fn late_replies(Target { device, .. }: &Target) -> Result<()> {
    let (context, mailbox) = (Context::open(device)?, Mailbox::open(device)?);
    let (pd, gid) = (context.alloc_pd()?, context.gid()?);
    let end = Endpoint::in_reset(&context, Options::default())?;
    let counters = Counters::device(device);
    let before = counters.snapshot()?;
    for command in ["create_ah", "create_cq", "dealloc_pd", "modify_qp"] {
        mailbox.order(&format!("delay-6000@{command}"))?;
    }
    in_parallel(4, |index| match index {
        0 => {
            errno("create_ah", pd.create_ah(gid), ETIME)?;
            errno("the second create_ah", pd.create_ah(gid), EBUSY)
        }
        1 => errno("create_cq", context.create_cq(16, None), ETIME),
        2 => {
            let mut pd = context.alloc_pd()?;
            errno("dealloc_pd", pd.destroy(), ETIME)?;
            // The device may have given the PD number to another process.
            errno("an AH in that PD", pd.create_ah(gid), EINVAL)?;
            pd.destroy().context("the second dealloc_pd")
        }
        _ => errno("modify_qp", end.enter(IBV_QPS_INIT), ETIME),
    })?;
    context.alloc_pd().context("another command meanwhile")?;

    wait_for("a new AH", Instant::now(), || Ok(pd.create_ah(gid).is_ok()))?;
    wait_for("the last reply", Instant::now(), || {
        let now = counters.snapshot()?;
        let grown = now.since(&before);
        equal("the timeouts", grown[3], ("no_completion_cmds", 4))?;
        Ok(grown[0].1 == grown[1].1)
    })?;
    // The device executed the modify_qp that timed out, so the QP is in INIT.
    end.enter(IBV_QPS_RTR).context("the next change of state")
}

/// A CQ still gets completion events after the device has refused to destroy it.
pub fn refused_cq(Target { device, .. }: &Target) -> Result<()> {
    let (context, mailbox) = (Context::open(device)?, Mailbox::open(device)?);
    let channel = context.create_channel()?;
    let mut cq = context.create_cq(16, Some((&channel, 0)))?;
    mailbox.order("fail@destroy_cq")?;
    errno("destroy_cq", cq.destroy(), EINVAL)?;
    let end = Endpoint::new(context.clone(), cq.clone(), Options::default())?;
    end.activate()?;
    end.qp.post_recv(1, &[end.mr.sge(0, 64)])?;
    cq.arm()?;
    end.enter(IBV_QPS_ERR)?;
    ensure!(
        channel.wait(&cq, RECOVERY_TIMEOUT)?,
        "the CQ has had no event"
    );
    drop(end);
    cq.destroy().context("the second destroy_cq")
}
