// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The values of QP counters.

use anyhow::Result;
use nix::libc;
use rdma_guest::any::{is_efa, Kind, Pair, Pool};
use rdma_guest::roce::{Link, Options};
use rdma_guest::sys::*;
use rdma_guest::verbs::{Cq, Operation, Qp, PORT};
use rdma_guest::worker::Worker;

use super::{expect_values, growth};
use crate::expect::{equal, errno};
use crate::Target;

/// The statistics that the driver keeps itself, not the device.
fn driver_side(binds: u64, changes: u64, failed: u64, fatal: u64) -> [(&'static str, u64); 4] {
    [
        ("qp_binds", binds),
        ("qp_state_changes", changes),
        ("qp_failed_cmds", failed),
        ("qp_fatal_events", fatal),
    ]
}

/// What EFA counts for `count` messages of `len` bytes, at the sender and at the receiver.
fn traffic(count: u64, len: u64) -> [[(&'static str, u64); 4]; 2] {
    let side = |[a, b, c, d]: [&'static str; 4]| {
        [(a, count), (b, count), (c, count * len), (d, count * len)]
    };
    [
        side(["tx_pkts", "send_wrs", "tx_bytes", "send_bytes"]),
        side(["rx_pkts", "recv_wrs", "rx_bytes", "recv_bytes"]),
    ]
}

pub fn events(target: &Target) -> Result<()> {
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let holds = |what, want: [_; 4]| expect_values(what, &port.only_counter()?.values, &want);
    // A QP in RESET or INIT cannot move straight to RTS. MANA's driver leaves that to the device.
    let efa = is_efa(&target.device)?;
    let refusal = if efa { libc::EINVAL } else { libc::EPROTO };
    let fail = |qp: &Qp| errno("a jump to RTS", qp.set_state(IBV_QPS_RTS, 0), refusal);
    let totals = port.totals()?;
    let a = pool.create(Kind::Reliable, PORT)?;
    let b = pool.create(Kind::Unreliable, PORT)?;
    fail(&a)?;

    port.bind(a.number(), None)?;
    holds("a new counter", driver_side(1, 0, 0, 0))?;
    let id = port.only_counter()?.id;
    port.bind(b.number(), Some(id))?;
    (0..3).try_for_each(|_| fail(&b))?;
    b.set_state(IBV_QPS_RESET, 0)?;
    holds("the counter with two QPs", driver_side(2, 1, 3, 0))?;

    port.unbind(b.number(), id)?;
    fail(&b)?;
    holds("the counter after an unbind", driver_side(2, 1, 3, 0))?;
    port.bind(b.number(), Some(id))?;
    fail(&b)?;
    drop(b);
    a.set_state(IBV_QPS_RESET, 0)?;
    holds("the counter after a second bind", driver_side(3, 2, 4, 0))?;

    drop(a);
    let grown = growth(&totals, port.totals()?);
    expect_values("the port", &grown, &driver_side(3, 4, 6, 0))
}

pub fn qp_fatal(target: &Target) -> Result<()> {
    let port = target.port();
    let link = Link::open(&target.device, &target.device, Options::default())?;
    let Link { local, remote } = &link;
    port.bind(local.qp.number(), None)?;
    port.bind(remote.qp.number(), None)?;
    let totals = port.totals()?;

    let mut place = remote.mr.remote(0);
    place.rkey = !place.rkey;
    let write = Operation::Write(place, None);
    local.qp.post_send(1, write, &[local.mr.sge(0, 8)])?;
    let event = remote.qp.wait_for_event(Cq::TIMEOUT)?;
    equal("the responder's event", event, Some(IBV_EVENT_QP_FATAL))?;

    let counters = port.counters()?;
    equal("the number of counters", counters.len(), 2)?;
    expect_values(
        "the requester",
        &counters[0].values,
        &driver_side(1, 0, 0, 0),
    )?;
    expect_values(
        "the responder",
        &counters[1].values,
        &driver_side(1, 1, 0, 1),
    )?;
    let grown = growth(&totals, port.totals()?);
    equal("the port's fatal events", grown["qp_fatal_events"], 1)
}

pub fn device_fatal(target: &Target) -> Result<()> {
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let _auto = port.auto("type")?;
    let create = || pool.create(Kind::Reliable, PORT);
    let qps = [create()?, create()?];
    qps[0].query(IBV_QP_STATE)?;
    let event = pool.context.event(Cq::TIMEOUT)?;
    equal("the event", event, Some(IBV_EVENT_DEVICE_FATAL))?;

    let _late = pool.create(Kind::Unreliable, PORT)?;
    let counters = port.counters()?;
    let events = counters.iter().map(|it| it.values["qp_fatal_events"]);
    equal("each counter's events", events.collect(), vec![1, 0])?;
    equal("the port's events", port.totals()?["qp_fatal_events"], 1)
}

/// With a parameter of 0, the device must list no traffic for QPs.
pub fn processes(target: &Target) -> Result<()> {
    const WORK: [(Kind, u64, u64); 2] = [(Kind::Reliable, 7, 1000), (Kind::Unreliable, 12, 33)];
    let counted = target.numbers[0] != 0;
    let port = target.port();
    // This pair's traffic, before and during auto mode, must show in neither process's counter.
    let bystander = Pair::open(&target.device, &target.device, Kind::Reliable)?;
    bystander.send(3, 500)?;

    let _auto = port.auto("pid")?;
    let mut workers = Vec::new();
    for (kind, _, _) in WORK {
        let mut worker = Worker::spawn("worker", &target.device, &target.device)?;
        worker.open(kind)?;
        workers.push(worker);
    }
    for (worker, (_, count, len)) in workers.iter_mut().zip(WORK) {
        worker.send(count as usize, len as usize)?;
        bystander.send(1, 500)?;
    }

    let counters = port.counters()?;
    equal("the number of counters", counters.len(), WORK.len())?;
    for ((counter, worker), (_, count, len)) in counters.into_iter().zip(&workers).zip(WORK) {
        let pid = counter.process.map(|(pid, _)| pid);
        equal("the process", pid, Some(worker.pid()))?;
        let mut want = driver_side(2, 6, 0, 0).to_vec();
        if counted {
            want.extend(traffic(count, len).as_flattened());
        } else {
            equal("the number of statistics", counter.values.len(), want.len())?;
        }
        expect_values("a process's counter", &counter.values, &want)?;
    }
    Ok(())
}

pub fn by_hand(target: &Target) -> Result<()> {
    let port = target.port();
    let pair = Pair::open(&target.device, &target.device, Kind::Reliable)?;
    let [sender, receiver] = pair.numbers();
    pair.send(1, 100)?;
    port.bind(sender, None)?;
    let id = port.only_counter()?.id;
    pair.send(2, 100)?;
    port.bind(receiver, Some(id))?;
    pair.send(4, 100)?;
    port.unbind(sender, id)?;
    pair.send(8, 100)?;

    let want = [
        driver_side(2, 0, 0, 0),
        traffic(2 + 4, 100)[0],
        traffic(4 + 8, 100)[1],
    ];
    expect_values("the counter", &port.only_counter()?.values, &want.concat())
}
