// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Debian's unmodified tools, as `Documentation/stock-tools.rst` runs them.

use anyhow::{ensure, Result};

use super::PEERS;
use crate::harness::{Case, Session};

const ITERATIONS: u64 = 20;

/// A tool that runs as a server and a client.
struct Tool {
    name: &'static str,
    /// The command, in which `$device` is the RDMA device and `$n` the iterations.
    command: &'static str,
    /// The TCP port, inside the guest, on which the server awaits the client.
    port: u16,
    /// What the client prints only with its results.
    result: &'static str,
    /// A counter of the client's device and one of the server's. Each grows by
    /// at least `size` in every iteration.
    counters: [&'static str; 2],
    size: u64,
}

const SENDS: [&str; 2] = ["send_bytes", "recv_bytes"];
const READS: [&str; 2] = ["rdma_read_bytes", "rdma_read_resp_bytes"];
const WRITES: [&str; 2] = ["rdma_write_bytes", "rdma_write_recv_bytes"];

const fn perftest(
    name: &'static str,
    command: &'static str,
    counters: [&'static str; 2],
    size: u64,
) -> Tool {
    Tool {
        name,
        command,
        port: 18515,
        result: "BW average",
        counters,
        size,
    }
}

const fn libfabric(name: &'static str, command: &'static str, size: u64) -> Tool {
    Tool {
        name,
        command,
        port: 47592,
        result: "MB/sec",
        counters: SENDS,
        size,
    }
}

const TOOLS: &[Tool] = &[
    Tool {
        name: "ibv_ud_pingpong",
        command: "ibv_ud_pingpong -d $device -g 0 -c -s 2048 -n $n",
        port: 18515,
        result: "iters in",
        counters: SENDS,
        size: 2048,
    },
    perftest(
        "ib_send_bw",
        "ib_send_bw -d $device -c SRD -x 0 -s 4096 -n $n",
        SENDS,
        4096,
    ),
    perftest(
        "ib_read_bw",
        "ib_read_bw -d $device -c SRD -x 0 -s 65536 -n $n",
        READS,
        65536,
    ),
    perftest(
        "ib_write_bw",
        "ib_write_bw -d $device -c SRD -x 0 -s 65536 -n $n",
        WRITES,
        65536,
    ),
    libfabric(
        "fi_pingpong_rdm",
        "fi_pingpong -p efa -e rdm -d $device-rdm -c -S 4096 -I $n",
        4096,
    ),
    libfabric(
        "fi_pingpong_dgram",
        "fi_pingpong -p efa -e dgram -d $device-dgrm -c -S 2048 -I $n",
        2048,
    ),
];

impl Tool {
    fn counters(&self, guest: &mut Session, server: &str) -> Result<Vec<u64>> {
        let [ours, theirs] = self.counters;
        // The kernel caches counters for 10 ms.
        let values = guest.run(&format!(
            "sleep 0.03; cd /sys/class/infiniband
             cat efa_0/ports/1/hw_counters/{ours} {server}/ports/1/hw_counters/{theirs}"
        ))?;
        values.lines().map(|value| Ok(value.parse()?)).collect()
    }

    fn run(&self, guest: &mut Session, server: &str) -> Result<()> {
        let Self { command, port, .. } = self;
        let before = self.counters(guest, server)?;
        let output = guest.run(&format!(
            "export FI_EFA_ENABLE_SHM_TRANSFER=0
             n={ITERATIONS} device={server}
             {command} 2>&1 &
             until grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do
                 kill -0 $!
                 sleep 0.1
             done
             device=efa_0
             {command} 127.0.0.1 2>&1
             wait $!"
        ))?;
        // ibv_ud_pingpong reports bad data, but still succeeds.
        ensure!(
            output.contains(self.result) && !output.contains("invalid data"),
            "{output}"
        );

        let after = self.counters(guest, server)?;
        for (side, counter) in self.counters.iter().enumerate() {
            let (grown, least) = (after[side] - before[side], ITERATIONS * self.size);
            ensure!(
                grown >= least,
                "{counter} grew by {grown}, not {least}:\n{output}"
            );
        }
        Ok(())
    }
}

fn devinfo(guest: &mut Session) -> Result<()> {
    let output = guest.run("ibv_devinfo -v")?;
    for (key, want) in [
        ("hca_id:", ["efa_0", "efa_1"]),
        ("vendor_id:", ["0x1d0f"; 2]),
        ("max_qp:", ["256"; 2]),
        ("state:", ["PORT_ACTIVE (4)"; 2]),
        ("max_msg_sz:", ["0x22e0"; 2]),
    ] {
        let values = output
            .lines()
            .filter_map(|line| line.trim().strip_prefix(key));
        ensure!(
            values.map(str::trim).eq(want),
            "{key} is not {want:?} in:\n{output}"
        );
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![Case::guest("efa::stock::ibv_devinfo", devinfo)];
    for tool in TOOLS {
        for (place, server) in PEERS {
            let name = format!("efa::stock::{}::{place}", tool.name);
            cases.push(Case::guest(name, move |guest| tool.run(guest, server)));
        }
    }
    cases
}
