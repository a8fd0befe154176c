// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Rust drivers on devices that fail, with a short and a long form of most tests.

mod efa;
mod outcomes;
mod teardown;

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;

use anyhow::{ensure, Result};
use rdma_lab::{Driver, Kernel};

use self::Team::{Allocations, Probes, Races, Verbs};
use super::host::output_of;
use crate::harness::{Case, Session};

/// A kind of device.
#[derive(Clone, Copy)]
pub struct Vendor {
    name: &'static str,
    /// The first is given faults. The second is not, so no object may be left in it.
    pub devices: [&'static str; 2],
    /// The fewest commands in a probe, and in a run through every verb.
    commands: [usize; 2],
}

const FUZZER_RUNS: &str = "30000";

/// For the long forms that bind a device hundreds of times. Each bind of a MANA would otherwise
/// allocate and map 512 like buffers for the core, and each unbind waits for many grace periods.
const QUICK_BINDS: &str = "ib_core.recv_queue_size=64 rcupdate.rcu_expedited=1";

const FAULTY: usize = 0;
const SOUND: usize = 1;

pub const EFA: Vendor = Vendor {
    name: "efa",
    devices: [
        "efa,admin-timeout-ms=1500,keep-alive-ms=300",
        "efa,max-qp=64,max-cq=64,max-mr=64,max-pd=64,max-ah=32,max-event-counters=32",
    ],
    commands: [12, 60],
};

pub const MANA: Vendor = Vendor {
    name: "mana",
    devices: [
        "mana,timeout-ms=1500",
        "mana,max-qp=64,max-cq=64,max-mr=64,max-pd=64,max-doorbells=64",
    ],
    commands: [40, 150],
};

/// The long forms that share a boot of the debug kernel. With its search for leaks, that takes a
/// minute.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Team {
    Allocations,
    Probes,
    Verbs,
    /// Those that want the two processors to race.
    Races,
}

/// How much of a test to run.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Quick,
    Stress,
}

impl Size {
    /// Says where a case of this size runs.
    fn place(self, case: Case, team: Team) -> Case {
        if self == Self::Quick {
            return case;
        }
        let case = case.alone().debug_slice().team(format!("{team:?}"));
        match team {
            Races => case,
            _ => case.sequential().kernel_arguments(QUICK_BINDS),
        }
    }

    /// The debug kernel takes a tenth of a long count, and the release kernel the rest.
    fn rounds(self, guest: &Session, quick: usize, stress: usize) -> Range<usize> {
        match (self, guest.kernel()) {
            (Self::Quick, _) => 0..quick,
            (Self::Stress, Kernel::Debug) => 0..stress / 10,
            (Self::Stress, Kernel::Release) => stress / 10..stress,
        }
    }

    /// Runs `function FIRST STRIDE` from each place that it can start at, or else from one. Each
    /// script prints how many steps it has tried, of which there are `least` in all.
    fn sweep(self, guest: &mut Session, function: &str, least: usize, stride: usize) -> Result<()> {
        let starts = if self == Self::Quick { 1 } else { stride };
        let mut tried = 0;
        for first in 1..=starts {
            let output = run(guest, FAULTY, &format!("{function} {first} {stride}"))?;
            tried += output.trim().parse::<usize>()?;
        }
        ensure!(
            tried * stride >= least * starts,
            "only {tried} steps were tried"
        );
        Ok(())
    }
}

/// Runs `script` with the functions of `cases.sh`, aimed at a device.
pub fn run(guest: &mut Session, device: usize, script: &str) -> Result<String> {
    guest.run(&format!(
        ". /src/tools/tests/faults/cases.sh; target {device}\n{script}"
    ))
}

/// The first request for a PD times out. The second must get its own PD, and not the first's, which
/// the driver destroys by itself.
fn late_reply(guest: &mut Session) -> Result<()> {
    let start = guest.raw_trace()?.len();
    run(
        guest,
        FAULTY,
        "order delay-1@destroy_pd:2
        rdma-check faults-late-reply --device $device
        until [ $(pending) -eq 0 ]; do sleep 0.1; done",
    )?;
    let trace = guest.raw_trace()?;
    let pds = |name: &str, part: &str| {
        let commands = trace[start..].iter().filter(|line| line["name"] == name);
        BTreeSet::from_iter(commands.map(|line| line[part]["pd"].to_string()))
    };
    let (made, destroyed) = (pds("create_pd", "response"), pds("destroy_pd", "request"));
    ensure!(
        made.len() == 2 && made == destroyed,
        "the PDs {made:?} were made, and {destroyed:?} destroyed"
    );
    Ok(())
}

impl Vendor {
    fn case(
        self,
        size: Size,
        name: &str,
        body: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static,
    ) -> Case {
        let prefix = if size == Size::Quick {
            "faults"
        } else {
            "stress"
        };
        let case = Case::guest(format!("{prefix}::{}::{name}", self.name), body);
        case.devices(&self.devices).driver(Driver::Rust).iommu()
    }

    fn script(self, name: &str, device: usize, script: &'static str) -> Case {
        self.case(Size::Quick, name, move |guest| {
            run(guest, device, script).map(drop)
        })
    }

