// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MANA's HWC on unusual firmware, and its teardown when the device misbehaves.

use anyhow::{ensure, Result};
use rdma_lab::Driver;

use super::{run_with, Size, Vendor, EFA, FAULTY, MANA};
use crate::harness::{Case, Lab, Session};

fn run(guest: &mut Session, script: &str) -> Result<()> {
    run_with(guest, "teardown.sh", FAULTY, script).map(drop)
}

fn script(name: &str, script: &'static str) -> Case {
    MANA.case(Size::Quick, name, move |guest| run(guest, script))
}

/// The first device's HWC takes several requests at once, and the second's only one. Returns for each
/// the most requests that were in flight, and whether the driver last announced `deep_channel`.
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

/// With `hwc_depth=8`, the driver must overlap requests, but never exceed the device's depth.
fn raised_depth(guest: &mut Session) -> Result<()> {
    run(
        guest,
        "for depth in 0 9; do
            reload_with hwc_depth=$depth
            [ ! -e $pci/driver ]
            logged \"hwc_depth cannot be $depth\"
        done
        reload_with hwc_depth=8
        for n in 0 1; do target $n; configure_netdev; await_ready; done",
    )?;
    let seen = depths(guest)?;
    ensure!(
        matches!(seen[..], [(2..=8, true), (1, false)]),
        "the depths are {seen:?}"
    );
    Ok(())
}

/// The device ignores the command that destroys an MR, and then refuses to `stop`. The unbind must
/// reset the PCI function through its bridge, and then unpin the MR.
fn reset_by_the_bus(lab: &mut Lab, vendor: Vendor, [destroy, stop]: [&str; 2]) -> Result<()> {
    let mut config = lab.config(Driver::Rust, &vendor.devices[..1]);
    config.bridges = true;
    let mut guest = Session::boot(config)?;
    guest.run(&format!(
        ". /src/tools/tests/faults/teardown.sh
        device={}_0; pci=$(realpath /sys/class/infiniband/$device/device); address=${{pci##*/}}
        order drop@{destroy} fail@{stop}
        with_mrs 1 unbind_device
        (($(pending) == 0 && $(pinned_pages) == 0))",
        vendor.name
    ))?;
    let reports = guest.finish()?;
    let resets = &reports[0].resets;
    ensure!(resets.contains(&"pci".into()), "the resets were {resets:?}");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    // The replies take longer than the driver polls, so the threads' requests overlap.
    let slow = [
        "mana,latency-us=2000",
        "mana,latency-us=2000,channel-depth=1",
    ];
    let terse = [
        "mana,short-replies=on,reserved-bits=on,cached-ids=on",
        "mana,echo=off,reserved-bits=on",
    ];
    let long_timeout = ["mana,timeout-ms=8000"];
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
        both(
            "terse_firmware",
            "for n in 0 1; do target $n; run_verbs; done",
        ),
        both("peer_is_told::rdma", "peer_is_told unbind_rdma bind_rdma"),
        both(
            "peer_is_told::pci",
            "peer_is_told unbind_device bind_device",
        )
        .driver(Driver::Rust),
        both("cached_ids", "with_mrs 4 unplug_behind_hyperv; run_verbs").driver(Driver::Rust),
        script("silent_unbind::connected", "unbind_dead_under_connection"),
        script("silent_unbind::pci", "silent_unbind"),
        script("silent_unbind::rdma", "silent_rdma_removal unbind_rdma").long(),
        script("silent_unbind::rmmod", "silent_rdma_removal reload_rdma")
            .long()
            .alone(),
        script("unconfirmed_stop::reset", "unconfirmed_stop").long(),
        script("unconfirmed_stop::probe", "unconfirmed_stop_in_probe").long(),
        script(
            "probe::unreadable_registers",
            "unreadable_registers_in_probe",
        )
        .long(),
        script("suspend::retried_probe", "suspend_in_retried_probe")
            .devices(&long_timeout)
            .alone(),
        script("suspend::restart", "suspend_in_restart")
            .devices(&long_timeout)
            .alone()
            .long(),
    ]
}
