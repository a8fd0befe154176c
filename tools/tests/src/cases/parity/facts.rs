// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a guest shows to user space, as named values.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use crate::harness::Session;

/// The type, mode and target of everything that the RDMA core has in sysfs.
const FILES: &str = r"cd /sys/class
    find infiniband/*/ infiniband_verbs/*/ -printf '%p\t%y%m %l\n'";

/// The contents of those files, apart from statistics, which depend on timing. A file that cannot be
/// read makes `grep` exit with 2, and shows as a missing fact.
const CONTENTS: &str = r"cd /sys/class
    grep -rsHZ --exclude-dir=power '' infiniband/*/ infiniband_verbs/*/ |
        grep -avP '/hw_counters/(?!lifespan)' || test $? = 2";

/// Reads one port at a time, because the C `mana_ib` has a port without counters, on which a plain
/// `rdma statistic show` fails.
const COUNTERS: &str = r#"for port in $(rdma link | cut -d' ' -f2); do
    rdma statistic show link $port || echo "link $port none 0"
done"#;

/// A name begins with a word for its source, such as `devinfo`.
#[derive(Default)]
pub struct Facts(BTreeMap<String, String>);

impl Facts {
    /// What every RDMA device shows, by these sources:
    ///
    /// - `devinfo DEVICE KEY`: a line of `ibv_devinfo -v`
    /// - `dev/N/KEY` and `link/N/KEY`: a value of `rdma -j -d dev` or `link`
    /// - `file PATH` and `content PATH`: sysfs, from `/sys/class`
    /// - `counter DEVICE/PORT NAME`: its position in `rdma statistic`
    pub fn common(guest: &mut Session) -> Result<Self> {
        let mut facts = Self::default();
        for device in guest.run("ibv_devinfo -v")?.split("hca_id:").skip(1) {
            let (name, text) = device.split_once('\n').context("no attributes")?;
            facts.add_pairs(&format!("devinfo {}", name.trim()), text, ':')?;
        }
        for object in ["dev", "link"] {
            let text = guest.run(&format!("rdma -j -d {object}"))?;
            facts.add_json(object, &serde_json::from_str(&text)?);
        }
        facts.add_pairs("file", &guest.run(FILES)?, '\t')?;
        facts.add_pairs("content", &guest.run(CONTENTS)?, '\0')?;
        let counters = format!("\n{}", guest.run(COUNTERS)?);
        for link in counters.split("\nlink ") {
            // The port, and then a name and a value for each counter.
            let mut words = link.split_whitespace();
            let port = words.next().unwrap_or_default();
            for (position, name) in words.step_by(2).enumerate() {
                facts.add(format!("counter {port} {name}"), &position.to_string());
            }
        }
        for source in ["devinfo ", "dev/", "link/", "counter "] {
            let found = facts.names().any(|name| name.starts_with(source));
            ensure!(found, "no fact begins with {source:?}");
        }
        Ok(facts)
    }

    /// Adds a fact. The values of a name that comes again are joined.
    pub fn add(&mut self, name: String, value: &str) {
        self.0
            .entry(name)
            .and_modify(|old| *old = format!("{old} | {value}"))
            .or_insert_with(|| value.into());
    }

    /// Adds each line of `text`, of which there must be one, as a name and a value.
    pub fn add_pairs(&mut self, source: &str, text: &str, separator: char) -> Result<()> {
        ensure!(!text.trim().is_empty(), "{source} shows nothing");
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line.split_once(separator).unwrap_or((line, ""));
            self.add(format!("{source} {}", name.trim()), value.trim());
        }
        Ok(())
    }

    /// Adds each number, string and truth value within `value`, named by its path.
    pub fn add_json(&mut self, path: &str, value: &Value) {
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_json(&format!("{path}/{index}"), item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.add_json(&format!("{path}/{key}"), field);
                }
            }
            leaf => self.add(path.into(), &leaf.to_string()),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

impl fmt::Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut facts = self.0.iter();
        facts.try_for_each(|(name, value)| writeln!(f, "{name}: {value}"))
    }
}
