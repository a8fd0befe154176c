// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Debian's Open MPI over libfabric's EFA provider, on four ranks in two guests.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rdma_lab::{Config, Driver};

use super::host::output_of;
use crate::harness::{Case, Lab, Session};

/// As in Documentation/stock-tools.rst.
pub(super) const MPIRUN: &str = "mpirun --allow-run-as-root --host lab1:2,lab2:2 \
    --prtemca plm_ssh_agent lab-rsh --mca pml cm --mca mtl ofi \
    -x FI_PROVIDER=efa --mca btl self --mca mpi_yield_when_idle 1";

/// The port counters of what a device sends, and of what arrives at it.
const SENT: [&str; 3] = ["send_bytes", "rdma_write_bytes", "rdma_read_resp_bytes"];
const ARRIVED: [&str; 3] = ["recv_bytes", "rdma_write_recv_bytes", "rdma_read_bytes"];

fn total(guest: &mut Session, host: &str, counters: [&str; 3]) -> Result<u64> {
    let values = guest.run(&format!(
        "lab-rsh {host} 'cd /sys/class/infiniband/efa_0/ports/1/hw_counters && cat {}'",
        counters.join(" ")
    ))?;
    values.lines().map(|value| Ok(value.parse::<u64>()?)).sum()
}

/// Compiles the MPI program, and boots two guests for it.
pub(super) fn prepare(lab: &mut Lab, driver: Driver) -> Result<(Session, PathBuf)> {
    let config = Config {
        guests: Some(2),
        ..lab.config(driver, &["efa"])
    };
    let program = lab.folder.join("exchange");
    let mut compile = Command::new("mpicc");
    compile.args("-O2 -Wall -Wextra -Werror tools/tests/mpi/exchange.c -o".split(' '));
    output_of(compile.arg(&program))?;
    Ok((Session::boot(config)?, program))
}

fn run(lab: &mut Lab, driver: Driver) -> Result<()> {
    let (mut guest, program) = prepare(lab, driver)?;
    let output = guest.run(&format!("{MPIRUN} {}", program.display()))?;
    for (rank, host) in ["lab1", "lab1", "lab2", "lab2"].iter().enumerate() {
        let line = format!("rank {rank} of 4 on {host}: ok");
        ensure!(output.contains(&line), "no {line:?} in:\n{output}");
    }
    let crossed: u64 = output
        .lines()
        .find_map(|line| line.strip_prefix("ping-pong bytes each way between the halves: "))
        .with_context(|| format!("no byte count in:\n{output}"))?
        .parse()?;
    ensure!(crossed > 1 << 20, "only {crossed} bytes were exchanged");
    for host in ["lab1", "lab2"] {
        for counters in [SENT, ARRIVED] {
            let bytes = total(&mut guest, host, counters)?;
            ensure!(
                bytes >= crossed,
                "{counters:?} on {host} are {bytes}, not {crossed}"
            );
        }
        // The network only starts the job.
        let script = format!("lab-rsh {host} cat /sys/class/net/eth0/statistics/tx_bytes");
        let bytes: u64 = guest.run(&script)?.trim().parse()?;
        ensure!(
            bytes < crossed / 4,
            "{host} sent {bytes} bytes over Ethernet"
        );
    }
    guest.finish().map(drop)
}

pub fn cases() -> Vec<Case> {
    [Driver::C, Driver::Rust]
        .map(|driver| {
            Case::lab(format!("mpi::two_guests::{driver}"), move |lab| {
                run(lab, driver)
            })
        })
        .into()
}
