// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP counters and port totals, through iproute2's `rdma statistic`.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use crate::sysfs::CACHE_EXPIRY;

/// The statistics of a port or a counter, by name.
pub type Values = BTreeMap<String, u64>;

/// Runs `rdma -j` and returns the objects that it prints.
pub(crate) fn rdma(arguments: &str) -> Result<Vec<Value>> {
    let output = Command::new("rdma")
        .arg("-j")
        .args(arguments.split(' '))
        .output()
        .context("cannot run rdma")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && stderr.is_empty(),
        "rdma {arguments}: {}",
        stderr.trim()
    );
    let text = String::from_utf8_lossy(&output.stdout);
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&text).with_context(|| format!("rdma {arguments} printed {text}"))
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn values(object: &Value) -> Values {
    const LABELS: [&str; 4] = ["ifindex", "port", "cntn", "pid"];
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(name, _)| !LABELS.contains(&name.as_str()))
        .filter_map(|(name, value)| Some((name.clone(), value.as_u64()?)))
        .collect()
}

/// An `rdma_counter`: a group of QPs that are counted together.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// The counter's id (`cntn`).
    pub id: u32,
    /// The type of its QPs, if auto mode groups by that.
    pub qp_type: Option<String>,
    /// The id and name of its QPs' process, if auto mode groups by that.
    pub process: Option<(u32, String)>,
    /// The numbers of its QPs, sorted.
    pub qps: Vec<u32>,
    /// The statistics of its QPs while they were bound.
    pub values: Values,
}

impl Counter {
    fn parse(object: &Value) -> Option<Self> {
        let text = |name: &str| object[name].as_str().map(String::from);
        let qps = object["lqpn"].as_array()?.iter().map(number);
        let mut qps: Vec<_> = qps.collect::<Option<_>>()?;
        qps.sort_unstable();
        Some(Self {
            id: number(&object["cntn"])?,
            qp_type: text("qp-type"),
            process: number(&object["pid"]).zip(text("comm")),
            qps,
            values: values(object),
        })
    }
}

/// One port of a device.
pub struct Port(String);

impl Port {
    /// Ports count from 1.
    pub fn new(device: &str, port: u8) -> Self {
        Self(format!("link {device}/{port}"))
    }

    fn qp(&self, verb: &str, rest: &str) -> Result<Vec<Value>> {
        rdma(format!("statistic qp {verb} {} {rest}", self.0).trim())
    }

    /// Turns auto mode on, by `type`, `pid` or `type,pid`, until the guard is dropped.
    pub fn auto(&self, criteria: &str) -> Result<Auto<'_>> {
        self.qp("set", &format!("auto {criteria} on"))?;
        Ok(Auto(self))
    }

    /// The mode, in iproute2's words.
    pub fn mode(&self) -> Result<String> {
        let objects = self.qp("mode", "")?;
        let mode = objects.first().and_then(|object| object["mode"].as_str());
        Ok(mode.context("rdma shows no mode")?.into())
    }

    /// Binds a QP to the counter `id`, or to a new one.
    pub fn bind(&self, qp: u32, id: Option<u32>) -> Result<()> {
        let counter = id.map(|id| format!("cntn {id}")).unwrap_or_default();
        self.qp("bind", &format!("lqpn {qp} {counter}")).map(drop)
    }

    /// Unbinds a QP from the counter `id`.
    pub fn unbind(&self, qp: u32, id: u32) -> Result<()> {
        self.qp("unbind", &format!("cntn {id} lqpn {qp}")).map(drop)
    }

    /// The live counters, oldest first, with values that are not from a cache.
    pub fn counters(&self) -> Result<Vec<Counter>> {
        thread::sleep(CACHE_EXPIRY);
        let parse =
            |object| Counter::parse(object).with_context(|| format!("not a counter: {object}"));
        self.qp("show", "")?.iter().map(parse).collect()
    }

    /// The live counter. Fails unless there is exactly one.
    pub fn only_counter(&self) -> Result<Counter> {
        let mut counters = self.counters()?;
        ensure!(counters.len() == 1, "not one counter: {counters:?}");
        Ok(counters.remove(0))
    }

    /// The totals of the port.
    pub fn totals(&self) -> Result<Values> {
        let objects = rdma(&format!("statistic show {}", self.0))?;
        Ok(values(objects.first().context("rdma shows no totals")?))
    }
}

/// Keeps a port in auto mode.
#[must_use]
pub struct Auto<'a>(&'a Port);

impl Drop for Auto<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.qp("set", "auto off") {
            eprintln!("cannot leave auto mode: {error:#}");
            std::process::exit(1);
        }
    }
}
