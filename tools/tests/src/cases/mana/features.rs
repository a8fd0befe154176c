// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet driver's features. `ethernet.sh` has the checks that need only the guest.

use anyhow::{ensure, Result};
use rdma_lab::Driver;
use serde_json::{json, Value};

use super::traces::apply_moderation_floor;
use super::{case, FAR};
use crate::cases::traces::compare;
use crate::harness::{Case, Lab, Session};

/// Devices with faults or non-default options. The second is the healthy peer.
const VARIANTS: [&str; 9] = [
    "mana,rdma=off,tx-error=10,throttle=3,moderation=off,coalesce-8=off",
    "mana",
    "mana,link-down=query_phy_stats:1,link-up=query_phy_stats:2,\
        rdma-suspend=set_bandwidth:1,rdma-resume=set_bandwidth:2",
    "mana,rdma=off,stall=query_phy_stats:1",
    "mana,rdma=off,reset=query_phy_stats:1",
    "mana,rdma=off,id=pf",
    "mana,rdma=off,id=pf2",
    "mana,rdma=off,id=pf,bare-metal=on",
    "mana,rdma=off,stall=query_phy_stats:1",
];

/// Devices whose limits are not the defaults.
const LIMITED: [&str; 4] = [
    "mana,queues=3,max-mtu=16000",
    "mana,max-mtu=16000",
    "mana,vectors=2",
    "mana,queues=1,max-mtu=1500",
];

/// The requests that the settings of a port lead to.
const SETTING_COMMANDS: &str = "configure_tx configure_rx create_queue create_wq set_bandwidth \
    register_port deregister_port register_filter deregister_filter";

/// Runs `script` with the functions of `file` in `tools/tests/mana`. Returns the part of the trace
/// that was written meanwhile.
pub(super) fn run_with(guest: &mut Session, file: &str, script: &str) -> Result<Vec<Value>> {
    let start = guest.raw_trace()?.len();
    FAR.run(guest, &format!(". /src/tools/tests/mana/{file}\n{script}"))?;
    Ok(guest.raw_trace()?.split_off(start))
}

fn run(guest: &mut Session, script: &str) -> Result<Vec<Value>> {
    run_with(guest, "ethernet.sh", script)
}

/// A case that runs the shell function of this name.
fn check(name: &'static str) -> Case {
    case(&format!("ethernet::{name}"), move |guest| {
        run(guest, name).map(drop)
    })
}

fn of_device(trace: &[Value], device: usize) -> impl Iterator<Item = &Value> {
    trace.iter().filter(move |event| event["device"] == device)
}

pub(super) fn count(trace: &[Value], device: usize, command: &str) -> usize {
    of_device(trace, device)
        .filter(|event| event["name"] == command)
        .count()
}

fn moderation(guest: &mut Session) -> Result<()> {
    const TRAFFIC: &str = "ping -q -f -c 600 192.0.2.2; tcp_copy \"$FAR\" '' 192.0.2.1";
    let doorbells = |trace: Vec<Value>| -> Vec<_> {
        let events = of_device(&trace, 0).filter(|event| event["event"] == "moderation");
        events
            .map(|event| json!([event["microseconds"], event["completions"]]))
            .collect()
    };
    run(guest, "ethtool -C eth0 adaptive-rx off adaptive-tx off")?;
    let script =
        format!("ethtool -C eth0 rx-usecs 900 rx-frames 20 tx-usecs 50 tx-frames 7; {TRAFFIC}");
    let fixed = doorbells(run(guest, &script)?);
    let times = |pair: Value| fixed.iter().filter(|&found| *found == pair).count();
    ensure!(
        (fixed.len(), times(json!([900, 20])), times(json!([50, 7]))) == (4, 2, 2),
        "two channels were set to {fixed:?}"
    );
    let script = format!(
        "ethtool -C eth0 rx-usecs 1 rx-frames 1 tx-usecs 1 tx-frames 1
        ethtool -C eth0 adaptive-rx on adaptive-tx on; {TRAFFIC}"
    );
    let adapted = doorbells(run(guest, &script)?);
    ensure!(
        adapted.iter().any(|pair| pair[0] != 1),
        "nothing adapted: {adapted:?}"
    );
    Ok(())
}

fn shaper(guest: &mut Session) -> Result<()> {
    let trace = run(guest, "shaper")?;
    let limits: Vec<_> = of_device(&trace, 0)
        .filter(|event| event["name"] == "set_bandwidth")
        .map(|event| &event["request"]["mbps"])
        .collect();
    ensure!(
        limits == [300, 300_000, 0],
        "the device was asked for {limits:?}"
    );
    Ok(())
}

