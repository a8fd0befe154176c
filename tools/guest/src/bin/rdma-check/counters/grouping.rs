// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which QP goes to which counter.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::libc::{EBUSY, EINVAL};
use nix::unistd::gettid;
use rdma_guest::any::{is_efa, Kind, Pool};
use rdma_guest::nldev::Nldev;
use rdma_guest::orders::Mailbox;
use rdma_guest::statistic::Port;
use rdma_guest::sys::{IBV_QPS_RESET, RDMA_COUNTER_MASK_PID, RDMA_COUNTER_MASK_QP_TYPE};
use rdma_guest::verbs::PORT;
use rdma_guest::worker::Worker;

use super::growth;
use crate::expect::{equal, errno, in_parallel, ACCEPTED};
use crate::Target;

const PID_MAX: &str = "/proc/sys/kernel/pid_max";

/// The QPs of each live counter.
fn groups(port: &Port) -> Result<Vec<Vec<u32>>> {
    let counters = port.counters()?.into_iter();
    Ok(counters.map(|counter| counter.qps).collect())
}

/// Two processes create two QPs of each type, which auto mode must group by `criteria`.
fn group_by(target: &Target, criteria: &str) -> Result<()> {
    let types = match is_efa(&target.device)? {
        true => ["DRIVER", "UD"],
        false => ["RC", "UC"],
    };
    let port = target.port();
    let _auto = port.auto(criteria)?;
    let mut want: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    let mut workers = Vec::new();
    for name in ["first", "second"] {
        let mut worker = Worker::spawn(name, &target.device, &target.device)?;
        for (kind, qp_type) in Kind::ALL.into_iter().zip(types) {
            let qp_type = criteria.contains("type").then(|| qp_type.to_string());
            let process = (worker.pid(), name.to_string());
            let process = criteria.contains("pid").then_some(process);
            let qps = want.entry((qp_type, process)).or_default();
            qps.extend(worker.open(kind)?);
            qps.sort_unstable();
        }
        workers.push(worker);
    }

    let mut got = Vec::new();
    for counter in port.counters()? {
        let binds = counter.values["qp_binds"];
        equal("qp_binds", binds, counter.qps.len() as u64)?;
        got.push(((counter.qp_type, counter.process), counter.qps));
    }
    got.sort();
    equal("the grouping", got, want.into_iter().collect())?;
    drop(workers);
    equal("what outlives the processes", groups(&port)?, Vec::new())
}

pub fn auto(target: &Target) -> Result<()> {
    for criteria in ["type", "pid", "type,pid"] {
        group_by(target, criteria).with_context(|| format!("by {criteria}"))?;
    }
    Ok(())
}

/// Eight threads take a QP of one type to INIT together. That needs no command but `modify_qp`.
pub fn together(target: &Target) -> Result<()> {
    const THREADS: usize = 8;
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let mailbox = Mailbox::open(&target.device)?;
    let _auto = port.auto("type")?;
    for _ in 0..target.count(0)? {
        let qps = [(); THREADS].map(|()| pool.create_idle(Kind::Reliable));
        let qps = qps.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (barrier, [before, ..]) = (Barrier::new(THREADS), mailbox.activity()?);
        in_parallel(THREADS, |index| {
            barrier.wait();
            Ok(pool.initialise(&qps[index], PORT)?)
        })?;
        // MANA's Ethernet driver sends commands of its own.
        if is_efa(&target.device)? {
            equal(
                "the commands",
                mailbox.activity()?[0] - before,
                THREADS as u32,
            )?;
        }
        equal("the counter's QPs", port.only_counter()?.qps.len(), THREADS)?;
    }
    Ok(())
}

