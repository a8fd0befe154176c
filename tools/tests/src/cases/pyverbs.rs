// SPDX-License-Identifier: GPL-2.0 OR MIT

//! rdma-core's own Python tests, as Debian packages them.
//!
//! Both drivers are held to one list of results, so they agree test by test.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{anyhow, bail, ensure, Context, Result};
use rdma_lab::Kernel;

use super::host::output_of;
use crate::harness::{Case, Session, Skipped};

const PACKAGED: &str = "/usr/share/doc/rdma-core/tests";
const UNPACKED: &str = "/src/build/rdma-core/tests";
const FIFOS: &str = "/run/pyverbs";
const LAST_SEED: u32 = 15;

/// What a list says of a test.
#[derive(Clone, Copy)]
enum Listed {
    Pass,
    /// It must skip, and give this reason.
    Skip(&'static str),
    /// It does not pass under the C driver, and is not run.
    Omit,
}

fn parse(list: &'static str) -> Result<Vec<(&'static str, Listed)>> {
    let mut section = None;
    let mut tests = Vec::new();
    for line in list
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if line == "pass:" {
            section = Some(Listed::Pass);
        } else if let Some(reason) = line.strip_prefix("skip: ") {
            section = Some(Listed::Skip(reason));
        } else if line.starts_with("omit: ") {
            section = Some(Listed::Omit);
        } else {
            tests.push((
                line.trim(),
                section.context("a Python test is listed in no section")?,
            ));
        }
    }
    Ok(tests)
}

/// Debian ships the larger files gzipped. Unpacking and compiling them is much
/// quicker here than in the guest.
fn unpack() -> Result<()> {
    static DONE: OnceLock<Result<String>> = OnceLock::new();
    let script = format!(
        "rm -rf {UNPACKED}; mkdir -p {UNPACKED}; cd {UNPACKED}
        cp {PACKAGED}/*.py* .; gunzip *.gz; python3 -m compileall -q ."
    );
    let done = DONE.get_or_init(|| output_of(Command::new("sh").args(["-ec", &script])));
    done.as_ref()
        .map(drop)
        .map_err(|error| anyhow!("{error:#}"))
}

/// Runs `script` once the server of the tests is up, on `mana_0` with its IPv4
/// GID if the guest has that device, and otherwise on `efa_0`.
fn with_server(guest: &mut Session, script: &str) -> Result<String> {
    unpack()?;
    guest.run(&format!(
        "flags='--dev efa_0'
        [ ! -e /sys/class/infiniband/mana_0 ] || flags='--dev mana_0 --gid 1'
        [ -d {FIFOS} ] || python3 /src/tools/tests/pyverbs/serve.py {UNPACKED} {FIFOS} $flags
        cd {FIFOS}
        {script}"
    ))
}

fn run_with_seed(guest: &mut Session, name: &str, seed: u32) -> Result<()> {
    let reply = with_server(
        guest,
        &format!("echo {name} {seed} >request; echo \"$(<reply)\""),
    )?;
    if let Some(reason) = reply.strip_prefix("skip ") {
        bail!(Skipped(reason.trim_end().into()));
    }
    ensure!(
        reply == "pass\n",
        "with seed {seed}: {reply}{}",
        with_server(guest, "cat output")?
    );
    Ok(())
}

/// Some tests draw random attributes, and skip if EFA lacks what they drew.
/// Those get another seed; a failure never does.
fn must_pass(guest: &mut Session, name: &str) -> Result<()> {
    let mut seed = 0;
    loop {
        match run_with_seed(guest, name, seed) {
            Err(error) if error.is::<Skipped>() && seed < LAST_SEED => seed += 1,
            result => return result,
        }
    }
}

fn must_skip(guest: &mut Session, name: &str, listed: &str) -> Result<()> {
    let result = run_with_seed(guest, name, 0);
    if let Some(Skipped(given)) = result.as_ref().err().and_then(|error| error.downcast_ref()) {
        ensure!(
            given == listed,
            "skipped with '{given}', but listed with '{listed}'"
        );
    }
    result
}

fn list_is_complete(guest: &mut Session, list: &'static str) -> Result<()> {
    let packaged = with_server(guest, "cat names")?;
    let packaged: BTreeSet<_> = packaged.lines().collect();
    let listed: BTreeSet<_> = parse(list)?.into_iter().map(|(name, _)| name).collect();
    let differing: Vec<_> = packaged.symmetric_difference(&listed).collect();
    ensure!(
        differing.is_empty(),
        "the package and the list in tools/tests/pyverbs differ in these tests: {differing:#?}"
    );
    Ok(())
}

/// The cases for a list of results, with names that begin with `prefix`.
pub fn from_list(prefix: &str, list: &'static str) -> Result<Vec<Case>> {
    let mut cases = vec![Case::guest(
        format!("{prefix}::every_packaged_test_is_listed"),
        move |guest| list_is_complete(guest, list),
    )];
    for (name, listed) in parse(list)? {
        let title = format!("{prefix}::{name}");
        cases.push(match listed {
            Listed::Pass => Case::guest(title, move |guest| must_pass(guest, name)),
            // A skip takes seconds on the debug kernel and gives it little to check.
            Listed::Skip(reason) => Case::guest(title, move |guest| must_skip(guest, name, reason))
                .expect_skip(reason)
                .kernel(Kernel::Release),
            Listed::Omit => continue,
        });
    }
    Ok(cases)
}

pub fn cases() -> Result<Vec<Case>> {
    from_list("pyverbs", include_str!("../../pyverbs/efa.txt"))
}
