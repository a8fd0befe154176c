// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP counters under concurrent use, and with many QPs.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{ensure, Context, Result};
use rdma_guest::any::{is_efa, Kind, Pair, Pool};
use rdma_guest::nldev::Nldev;
use rdma_guest::statistic::Values;
use rdma_guest::sysfs::{self, Counters};
use rdma_guest::verbs::{Qp, PORT};

use crate::expect::{equal, in_parallel};
use crate::Target;

/// The core's default.
const LIFESPAN_MS: u32 = 10;

/// Reads the port's totals through sysfs and netlink in turn, until `done`. None may decrease.
fn watch(target: &Target, done: &AtomicBool) -> Result<()> {
    let packets = match is_efa(&target.device)? {
        true => "tx_pkts",
        false => "tx_packets",
    };
    let sysfs = Counters::port(&target.device);
    let mut highest = Values::new();
    let mut see = |name: &str, value: u64| {
        let last = highest.insert(name.into(), value).unwrap_or(0);
        ensure!(value >= last, "{name} went back from {last} to {value}");
        Ok(())
    };
    // Even if this thread starts late, it makes two passes and so compares each total.
    for _ in (0..).take_while(|&pass| pass < 2 || !done.load(Relaxed)) {
        for name in [packets, "qp_binds"].repeat(20) {
            see(name, sysfs.peek(name)?)?;
        }
        for (name, value) in target.port().totals()? {
            see(&name, value)?;
        }
    }
    Ok(())
}

/// Creates QPs, sends on them and destroys them, while another thread runs [`watch`].
fn churn(target: &Target) -> Result<()> {
    let (sysfs, done) = (Counters::port(&target.device), AtomicBool::new(false));
    sysfs.set_lifespan(0)?;
    let result = in_parallel(2, |index| {
        if index == 0 {
            return watch(target, &done);
        }
        let send = |kind| Pair::open(&target.device, &target.device, kind)?.send(20, 300);
        let result = Kind::ALL.repeat(5).into_iter().try_for_each(send);
        done.store(true, Relaxed);
        result
    });
    result.and(sysfs.set_lifespan(LIFESPAN_MS))
}

/// The stages are auto mode off, on with a live counter, and after that counter has gone.
pub fn totals(target: &Target) -> Result<()> {
    let (port, stage) = (target.port(), target.numbers[0]);
    churn(target)?;
    let _auto = (stage > 0).then(|| port.auto("type")).transpose()?;
    let pair = Pair::open(&target.device, &target.device, Kind::Reliable)?;
    pair.send(9, 700)?;
    churn(target)?;
    let _pair = (stage < 2).then_some(pair);
    equal(
        "the live counters",
        port.counters()?.len(),
        (stage == 1).into(),
    )?;

    let totals = port.totals()?;
    let in_sysfs = Counters::port(&target.device).snapshot()?.0;
    equal("sysfs", &in_sysfs.into_iter().collect(), &totals)?;
    equal(
        "qp_binds",
        totals["qp_binds"],
        if stage > 0 { 22 } else { 0 },
    )?;
    println!("{}", serde_json::to_string(&totals)?);
    Ok(())
}

pub fn cost(target: &Target) -> Result<()> {
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let _auto = port.auto("type")?;
    // EFA tests its firmware at the first read of a QP, which this unbind is.
    drop(pool.create(Kind::Reliable, PORT)?);
    let qps = many_qps(target, &pool)?;
    // The core reads a counter again if it did not fit in a netlink message. Its cache hides that.
    let sysfs = Counters::port(&target.device);
    sysfs.set_lifespan(10_000)?;

    // The PDs mark the reads in the device's trace.
    let _first = pool.context.alloc_pd()?;
    let counters = port.counters()?;
    let _second = pool.context.alloc_pd()?;
    port.totals()?;
    let _third = pool.context.alloc_pd()?;

    sysfs.set_lifespan(LIFESPAN_MS)?;
    let listed: usize = counters.iter().map(|counter| counter.qps.len()).sum();
    let binds: u64 = counters.iter().map(|it| it.values["qp_binds"]).sum();
    equal(
        "the QPs and binds",
        [listed, binds as usize],
        [qps.len(); 2],
    )
}

/// Creates QPs of one type, for auto mode to bind.
fn many_qps(target: &Target, pool: &Pool) -> Result<Vec<Qp>> {
    let qps = (0..target.count(0)?).map(|_| pool.create(Kind::Reliable, PORT));
    Ok(qps.collect::<Result<_, _>>()?)
}

