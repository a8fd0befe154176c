// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MANA's management channel on unusual firmware, and its teardown when the device misbehaves.

use anyhow::{ensure, Result};
use rdma_lab::Driver;

use super::{Size, Vendor, EFA, FAULTY, MANA};
use crate::harness::{Case, Lab, Session};

/// Runs `script` with the functions of `teardown.sh`, aimed at the first device.
fn run(guest: &mut Session, script: &str) -> Result<()> {
    let script = format!(". /src/tools/tests/faults/teardown.sh; target {FAULTY}\n{script}");
    guest.run(&script).map(drop)
}

fn script(name: &str, script: &'static str) -> Case {
    MANA.case(Size::Quick, name, move |guest| run(guest, script))
}

/// The first device's channel is deep, and the second's is not. Returns the most requests that each
/// has had in flight, and whether the driver last claimed a deep channel on it.
fn depths(guest: &mut Session) -> Result<Vec<(u64, bool)>> {
    run(
        guest,
        "for device in mana_0 mana_1; do rdma-check faults-threads --device $device 1; done",
    )?;
    let (reports, trace) = (guest.finish()?, guest.raw_trace()?);
    let claim = |device: usize| {
        let mut lines = trace.iter().rev().filter(|line| line["device"] == device);
        let line = lines.find(|line| line["name"] == "verify_version");
        line.is_some_and(|line| line["request"]["caps"]["deep_channel"] == true)
    };
    let most = reports
        .iter()
        .map(|it| it.counters["max_commands_in_flight"]);
    Ok(most.zip([0, 1].map(claim)).collect())
}

fn default_depth(guest: &mut Session) -> Result<()> {
    let seen = depths(guest)?;
    ensure!(seen == [(1, false); 2], "the depths are {seen:?}");
    Ok(())
}

/// The driver must fill a deep channel, and never overfill a shallow one.
fn raised_depth(guest: &mut Session) -> Result<()> {
    run(
        guest,
        "for depth in 0 9; do
            if reload_with hwc_depth=$depth; then false; fi
            await_message \"hwc_depth cannot be $depth\"
        done
        reload_with hwc_depth=8
        for n in 0 1; do target $n; raise; await_ready; done",
    )?;
    let seen = depths(guest)?;
    ensure!(
        matches!(seen[..], [(2..=8, true), (1, false)]),
        "the depths are {seen:?}"
    );
    Ok(())
}

/// The device ignores a request to destroy a region, and then refuses to `stop`. Its bridge can
/// reset it, after which the unbind must free the region.
fn reset_by_the_bus(lab: &mut Lab, vendor: Vendor, [destroy, stop]: [&str; 2]) -> Result<()> {
    let mut config = lab.config(Driver::Rust, &vendor.devices[..1]);
    config.bridges = true;
    let mut guest = Session::boot(config)?;
    guest.run(&format!(
        ". /src/tools/tests/faults/teardown.sh
        device={}_0; pci=$(realpath /sys/class/infiniband/$device/device); address=${{pci##*/}}
        order drop@{destroy} fail@{stop}
        holding 1 unbind_device
        (($(pending) == 0 && $(pinned) == 0))",
        vendor.name
    ))?;
    let reports = guest.finish()?;
    let resets = &reports[0].resets;
    ensure!(resets.contains(&"pci".into()), "the resets were {resets:?}");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    // Replies that take longer than a driver polls make the threads meet in the channel.
    let slow = [
        "mana,latency-us=2000",
        "mana,latency-us=2000,channel-depth=1",
    ];
    let terse = [
        "mana,short-replies=on,reserved-bits=on,cached-ids=on",
        "mana,echo=off,reserved-bits=on",
    ];
    let patient = ["mana,timeout-ms=8000"];
    let both = |name: &str, script: &'static str| {
        Case::guest(format!("faults::mana::{name}"), move |guest| {
            run(guest, script)
        })
        .devices(&terse)
    };
    vec![
        Case::lab("faults::efa::reset_by_the_bus", |lab| {
            reset_by_the_bus(lab, EFA, ["dereg_mr", "reset"])
        })
        .long(),
        Case::lab("faults::mana::reset_by_the_bus", |lab| {
            reset_by_the_bus(lab, MANA, ["destroy_mr", "teardown"])
        })
        .long(),
        MANA.case(Size::Quick, "channel_depth::default", default_depth)
            .devices(&slow),
        MANA.case(Size::Quick, "channel_depth::raised", raised_depth)
            .devices(&slow),
        both("terse_firmware", "for n in 0 1; do target $n; work; done"),
        both("peer_is_told::rdma", "peer_is_told unbind_rdma bind_rdma"),
        both(
            "peer_is_told::pci",
            "peer_is_told unbind_device bind_device",
        )
        .driver(Driver::Rust),
        both("cached_ids", "holding 4 unplug_behind_hyperv; work").driver(Driver::Rust),
        script("silent_unbind::connected", "unbind_dead_under_connection"),
        script("silent_unbind::pci", "silent_unbind"),
        script("silent_unbind::rdma", "silent_rdma_removal unbind_rdma").long(),
        script("silent_unbind::rmmod", "silent_rdma_removal reload_rdma")
            .long()
            .alone(),
        script("unconfirmed_stop::reset", "unconfirmed_stop").long(),
        script("unconfirmed_stop::probe", "unconfirmed_stop_in_probe").long(),
        script("probe::unreadable_registers", "unreadable_registers_in_probe").long(),
        script("suspend::retried_probe", "suspend_in_retried_probe")
            .devices(&patient)
            .alone(),
        script("suspend::restart", "suspend_in_restart")
            .devices(&patient)
            .alone()
            .long(),
    ]
}