    fn sweeps(self, size: Size) -> Vec<Case> {
        let [probe, verbs] = self.commands;
        // The strides are those of the short and the long form. The latter keeps each script well
        // within its time on the debug kernel.
        let sweep = |name, team, function: &'static str, least, strides: [usize; 2]| {
            let case = self.case(size, name, move |guest| {
                size.sweep(guest, function, least, strides[size as usize])
            });
            match size {
                Size::Quick => case,
                Size::Stress => size.place(case, team).kernel(Kernel::Debug),
            }
        };
        let half = probe / 2 + 1;
        let mut cases = vec![
            sweep("probe::fail", Probes, "sweep probe-fail", probe, [half, 2]),
            sweep(
                "probe::allocations",
                Allocations,
                "starve_probe",
                200,
                [41, 8],
            ),
            sweep("verbs::fail", Verbs, "sweep fail", verbs, [13, 3]),
            sweep("verbs::drop", Verbs, "sweep drop", verbs, [41, 3]),
        ];
        if size == Size::Stress {
            cases.push(sweep(
                "probe::drop",
                Probes,
                "sweep probe-drop",
                probe,
                [2, 2],
            ));
        }
        cases
    }

    /// Faults that do no harm, and so can befall all commands of one run.
    fn nuisances(self) -> [Case; 3] {
        [
            ("repeat", "repeat"),
            // A driver that is still polling needs no interrupt.
            ("no_interrupt", "no-interrupt delay-5"),
            ("delay_300", "delay-300"),
        ]
        .map(|(name, actions)| {
            let case = self.case(Size::Stress, &format!("verbs::{name}"), move |guest| {
                let commands = run(guest, FAULTY, &format!("bear {actions}"))?;
                let commands: usize = commands.trim().parse()?;
                ensure!(commands >= self.commands[1], "only {commands} were harmed");
                Ok(())
            });
            case.alone().kernel(Kernel::Release)
        })
    }

    /// The cases that run `function FIRST COUNT` in batches, to keep within a script's time.
    fn repetitions(self, size: Size) -> Vec<Case> {
        let repeat = |name, team, device, function: &str, [quick, stress, batch]: [usize; 3]| {
            let function = function.to_owned();
            let case = self.case(size, name, move |guest| {
                let rounds = size.rounds(guest, quick, stress);
                for first in rounds.clone().step_by(batch) {
                    let count = batch.min(rounds.end - first);
                    run(guest, device, &format!("{function} {first} {count}"))?;
                }
                Ok(())
            });
            size.place(case, team)
        };
        let race =
            |name, device, function: &str, counts| repeat(name, Races, device, function, counts);
        let check =
            |name| format!("check() {{ rdma-check faults-{name} --device $device $2; }}; check");
        let mut cases = vec![
            repeat(
                "untrue_replies",
                Probes,
                FAULTY,
                "corrupt",
                [100, 10_000, 1000],
            ),
            race(
                "malformed_requests",
                SOUND,
                "malform",
                [1000, 100_000, 5000],
            ),
            race("removal_in_use", FAULTY, "remove_in_use", [2, 200, 20]),
            race("killed_at_random", SOUND, "kill_at_random", [5, 200, 20]),
            race("threads", SOUND, &check("threads"), [1, 20, 5]),
            race("lossy_network", FAULTY, &check("lossy"), [20, 500, 100]),
            race("armed_cqs", SOUND, &check("armed"), [8, 200, 40]),
        ];
        if self.name == MANA.name {
            let name = "unbind_amid_events";
            cases.push(race(name, FAULTY, name, [1, 20, 10]));
        }
        cases
    }

    fn cases(self) -> Vec<Case> {
        let mut cases = vec![self
            .script("recovery::turned_off", FAULTY, "recovery_off")
            .long()
            .alone()];
        for size in [Size::Quick, Size::Stress] {
            cases.extend(self.sweeps(size));
            cases.extend(self.repetitions(size));
        }
        cases.extend(self.nuisances());
        cases
    }
}

pub fn cases() -> Result<Vec<Case>> {
    let own = vec![
        MANA.script("recovery::fatal_event", FAULTY, "survive fatal"),
        MANA.script("recovery::silence", FAULTY, "survive silence")
            .long(),
        MANA.script(
            "recovery::device_vanishes",
            FAULTY,
            "survive vanish gone return",
        )
        .long(),
        EFA.script("late_removal", FAULTY, "remove_late")
            .long()
            .alone(),
        MANA.script(
            "recovery::failed_restart",
            FAULTY,
            "unbind_after_failed_restart",
        )
        .long(),
        MANA.script("one_lost_heartbeat", FAULTY, "one_lost_heartbeat")
            .long(),
        MANA.case(Size::Quick, "late_reply", late_reply),
        MANA.script("missing_handle", FAULTY, "missing_handle"),
        MANA.script("debugfs_outlives_module", FAULTY, "debugfs_outlives_module")
            .alone(),
    ];
    let fuzz = [EFA, MANA].map(|Vendor { name, .. }| {
        Case::host(format!("stress::fuzz::{name}"), move || {
            output_of(Command::new("scripts/lib/fuzz.sh").args([name, FUZZER_RUNS])).map(drop)
        })
    });
    Ok([
        fuzz.into(),
        teardown::cases(),
        EFA.cases(),
        efa::cases(),
        MANA.cases(),
        own,
        outcomes::cases()?,
    ]
    .concat())
}
