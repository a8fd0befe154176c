// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs whose commands the device refuses, or answers too late.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context as _, Result};
use libc::{EBUSY, EINVAL, ETIME};
use rdma_guest::efa::{Endpoint, Options};
use rdma_guest::orders::Mailbox;
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Context, Destroy};

use crate::expect::{equal, errno, in_parallel};
use crate::Target;

const PATIENCE: Duration = Duration::from_secs(120);

fn wait_for(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "{what} has not happened");
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// Keeps the device open until it is killed.
pub fn holder(Target { device, .. }: &Target) -> Result<()> {
    let context = Context::open(device)?;
    let pds = (0..40).map(|_| context.alloc_pd());
    let _pds = pds.collect::<Result<Vec<_>, _>>()?;
    println!("ready");
    while context.event(PATIENCE)? != Some(IBV_EVENT_DEVICE_FATAL) {}
    println!("told");
    loop {
        thread::park();
    }
}

/// Four commands time out at once. What each has left behind goes when its reply comes.
pub fn late_replies(Target { device, .. }: &Target) -> Result<()> {
    let (context, mailbox) = (Context::open(device)?, Mailbox::open(device)?);
    let (pd, gid) = (context.alloc_pd()?, context.gid()?);
    let end = Endpoint::new(
        context.clone(),
        context.create_cq(16, None)?,
        Options::default(),
    )?;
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
            // The device may have given its number to another process.
            errno("an AH in that PD", pd.create_ah(gid), EINVAL)?;
            pd.destroy().context("the second dealloc_pd")
        }
        _ => errno("modify_qp", end.enter(IBV_QPS_INIT), ETIME),
    })?;
    context.alloc_pd().context("another command meanwhile")?;

    wait_for("a new AH", || Ok(pd.create_ah(gid).is_ok()))?;
    wait_for("the last reply", || {
        let now = counters.snapshot()?;
        let grown = now.since(&before);
        equal("the timeouts", grown[3], ("no_completion_cmds", 4))?;
        Ok(grown[0].1 == grown[1].1)
    })?;
    // The device did carry the first change out.
    end.enter(IBV_QPS_RTR).context("the next change of state")
}

/// A CQ that the device would not destroy still gets its events.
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
    ensure!(channel.wait(&cq, PATIENCE)?, "the CQ has had no event");
    drop(end);
    cq.destroy().context("the second destroy_cq")
}