/// A process that gets the ID of another's exited thread must not join that thread's counter.
pub fn reused_id(target: &Target) -> Result<()> {
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let _auto = port.auto("pid")?;
    // IDs wrap around at pid_max, to just above the 300 that are reserved.
    let use_id = || {
        thread::spawn(gettid)
            .join()
            .map_or(0, |id| id.as_raw() as u32)
    };
    while use_id() < 310 {}
    let create = || (pool.create(Kind::Reliable, PORT), gettid().as_raw() as u32);
    let (qp, id) = thread::scope(|scope| scope.spawn(create).join()).expect("it does not panic");
    let _qp = qp?;
    let limit = fs::read_to_string(PID_MAX)?;
    fs::write(PID_MAX, (id + 1).to_string())?;
    let next_is_due =
        |_: &u32| (use_id() + 1..id).all(|id| fs::exists(format!("/proc/{id}")).unwrap_or(false));
    let worker = (0..id)
        .find(next_is_due)
        .map(|_| Worker::spawn("heir", &target.device, &target.device));
    fs::write(PID_MAX, limit)?;
    let mut worker = worker.context("the ID did not come round")??;
    equal("the new process's ID", worker.pid(), id)?;
    worker.open(Kind::Reliable)?;
    equal(
        "the counters' QPs",
        groups(&port)?.iter().map(Vec::len).collect(),
        vec![1, 2],
    )
}

pub fn off(target: &Target) -> Result<()> {
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let create = || pool.create(Kind::Reliable, PORT);
    let auto = port.auto("type")?;
    let first = create()?;
    drop(auto);

    let second = create()?;
    let counter = port.only_counter()?;
    equal("the counter's QPs", counter.qps, vec![first.number()])?;

    // The port is now in manual mode, where a QP can be bound by hand.
    port.bind(second.number(), None)?;
    let both = vec![vec![first.number()], vec![second.number()]];
    equal("the grouping", groups(&port)?, both)?;
    first.set_state(IBV_QPS_RESET, 0)?;
    let grown = growth(&counter.values, port.counters()?.remove(0).values);
    equal("new state changes", grown["qp_state_changes"], 1)?;

    drop(first);
    equal("what is left", groups(&port)?, vec![vec![second.number()]])?;
    drop(second);
    equal("what outlives the QPs", groups(&port)?, Vec::new())
}

pub fn ports(target: &Target) -> Result<()> {
    let pool = Pool::open(&target.device)?;
    for numbers in [[1, 2], [2, 1]] {
        let [this, other] = numbers.map(|number| Port::new(&target.device, number));
        let (mode, totals) = (other.mode()?, other.totals()?);
        let _auto = this.auto("type")?;
        equal("the other port's mode", other.mode()?, mode)?;

        let bound = pool.create(Kind::Reliable, numbers[0])?;
        let _unbound = pool.create(Kind::Reliable, numbers[1])?;
        equal("this port's", groups(&this)?, vec![vec![bound.number()]])?;
        equal("the other port's", groups(&other)?, Vec::new())?;
        let want = [("qp_binds", 0), ("qp_state_changes", 1)];
        super::expect_values("the other port", &growth(&totals, other.totals()?), &want)?;
    }
    Ok(())
}

pub fn refusals(target: &Target) -> Result<()> {
    const TYPE: u32 = RDMA_COUNTER_MASK_QP_TYPE;
    const PID: u32 = RDMA_COUNTER_MASK_PID;
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let netlink = Nldev::open(&target.device, PORT)?;
    let refused = |what, request: &dyn Fn() -> std::io::Result<()>, want| {
        let before = (port.mode()?, port.counters()?);
        errno(what, request(), want)?;
        let after = (port.mode()?, port.counters()?);
        equal(&format!("the state after {what}"), after, before)
    };

    let early = pool.create(Kind::Reliable, PORT)?;
    refused("a bad mask", &|| netlink.set_auto(TYPE | PID << 1), EINVAL)?;

    let auto = port.auto("type")?;
    let late = pool.create(Kind::Reliable, PORT)?;
    equal("the grouping", groups(&port)?, vec![vec![late.number()]])?;
    refused(
        "a bind in auto mode",
        &|| netlink.bind(early.number()),
        EINVAL,
    )?;
    refused("a new mask", &|| netlink.set_auto(TYPE | PID), EBUSY)?;

    drop(auto);
    refused(
        "auto mode over a counter",
        &|| netlink.set_auto(TYPE),
        EBUSY,
    )?;
    drop(late);
    errno("auto mode with none", netlink.set_auto(PID), ACCEPTED)?;
    errno("leaving it", netlink.set_auto(0), ACCEPTED)
}
