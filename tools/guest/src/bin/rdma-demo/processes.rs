// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows which process sent what through an EFA device.

use anyhow::{ensure, Context, Result};
use rdma_guest::any::Kind;
use rdma_guest::statistic::Port;
use rdma_guest::sysfs;
use rdma_guest::verbs::PORT;
use rdma_guest::worker::Worker;

/// Each process's name, and how many messages it sends of what length.
const WORK: [(&str, usize, usize); 2] = [("bulk", 50, 4000), ("chatter", 200, 16)];

pub fn demo(device: &str) -> Result<()> {
    let port = Port::new(device, PORT);
    let _auto = port.auto("pid")?;
    let mut workers = Vec::new();
    for (name, count, len) in WORK {
        let mut worker = Worker::spawn(name, device, device)?;
        worker.open(Kind::Reliable)?;
        worker.send(count, len)?;
        workers.push(worker);
    }

    println!("\nTraffic by process (rdma statistic qp set link {device}/{PORT} auto pid on)");
    let counters = port.counters()?;
    if counters.is_empty() {
        ensure!(!sysfs::has_rust_driver(device), "no QP was bound");
        println!("  none: this driver binds no QP to a counter");
        return Ok(());
    }
    println!(
        "  {:<14}{:>8}{:>8}{:>8}",
        "process", "pid", "packets", "bytes"
    );
    for counter in counters {
        let (pid, name) = counter.process.context("a counter has no process")?;
        let [packets, bytes] = ["tx_pkts", "tx_bytes"].map(|name| counter.values[name]);
        println!("  {name:<14}{pid:>8}{packets:>8}{bytes:>8}");
    }
    Ok(())
}
