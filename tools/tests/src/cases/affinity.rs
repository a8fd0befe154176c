// SPDX-License-Identifier: GPL-2.0 OR MIT

//! IRQ affinity, in a guest with four cores of two threads.

use std::collections::BTreeSet;

use anyhow::{ensure, Result};
use rdma_lab::{pci_address, Driver};

use crate::harness::{Case, Session};

/// A MANA with a queue for each core, and a MANA and an EFA with one for each thread.
const DEVICES: [&str; 3] = ["mana,vectors=5", "mana,vectors=9", "efa"];

/// The CPU of each of a device's IRQs whose name begins with `name`, in the order of the vectors.
fn irq_cpus(guest: &mut Session, name: &str, device: usize) -> Result<Vec<u32>> {
    let script = format!(
        "grep '{name}[0-9]*@pci:{}' /proc/interrupts | while read -r number _; do
            echo $(</proc/irq/${{number%:}}/smp_affinity_list)
        done",
        pci_address(device)
    );
    let cpus = guest.run(&script)?;
    // The C `mana` sets the affinity to both threads of a core.
    let first = |list: &str| list.split('-').next().unwrap_or_default().parse();
    Ok(cpus.lines().map(first).collect::<Result<_, _>>()?)
}

fn cores_before_siblings(guest: &mut Session) -> Result<()> {
    let siblings =
        guest.run("sort -u /sys/devices/system/cpu/cpu*/topology/thread_siblings_list")?;
    ensure!(
        siblings == "0-1\n2-3\n4-5\n6-7\n",
        "the cores are {siblings}"
    );
    let mut rows = vec![("mana_msi", 0, 4)];
    // The C drivers assign these in CPU order, which puts the first four on two cores.
    if guest.driver() == Driver::Rust {
        rows.extend([("mana_msi", 1, 8), ("efa-comp", 2, 8)]);
    }
    for (name, device, count) in rows {
        let cpus = irq_cpus(guest, name, device)?;
        let cores = BTreeSet::from_iter(cpus.iter().take(4).map(|cpu| cpu / 2));
        ensure!(
            cpus.len() == count && cores.len() == 4 && BTreeSet::from_iter(&cpus).len() == count,
            "the queues of device {device} are on {cpus:?}"
        );
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let case = Case::guest("affinity::cores_before_siblings", cores_before_siblings);
    vec![case.devices(&DEVICES).cpus("8,cores=4,threads=2")]
}
