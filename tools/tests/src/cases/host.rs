// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `#[test]` functions and documentation tests of the cargo workspace, one
//! case each.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{anyhow, ensure, Context, Result};
use serde_json::Value;

use crate::harness::Case;

/// Runs a program and returns its stdout. A failure shows all that it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{command:?} failed ({})\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout)
}

/// The release profile lets the tests reuse what the tools' build compiled.
fn cargo_test() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.args([
        "test",
        "--release",
        "--workspace",
        "--manifest-path",
        "tools/Cargo.toml",
    ]);
    cargo
}

/// The names that a libtest program lists.
fn list(program: &mut Command) -> Result<Vec<String>> {
    let listing = output_of(program.args(["--list", "--format=terse"]))?;
    Ok(listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .map(Into::into)
        .collect())
}

/// An ignored test exits with 0 too, so its result line has to be checked.
fn expect_pass(output: &str, name: &str) -> Result<()> {
    let passed =
        |line: &str| line.starts_with(&format!("test {name} ")) && line.ends_with("... ok");
    ensure!(
        output.lines().any(passed),
        "the test did not run:\n{output}"
    );
    Ok(())
}

pub fn cases() -> Result<Vec<Case>> {
    let mut build = cargo_test();
    build.args(["--no-run", "--message-format=json-render-diagnostics"]);
    let mut cases = Vec::new();
    for line in output_of(build.stderr(Stdio::inherit()))?.lines() {
        let artifact: Value = serde_json::from_str(line)?;
        let field = |pointer| artifact.pointer(pointer).and_then(Value::as_str);
        let (Some(program), Some(manifest), Some(target), Some(true)) = (
            field("/executable"),
            field("/manifest_path"),
            field("/target/name"),
            artifact["profile"]["test"].as_bool(),
        ) else {
            continue;
        };
        for name in list(&mut Command::new(program))? {
            let (program, package) = (program.to_owned(), Path::new(manifest).with_file_name(""));
            cases.push(Case::host(format!("host::{target}::{name}"), move || {
                let mut test = Command::new(&program);
                expect_pass(
                    &output_of(test.current_dir(&package).args(["--exact", &name]))?,
                    &name,
                )
            }));
        }
    }
    ensure!(!cases.is_empty(), "cargo found no tests");

    // rustdoc takes seconds to start, so all of them share one run.
    static DOC_TESTS: LazyLock<Result<String>> =
        LazyLock::new(|| output_of(cargo_test().arg("--doc")));
    for name in list(cargo_test().args(["--doc", "--"]))? {
        cases.push(Case::host(format!("host::doc::{name}"), move || {
            expect_pass(
                DOC_TESTS.as_ref().map_err(|error| anyhow!("{error:#}"))?,
                &name,
            )
        }));
    }
    Ok(cases)
}
