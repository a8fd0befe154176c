// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading and unloading.

use anyhow::{ensure, Context, Result};
use rdma_lab::{pci_address, Driver};

use super::{case, run};
use crate::harness::{Case, Lab, Session};

const CYCLES: usize = 50;

/// Prints whatever a loaded driver could have added to the system.
const LEFTOVERS: &str = "shopt -s nullglob
    echo /sys/class/net/eth* /sys/class/infiniband/* /sys/bus/auxiliary/devices/* \
        /sys/bus/pci/devices/0000:00:0[89].0/msi_irqs /sys/kernel/debug/mana*
    grep -ih mana /proc/interrupts /proc/iomem /proc/modules /proc/[0-9]*/comm || true";

/// The script that removes the drivers, the RDMA one first.
pub const UNLOAD: &str = "rmmod mana_ib mana";

/// Unloads the drivers, loads them and moves traffic between the devices,
/// `count` times. Finding the peer's address takes an exchange over Ethernet.
fn cycle(guest: &mut Session, count: usize) -> Result<()> {
    guest.run(
        "cd /proc/sys/net
        echo 1 >ipv4/conf/all/accept_local; echo 1 >ipv4/conf/all/arp_ignore
        echo 0 >ipv6/conf/default/accept_dad",
    )?;
    let script = format!(
        "{UNLOAD}
        modprobe mana_ib
        {{ address_commands 1; address_commands 2; }} | ip -batch -
        await_port 1; await_port 2
        rdma-check mana-traffic --device mana_0 --peer mana_1"
    );
    for round in 1..=count {
        run(guest, &script).with_context(|| format!("in round {round}"))?;
    }
    Ok(())
}

fn load_cycles(guest: &mut Session, count: usize) -> Result<()> {
    cycle(guest, count)?;
    let left = guest.run(&format!("{UNLOAD}\n{LEFTOVERS}"))?;
    ensure!(left.trim().is_empty(), "the drivers left behind:\n{left}");
    guest.finish().map(drop)
}

/// The first device's probe is refused, and the second's FPGA is reprogrammed. Both come back.
fn servicing(lab: &mut Lab, driver: Driver) -> Result<()> {
    let mut config = lab.config(driver, &["mana,fault=fail@query_device", "mana"]);
    config.bridges = true;
    let mut guest = Session::boot(config)?;
    guest.run(&format!(
        "cd /sys/bus/pci/devices
        registered() {{ compgen -G \"$1/0000:*.0/infiniband/mana_?\"; }}
        await registered {0}; await registered {1}
        rdma-fault \"$(basename {1}/0000:*.0)\" reprogram
        await test ! -e {1}
        await registered {1}",
        pci_address(0),
        pci_address(1)
    ))?;
    guest.finish()?;
    let trace = guest.raw_trace()?;
    let probes = [0, 1].map(|device| {
        let lines = trace.iter().filter(|line| line["device"] == device);
        lines.filter(|line| line["name"] == "establish").count()
    });
    ensure!(probes == [2, 2], "there were {probes:?} probes");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::lab("mana::lifecycle::servicing", |lab| {
            [Driver::C, Driver::Rust]
                .into_iter()
                .try_for_each(|driver| servicing(lab, driver))
        })
        .long(),
        case("lifecycle::fifty_load_cycles", |guest| {
            load_cycles(guest, CYCLES)
        })
        .driver(Driver::Rust)
        .alone()
        .long(),
        // It shuts the shared guest down, so it is the last to use it.
        case("lifecycle::reload", |guest| load_cycles(guest, 1)),
    ]
}
