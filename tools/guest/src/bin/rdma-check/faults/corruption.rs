// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device that corrupts its replies and sends junk events.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use nix::libc;
use rdma_guest::any::is_efa;
use rdma_guest::orders::Mailbox;
use rdma_guest::slot::Slot;
use rdma_guest::sysfs;
use rdma_guest::verbs::Context as Device;
use rdma_random::Random;

use super::attempt::{self, attempt, parts, run_unchecked, unbind};
use super::objects::factories;
use crate::expect::{equal, errno};
use crate::{Run, Target};

/// The corrupt replies or junk events of a round. They are one or two commands apart.
const FAULTS: usize = 90;
/// The most workload parts that a round runs.
const MAX_PARTS: usize = 15;

/// What a probe or a workload part takes without faults.
struct Cost {
    commands: usize,
    time: Duration,
}

impl Cost {
    fn of(mailbox: &Mailbox, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (start, [before, ..]) = (Instant::now(), mailbox.activity()?);
        work()?;
        Ok(Self {
            commands: mailbox.activity()?[0].wrapping_sub(before) as usize,
            time: start.elapsed(),
        })
    }
}

/// Runs each workload part, which must succeed, and returns it with its cost.
fn measure_parts(slot: &Slot, mailbox: &Mailbox, target: &Target) -> Result<Vec<(Run, Cost)>> {
    let run = |part| {
        ensure!(attempt(part, target)?, "the device does not work");
        Ok(())
    };
    let measure = |&part| Ok((part, Cost::of(mailbox, || run(part))?));
    parts(slot).iter().map(measure).collect()
}

/// Returns the fault orders of a round. Those after the first [`FAULTS`] may never fire. The first
/// fault tends to end the workload, so it hits a random one of the next `commands`.
///
/// Junk is written to every ring, so it shows whether the driver freed a ring too soon. A junk round
/// therefore also corrupts one create reply for each kind of ring, but never two: two can add up to
/// a confirmed destroy of a ring that still exists, which no driver can detect.
fn plan(slot: &Slot, random: &mut Random, junk: bool, commands: usize) -> Vec<String> {
    let action = if junk { "junk" } else { "corrupt" };
    let (mut nth, mut orders) = (1 + random.below(commands), Vec::new());
    for _ in 0..FAULTS {
        orders.push(format!("{action}@any:{nth}"));
        nth += 1 + random.below(2);
    }
    let singles: &[(&str, usize)] = match (junk, slot.is_efa()) {
        (true, true) => &[("create_cq", 4), ("create_eq", 4)],
        (true, false) => &[("create_cq", 4), ("create_wq", 8), ("create_queue", 8)],
        (false, true) => &[],
        (false, false) => &[("establish", 4)],
    };
    for (command, among) in singles {
        orders.push(format!("corrupt@{command}:{}", 1 + random.below(*among)));
    }
    orders
}

/// Binds the device, runs the workload and unbinds it. Returns how many faults fired.
fn round(
    (slot, mailbox): (&Slot, &Mailbox),
    target: &Target,
    seed: u32,
    probe: &Cost,
    parts: &[(Run, Cost)],
) -> Result<u32> {
    let mut random = Random::new(seed.into());
    let (in_probe, junk) = (seed.is_multiple_of(3), seed % 4 == 1);
    let first = random.below(parts.len());
    let cost = if in_probe { probe } else { &parts[first].1 };
    let orders = plan(slot, &mut random, junk, cost.commands);
    if !in_probe {
        slot.bind()?;
    }
    mailbox.order(&format!("seed-{seed}"))?;
    orders.iter().try_for_each(|order| mailbox.order(order))?;
    if in_probe {
        // A probe under corruption may fail with any error.
        let _ = slot.try_to_bind();
    }
    for (part, cost) in parts.iter().cycle().skip(first).take(MAX_PARTS) {
        let waiting = usize::from(mailbox.pending()?);
        if waiting <= orders.len() - FAULTS || !sysfs::exists(&target.device) {
            break;
        }
        run_unchecked(*part, target, cost.time * 3 / 2)?;
    }
    unbind(slot)?;
    let waiting = mailbox.pending()?;
    mailbox.order("clear")?;
    Ok(orders.len() as u32 - u32::from(waiting))
}

