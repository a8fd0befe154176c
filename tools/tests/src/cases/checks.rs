// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tests that the checks of `rdma-check` declare in their own tables.

use std::process::Command;

use anyhow::{bail, Context, Result};
use clap::Parser;
use rdma_lab::{paths, Driver};

use super::host::output_of;
use super::{counters, efa, faults, mana};
use crate::harness::{Case, Session};

/// A line of `rdma-check --list`, up to its script. Documentation/testing.rst has the options.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct Declaration {
    check: String,
    test: String,
    #[arg(long)]
    on: Option<String>,
    #[arg(long)]
    device: Option<String>,
    #[arg(long)]
    peer: Option<String>,
    #[arg(long)]
    driver: Option<Driver>,
    #[arg(long)]
    long: bool,
    #[arg(long)]
    alone: bool,
}

/// Runs a script, with a subject's set-up and assertions around it. The number is that of the
/// device under test, as in `efa_1`.
type Runner = fn(&mut Session, usize, &str) -> Result<()>;

/// Returns the device lists of the guests that a test may share, and the runner of its subject.
fn subject(test: &Declaration) -> Result<(Vec<&'static [&'static str]>, Runner)> {
    let run: Runner = |guest, _, script| guest.run(script).map(drop);
    let run_far: Runner = |guest, _, script| mana::FAR.run(guest, script).map(drop);
    let run_raw: Runner = |guest, _, script| mana::raw::with_free_port(guest, script).map(drop);
    let run_faults: Runner = |guest, number, script| faults::run(guest, number, script).map(drop);
    let far = test.peer.as_deref() == Some("mana_1");
    Ok(match test.test.split("::").collect::<Vec<_>>()[..] {
        ["efa", ..] => (
            vec![&["efa"; 2], &efa::Variant::DEVICES],
            efa::verbs::run_without_leaks,
        ),
        ["mana", "raw", ..] => (vec![&mana::DEVICES], run_raw),
        ["mana", ..] => (vec![&mana::DEVICES], if far { run_far } else { run }),
        ["counters", ..] => (vec![&counters::DEVICES], run),
        ["faults", "efa", ..] => (vec![&faults::EFA.devices], run_faults),
        ["faults", "mana", ..] => (vec![&faults::MANA.devices], run_faults),
        _ => bail!("the test's name begins with no known subject"),
    })
}

fn case(line: &str) -> Result<Case> {
    let (words, script) = line.split_once(" : ").unwrap_or((line, "check"));
    let test = Declaration::try_parse_from(words.split_whitespace())?;
    let (guests, run) = subject(&test)?;
    let kind = (test.test.split("::")).find(|part| ["efa", "mana"].contains(part));
    let kind = kind.context("the test's name has neither efa nor mana in it")?;

    let (devices, number) = match test.on.as_deref() {
        None => (guests[0].to_vec(), 0),
        Some(on) => {
            let shared = guests.iter().find(|devices| devices.contains(&on));
            let devices = shared.map_or(vec![on], |devices| devices.to_vec());
            let before = devices.iter().take_while(|&&device| device != on);
            let number = before.filter(|device| device.starts_with(kind)).count();
            (devices, number)
        }
    };
    let device = test.device.unwrap_or(format!("{kind}_{number}"));
    let number = device.rsplit('_').next().unwrap_or_default().parse()?;
    let (check, peer) = (test.check, test.peer.as_ref().unwrap_or(&device));
    let script = format!(
        "check() {{ rdma-check {check} --device {device} --peer {peer} \"$@\"; }}\n{script}"
    );

    let case = Case::guest(&test.test, move |guest| run(guest, number, &script)).devices(&devices);
    // The C drivers have neither QP counters nor recovery.
    let mut case = match (test.test.split("::").next(), test.driver) {
        (Some("faults"), driver) => case.iommu().driver(driver.unwrap_or(Driver::Rust)),
        (_, Some(driver)) => case.driver(driver),
        (Some("counters"), None) => case.driver(Driver::Rust),
        (_, None) => case,
    };
    for (wanted, option) in [
        (test.long, Case::long as fn(_) -> _),
        (test.alone, Case::alone),
    ] {
        case = if wanted { option(case) } else { case };
    }
    Ok(case)
}

pub fn cases() -> Result<Vec<Case>> {
    let list = output_of(Command::new(paths::tools()?.join("rdma-check")).arg("--list"))?;
    let case = |line| case(line).with_context(|| format!("rdma-check declares {line:?}"));
    list.lines().map(case).collect()
}