/// The driver must poll the device's counters although no program reads them.
fn periodic_statistics(guest: &mut Session) -> Result<()> {
    let trace = run(guest, "sleep 3")?;
    ensure!(
        count(&trace, 0, "query_stats") > 0,
        "the driver did not ask"
    );
    Ok(())
}

fn suspend_and_resume(guest: &mut Session) -> Result<()> {
    let trace = run(guest, "suspend_and_resume")?;
    for command in ["destroy", "establish", "create_adapter"] {
        ensure!(
            count(&trace, 0, command) == 1,
            "there was not one {command}"
        );
    }
    Ok(())
}

fn watchdog_and_reset(guest: &mut Session) -> Result<()> {
    let trace = run(guest, "watchdog_and_reset")?;
    // The script's own settings restart each stalled port twice.
    let restarts = [3, 8].map(|device| count(&trace, device, "configure_tx"));
    let resets = count(&trace, 4, "establish");
    // The C driver waits for the stalled packets, during which the watchdog can fire again.
    let again = guest.driver() == Driver::C && restarts[0] == 4;
    ensure!(
        (restarts, resets) == ([3 + usize::from(again), 2], 1),
        "there were {restarts:?} restarts and {resets} resets"
    );
    Ok(())
}

/// One device asks for a reset during its probe, and the other while it has an RDMA device. The
/// C driver waits 30 s for each of many requests in the first case, and warns in the second.
fn resets_with_rdma(guest: &mut Session) -> Result<()> {
    guest.run(
        "ethtool -S eth0 >/dev/null
        await test ! -e /sys/bus/pci/devices/0000:00:09.0/infiniband
        await test -e /sys/class/infiniband/mana_0 -a -e /sys/class/infiniband/mana_1",
    )?;
    let (devices, trace) = (guest.finish()?, guest.raw_trace()?);
    for (index, adapters) in [(0, 1), (1, 2)] {
        let found = (
            &devices[index].resets,
            count(&trace, index, "create_adapter"),
        );
        ensure!(
            found.0 == &["event"] && found.1 == adapters,
            "device {index} had {found:?}"
        );
    }
    Ok(())
}

fn record(lab: &mut Lab, driver: Driver) -> Result<Vec<Value>> {
    let devices = [
        "mana,rdma=off,ports=2,table-size=128",
        "mana,rdma=off,id=pf,moderation=off",
    ];
    let mut guest = lab.boot(driver, &devices)?;
    let shown = guest.run(". /src/tools/tests/mana/surface.sh")?;
    for expected in [
        "rx_1_coalesced_cqe_8",
        "full-page-rx: on",
        "/queues/tx-1/",
        "vport1/EQs/eq1/irq",
        "mana_msi2@",
    ] {
        ensure!(
            shown.contains(expected),
            "there is no {expected} in:\n{shown}"
        );
    }
    guest.finish()?;
    let mut trace = guest.trace()?;
    apply_moderation_floor(driver, &mut trace);
    trace.retain(|event| {
        SETTING_COMMANDS
            .split(' ')
            .any(|name| event["name"] == name)
    });
    for command in SETTING_COMMANDS.split(' ') {
        ensure!(
            trace.iter().any(|event| event["name"] == command),
            "there is no {command}"
        );
    }
    Ok(shown.lines().map(Value::from).chain(trace).collect())
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        check("segmentation"),
        check("vlan"),
        check("rss"),
        check("receive_buffers"),
        check("coalesced_completions"),
        check("xdp"),
        check("debugfs"),
        check("scattered_rings"),
        case("ethernet::moderation", moderation),
        case("ethernet::shaper", shaper),
        case("ethernet::periodic_statistics", periodic_statistics),
        case("ethernet::suspend_and_resume", suspend_and_resume),
        case("ethernet::resets_with_rdma", resets_with_rdma)
            .devices(&["mana,reset=query_port:1", "mana,reset=query_phy_stats:1"])
            .driver(Driver::Rust),
        Case::lab("mana::ethernet::drivers_show_the_same", |lab| {
            compare(lab, record)
        }),
    ];
    let variants = [
        case("scenario::failed_sends", |guest| {
            run(guest, "failed_sends").map(drop)
        }),
        check("throttled_events"),
        check("missing_capabilities"),
        check("link_events"),
        check("rdma_servicing"),
        case("ethernet::watchdog_and_reset", watchdog_and_reset).long(),
        check("physical_functions"),
    ];
    cases.extend(variants.map(|case| case.devices(&VARIANTS)));
    let limits = ["queue_limits", "mtu_limits"];
    cases.extend(limits.map(|name| check(name).devices(&LIMITED).cpus("4")));
    cases
}