/// Runs probes and workloads under corrupt replies and junk events, until COUNT faults have fired.
/// The workload may fail in any way. The kernel must not, and the device must work afterwards.
pub fn random_rounds(target: &Target) -> Result<()> {
    let (slot, mailbox) = attempt::open(&target.device)?;
    let (mut seed, count, mut fired) = (target.numbers[0], target.count(1)?, 0);
    unbind(&slot)?;
    let probe = Cost::of(&mailbox, || slot.bind())?;
    let parts = measure_parts(&slot, &mailbox, target)?;
    unbind(&slot)?;
    while fired < count {
        let faults = round((&slot, &mailbox), target, seed, &probe, &parts);
        fired += faults.with_context(|| format!("seed {seed}"))?;
        seed += 1;
    }
    slot.bind()?;
    measure_parts(&slot, &mailbox, target).map(drop)
}

/// Runs `provoke` in a child. The driver must then reset the device, which must work afterwards.
/// EFA is reset only when the child has closed it.
fn expect_reset(provoke: Run, target: &Target) -> Result<()> {
    let (slot, _) = attempt::open(&target.device)?;
    let before = slot.generation();
    ensure!(attempt(provoke, target)?, "the duplicate was not refused");
    slot.await_recovery(before)?;
    slot.await_ready()?;
    super::exchange(&target.device).map(drop)
}

/// A create reply carries the handle of another CQ, MR or QP, as KIND is 0, 1 or 2. The device
/// must have just been reset, so that it allocates handles from the start.
pub fn duplicate_handles(target: &Target) -> Result<()> {
    expect_reset(create_duplicate, target)
}

fn create_duplicate(target @ Target { device, .. }: &Target) -> Result<()> {
    // Each value is the handle of about the 32nd object after a reset. The false reply comes before
    // the real owner of that handle is created or, for QPs, after.
    const KINDS: [(&str, &str, &str); 3] = [
        ("a CQ", "create_cq:cq=32", "create_cq:cq=0x800000020"),
        (
            "a small region",
            "reg_mr:lkey=32",
            "create_mr:mr=0x300000020",
        ),
        (
            "a reliable QP",
            "create_qp:40:qp_handle=0x51000020",
            "create_rc_qp:40:qp=0x900000820",
        ),
    ];
    let kind = KINDS.get(target.numbers[0] as usize);
    let &(kind, on_efa, on_mana) = kind.context("KIND must be 0, 1 or 2")?;
    let (factories, mailbox, efa) = (factories(device)?, Mailbox::open(device)?, is_efa(device)?);
    let factory = factories.iter().find(|factory| factory.name == kind);
    let (factory, mut held) = (factory.context(kind)?, Vec::new());
    let bystander = Device::open(device)?;
    mailbox.order(&format!("set@{}", if efa { on_efa } else { on_mana }))?;
    let outcome = (0..40).try_for_each(|_| factory.make().map(|object| held.push(object)));
    errno(kind, outcome, libc::EPROTO)?;
    ensure!(held.len() > 16, "{kind}: only {} were created", held.len());
    // MANA is being reset already, and its driver destroys the objects.
    match efa {
        true => drop(held),
        false => mem::forget(held),
    }
    // The first CQ still exists in the device, which writes junk to its ring. The model reports
    // stray DMA if the driver has freed that ring before the reset.
    (0..200).try_for_each(|_| mailbox.order("junk"))?;
    super::removal::await_fatal_event(&bystander)
}

/// MANA gives two DMA regions one handle. This uses raw CQs, whose regions stay with the driver
/// until a QP is created on them.
pub fn duplicate_region_handles(target: &Target) -> Result<()> {
    let create_cqs = |Target { device, .. }: &Target| {
        let raw = Device::open(&device.replace("mana_", "manae_"))?;
        // The probe creates far fewer than 200 regions, so that id belongs to one of these CQs.
        Mailbox::open(device)?.order("set@create_region:256:region=0x1000000c8")?;
        let mut held = Vec::new();
        let outcome = (0..300).try_for_each(|_| raw.create_cq(16, None).map(|cq| held.push(cq)));
        errno("a raw CQ", outcome, libc::EPROTO)?;
        equal("the number of CQs", held.len(), 255)?;
        mem::forget((held, raw));
        Ok(())
    };
    expect_reset(create_cqs, target)
}
