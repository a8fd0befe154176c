// SPDX-License-Identifier: GPL-2.0 OR MIT

//! EFA's recovery, which never resets a device under a program, and adapters that are slow or
//! lossy where the default model is not.

use anyhow::{ensure, Result};
use rdma_lab::Driver;

use super::{run_with, Size, EFA, FAULTY};
use crate::harness::{Case, Session};

/// Devices with quirks that the C driver tolerates.
const QUIRKY: [&str; 3] = [
    "efa,reset-ms=800,lost-reads=3",
    "efa,mute-in-reset=on",
    "efa,masked-interrupts=lose",
];

fn run(guest: &mut Session, device: usize, script: &str) -> Result<()> {
    run_with(guest, "efa.sh", device, script).map(drop)
}

fn script(name: &str, script: &'static str) -> Case {
    EFA.case(Size::Quick, name, move |guest| run(guest, FAULTY, script))
}

fn awkward(name: &str, body: fn(&mut Session) -> Result<()>) -> Case {
    Case::guest(format!("efa::awkward::{name}"), body).devices(&QUIRKY)
}

fn masked_only_in_the_probe(guest: &mut Session) -> Result<()> {
    run(guest, 2, "run_verbs")?;
    let mut trace = guest.raw_trace()?;
    trace.retain(|event| event["device"] == 2 && event["name"] == "interrupt_mask");
    let stores = Vec::from_iter(trace.iter().map(|event| &event["value"]));
    ensure!(stores == [1, 0], "the mask was set to {stores:?}");
    Ok(())
}

fn relaxed_ordering(guest: &mut Session) -> Result<()> {
    guest.run("rdma-check efa-relaxed-ordering --device efa_0")?;
    let mut trace = guest.raw_trace()?;
    trace.retain(|event| event["device"] == 0 && event["name"] == "reg_mr");
    let last = trace.iter().rev().take(2);
    let bits = Vec::from_iter(last.map(|event| &event["request"]["flags"]["relaxed_ordering"]));
    ensure!(bits == [true, false], "the last two regions had {bits:?}");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        script("recovery::fatal_event", "fatal_event"),
        script("recovery::lost_reply", "lost_reply"),
        script("recovery::late_replies", "late_replies efa-late-replies"),
        script(
            "recovery::late_memory",
            "late_replies faults-late-memory 4000",
        )
        .long(),
        script("recovery::bystander", "bystander").long(),
        script("recovery::silence", "idle_silence").long(),
        script("recovery::stall", "stall").long(),
        script("recovery::no_answer", "no_answer").long(),
        script("recovery::device_vanishes", "device_vanishes").long(),
        script("recovery::failed_restart", "refused_restart").long(),
        script("recovery::new_address", "new_address").long(),
        script("recovery::identity", "identity").alone(),
        script(
            "silent_unbind",
            "silent_unbind any; silent_unbind dealloc_pd",
        ),
        script(
            "refused_destroys",
            "rdma-check faults-refused-destroys --device $device
             rdma-check efa-refused-cq --device $device",
        ),
        Case::guest("efa::rmmod_in_use", |guest| run(guest, 0, "rmmod_in_use")),
        Case::guest("efa::mr::relaxed_ordering", relaxed_ordering).driver(Driver::Rust),
        awkward("slow_reset_with_lost_reads", |guest| {
            run(guest, 0, "run_verbs; rebind_device; run_verbs")
        }),
        awkward("mute_in_reset", |guest| run(guest, 1, "run_verbs")),
        awkward("masked_only_in_the_probe", masked_only_in_the_probe),
        awkward("open_during_reset", |guest| {
            run(guest, 0, "open_during_reset")
        })
        .driver(Driver::Rust),
    ]
}
