// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unbinding, unloading and shutting down.

use anyhow::{ensure, Context, Result};
use rdma_lab::{pci_address, Driver};

use crate::harness::{Case, Session};

const CYCLES: usize = 50;

/// Starts a process, `$!`, that holds every kind of object on `efa_0` and keeps
/// the admin queue busy. The process outlives the script.
const HOLD: &str = "cd $(mktemp -d); mkfifo input
    setsid rdma-check hold --device efa_0 <>input >output 2>errors &
    until [ -s output ]; do kill -0 $! || { cat errors; exit 1; }; sleep 0.1; done";

/// The EFA driver's folder in sysfs.
pub const DRIVER_FOLDER: &str = "/sys/bus/pci/drivers/efa";

fn unbind_and_rebind(guest: &mut Session) -> Result<()> {
    let (folder, address) = (DRIVER_FOLDER, pci_address(0));
    let left = guest.run(&format!(
        "grep -q {address} /proc/interrupts
        echo {address} >{folder}/unbind
        ls /sys/class/infiniband /sys/class/infiniband_verbs/uverbs*/device/infiniband
        grep -c {address} /proc/interrupts || true
        rdma-check traffic --device efa_1 >/dev/null"
    ))?;
    ensure!(
        !left.contains("efa_0") && left.ends_with("\n0\n"),
        "after unbinding:\n{left}"
    );
    guest.run(&format!(
        "echo {address} >{folder}/bind; rdma-check traffic --device efa_0 --peer efa_1"
    ))?;
    Ok(())
}

/// Unloads the driver, loads it and moves traffic, `count` times.
fn cycle(guest: &mut Session, count: usize) -> Result<()> {
    for round in 1..=count {
        guest
            .run(
                "rmmod efa
                [ ! -e /sys/class/infiniband/efa_0 ]
                modprobe efa
                rdma-check traffic --device efa_0 --peer efa_1",
            )
            .with_context(|| format!("in round {round}"))?;
    }
    Ok(())
}

fn load_cycles(guest: &mut Session) -> Result<()> {
    cycle(guest, CYCLES)?;
    guest.run("rmmod efa")?;
    for device in guest.finish()? {
        // The driver resets the device once in probe and once in remove.
        let resets = device
            .resets
            .iter()
            .filter(|&reason| reason == "normal")
            .count();
        ensure!(
            resets == 2 * (1 + CYCLES),
            "the resets were {:?}",
            device.resets
        );
    }
    Ok(())
}

fn reboot_in_use(guest: &mut Session) -> Result<()> {
    // The C driver goes on submitting commands after its shutdown has reset the
    // device, which is a violation. So stop the process first.
    let pause = match guest.driver() {
        Driver::C => {
            "kill -STOP $!; while grep -q '^State:.[^T]' /proc/$!/task/*/status; do sleep 0.1; done"
        }
        Driver::Rust => "",
    };
    guest.run(&format!("{HOLD}\n{pause}"))?;
    let devices = guest.shutdown()?;
    ensure!(
        devices[0].abandoned["qp"] > 0,
        "the device was not in use: {:?}",
        devices[0]
    );
    let trace = guest.trace()?;
    for index in 0..devices.len() {
        let events = trace.iter().filter(|event| event["device"] == index);
        let after: Vec<_> = events
            .skip_while(|event| event["reason"] != "shutdown")
            .collect();
        ensure!(
            !after.is_empty(),
            "device {index} was not reset for the shutdown"
        );
        let late = after.iter().find(|event| event["event"] == "command");
        ensure!(
            late.is_none(),
            "device {index} got a command after the shutdown: {late:?}"
        );
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::guest("lifecycle::unbind_and_rebind", unbind_and_rebind),
        Case::guest("lifecycle::reload", |guest| cycle(guest, 2)),
        Case::guest("lifecycle::fifty_load_cycles", load_cycles)
            .alone()
            .long(),
        Case::guest("lifecycle::reboot_in_use", reboot_in_use).alone(),
    ]
}
