// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Transfers under lost interrupts, lost packets and delayed completions.

use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use rdma_guest::any::{is_efa, Pair};
use rdma_guest::orders::Mailbox;
use rdma_guest::pattern::{pattern, verify};
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Cq, Operation};

use crate::expect::equal;
use crate::Target;

/// How many messages are in flight at once.
const WINDOW: usize = 8;

pub fn lost_interrupt(Target { device, .. }: &Target) -> Result<()> {
    let ((pair, channel), mailbox) = (Pair::with_events(device)?, Mailbox::open(device)?);
    let [_, (_, cq)] = pair.ends();
    // Twice, as on MANA the first lost interrupt might be the netdev's.
    for _ in 0..2 {
        cq.arm()?;
        mailbox.order("lose-interrupt")?;
        pair.send(1, 100)?;
        equal("the count of waiting faults", mailbox.pending()?, 0)?;
        ensure!(channel.wait(cq, Cq::TIMEOUT)?, "no completion event came");
    }
    Ok(())
}

/// Splits the pair's memory into one more slot than [`WINDOW`].
fn slot_size(pair: &Pair) -> usize {
    pair.ends()[0].0.size().min(32 << 10) / (WINDOW + 1)
}

fn post_receive(pair: &Pair, number: usize) -> Result<()> {
    let (size, slot) = (slot_size(pair), number % (WINDOW + 1));
    Ok(pair.post_recv(slot as u64, pair.ends()[1].0.sge(slot * size, size))?)
}

/// Posts a receive and a send for each of the [`WINDOW`] messages from number `first` on.
fn post_window(pair: &Pair, first: usize) -> Result<()> {
    let (size, source) = (slot_size(pair), pair.ends()[0].0);
    for (slot, number) in (first..first + WINDOW).enumerate() {
        post_receive(pair, number + 1)?;
        source.write(slot * size, &pattern(number, size));
        let send = Operation::Send(Some(number as u32));
        pair.post(0, send, source.sge(slot * size, size))?;
    }
    Ok(())
}

/// Fails unless each message of the window arrives whole, and no other.
fn check_window(pair: &Pair, first: usize) -> Result<()> {
    let (size, [(_, sent), (sink, received)]) = (slot_size(pair), pair.ends());
    let mut numbers = Vec::new();
    for _ in 0..WINDOW {
        sent.expect(0)?;
        let got = received.wait()?;
        equal(
            "the status and length",
            (got.status, got.len),
            (IBV_WC_SUCCESS, size),
        )?;
        let number = got.immediate.unwrap_or(u32::MAX) as usize;
        verify(
            &sink.read(got.id as usize * size, size),
            &pattern(number, size),
        )?;
        numbers.push(number);
    }
    // SRD keeps no order.
    if matches!(pair, Pair::Efa(_)) {
        numbers.sort();
    }
    equal("what arrived", numbers, (first..first + WINDOW).collect())
}

fn write_and_read(pair: &Pair, seed: usize) -> Result<()> {
    let (size, [(local, cq), (remote, _)]) = (slot_size(pair), pair.ends());
    let at = remote.remote(0);
    for (operation, source, sink) in [
        (Operation::Write(at, None), local, remote),
        (Operation::Read(at), remote, local),
    ] {
        let data = pattern(seed, size);
        source.write(0, &data);
        sink.write(0, &vec![0; size]);
        pair.post(1, operation, local.sge(0, size))?;
        cq.expect(1)?;
        verify(&sink.read(0, size), &data)?;
    }
    Ok(())
}

pub fn lossy(target @ Target { device, .. }: &Target) -> Result<()> {
    let names: &[_] = match is_efa(device)? {
        true => &["retrans_pkts", "retrans_bytes", "retrans_timeout_events"],
        false => &["requester_timeout", "responder_dup_request"],
    };
    let counters = Counters::port(device);
    let read = || {
        names
            .iter()
            .map(|name| counters.get(name))
            .collect::<Result<Vec<_>>>()
    };
    let ((pair, _), mailbox, before) =
        (Pair::with_events(device)?, Mailbox::open(device)?, read()?);
    for order in ["seed-1", "loss-5", "reorder-5"] {
        mailbox.order(order)?;
    }
    // One receive is always spare, so that a message that came twice would show.
    post_receive(&pair, 0)?;
    for round in 0..target.count(0)? as usize {
        post_window(&pair, round * WINDOW)?;
        check_window(&pair, round * WINDOW)?;
        write_and_read(&pair, round)?;
    }
    mailbox.order("clear")?;
    for ((name, now), then) in names.iter().zip(read()?).zip(before) {
        ensure!(now > then, "{name} has not moved");
    }
    let extra = pair.ends()[1].1.poll()?;
    ensure!(extra.is_none(), "a message came twice: {extra:?}");
    Ok(())
}

pub fn armed(target @ Target { device, .. }: &Target) -> Result<()> {
    let mailbox = Mailbox::open(device)?;
    for round in 0..target.count(0)? {
        let (pair, _) = Pair::with_events(device)?;
        pair.ends()[1].1.arm()?;
        // The varying lag and sleep make the completions arrive at different points of the destroy.
        mailbox.order(&format!("lag-{}", round % 8))?;
        post_window(&pair, 0)?;
        thread::sleep(Duration::from_micros(u64::from(round % 5) * 300));
    }
    mailbox.order("clear")?;
    super::exchange(device).map(drop)
}
