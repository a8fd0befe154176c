// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Traffic by port and by process.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::nldev::{Device, Nldev, Values};

/// Each is `None` where the device does not count it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Traffic {
    pub tx_bytes: Option<u64>,
    pub rx_bytes: Option<u64>,
    pub tx_packets: Option<u64>,
    pub rx_packets: Option<u64>,
}

impl Traffic {
    pub fn new(values: &Values) -> Self {
        let get = |name: &str| values.get(name).copied();
        Self {
            tx_bytes: get("tx_bytes"),
            rx_bytes: get("rx_bytes"),
            // MANA's names, and EFA's.
            tx_packets: get("tx_packets").or(get("tx_pkts")),
            rx_packets: get("rx_packets").or(get("rx_pkts")),
        }
    }

    pub fn fields(&self) -> [Option<u64>; 4] {
        [
            self.tx_bytes,
            self.rx_bytes,
            self.tx_packets,
            self.rx_packets,
        ]
    }

    /// A sum is unknown if any part of it is.
    pub fn add(&mut self, other: Self) {
        let sum = |a: Option<u64>, b: Option<u64>| Some(a?.wrapping_add(b?));
        *self = Self {
            tx_bytes: sum(self.tx_bytes, other.tx_bytes),
            rx_bytes: sum(self.rx_bytes, other.rx_bytes),
            tx_packets: sum(self.tx_packets, other.tx_packets),
            rx_packets: sum(self.rx_packets, other.rx_packets),
        };
    }
}

#[derive(Serialize)]
pub struct Port {
    pub device: String,
    /// `None` for the totals of a device that does not count by port.
    pub port: Option<u32>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Process {
    pub device: String,
    pub port: u32,
    /// Both are `None` for the counters that belong to no one process.
    pub pid: Option<u32>,
    pub comm: Option<String>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Default, Serialize)]
pub struct Usage {
    pub ports: Vec<Port>,
    pub processes: Vec<Process>,
    /// The ports, as `DEVICE/PORT`, that could count by process but do not.
    #[serde(skip)]
    pub ungrouped: Vec<String>,
}

/// Returns the pid and the name of a thread's process.
fn process_of(thread: u32) -> Option<(u32, String)> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pid = status
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:"))?
        .trim()
        .parse()
        .ok()?;
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some((
        pid,
        String::from_utf8_lossy(name.strip_suffix(b"\n")?).into(),
    ))
}

impl Usage {
    fn add_ports(&mut self, nldev: &Nldev, device: &Device) -> Result<()> {
        let folder = Path::new("/sys/class/infiniband").join(&device.name);
        // Each port of a MANA shows the totals of the whole device.
        let is_mana =
            fs::read_link(folder.join("device/driver")).is_ok_and(|path| path.ends_with("mana"));
        let shared = is_mana && device.ports > 1;
        for port in 1..=device.ports {
            let statistics = folder.join(format!("ports/{port}/hw_counters"));
            if !statistics.join("tx_bytes").exists() {
                continue;
            }
            if !shared || port == 1 {
                self.ports.push(Port {
                    device: device.name.clone(),
                    port: (!shared).then_some(port),
                    traffic: Traffic::new(&nldev.port_values(device, port)?),
                });
            }
            // Only drivers that bind QPs have this statistic.
            if statistics.join("qp_binds").exists() && !nldev.groups_by_pid(device, port)? {
                self.ungrouped.push(format!("{}/{port}", device.name));
            }
        }
        Ok(())
    }

    fn add_processes(&mut self, nldev: &Nldev, device: &Device) -> Result<()> {
        let mut sums = BTreeMap::<_, Traffic>::new();
        for counter in nldev.counters(device)? {
            let traffic = Traffic::new(&counter.values);
            let sum = sums.entry((counter.port, counter.thread.and_then(process_of)));
            sum.and_modify(|sum| sum.add(traffic)).or_insert(traffic);
        }
        for ((port, process), traffic) in sums {
            let (device, (pid, comm)) = (device.name.clone(), process.unzip());
            self.processes.push(Process {
                device,
                port,
                pid,
                comm,
                traffic,
            });
        }
        Ok(())
    }
}

pub fn read(nldev: &Nldev) -> Result<Usage> {
    let mut usage = Usage::default();
    for device in nldev.devices()? {
        let read = usage
            .add_ports(nldev, &device)
            .and_then(|()| usage.add_processes(nldev, &device));
        read.with_context(|| format!("cannot read the statistics of {}", device.name))?;
    }
    Ok(usage)
}
