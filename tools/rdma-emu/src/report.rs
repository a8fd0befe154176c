// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The report that `--report` writes at exit: violations, live objects and counters.

use crate::describe::describe;
use efa_wire::inspect::Inspect;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Counts by name.
pub type Counts = BTreeMap<String, u64>;

/// The state of every device.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Report {
    /// In the order of the `--device` options.
    pub devices: Vec<DeviceReport>,
}

/// The state of one device.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct DeviceReport {
    /// The kind given to `--device`.
    pub kind: String,
    /// What the guest did that it must never do.
    pub violations: Vec<String>,
    /// Objects that are live now, by kind.
    pub objects: Counts,
    /// Objects that were live when a reset destroyed them, by kind.
    pub abandoned: Counts,
    /// The reason for each reset.
    pub resets: Vec<String>,
    /// Traffic and command counters. A reset does not clear them.
    pub counters: Counts,
}

pub(crate) fn counts<'a>(pairs: impl IntoIterator<Item = (&'a str, u64)>) -> Counts {
    pairs
        .into_iter()
        .map(|(name, count)| (name.to_owned(), count))
        .collect()
}

/// Adds each number in the statistics struct `stats` to `counts`, as `prefix` and its field name.
pub(crate) fn add_stats(counts: &mut Counts, prefix: &str, stats: &dyn Inspect) {
    for (name, value) in describe(stats).as_object().into_iter().flatten() {
        counts.extend(value.as_u64().map(|n| (format!("{prefix}{name}"), n)));
    }
}
