// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The hardware counters in sysfs.

use std::time::Instant;

use anyhow::{ensure, Result};
use rdma_guest::efa::{Options, Transport};
use rdma_guest::sysfs::{self, Counters};
use rdma_guest::verbs::{Context, Cq, Operation, Payload};

use crate::expect::{equal, Table};
use crate::Target;

/// Checks the names, order and growth of counters.
fn compare(table: &mut Table, owner: &str, got: &[(&str, u64)], want: &[(&str, u64)]) {
    table.row(equal(
        &format!("the number of counters of {owner}"),
        got.len(),
        want.len(),
    ));
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        table.row(equal(
            &format!("the growth of counter {index} of {owner}"),
            got,
            want,
        ));
    }
}

/// Gives most counters a distinct value, so that swapped counters show.
fn workload(target: &Target) -> Result<()> {
    const SEND: Operation = Operation::Send(None);
    // Nothing is posted to receive this.
    let ud = target.link(Options::of(Transport::Ud))?;
    ud.run(SEND, ud.local.mr.sge(0, 60))?;

    let link = target.link(Options {
        rnr_retry: Some(1),
        ..Options::default()
    })?;
    let (local, remote) = (&link.local, &link.remote.mr);
    let (inside, outside) = (remote.remote(0), remote.remote(remote.size()));
    (0..7).try_for_each(|_| link.exchange(100))?;
    let mut nowhere = local.route_to(&link.remote)?;
    nowhere.ah = local.pd.create_ah([0xfe; 16])?;
    for (count, operation, len, to, succeeds) in [
        (3, Operation::Read(inside), 1000, &link.forward, true),
        (5, Operation::Write(inside, None), 2000, &link.forward, true),
        (2, Operation::Read(outside), 10, &link.forward, false),
        (4, Operation::Write(outside, None), 10, &link.forward, false),
        // Each is sent twice to a receiver that is not ready.
        (6, SEND, 11, &link.forward, false),
        (1, SEND, 5, &nowhere, false),
    ] {
        for _ in 0..count {
            local
                .qp
                .post(0, operation, Payload::Gather(&[local.mr.sge(0, len)]), to)?;
            equal(
                "a request's success",
                local.send_cq.wait()?.status == 0,
                succeeds,
            )?;
        }
    }
    Ok(())
}

/// The values follow from how the model counts: payload bytes, and only the
/// work requests that succeed.
pub fn port(target: &Target) -> Result<()> {
    /// Each counter's growth at the requester and at the responder.
    const GROWTH: [(&str, [u64; 2]); 22] = [
        ("tx_bytes", [10937, 3000]),
        ("tx_pkts", [35, 3]),
        ("rx_bytes", [3000, 10932]),
        ("rx_pkts", [3, 34]),
        ("rx_drops", [0, 19]),
        ("send_bytes", [760, 0]),
        ("send_wrs", [8, 0]),
        ("recv_bytes", [0, 700]),
        ("recv_wrs", [0, 7]),
        ("rdma_read_wrs", [3, 0]),
        ("rdma_read_bytes", [3000, 0]),
        ("rdma_read_wr_err", [2, 0]),
        ("rdma_read_resp_bytes", [0, 3000]),
        ("rdma_write_wrs", [5, 0]),
        ("rdma_write_bytes", [10000, 0]),
        ("rdma_write_wr_err", [4, 0]),
        ("rdma_write_recv_bytes", [0, 10000]),
        ("retrans_bytes", [66, 0]),
        ("retrans_pkts", [6, 0]),
        ("retrans_timeout_events", [1, 0]),
        ("unresponsive_remote_events", [1, 0]),
        ("impaired_remote_conn_events", [0, 0]),
    ];
    /// The Rust driver's own. Each side takes two QPs through three states.
    const APPENDED: [(&str, u64); 4] = [
        ("qp_binds", 0),
        ("qp_state_changes", 6),
        ("qp_failed_cmds", 0),
        ("qp_fatal_events", 0),
    ];
    ensure!(
        target.device != target.peer,
        "one device cannot tell the sides apart; give --peer"
    );
    let devices = [&target.device, &target.peer];
    let before = [
        Counters::port(devices[0]).snapshot()?,
        Counters::port(devices[1]).snapshot()?,
    ];

    workload(target)?;

    let mut table = Table::default();
    for (side, device) in devices.into_iter().enumerate() {
        let after = Counters::port(device).snapshot()?;
        let mut want = GROWTH.map(|(name, growth)| (name, growth[side])).to_vec();
        if sysfs::has_rust_driver(device) {
            want.extend(APPENDED);
        }
        compare(&mut table, device, &after.since(&before[side]), &want);
    }
    table.finish()
}

/// `bad-requests` and `page-budget` make each of the error counters grow.
pub fn device(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let counters = Counters::device(&target.device);
    let before = counters.snapshot()?;
    for _ in 0..5 {
        context.alloc_pd()?;
    }
    // Keep-alives come on the device's timer.
    let (start, alive) = (Instant::now(), counters.get("keep_alive_rcvd")?);
    while counters.get("keep_alive_rcvd")? == alive {
        ensure!(start.elapsed() < Cq::TIMEOUT, "no keep-alive is counted");
    }
    let after = counters.snapshot()?;
    let got = after.since(&before);

    let want = [
        ("submitted_cmds", 10),
        ("completed_cmds", 10),
        ("cmds_err", 0),
        ("no_completion_cmds", 0),
        (
            "keep_alive_rcvd",
            got.get(4).map_or(1, |counter| counter.1.max(1)),
        ),
        ("alloc_pd_err", 0),
        ("create_qp_err", 0),
        ("create_cq_err", 0),
        ("reg_mr_err", 0),
        ("alloc_ucontext_err", 0),
        ("create_ah_err", 0),
        ("mmap_err", 0),
    ];
    let mut table = Table::default();
    compare(&mut table, &target.device, &got, &want);
    table.finish()
}
