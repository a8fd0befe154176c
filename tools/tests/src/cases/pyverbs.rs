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

const EXPECTED: &str = include_str!("../../pyverbs/efa.txt");
const PACKAGED: &str = "/usr/share/doc/rdma-core/tests";
const UNPACKED: &str = "/src/build/rdma-core/tests";
const FIFOS: &str = "/run/pyverbs";

/// Returns each listed test, with the reason that it must give if it is skipped.
fn expected() -> Result<Vec<(&'static str, Option<&'static str>)>> {
    let mut section = None;
    let mut tests = Vec::new();
    for line in EXPECTED
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if line == "pass:" {
            section = Some(None);
        } else if let Some(reason) = line.strip_prefix("skip: ") {
            section = Some(Some(reason));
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

/// Runs `script` once the server of the tests is up.
fn with_server(guest: &mut Session, script: &str) -> Result<String> {
    unpack()?;
    guest.run(&format!(
        "[ -d {FIFOS} ] || python3 /src/tools/tests/pyverbs/serve.py {UNPACKED} {FIFOS} --dev efa_0
        cd {FIFOS}
        {script}"
    ))
}

fn run_test(guest: &mut Session, name: &str, skip_reason: Option<&str>) -> Result<()> {
    let reply = with_server(guest, &format!("echo {name} >request; echo \"$(<reply)\""))?;
    let verdict = reply.lines().next().unwrap_or_default();
    match (verdict.strip_prefix("skip "), skip_reason) {
        (Some(given), Some(listed)) if given != listed => {
            bail!("skipped with '{given}', but listed with '{listed}'")
        }
        (Some(given), _) => Err(Skipped(given.into()).into()),
        (None, _) if verdict == "pass" => Ok(()),
        (None, _) => bail!("{reply}{}", with_server(guest, "cat output")?),
    }
}

fn list_is_complete(guest: &mut Session) -> Result<()> {
    let packaged = with_server(guest, "cat names")?;
    let packaged: BTreeSet<_> = packaged.lines().collect();
    let listed: BTreeSet<_> = expected()?.into_iter().map(|(name, _)| name).collect();
    let differing: Vec<_> = packaged.symmetric_difference(&listed).collect();
    ensure!(
        differing.is_empty(),
        "the package and tools/tests/pyverbs/efa.txt differ in these tests: {differing:#?}"
    );
    Ok(())
}

pub fn cases() -> Result<Vec<Case>> {
    let mut cases = vec![Case::guest(
        "pyverbs::every_packaged_test_is_listed",
        list_is_complete,
    )];
    for (name, skip_reason) in expected()? {
        let case = Case::guest(format!("pyverbs::{name}"), move |guest| {
            run_test(guest, name, skip_reason)
        });
        cases.push(match skip_reason {
            // A skip takes seconds on the debug kernel and gives it nothing to check.
            Some(reason) => case.expect_skip(reason).kernel(Kernel::Release),
            None => case,
        });
    }
    Ok(cases)
}
