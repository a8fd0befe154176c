// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device memory, zero-based MRs, dma-buf MRs, memory windows and short PD numbers.

use anyhow::{ensure, Result};
use rdma_guest::buffer::{Buffer, HugePages, PAGE};
use rdma_guest::mana::alloc_short_pd;
use rdma_guest::pattern::{pattern, verify};
use rdma_guest::roce::{Link, Options, ALL_ACCESS};
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, Operation, RemoteAddress};

use super::connect;
use crate::expect::equal;
use crate::Target;

const ZERO_BASED: u32 = ALL_ACCESS | IBV_ACCESS_ZERO_BASED;

fn write(link: &Link, to: RemoteAddress, data: &[u8]) -> Result<()> {
    let local = &link.local;
    local.mr.write(0, data);
    let list = [local.mr.sge(0, data.len())];
    local.qp.post_send(1, Operation::Write(to, None), &list)?;
    local.send_cq.expect(1).map(drop)
}

/// Reads `len` bytes, and returns the request's status with them.
fn try_read(link: &Link, from: RemoteAddress, len: usize) -> Result<(u32, Vec<u8>)> {
    let local = &link.local;
    local.mr.write(0, &vec![0xa5; len]);
    let list = [local.mr.sge(0, len)];
    local.qp.post_send(2, Operation::Read(from), &list)?;
    Ok((local.send_cq.wait()?.status, local.mr.read(0, len)))
}

fn expect_read(link: &Link, from: RemoteAddress, want: &[u8]) -> Result<()> {
    let (status, data) = try_read(link, from, want.len())?;
    equal("a read's status", status, IBV_WC_SUCCESS)?;
    verify(&data, want)
}

/// Expects a remote access error, which leaves both QPs in the error state.
fn expect_denied(link: &Link, from: RemoteAddress, len: usize) -> Result<()> {
    let (status, _) = try_read(link, from, len)?;
    equal("a forbidden read's status", status, IBV_WC_REM_ACCESS_ERR)
}

pub fn device_memory(target: &Target) -> Result<()> {
    let link = connect(target, Options::default())?;
    let (context, pd) = (&link.remote.context, &link.remote.pd);
    let (dm, other) = (context.alloc_dm(2 * PAGE, 6)?, context.alloc_dm(PAGE, 0)?);
    let whole = pd.register_dm(&dm, 0, 2 * PAGE, ZERO_BASED)?;
    let part = pd.register_dm(&dm, 1000, 3000, ZERO_BASED)?;
    let apart = pd.register_dm(&other, 0, PAGE, ZERO_BASED)?;

    let (data, other_data) = (pattern(1, 2 * PAGE), pattern(2, PAGE));
    write(&link, whole.remote(0), &data)?;
    write(&link, apart.remote(0), &other_data)?;
    expect_read(&link, part.remote(0), &data[1000..4000])?;
    expect_read(&link, apart.remote(0), &other_data)?;
    expect_denied(&link, part.remote(1), 3000)
}

pub fn zero_based(target: &Target) -> Result<()> {
    let link = connect(target, Options::default())?;
    let buffer = Buffer::new(3 * PAGE)?;
    let (range, address) = (200..3 * PAGE, buffer.address() + 200);
    let mr = (link.remote.pd).register_range(buffer, range, address, ZERO_BASED)?;
    let at = |address| RemoteAddress {
        address,
        ..mr.remote(0)
    };
    let data = pattern(3, 2 * PAGE);
    write(&link, at(16), &data)?;
    verify(&mr.read(16, data.len()), &data)?;
    expect_denied(&link, at(address), 8)
}

pub fn dma_buf(target: &Target) -> Result<()> {
    let link = connect(target, Options::default())?;
    let exported = HugePages::new(1)?.export([7, 2, 3, 0])?;
    let range = 100..4 * PAGE;
    let mr = (link.remote.pd).register_dma_buf(exported, range, 0x5000_0000 + 100, ALL_ACCESS)?;
    let data = pattern(4, mr.size());
    write(&link, mr.remote(0), &data)?;
    verify(&mr.read(0, data.len()), &data)?;
    let data = pattern(5, mr.size());
    mr.write(0, &data);
    expect_read(&link, mr.remote(0), &data)?;
    expect_denied(&link, mr.remote(1), mr.size())
}

/// The provider cannot bind a window.
pub fn windows(target: &Target) -> Result<()> {
    for kind in [IBV_MW_TYPE_1, IBV_MW_TYPE_2] {
        let link = connect(target, Options::default())?;
        let (pd, region) = (&link.remote.pd, link.remote.mr.remote(0));
        let windows = [pd.alloc_mw(kind)?, pd.alloc_mw(kind)?];
        let [rkey, other] = windows.each_ref().map(|window| window.rkey());
        ensure!(
            rkey != other && ![rkey, other].contains(&region.rkey),
            "the keys {rkey:#x}, {other:#x} and {:#x} are not distinct",
            region.rkey
        );
        link.read(8)?;
        expect_denied(&link, RemoteAddress { rkey, ..region }, 8)?;
    }
    Ok(())
}

/// Prints the PD number, so that a test can compare it with the model's trace.
pub fn short_pd(target: &Target) -> Result<()> {
    let (_pd, number) = alloc_short_pd(&Context::open(&target.device)?)?;
    ensure!(u16::try_from(number).is_ok(), "the number is {number}");
    println!("{number}");
    Ok(())
}
