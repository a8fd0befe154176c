// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Harming each command of a probe, or of a run through every verb, in turn.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};

use super::attempt::{attempt, parts};
use super::slot::{wait_until, Slot};
use crate::{efa, mana, Run, Target};

/// The RDMA core adds addresses after the probe, and tells no one if that fails.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(2);

/// Calls `harm` with an order for each STRIDE-th command from FIRST, until it says that there is
/// no such command. Returns how many there were.
fn each_command(target: &Target, action: &str, harm: impl Fn(&str) -> Result<bool>) -> Result<u32> {
    let mut tried = 0;
    loop {
        let nth = target.numbers[0] + tried * target.numbers[1].max(1);
        let order = format!("{action}@any:{nth}");
        if !harm(&order).context(order)? {
            return Ok(tried);
        }
        tried += 1;
    }
}

/// Gives `order`, and says whether `part` has had a command for it to befall.
fn harm_part(slot: &Slot, order: &str, resets: bool, part: Run, target: &Target) -> Result<bool> {
    let before = slot.generation();
    slot.mailbox.order(order)?;
    let succeeded = attempt(part, target)?;
    if slot.mailbox.pending()? != 0 {
        ensure!(succeeded, "it fails without a fault");
        return slot.mailbox.order("clear").map(|()| false);
    }
    match resets {
        true => slot.await_recovery(before)?,
        false => ensure!(slot.generation() == before, "the device was reset"),
    }
    ensure!(attempt(part, target)?, "the next attempt fails");
    Ok(true)
}

/// Prints how many commands `action` has befallen.
fn verbs(target: &Target, action: &str) -> Result<()> {
    let slot = Slot::open(&target.device)?;
    let (resets, mut tried) = (slot.is_efa() && action == "drop", 0);
    for (index, &part) in parts(&slot).iter().enumerate() {
        let harm = |order: &str| harm_part(&slot, order, resets, part, target);
        tried += each_command(target, action, harm).with_context(|| format!("part {index}"))?;
    }
    println!("{tried}");
    Ok(())
}

/// Binds the device while an order waits, and says whether it has become ready.
fn comes_up(slot: &Slot) -> Result<bool> {
    if slot.try_to_bind().is_err() {
        return Ok(false);
    }
    let mut struck = None;
    wait_until(|| {
        if struck.is_none() && slot.mailbox.pending()? == 0 {
            struck = Some(Instant::now());
        }
        Ok(slot.is_ready() || struck.is_some_and(|time| time.elapsed() > ADDRESS_PATIENCE))
    })?;
    Ok(slot.is_ready())
}

/// The same as [`harm_part`] for a probe, and for raising the interface. An attempt that has not
/// failed must leave a working device.
fn harm_probe(slot: &Slot, order: &str, resets: bool, target: &Target) -> Result<bool> {
    let traffic = match slot.is_efa() {
        true => efa::traffic,
        false => mana::traffic,
    };
    slot.unbind()?;
    slot.mailbox.order(order)?;
    let ready = comes_up(slot)?;
    if slot.mailbox.pending()? != 0 {
        ensure!(ready, "it fails without a fault");
        return slot.mailbox.order("clear").map(|()| false);
    }
    let before = slot.generation();
    if !ready {
        slot.unbind()?;
        slot.bind()?;
    } else if resets {
        // The command was one that a probe can do without, and is still overdue.
        slot.await_recovery(before)?;
    }
    ensure!(attempt(traffic, target)?, "the device does not work");
    Ok(true)
}

/// Prints how many commands `action` has befallen.
fn probe(target: &Target, action: &str) -> Result<()> {
    let slot = Slot::open(&target.device)?;
    let resets = slot.is_efa() && action == "drop";
    let tried = each_command(target, action, |order| {
        harm_probe(&slot, order, resets, target)
    })?;
    println!("{tried}");
    Ok(())
}

pub fn refuse(target: &Target) -> Result<()> {
    verbs(target, "fail")
}

pub fn time_out(target: &Target) -> Result<()> {
    verbs(target, "drop")
}

pub fn refuse_probe(target: &Target) -> Result<()> {
    probe(target, "fail")
}

pub fn time_out_probe(target: &Target) -> Result<()> {
    probe(target, "drop")
}
