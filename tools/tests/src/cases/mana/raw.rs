// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The raw-packet device, with the checks of `rdma-check` and with DPDK.

use anyhow::{ensure, Context, Result};

use super::ethernet::{ping, TWO_PORTS};
use super::{case, expect, run, FAR};
use crate::harness::{Case, Session};

/// Runs `script` with both interfaces of the two-port device down.
fn with_free_ports(guest: &mut Session, script: &str) -> Result<()> {
    let script = format!(
        "rejoin; ip link set eth0 down; ip link set eth1 down
        {script}
        {{ address_commands 1; address_commands 2; }} | ip -batch -
        await_port 1; await_port 2"
    );
    run(guest, &script).map(drop)
}

/// Runs `script` with `eth0` down, and shows that the interface works afterwards.
pub fn with_free_port(guest: &mut Session, script: &str) -> Result<String> {
    let script = format!(
        "ip link set eth0 down
        {script}
        address_commands 1 | ip -batch -; await_port 1"
    );
    let output = FAR.run(guest, &script)?;
    ping(guest, FAR)?;
    Ok(output)
}

/// A process dies while frames arrive, and then the interface takes the port back.
fn exit_under_traffic(guest: &mut Session) -> Result<()> {
    let start = guest.raw_trace()?.len();
    with_free_port(
        guest,
        "$FAR ping -q -b -i 0.005 -w 120 192.0.2.255 >/dev/null 2>&1 &
        trap \"kill $!\" EXIT
        rdma-check mana-raw-exit --device manae_0",
    )?;
    let trace = guest.raw_trace()?;
    let steps = trace[start..].iter().filter_map(|event| {
        let request = &event["request"];
        Some(match event["name"].as_str()? {
            "configure_tx" => "claim",
            "configure_rx" if request["receive"] == "off" => "stop",
            "configure_rx" => "start",
            "destroy_wq" if request["kind"] == "rq" => "destroy",
            _ => return None,
        })
    });
    let steps = steps.collect::<Vec<_>>().join(" ");
    ensure!(
        steps.ends_with("claim start stop destroy claim start"),
        "the device saw: {steps}"
    );
    Ok(())
}

/// testpmd answers ARP and pings for any address, on two queues.
fn testpmd_forwards(guest: &mut Session) -> Result<()> {
    let output = with_free_port(guest, ". /src/tools/tests/mana/testpmd.sh")?;
    expect(&output, "wrong data", 0)?;
    expect(&output, "3 packets transmitted, 3 received", 8)?;
    // Each stream that has moved packets has a heading, and then what it has received and sent.
    for queue in 0..2 {
        let heading = format!("RX Port= 0/Queue= {queue} -> TX Port= 0/Queue= {queue}");
        let counts = output.split_once(&heading).map(|(_, rest)| rest);
        let counts = counts.and_then(|rest| rest.split_once("TX-packets:"));
        let sent = counts.and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        let sent: u32 = sent.with_context(|| format!("queue {queue} was idle:\n{output}"))?;
        ensure!(sent >= 3, "queue {queue} sent {sent} packets:\n{output}");
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        case("raw::rss", |guest| {
            let script =
                "for queues in 1 4; do rdma-check mana-raw-rss $queues --device manae_0; done";
            with_free_ports(guest, script)
        })
        .devices(&TWO_PORTS),
        case("raw::testpmd_forwards", testpmd_forwards),
        case("scenario::raw_exit_under_traffic", exit_under_traffic),
    ]
}