/// iproute2 must list every QP of a large group once, in counters that are as full as they can be.
pub fn crowd(target: &Target) -> Result<()> {
    const CAPACITY: usize = 128;
    let (port, pool) = (target.port(), Pool::open(&target.device)?);
    let auto = port.auto("type")?;
    let mut qps = many_qps(target, &pool)?;
    let check = |qps: &[Qp]| {
        let counters = port.counters()?;
        equal(
            "the number of counters",
            counters.len(),
            qps.len().div_ceil(CAPACITY),
        )?;
        let mut listed: Vec<_> = counters.iter().flat_map(|it| it.qps.clone()).collect();
        let mut numbers: Vec<_> = qps.iter().map(Qp::number).collect();
        listed.sort_unstable();
        numbers.sort_unstable();
        equal("the listed QPs", listed, numbers).map(|()| counters)
    };
    check(&qps)?;
    // These go to the first two counters, which have room again.
    qps.drain(CAPACITY - 3..CAPACITY + 3);
    for _ in 0..6 {
        qps.push(pool.create(Kind::Reliable, PORT)?);
    }
    let second = check(&qps)?.remove(1);
    equal("the second counter's QPs", second.qps.len(), CAPACITY)?;

    drop((auto, qps.pop()));
    let other = pool.create(Kind::Reliable, PORT)?;
    let full = port
        .counters()?
        .into_iter()
        .find(|it| it.qps.len() == CAPACITY);
    let refusal = port.bind(other.number(), Some(full.context("no counter is full")?.id));
    let refusal = refusal
        .err()
        .context("a full counter took a QP by hand")?
        .to_string();
    ensure!(refusal.contains("No space left"), "{refusal}");
    drop(qps);
    equal(
        "the counters that outlive their QPs",
        port.counters()?.len(),
        0,
    )?;
    // The core refuses this unless it has counted all of the counters out.
    port.auto("pid").map(drop)
}

/// Holds QPs until stdin ends.
pub fn hold(target: &Target) -> Result<()> {
    let pool = Pool::open(&target.device)?;
    let _qps = many_qps(target, &pool)?;
    println!("ready");
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}

/// Each of several threads sends on QPs of its own, which all exist until stdin ends.
pub fn job(target: &Target) -> Result<()> {
    let (threads, messages) = (target.count(0)? as usize, target.count(1)? as usize);
    let barrier = Barrier::new(threads);
    in_parallel(threads, |index| {
        let pair = Pair::open(&target.device, &target.device, Kind::Reliable);
        let sent = pair.and_then(|pair| pair.send(messages, 1000).map(|()| pair));
        barrier.wait();
        if index == 0 {
            println!("ready");
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
        }
        barrier.wait();
        sent.map(drop)
    })
}

/// Runs each activity on a thread until the device is gone. Prints a line when each has succeeded
/// `ENOUGH` times, upon which the caller removes the device.
pub fn storm(target: &Target) -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(240);
    const ENOUGH: u32 = 30;
    const ACTIVITIES: [&str; 5] = ["auto binds", "binds by hand", "modes", "dumps", "totals"];
    // Makes libibverbs report success for destroying an object of a disassociated device.
    std::env::set_var("RDMAV_ALLOW_DISASSOC_DESTROY", "1");
    let device = &target.device;
    let sysfs = Counters::port(device);
    sysfs.set_lifespan(0)?;
    let sockets = ACTIVITIES.iter().map(|_| Nldev::open(device, PORT));
    let sockets = sockets.collect::<Result<Vec<_>>>()?;
    let pools = [Pool::open(device)?, Pool::open(device)?];
    let successes = ACTIVITIES.map(|_| AtomicU32::new(0));
    let (start, reported) = (Instant::now(), AtomicBool::new(false));
    let binds_before = sysfs.peek("qp_binds")?;

    let step = |activity: usize, round: usize| -> Result<()> {
        let netlink = &sockets[activity];
        let create = || pools[activity].create(Kind::ALL[round % 2], PORT);
        match activity {
            0 => drop([create()?, create()?]),
            1 => netlink.bind(create()?.number())?,
            2 => netlink.set_auto([1, 0, 2, 0, 3, 0][round % 6])?,
            3 => netlink.read_counters()?,
            _ => netlink.read_totals()?,
        }
        Ok(())
    };
    in_parallel(ACTIVITIES.len(), |activity| {
        for round in (0..).take_while(|_| sysfs::exists(device)) {
            let counts = successes.each_ref().map(|count| count.load(Relaxed));
            ensure!(
                start.elapsed() < TIMEOUT,
                "the device is still there after {counts:?} {ACTIVITIES:?}"
            );
            if counts.iter().all(|&count| count >= ENOUGH) && !reported.swap(true, Relaxed) {
                println!("ready");
            }
            if step(activity, round).is_ok() && activity != 0 {
                successes[activity].fetch_add(1, Relaxed);
            }
            if let (0, Ok(binds)) = (activity, sysfs.peek("qp_binds")) {
                // The port counts both kinds of bind.
                let by_hand = u64::from(successes[1].load(Relaxed));
                successes[0].store(
                    (binds - binds_before).saturating_sub(by_hand) as u32,
                    Relaxed,
                );
            }
            // Auto mode can only be turned on at a moment with no counter.
            thread::sleep(Duration::from_millis(round as u64 % 7 * 3));
        }
        Ok(())
    })?;
    ensure!(reported.load(Relaxed), "the device went too early");
    Ok(())
}
