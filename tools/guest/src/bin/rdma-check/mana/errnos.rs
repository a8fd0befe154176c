// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Prints the errno of each bad request, for a test that compares the drivers.

use std::io;

use anyhow::Result;
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::mana::Port;
use rdma_guest::roce::{Endpoint, Options, ALL_ACCESS};
use rdma_guest::sys::*;
use rdma_guest::uverbs::Uverbs;
use rdma_guest::verbs::{qp_cap, Context};

use super::raw::{key, RawPd, DEPTH, TOEPLITZ};
use crate::Target;

/// Prints the outcomes of one device.
struct Report<'a>(&'a str);

impl Report<'_> {
    fn row<T>(&self, what: &str, result: io::Result<T>) {
        let outcome = result.map_or_else(|error| error.to_string(), |_| "accepted".into());
        println!("{} {what}: {outcome}", self.0);
    }
}

/// The verbs that both the RoCE and the raw-packet device have.
fn shared(report: &Report) -> Result<()> {
    let context = Context::open(report.0)?;
    let (pd, channel) = (context.alloc_pd()?, context.create_channel()?);
    report.row("gid 16", context.gid_at(16));
    report.row("port speed", context.port_speed());
    report.row("ah", pd.create_ah([0; 16]));
    for depth in [2048, 4096, 1 << 21] {
        report.row(&format!("cq of {depth}"), context.create_cq(depth, None));
    }
    let beyond = Some((&channel, context.completion_vectors()));
    report.row("cq beyond the vectors", context.create_cq(64, beyond));

    for (what, range, iova, access) in [
        ("of no bytes", 0..0, 0, 0),
        ("at an odd iova", 0..PAGE, 1, 0),
        ("at an iova that wraps", 0..2 * PAGE, u64::MAX << 12, 0),
        (
            "for remote writes only",
            0..PAGE,
            0,
            IBV_ACCESS_REMOTE_WRITE,
        ),
        ("on demand", 0..PAGE, 0, IBV_ACCESS_ON_DEMAND),
        ("of huge pages", 0..PAGE, 0, IBV_ACCESS_HUGETLB),
        ("for flushes", 0..PAGE, 0, IBV_ACCESS_FLUSH_GLOBAL),
        ("relaxed", 0..PAGE, 0, IBV_ACCESS_RELAXED_ORDERING),
    ] {
        let mr = pd.register_range(Buffer::new(2 * PAGE)?, range, iova, access);
        report.row(&format!("mr {what}"), mr);
    }
    for access in [0, IBV_ACCESS_HUGETLB] {
        let no_dma_buf = (std::fs::File::open("/dev/null")?, Buffer::new(PAGE)?);
        let mr = pd.register_dma_buf(no_dma_buf, 0..PAGE, 0, access);
        report.row(&format!("mr of no dma-buf, access {access}"), mr);
    }
    for kind in 0..4 {
        report.row(&format!("mw of type {kind}"), pd.alloc_mw(kind));
    }
    for length in [0, PAGE, 1 << 40] {
        report.row(&format!("dm of {length}"), context.alloc_dm(length, 0));
    }
    Ok(())
}

/// Driver data that no provider sends.
fn abi(report: &Report) -> Result<()> {
    let path = Context::open(report.0)?.node();
    let (node, open) = (Uverbs::open(&path, RDMA_DRIVER_MANA)?, Default::default());
    let call = |input| node.call::<ib_uverbs_get_context>(&open, input, 8);
    report.row("context with data", call(&[1; 8]));
    call(&[])?;

    let alloc_pd = |input| node.call(&ib_uverbs_alloc_pd::default(), input, 8);
    report.row("pd with short data", alloc_pd(&[0; 4]));
    report.row(
        "pd with an unknown flag",
        alloc_pd(&[2, 0, 0, 0, 0, 0, 0, 0]),
    );
    report.row(
        "pd with a reserved word",
        alloc_pd(&[0, 0, 0, 0, 1, 0, 0, 0]),
    );
    report.row(
        "pd with more data",
        alloc_pd(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0]),
    );
    let pd_handle = alloc_pd(&[])?.0.pd_handle;

    let ring = Buffer::new(2 * PAGE)?;
    let words = |words: &[u64]| -> Vec<u8> { words.iter().flat_map(|w| w.to_ne_bytes()).collect() };
    let create_cq = |cqe, input: &[u64]| {
        let request = ib_uverbs_create_cq {
            cqe,
            ..Default::default()
        };
        node.call(&request, &words(input), 8)
    };
    let at = ring.address();
    report.row("cq without data", create_cq(64, &[]));
    report.row("cq of no entries", create_cq(0, &[at, 0]));
    report.row("cq of 2^26", create_cq(1 << 26, &[at, 0]));
    report.row("cq of 65", create_cq(65, &[at, 0]));
    report.row("cq with an unknown flag", create_cq(64, &[at, 2]));
    report.row("cq with more data", create_cq(64, &[at, 0, 1]));
    report.row("cq at no memory", create_cq(64, &[PAGE as u64, 0]));
    report.row("cq within a page", create_cq(64, &[at + 64, 0]));
    let cq = create_cq(64, &[at])?.0.cq_handle;

    let request = ib_uverbs_reg_mr {
        start: at,
        length: PAGE as u64,
        pd_handle,
        ..Default::default()
    };
    report.row("mr with data", node.call(&request, &[1; 8], 0));

    for (what, kind, input) in [
        ("ud qp", IBV_QPT_UD, &[][..]),
        ("driver qp", IBV_QPT_DRIVER, &[]),
        ("rc qp without data", IBV_QPT_RC, &[]),
        ("rc qp at no memory", IBV_QPT_RC, &[PAGE as u64; 6]),
        ("uc qp with a flag", IBV_QPT_UC, &[0, 0, 0, 0, 1 << 32]),
        ("raw qp without data", IBV_QPT_RAW_PACKET, &[]),
    ] {
        let request = ib_uverbs_create_qp {
            pd_handle,
            send_cq_handle: cq,
            recv_cq_handle: cq,
            qp_type: kind as u8,
            ..Default::default()
        };
        report.row(what, node.call(&request, &words(input), 16));
    }
    Ok(())
}

