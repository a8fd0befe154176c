// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Injecting a fault into each command of a probe, or of the `each-verb` workload, in turn.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use rdma_guest::orders::Mailbox;
use rdma_guest::slot::Slot;
use rdma_guest::wait::wait_until;

use super::attempt::{self, attempt, parts, unbind};
use crate::{efa, mana, Run, Target};

/// How long to wait for the GIDs. The RDMA core adds them after the probe, and reports no failure.
const GID_TIMEOUT: Duration = Duration::from_secs(2);

/// Calls `inject` with a fault order for each STRIDE-th command from FIRST, until it returns that
/// the order did not fire. Returns how many fired.
fn each_command(
    target: &Target,
    action: &str,
    inject: impl Fn(&str) -> Result<bool>,
) -> Result<u32> {
    let mut tried = 0;
    loop {
        let nth = target.numbers[0] + tried * target.numbers[1].max(1);
        let order = format!("{action}@any:{nth}");
        if !inject(&order).context(order)? {
            return Ok(tried);
        }
        tried += 1;
    }
}

/// Runs `part` under `order`, and returns whether the order fired. The next run must succeed.
fn inject_into_part(
    (slot, mailbox): &(Slot, Mailbox),
    order: &str,
    resets: bool,
    part: Run,
    target: &Target,
) -> Result<bool> {
    let before = slot.generation();
    mailbox.order(order)?;
    let succeeded = attempt(part, target)?;
    if mailbox.pending()? != 0 {
        ensure!(succeeded, "it fails without a fault");
        return mailbox.order("clear").map(|()| false);
    }
    match resets {
        true => slot.await_recovery(before)?,
        false => ensure!(slot.generation() == before, "the device was reset"),
    }
    ensure!(attempt(part, target)?, "the next attempt fails");
    Ok(true)
}

/// Sweeps the workload with the fault `action`, and prints how many commands it hit.
pub fn verbs(target: &Target, action: &str) -> Result<()> {
    let device @ (slot, _) = &attempt::open(&target.device)?;
    let (resets, mut tried) = (slot.is_efa() && action == "drop", 0);
    for (index, &part) in parts(slot).iter().enumerate() {
        let inject = |order: &str| inject_into_part(device, order, resets, part, target);
        tried += each_command(target, action, inject).with_context(|| format!("part {index}"))?;
    }
    println!("{tried}");
    Ok(())
}

/// Binds the device while a fault order is pending, and returns whether it became ready.
fn comes_up(slot: &Slot, mailbox: &Mailbox) -> Result<bool> {
    if slot.try_to_bind().is_err() {
        return Ok(false);
    }
    let mut fired = None;
    wait_until(|| {
        if fired.is_none() && mailbox.pending()? == 0 {
            fired = Some(Instant::now());
        }
        Ok(slot.is_ready() || fired.is_some_and(|time| time.elapsed() > GID_TIMEOUT))
    })?;
    Ok(slot.is_ready())
}

/// Like [`inject_into_part`], for a probe and bringing the netdev up. A probe that succeeds despite
/// the fault must leave a working device.
fn inject_into_probe(
    (slot, mailbox): &(Slot, Mailbox),
    order: &str,
    resets: bool,
    target: &Target,
) -> Result<bool> {
    let traffic = match slot.is_efa() {
        true => efa::traffic,
        false => mana::traffic,
    };
    unbind(slot)?;
    mailbox.order(order)?;
    let ready = comes_up(slot, mailbox)?;
    if mailbox.pending()? != 0 {
        ensure!(ready, "it fails without a fault");
        return mailbox.order("clear").map(|()| false);
    }
    let before = slot.generation();
    if !ready {
        unbind(slot)?;
        slot.bind()?;
    } else if resets {
        // The probe can do without the dropped command, but its missing reply causes a reset.
        slot.await_recovery(before)?;
    }
    ensure!(attempt(traffic, target)?, "the device does not work");
    Ok(true)
}

/// Sweeps the probe with the fault `action`, and prints how many commands it hit.
pub fn probe(target: &Target, action: &str) -> Result<()> {
    let device = attempt::open(&target.device)?;
    let resets = device.0.is_efa() && action == "drop";
    let inject = |order: &str| inject_into_probe(&device, order, resets, target);
    println!("{}", each_command(target, action, inject)?);
    Ok(())
}
