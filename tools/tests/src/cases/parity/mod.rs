// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User space must see the same from both drivers, apart from the listed differences. Whoever adds
//! a difference also describes it in `Documentation/abi.rst`.
//!
//! A vendor's module gathers [`Facts`] from a guest, starting with [`Facts::common`], and gives
//! [`compare`] its table of [`Difference`]s.

mod efa;
mod facts;
mod mana;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{ensure, Context, Result};
use rdma_lab::Driver;

use crate::harness::{Case, Lab, Session};
use facts::Facts;

/// A way in which the drivers are meant to differ. In a pattern, `*` stands for any text.
struct Difference {
    /// A pattern for the names of the facts.
    fact: &'static str,
    /// A pattern for their value under the C driver, or `None` if they are missing there.
    c: Option<&'static str>,
    /// The same under the Rust driver.
    rust: Option<&'static str>,
}

/// The four `qp_` counters, which only the Rust drivers have.
const QP_COUNTERS: [Difference; 2] = [
    Difference {
        fact: "counter *qp_*",
        c: None,
        rust: Some("*"),
    },
    Difference {
        fact: "file */ports/*/hw_counters/qp_*",
        c: None,
        rust: Some("f444"),
    },
];

fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).any(|skip| rest.get(skip..).is_some_and(|rest| matches(tail, rest)))
    })
}

impl Difference {
    fn covers(&self, fact: &str, c: Option<&str>, rust: Option<&str>) -> bool {
        let fits = |pattern: Option<&str>, value: Option<&str>| match (pattern, value) {
            (Some(pattern), Some(value)) => matches(pattern, value),
            _ => pattern == value,
        };
        matches(self.fact, fact) && fits(self.c, c) && fits(self.rust, rust)
    }
}

/// Lists the differences that are not `intended`, and the intended ones that are not there.
fn mismatches(c: &Facts, rust: &Facts, intended: &[&Difference]) -> Vec<String> {
    let mut unused: BTreeSet<_> = (0..intended.len()).collect();
    let mut found = Vec::new();
    for fact in BTreeSet::from_iter(c.names().chain(rust.names())) {
        let (c, rust) = (c.get(fact), rust.get(fact));
        if c == rust {
            continue;
        }
        match intended.iter().position(|row| row.covers(fact, c, rust)) {
            Some(row) => drop(unused.remove(&row)),
            None => found.push(format!("{fact}: C has {c:?}, and Rust {rust:?}")),
        }
    }
    let stale = |row: usize| format!("{}: listed, but not different", intended[row].fact);
    found.extend(unused.into_iter().map(stale));
    found
}

/// Boots `devices` under each driver, and fails unless what `observe` finds differs exactly as
/// `intended` and [`QP_COUNTERS`] say. The facts are kept in the test's folder.
fn compare(
    lab: &mut Lab,
    devices: &[&str],
    observe: fn(&mut Session) -> Result<Facts>,
    intended: &[Difference],
) -> Result<()> {
    let intended = Vec::from_iter(QP_COUNTERS.iter().chain(intended));
    let mut gather = |driver| -> Result<Facts> {
        let mut guest = lab.boot(driver, devices)?;
        let facts = observe(&mut guest).with_context(|| format!("the {driver} driver"))?;
        guest.finish()?;
        fs::write(
            lab.folder.join(format!("facts-{driver}.txt")),
            facts.to_string(),
        )?;
        Ok(facts)
    };
    let found = mismatches(&gather(Driver::C)?, &gather(Driver::Rust)?, &intended);
    ensure!(found.is_empty(), "{}", found.join("\n"));
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::lab("parity::efa", efa::run),
        Case::lab("parity::mana", mana::run),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(c: &str, rust: &str) -> usize {
        let facts = |text| {
            let mut facts = Facts::default();
            facts.add_pairs("x", text, '=').unwrap();
            facts
        };
        let intended = Difference {
            fact: "x new*",
            c: None,
            rust: Some("1*"),
        };
        mismatches(&facts(c), &facts(rust), &[&intended]).len()
    }

    #[test]
    fn only_the_listed_differences_pass() {
        assert_eq!(count("a=1", "a=1\nnewer=12"), 0);
        assert_eq!(count("a=1", "a=2\nnewer=12"), 1);
        assert_eq!(count("a=1\nb=1", "a=1\nnewer=12"), 1);
        assert_eq!(count("a=1", "a=1\na=1\nnewer=12"), 1);
        assert_eq!(count("a=1", "a=1\nnew=1\nnewer=21"), 1);
        assert_eq!(count("a=1", "a=1"), 1);
    }
}
