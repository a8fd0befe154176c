// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Rust drivers on devices that fail, with a short and a long form of each test.

use anyhow::{ensure, Result};
use rdma_lab::{pci_address, Driver, Kernel};

use crate::harness::{Case, Session};

/// The first is given faults. The second is not, so no object may be left in it.
const DEVICES: [&str; 2] = ["efa,admin-timeout-ms=1500,keep-alive-ms=300", "efa"];
const FAULTY: usize = 0;
const SOUND: usize = 1;

/// How much of a test to run.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Quick,
    Stress,
}

impl Size {
    /// The debug kernel takes a tenth of a long count.
    fn count(self, guest: &Session, quick: usize, stress: usize) -> usize {
        match (self, guest.kernel()) {
            (Self::Quick, _) => quick,
            (Self::Stress, Kernel::Debug) => stress / 10,
            (Self::Stress, Kernel::Release) => stress,
        }
    }
}

/// Runs `script` with the functions of `faults.sh`, aimed at a device.
fn run(guest: &mut Session, device: usize, script: &str) -> Result<String> {
    let address = pci_address(device);
    guest.run(&format!(
        ". /src/tools/tests/faults.sh
        target {address} efa_{device} efa_rs each-verb
        {script}"
    ))
}

/// A sweep takes a script for each place that it starts at, to keep within a script's time.
fn sweep(guest: &mut Session, size: Size, path: &str, action: &str) -> Result<()> {
    let (least, stride) = match path {
        "probe" => (12, 7),
        _ => (60, 23),
    };
    let starts = if size == Size::Quick { 1 } else { stride };
    let mut tried = 0;
    for first in 1..=starts {
        let script = format!("sweep_{path} {action} {first} {stride}");
        tried += run(guest, FAULTY, &script)?.trim().parse::<usize>()?;
    }
    ensure!(
        tried * stride >= least * starts,
        "only {tried} commands were tried"
    );
    Ok(())
}

/// Runs `function SEED COUNT` in batches, until the counts add up to `total`.
fn in_batches(
    guest: &mut Session,
    device: usize,
    function: &str,
    [total, batch]: [usize; 2],
) -> Result<()> {
    for done in (0..total).step_by(batch) {
        let count = batch.min(total - done);
        run(guest, device, &format!("{function} {done} {count}"))?;
    }
    Ok(())
}

fn recovery_off(guest: &mut Session) -> Result<()> {
    let script = "rmmod efa_rs; modprobe efa_rs recover=0
        before=$(generation)
        order drop; if work; then false; fi
        until dmesg | grep 'recovery is off: a command has timed out'; do sleep 0.1; done
        sleep 1.5; [ $(generation) = $before ]
        rmmod efa_rs; modprobe efa_rs; work";
    run(guest, FAULTY, script).map(drop)
}

fn case(name: String, body: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static) -> Case {
    Case::guest(name, body)
        .devices(&DEVICES)
        .driver(Driver::Rust)
}

fn sized_cases(size: Size, prefix: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    for (path, action) in [
        ("probe", "fail"),
        ("probe", "drop"),
        ("verbs", "fail"),
        ("verbs", "drop"),
        ("verbs", "repeat"),
        ("verbs", "no-interrupt"),
        ("verbs", "delay-300"),
    ] {
        let name = format!("{prefix}::efa::{path}::{}", action.replace('-', "_"));
        cases.push(case(name, move |guest| sweep(guest, size, path, action)));
    }
    for (name, device, function, quick, stress, batch) in [
        ("untrue_replies", FAULTY, "corrupt", 30, 10_000, 100),
        ("unbind_in_use", SOUND, "unbind_in_use", 2, 200, 20),
        ("killed_at_random", SOUND, "kill_at_random", 5, 200, 20),
    ] {
        cases.push(case(format!("{prefix}::efa::{name}"), move |guest| {
            let total = size.count(guest, quick, stress);
            in_batches(guest, device, function, [total, batch])
        }));
    }
    cases
}

pub fn cases() -> Vec<Case> {
    let mut cases = sized_cases(Size::Quick, "faults");
    for (name, steps) in [
        ("fatal_event", "fatal"),
        ("lost_reply", "drop command"),
        ("keep_alives_stop", "silence"),
        ("device_vanishes", "vanish gone return"),
    ] {
        cases.push(case(
            format!("faults::efa::recovery::{name}"),
            move |guest| {
                // The watchdog starts with the first keep-alive.
                let script = format!(
                    "until grep -qvx 0 /sys/class/infiniband/$device/hw_counters/keep_alive_rcvd
                do sleep 0.05; done
                survive {steps}"
                );
                run(guest, FAULTY, &script).map(drop)
            },
        ));
    }
    cases.push(case(
        "faults::efa::recovery::turned_off".into(),
        recovery_off,
    ));
    cases.push(case("faults::efa::allocations".into(), |guest| {
        let script = "allow_allocations_to_fail; rdma-check faults-allocations --device $device";
        run(guest, SOUND, script).map(drop)
    }));
    let long = sized_cases(Size::Stress, "stress").into_iter();
    cases.extend(long.map(Case::debug_slice));
    cases
}