fn roce(report: &Report) -> Result<()> {
    let end = Endpoint::open(report.0, Options::default())?;
    let (pd, cqs) = (&end.pd, [&end.send_cq, &end.recv_cq]);
    for (what, kind, mut cap) in [
        ("rc qp too deep", IBV_QPT_RC, qp_cap(8192, 1, 0)),
        ("rc qp with too many sges", IBV_QPT_RC, qp_cap(1, 31, 0)),
        ("uc qp too deep", IBV_QPT_UC, qp_cap(8192, 1, 0)),
    ] {
        report.row(what, pd.create_connected_qp(kind, cqs, &mut cap));
    }
    for (what, qp_state, port_num, mask) in [
        ("rts from init", IBV_QPS_RTS, 1, 0),
        ("rtr without a path", IBV_QPS_RTR, 1, 0),
        ("state 9", 9, 1, 0),
        ("port 9", IBV_QPS_INIT, 9, IBV_QP_PORT),
        ("mtu 0", IBV_QPS_INIT, 1, IBV_QP_PATH_MTU),
    ] {
        let attr = ibv_qp_attr {
            qp_state,
            port_num,
            ..Default::default()
        };
        let modified = end.qp.modify(attr, IBV_QP_STATE | mask);
        report.row(&format!("modify to {what}"), modified);
    }

    let dm = end.context.alloc_dm(PAGE, 0)?;
    let zero_based = ALL_ACCESS | IBV_ACCESS_ZERO_BASED;
    for (what, offset, access) in [
        ("beyond its end", 1, zero_based),
        ("not zero-based", 0, ALL_ACCESS),
        ("of huge pages", 0, zero_based | IBV_ACCESS_HUGETLB),
    ] {
        let mr = pd.register_dm(&dm, offset, PAGE, access);
        report.row(&format!("dm mr {what}"), mr);
    }
    report.row("wq", RawPd::new(report.0, 1)?.wqs(1));
    Ok(())
}

/// The device has two ports, of which only the second is free.
fn raw(report: &Report) -> Result<()> {
    for number in [0, 1, 3] {
        let sender = RawPd::new(report.0, number)?.sender();
        report.row(&format!("raw qp on port {number}"), sender);
    }
    let raw = RawPd::new(report.0, 2)?;
    let (port, cq, wqs) = (&raw.port, raw.cq()?, raw.wqs(2)?);
    report.row("raw qp too deep", port.sender(&cq, 4096, 1));
    report.row("raw qp with too many sges", port.sender(&cq, DEPTH, 31));
    let odd = raw.context.create_cq(100, None)?;
    report.row("raw qp on a cq of 100", port.sender(&odd, DEPTH, 1));
    report.row("rss qp before a raw qp", raw.receiver(&wqs));

    let sender = port.sender(&cq, DEPTH, 1)?;
    report.row("modify a raw qp", sender.enter(IBV_QPS_RTS));
    let (other, table) = (Port::new(&raw.pd, 1)?, port.table(&wqs)?);
    let spare = raw.cq()?;
    report.row("raw qp on a second port", other.sender(&spare, DEPTH, 1));
    report.row(
        "rss qp on a second port",
        other.receiver(&table, TOEPLITZ, key()),
    );
    report.row("rss qp with another hash", port.receiver(&table, 2, key()));
    report.row("rss qp of 128", raw.receiver(&vec![wqs[0].clone(); 128]));
    let _receiver = port.receiver(&table, TOEPLITZ, key())?;
    report.row("second rss qp", raw.receiver(&raw.wqs(1)?));
    let flagged = port.wq(&spare, DEPTH, IBV_WQ_FLAGS_SCATTER_FCS);
    report.row("wq with a flag", flagged);
    Ok(())
}

pub fn print(target: &Target) -> Result<()> {
    let reports = [Report(&target.device), Report(&target.peer)];
    for report in &reports {
        shared(report)?;
        abi(report)?;
    }
    roce(&reports[0])?;
    raw(&reports[1])
}
