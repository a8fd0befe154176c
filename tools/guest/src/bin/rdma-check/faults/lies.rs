// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device that says what is not true.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use rdma_guest::any::is_efa;
use rdma_guest::orders::Mailbox;
use rdma_guest::sysfs;
use rdma_guest::verbs::Context as Device;

use super::attempt::{attempt, parts, venture};
use super::objects::makers;
use super::slot::Slot;
use crate::expect::errno;
use crate::{Run, Target};

/// The corrupt replies or junk events of a round, which come at every command or every other.
const LIES: usize = 90;
/// The most parts that a round runs.
const VENTURES: usize = 15;
/// It makes `corrupt` set the first byte of a reply, the lowest of its name, to 32.
const NAME_32: &str = "seed-21338";

/// Knuth's linear congruential generator. A seed names the same round in every release.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u32) -> u32 {
        let next = self.0.wrapping_mul(6364136223846793005);
        self.0 = next.wrapping_add(1442695040888963407);
        (self.0 >> 33) as u32 % limit.max(1)
    }
}

/// What something takes on a device that tells the truth.
struct Cost {
    commands: u32,
    time: Duration,
}

impl Cost {
    fn of(slot: &Slot, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (start, [before, ..]) = (Instant::now(), slot.mailbox.activity()?);
        work()?;
        Ok(Self {
            commands: slot.mailbox.activity()?[0].wrapping_sub(before),
            time: start.elapsed(),
        })
    }
}

/// Runs each part, which must succeed.
fn rehearse(slot: &Slot, target: &Target) -> Result<Vec<(Run, Cost)>> {
    let run = |part| {
        ensure!(attempt(part, target)?, "the device does not work");
        Ok(())
    };
    let measure = |&part| Ok((part, Cost::of(slot, || run(part))?));
    parts(slot).iter().map(measure).collect()
}

/// Returns the orders of a round, of which all but the first [`LIES`] may never be due. The first
/// lie tends to end the work, so it befalls any of the next `commands`.
///
/// Junk shows whether a ring is freed too soon, so it comes with a lie about each kind of ring, but
/// with no second one. Two can add up to the confirmed destruction of a ring that still exists,
/// which no driver can tell from the truth.
fn plan(slot: &Slot, dice: &mut Dice, junk: bool, commands: u32) -> Vec<String> {
    let action = if junk { "junk" } else { "corrupt" };
    let (mut nth, mut orders) = (1 + dice.below(commands), Vec::new());
    for _ in 0..LIES {
        orders.push(format!("{action}@any:{nth}"));
        nth += 1 + dice.below(2);
    }
    let singles: &[(&str, u32)] = match (junk, slot.is_efa()) {
        (true, true) => &[("create_cq", 4), ("create_eq", 4)],
        (true, false) => &[("create_cq", 4), ("create_wq", 8), ("create_queue", 8)],
        (false, true) => &[],
        (false, false) => &[("establish", 4)],
    };
    for (command, among) in singles {
        orders.push(format!("corrupt@{command}:{}", 1 + dice.below(*among)));
    }
    orders
}

/// Binds the device, runs the workload and unbinds it. Returns how many lies have come.
fn round(
    slot: &Slot,
    target: &Target,
    seed: u32,
    probe: &Cost,
    parts: &[(Run, Cost)],
) -> Result<u32> {
    let mut dice = Dice(seed.into());
    let (in_probe, junk) = (seed.is_multiple_of(3), seed % 4 == 1);
    let first = dice.below(parts.len() as u32) as usize;
    let cost = if in_probe { probe } else { &parts[first].1 };
    let orders = plan(slot, &mut dice, junk, cost.commands);
    if !in_probe {
        slot.bind()?;
    }
    slot.mailbox.order(&format!("seed-{seed}"))?;
    orders
        .iter()
        .try_for_each(|order| slot.mailbox.order(order))?;
    if in_probe {
        // It may fail in any way.
        let _ = slot.try_to_bind();
    }
    for (part, cost) in parts.iter().cycle().skip(first).take(VENTURES) {
        let waiting = usize::from(slot.mailbox.pending()?);
        if waiting <= orders.len() - LIES || !sysfs::exists(&target.device) {
            break;
        }
        venture(*part, target, cost.time * 3 / 2)?;
    }
    slot.unbind()?;
    let waiting = slot.mailbox.pending()?;
    slot.mailbox.order("clear")?;
    Ok(orders.len() as u32 - u32::from(waiting))
}

/// Runs probes and workloads under untrue replies and events, until COUNT of those have come. The
/// workload may fail in any way; the kernel must not.
pub fn untrue(target: &Target) -> Result<()> {
    let (slot, [mut seed, count]) = (
        Slot::open(&target.device)?,
        [0, 1].map(|index| target.numbers[index]),
    );
    slot.unbind()?;
    let probe = Cost::of(&slot, || slot.bind())?;
    let parts = rehearse(&slot, target)?;
    slot.unbind()?;
    let mut told = 0;
    while told < count {
        told +=
            round(&slot, target, seed, &probe, &parts).with_context(|| format!("seed {seed}"))?;
        seed += 1;
    }
    slot.bind()?;
    rehearse(&slot, target).map(drop)
}

/// An object is reported under a name that the device gives to another, sooner or later. The
/// device must have been reset, so that it counts its objects from the start.
pub fn twins(Target { device, .. }: &Target) -> Result<()> {
    let commands = match is_efa(device)? {
        true => ["create_cq", "reg_mr", "create_qp"],
        false => ["create_cq", "create_mr", "create_rc_qp"],
    };
    let (makers, mailbox) = (makers(device)?, Mailbox::open(device)?);
    // The lie comes before the name's true bearer is made, or after that.
    let kinds = [("a CQ", 1), ("a small region", 1), ("a reliable QP", 40)];
    for ((kind, nth), command) in kinds.into_iter().zip(commands) {
        let maker = makers.iter().find(|maker| maker.name == kind);
        let maker = maker.context(kind)?;
        mailbox.order(NAME_32)?;
        mailbox.order(&format!("corrupt@{command}:{nth}"))?;
        let mut held = Vec::new();
        let outcome = (0..40).try_for_each(|_| maker.make().map(|object| held.push(object)));
        errno(kind, outcome, libc::EPROTO)?;
        ensure!(held.len() > 16, "{kind}: only {} were made", held.len());
    }
    // The first CQ still exists, although its destruction was confirmed.
    (0..200).try_for_each(|_| mailbox.order("junk"))
}

/// MANA gives a DMA region the handle of another. Those of raw CQs wait for a QP to take them over.
pub fn twin_regions(Target { device, .. }: &Target) -> Result<()> {
    let raw = Device::open(&device.replace("mana_", "manae_"))?;
    let mailbox = Mailbox::open(device)?;
    mailbox.order(NAME_32)?;
    // Wherever the handles begin, the false one is then among those of the 300.
    mailbox.order("corrupt@create_region:256")?;
    let mut held = Vec::new();
    let outcome = (0..300).try_for_each(|_| raw.create_cq(16, None).map(|cq| held.push(cq)));
    errno("a raw CQ", outcome, libc::EPROTO)?;
    ensure!(held.len() >= 255, "only {} were made", held.len());
    Ok(())
}
