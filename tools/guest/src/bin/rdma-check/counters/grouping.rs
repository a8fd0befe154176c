// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which QP goes to which counter.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::libc::{EBUSY, EINVAL};
use rdma_guest::any::{is_efa, Kind, Pool};
use rdma_guest::netlink::nldev::Nldev;
use rdma_guest::statistic::Port;
use rdma_guest::sys::{IBV_QPS_RESET, RDMA_COUNTER_MASK_PID, RDMA_COUNTER_MASK_QP_TYPE};
use rdma_guest::verbs::PORT;
use rdma_guest::worker::Worker;

use super::growth;
use crate::expect::{equal, errno, ACCEPTED};
use crate::Target;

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
