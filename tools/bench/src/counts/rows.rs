// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From one guest's windows to the cost of an operation in each row.

use std::collections::BTreeMap;

use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};

use super::attribution::{Attribution, Scope, Totals};
use super::symbols::Symbols;
use super::trees::Node;
use crate::results::median;

/// What `rdma-bench` prints.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Window(Window),
    Row {
        name: String,
        workload: String,
        baseline: Option<String>,
    },
}

#[derive(Deserialize)]
struct Window {
    /// `None` for a window that was disturbed.
    workload: Option<String>,
    operations: f64,
    accesses: f64,
    interrupts: f64,
}

/// A function's name, and that of the driver's function that it is or works for.
pub type Function = (String, Option<String>);

/// What one operation costs.
#[derive(Default, Serialize)]
pub struct Counts {
    /// Instructions in the driver, and in what it calls to do its job.
    pub driver: f64,
    /// Instructions in the whole kernel, which includes the driver.
    pub kernel: f64,
    /// The locked operations among the driver's instructions.
    pub locked: f64,
    pub accesses: f64,
    pub interrupts: f64,
    /// The kernel instructions between the dearest and the cheapest window.
    pub range: f64,
    /// Each function's own instructions and locked operations.
    #[serde(skip)]
    pub functions: BTreeMap<Function, [f64; 2]>,
}

impl Counts {
    /// Adds the median of a workload's windows, times `sign`.
    fn add(&mut self, sign: f64, windows: &[&(Window, Totals)], symbols: &Symbols) -> Option<()> {
        let kernel = |(window, totals): &(Window, Totals)| {
            totals.values().map(|counts| counts[0]).sum::<u64>() as f64 / window.operations
        };
        let mut windows = windows.to_vec();
        windows.sort_by(|a, b| kernel(a).total_cmp(&kernel(b)));
        self.range += kernel(windows.last()?) - kernel(windows[0]);
        let each = |field: fn(&Window) -> f64| {
            median((windows.iter()).map(|(window, _)| sign * field(window) / window.operations))
        };
        self.accesses += each(|window| window.accesses)?;
        self.interrupts += each(|window| window.interrupts)?;

        let (window, totals) = windows[windows.len() / 2];
        let name = |index: usize| symbols.0[index].name.clone();
        for (&(function, driver), counts) in totals {
            let [instructions, locked] =
                counts.map(|count| sign * count as f64 / window.operations);
            self.kernel += instructions;
            if driver.is_some() {
                self.driver += instructions;
                self.locked += locked;
            }
            let sums = self.functions.entry((name(function), driver.map(name)));
            let sums = sums.or_default();
            *sums = [sums[0] + instructions, sums[1] + locked];
        }
        Some(())
    }
}

/// Returns each row that the guest's `lines` define. `trees` has a tree for each of their windows.
pub fn evaluate(
    lines: &str,
    trees: &[Vec<Node>],
    symbols: &Symbols,
    scope: Scope,
) -> Result<Vec<(String, Counts)>> {
    let attribution = Attribution::new(symbols, scope);
    let (mut trees, mut windows, mut rows) = (trees.iter(), Vec::new(), Vec::new());
    for line in lines.lines() {
        match serde_json::from_str(line).with_context(|| format!("the guest printed {line}"))? {
            Line::Window(window) => {
                let tree = trees.next().context("the plugin has missed a window")?;
                windows.push((window, attribution.totals(tree)));
            }
            Line::Row {
                name,
                workload,
                baseline,
            } => {
                let mut counts = Counts::default();
                let terms = [(1.0, workload)].into_iter();
                for (sign, workload) in terms.chain(baseline.map(|workload| (-1.0, workload))) {
                    let own = windows
                        .iter()
                        .filter(|(window, _)| window.workload.as_ref() == Some(&workload));
                    counts
                        .add(sign, &Vec::from_iter(own), symbols)
                        .with_context(|| format!("{workload} has no window"))?;
                }
                ensure!(counts.driver > 0.0, "{name} has no instruction of a driver");
                rows.push((name, counts));
            }
        }
    }
    ensure!(
        trees.next().is_none(),
        "the guest has not described a window"
    );
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(workload: &str, accesses: u32) -> String {
        format!(
            r#"{{"window": {{"workload": "{workload}", "operations": 10, "accesses": {accesses}, "interrupts": 10}}}}"#
        )
    }

    /// The kernel runs 100 instructions, and the driver `instructions`. Each has 10 locked ones.
    fn tree(instructions: u64) -> Vec<Node> {
        let node = |(parent, address, instructions)| Node {
            parent,
            address,
            instructions,
            locked: 10,
        };
        [(0, 0, 0), (0, 1, 100), (1, 2, instructions)]
            .map(node)
            .into()
    }

    #[test]
    fn a_row_is_its_median_window_less_its_baseline() {
        let symbols = Symbols::parse("1 T net_rx_action\n2 t poll [mana]").unwrap();
        let lines = [
            window("send", 10),
            window("both", 90),
            window("both", 10).replace(r#""both""#, "null"),
            window("both", 30),
            window("both", 30),
            r#"{"row": {"name": "send", "workload": "send"}}"#.into(),
            r#"{"row": {"name": "receive", "workload": "both", "baseline": "send"}}"#.into(),
        ]
        .join("\n");
        let trees = [200, 500, 7, 9000, 400, 1].map(tree);
        let rows = |count| evaluate(&lines, &trees[..count], &symbols, Scope::Packets);
        let figures = |(_, counts): &(String, Counts)| {
            [
                counts.driver,
                counts.kernel,
                counts.locked,
                counts.accesses,
                counts.interrupts,
                counts.range,
            ]
        };
        assert_eq!(
            Vec::from_iter(rows(5).unwrap().iter().map(figures)),
            [
                [20.0, 30.0, 1.0, 1.0, 1.0, 0.0],
                [30.0, 30.0, 0.0, 2.0, 0.0, 860.0]
            ]
        );
        assert!(rows(4).is_err() && rows(6).is_err());
    }
}
