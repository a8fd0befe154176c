// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The KUnit tests of the Rust modules, one case each.
//!
//! The cases come from the source, so a test that the build dropped is a failure.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{ensure, Result};
use rdma_lab::Driver;

use super::host::output_of;
use crate::harness::{Case, Session};

const DEBUGFS: &str = "/sys/kernel/debug/kunit";
/// Guards against a search of the source that finds little or nothing.
const FEWEST_SUITES: usize = 5;

/// Returns the suite and the name of each KUnit test in a source file.
fn declared_in(source: &str) -> Vec<(String, String)> {
    let mut tests = Vec::new();
    let (mut suite, mut is_test) = (None, false);
    for line in source
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with("//"))
    {
        if let Some((_, rest)) = line.split_once("kunit_tests(") {
            suite = rest.split(')').next();
        } else if line == "#[test]" {
            is_test = true;
        } else if let (Some(suite), true, Some((_, rest))) =
            (suite, is_test, line.split_once("fn "))
        {
            tests.extend(
                rest.split('(')
                    .next()
                    .map(|name| (suite.into(), name.into())),
            );
            is_test = false;
        }
    }
    tests
}

fn declared() -> Result<Vec<(String, String)>> {
    let files = output_of(Command::new("find").args(["drivers", "rust", "-name", "*.rs"]))?;
    let mut tests = Vec::new();
    for file in files.lines() {
        tests.extend(declared_in(&fs::read_to_string(file)?));
    }
    tests.sort();
    Ok(tests)
}

/// Runs a suite, once per boot, and returns its results as KTAP.
fn results(guest: &mut Session, suite: &str) -> Result<String> {
    guest.run_once(&format!(
        "cd {DEBUGFS}/{suite}; echo run >run; echo \"$(<results)\""
    ))
}

/// The tests that KTAP reports as passed. A skipped one is `ok` too, but has a
/// directive after its name, and the suite's own line is not indented.
fn passed(ktap: &str) -> BTreeSet<&str> {
    let results = ktap.lines().filter_map(|line| line.strip_prefix("    ok "));
    results
        .filter_map(|rest| Some(rest.split_once(' ')?.1))
        .filter(|name| !name.contains('#'))
        .collect()
}

fn module_matches_source(guest: &mut Session, tests: &[(String, String)]) -> Result<()> {
    let suites: BTreeSet<_> = tests.iter().map(|(suite, _)| suite.as_str()).collect();
    ensure!(
        suites.len() >= FEWEST_SUITES,
        "the source has too few suites: {suites:?}"
    );
    // The kernel has a few suites of its own.
    let loaded = guest.run(&format!("ls {DEBUGFS} | grep -v ^rust_"))?;
    ensure!(
        loaded.lines().collect::<BTreeSet<_>>() == suites,
        "the source has the suites {suites:?}, but the kernel has:\n{loaded}"
    );
    for suite in suites {
        let count = tests
            .iter()
            .filter(|(its_suite, _)| its_suite == suite)
            .count();
        let ktap = results(guest, suite)?;
        ensure!(
            ktap.contains(&format!("\n    1..{count}\n")),
            "expected {count} tests in:\n{ktap}"
        );
    }
    Ok(())
}

pub fn cases() -> Result<Vec<Case>> {
    let tests = declared()?;
    let mut cases = Vec::new();
    for (suite, name) in tests.clone() {
        cases.push(Case::guest(
            format!("kunit::{suite}::{name}"),
            move |guest| {
                let ktap = results(guest, &suite)?;
                ensure!(
                    passed(&ktap).contains(name.as_str()),
                    "{name} did not pass:\n{ktap}"
                );
                Ok(())
            },
        ));
    }
    cases.push(Case::guest("kunit::every_test_is_counted", move |guest| {
        module_matches_source(guest, &tests)
    }));
    // The lab loads the modules of the devices that a guest has.
    Ok(cases
        .into_iter()
        .map(|case| case.devices(&["efa", "mana"]))
        .map(|case| case.driver(Driver::Rust))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_of_a_suite_are_declared() {
        let source =
            "#[kunit_tests(ring)]\nmod tests {\nfn helper() {}\n#[test]\nfn wraps() -> Result {";
        assert_eq!(declared_in(source), [("ring".into(), "wraps".into())]);
        assert_eq!(declared_in("#[test]\nfn on_the_host() {}"), []);
    }

    #[test]
    fn failed_and_skipped_tests_have_not_passed() {
        let ktap = "    ok 1 good\n    not ok 2 bad\n    ok 3 idle # SKIP\nok 1 suite\n";
        assert_eq!(passed(ktap), BTreeSet::from(["good"]));
    }
}
