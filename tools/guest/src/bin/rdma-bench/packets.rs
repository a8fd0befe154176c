// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The packet rows of the counts. To add one, add it to [`table`], and to [`Path`] if it needs a new
//! kind of traffic.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::meter::Meter;
use crate::traffic::{Network, Path, Traffic};
use crate::window;

/// Frame sizes without the FCS: the smallest, and the largest at MTUs of 1500 and 9000.
const SMALL: usize = 60;
const FULL: usize = 1514;
const JUMBO: usize = 9014;

/// The segments in a TCP send of nearly 64 KiB.
const TSO_BATCH: usize = 44;

pub struct Row {
    pub name: String,
    traffic: Traffic,
    /// The part of `traffic` that the row is not about.
    baseline: Option<Traffic>,
}

pub fn table() -> Vec<Row> {
    use Path::*;
    let all = [(SMALL, 1), (SMALL, 32), (FULL, 1), (FULL, 32)];
    let mut rows = Vec::new();
    let mut add = |title: &str, path, baseline: Option<Path>, vlan, shapes: &[(usize, usize)]| {
        for &(frame, batch) in shapes {
            let traffic = |path| Traffic {
                path,
                frame,
                batch,
                vlan,
            };
            rows.push(Row {
                name: format!("{title}, {frame} B x{batch}"),
                traffic: traffic(path),
                baseline: baseline.map(traffic),
            });
        }
    };
    add("UDP send", Send, None, false, &all);
    add("UDP send", Send, None, false, &[(JUMBO, 32)]);
    add("UDP receive", Receive, Some(Send), false, &all);
    add("UDP receive", Receive, Some(Send), false, &[(JUMBO, 32)]);
    add("VLAN send", Send, None, true, &[(SMALL, 32)]);
    add("VLAN receive", Receive, Some(Send), true, &[(SMALL, 32)]);
    add("GSO send", Segment, None, false, &[(SMALL, 32), (FULL, 32)]);
    add(
        "TCP segment",
        Stream,
        None,
        false,
        &[(FULL, 1), (FULL, TSO_BATCH)],
    );
    let xdp = [(SMALL, 1), (SMALL, 32), (FULL, 32)];
    add("XDP drop", Drop, Some(Send), false, &xdp);
    // What comes back is received by a socket, as in the baseline.
    add("XDP TX", Reflect, Some(Receive), false, &xdp);
    add("XDP redirect", Redirect, Some(Receive), false, &xdp);
    rows
}

/// The C driver has no zero copy, so under it these rows count a UDP socket.
pub fn af_xdp_table(driver: &str) -> Vec<Row> {
    let (send, receive) = match driver {
        "c" => (Path::Send, Path::Receive),
        _ => (Path::XskSend, Path::XskReceive),
    };
    let (frame, batch) = (SMALL, 32);
    let traffic = |path| Traffic {
        path,
        frame,
        batch,
        vlan: false,
    };
    let row = |title: &str, path, baseline: Option<Path>| Row {
        name: format!("AF_XDP {title}, {frame} B x{batch}"),
        traffic: traffic(path),
        baseline: baseline.map(traffic),
    };
    vec![
        row("send", send, None),
        row("receive", receive, Some(Path::Send)),
    ]
}

pub fn rows(meter: &Meter, mut rows: Vec<Row>) -> Result<()> {
    rows.retain(|row| meter.wants(&row.name));
    let needs = |row: &Row| [Some(row.traffic), row.baseline];
    let mut workloads = Vec::from_iter(BTreeSet::from_iter(rows.iter().flat_map(needs).flatten()));
    // A change of the MTU or the XDP program takes longer than a workload.
    workloads.sort_by_key(Traffic::settings);
    let mut network = Network::default();
    for traffic in workloads {
        network.run(meter, traffic)?;
    }
    for row in rows {
        let baseline = row.baseline.as_ref().map(Traffic::name);
        window::define_row(&row.name, &row.traffic.name(), baseline.as_deref());
    }
    window::save_symbols()
}
