// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion counters, through the stock provider.

use std::sync::Arc;
use std::thread;

use anyhow::{Context as _, Result};
use nix::libc::{EBUSY, EINVAL, ENOMEM, EOPNOTSUPP};
use rdma_guest::buffer::{Buffer, HugePages, PAGE};
use rdma_guest::efa::{self, Endpoint, Link, Options, Transport};
use rdma_guest::sys::*;
use rdma_guest::verbs::{CompCounter, Context, Operation, Payload, RemoteAddress};

use super::memory::pinned;
use super::raw::{describe, Session};
use crate::expect::{equal, errno, in_parallel};
use crate::Target;

const SEND: u32 = IBV_QP_ATTACH_COMP_CNTR_OP_SEND;
const RECV: u32 = IBV_QP_ATTACH_COMP_CNTR_OP_RECV;
const READ: u32 = IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ;
const WRITE: u32 = IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE;
const REMOTE_READ: u32 = IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ;
const REMOTE_WRITE: u32 = IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE;
const OPERATIONS: [u32; 6] = [SEND, RECV, READ, WRITE, REMOTE_READ, REMOTE_WRITE];

/// The model's limit.
const MAX_VALUE: u64 = (1 << 31) - 1;

/// An endpoint in RTS with a counter for each of [`OPERATIONS`].
fn counted(device: &str, options: Options) -> Result<(Endpoint, Vec<CompCounter>)> {
    let context = Context::open(device)?;
    let mut end = Endpoint::in_reset(&context, options)?;
    let attach = |operation| {
        let counter = context.create_comp_counter().context("create")?;
        end.qp.attach(&counter, operation).context("attach")?;
        Ok(counter)
    };
    let counters = OPERATIONS.into_iter().map(attach).collect::<Result<_>>()?;
    end.activate()?;
    Ok((end, counters))
}

fn expect(what: &str, counters: &[CompCounter], want: &[[u64; 2]]) -> Result<()> {
    let got = counters.iter().map(CompCounter::read);
    equal(what, &*got.collect::<Result<Vec<_>, _>>()?, want)
}

/// Each operation succeeds and fails a different number of times, so that a swap shows.
pub fn counting(target: &Target) -> Result<()> {
    // Several packets, which must count as one request.
    const LONG: usize = 5 * PAGE;
    let options = Options {
        memory: LONG,
        ..Options::default()
    };
    let (local, here) = counted(&target.device, options)?;
    let (remote, there) = counted(&target.peer, options)?;
    let link = Link::new(local, remote)?;
    expect("a new counter", &here, &[[0; 2]; 6])?;

    let (memory, far) = (link.local.mr.sge(0, LONG), link.remote.mr.remote(0));
    (0..5).try_for_each(|len| link.exchange(len))?;
    (0..6).try_for_each(|_| link.run(Operation::Read(far), memory))?;
    (0..7).try_for_each(|_| link.run(Operation::Write(far, None), memory))?;

    let nowhere = RemoteAddress { rkey: 0, ..far };
    for (operation, times) in [
        // Longer than the MTU.
        (Operation::Send(None), 1),
        (Operation::Read(nowhere), 2),
        (Operation::Write(nowhere, None), 3),
    ] {
        for _ in 0..times {
            link.post(1, operation, Payload::Gather(&[memory]))?;
            let failed = link.local.send_cq.wait()?.status != IBV_WC_SUCCESS;
            equal("the failure of a bad request", failed, true)?;
        }
    }
    for id in 0..4 {
        link.remote.qp.post_recv(id, &[link.remote.mr.sge(0, 8)])?;
    }
    link.remote.enter(IBV_QPS_ERR)?;
    (0..4).try_for_each(|_| link.remote.recv_cq.wait().map(drop))?;

    let none = [0, 0];
    let want = [[5, 1], none, [6, 2], [7, 3], none, none];
    expect("the requester's counts", &here, &want)?;
    let want = [none, [5, 4], none, none, [6, 0], [7, 0]];
    expect("the responder's counts", &there, &want)
}

/// One counter for both ends of a link, whose counts are in a dma-buf.
fn shared(context: &Context) -> Result<()> {
    let (dma_buf, view) = HugePages::new(1)?.export([7, 2])?;
    let view = Arc::new(view);
    let create = |offsets| efa::create_external_counter(context, &dma_buf, view.clone(), offsets);
    errno("unaligned successes", create([4, 16]), EINVAL)?;
    errno("unaligned errors", create([16, PAGE - 4]), EINVAL)?;

    let offsets = [PAGE + 24, PAGE - 8];
    let counter = create(offsets).context("create in a dma-buf")?;
    let options = Options::of(Transport::Ud);
    let end = || {
        let mut end = Endpoint::in_reset(context, options)?;
        end.enter(IBV_QPS_INIT)?;
        end.qp.attach(&counter, SEND | RECV).context("attach")?;
        end.activate().map(|()| end)
    };
    let link = Link::new(end()?, end()?)?;
    counter.set([100, 9])?;
    (0..3).try_for_each(|len| link.exchange(len))?;
    equal(
        "the words in the dma-buf",
        offsets.map(|offset| view.read(offset, 8)),
        [106u64, 9].map(|count| count.to_le_bytes().into()),
    )
}

pub fn rules(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let caps = context.comp_counter_caps()?;
    equal(
        "the capabilities",
        (
            caps.max_counters,
            caps.max_value,
            caps.supported_qp_attach_ops,
        ),
        (256, MAX_VALUE, OPERATIONS.iter().sum()),
    )?;

    let counter = context.create_comp_counter()?;
    counter.set([10, 20])?;
    counter.add([1, 2])?;
    equal("the counts", counter.read()?, [11, 22])?;
    counter.set([MAX_VALUE, MAX_VALUE - 1])?;
    counter.add([3, 1])?;
    equal("the counts at the limit", counter.read()?, [2, MAX_VALUE])?;
    // All 64 bits must reach the device.
    errno("a value over the limit", counter.set([1 << 32, 0]), EINVAL)?;

    let mut end = Endpoint::in_reset(&context, Options::default())?;
    end.qp.attach(&counter, SEND | READ)?;
    let other = context.create_comp_counter()?;
    errno("an overlap", end.qp.attach(&other, READ | WRITE), EBUSY)?;
    end.qp.attach(&counter, REMOTE_WRITE)?;
    end.activate()?;
    errno("a running QP", end.qp.attach(&other, RECV), EINVAL)?;

    shared(&context)?;
    in_parallel(8, |index| {
        (0..5).try_for_each(|round| {
            let (counter, want) = (context.create_comp_counter()?, [index as u64, round]);
            counter.set(want)?;
            thread::yield_now();
            equal("a thread's counts", counter.read()?, want)
        })
    })
}

/// The device has one event counter too few for a second completion counter,
/// and refuses the second command of the first attachment.
pub fn failures(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let counter = context.create_comp_counter()?;
    let before = pinned()?;
    errno("a second counter", context.create_comp_counter(), ENOMEM)?;
    equal("pinned memory", pinned()?, before)?;

    let mut end = Endpoint::in_reset(&context, Options::default())?;
    errno(
        "a refused attachment",
        end.qp.attach(&counter, SEND),
        EINVAL,
    )?;
    // The device accepts this only if the driver has undone the first command of the failed try.
    end.qp.attach(&counter, SEND).context("the second try")?;
    end.activate()?;
    Link::new(end, Endpoint::open(&target.peer, Options::default())?)?.exchange(8)?;
    equal("the counts", counter.read()?, [1, 0])
}

pub fn absent(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let caps = efa::attributes(&context)?.device_caps;
    equal("the capability", caps & EFADV_DEVICE_ATTR_CAPS_COMP_CNTR, 0)?;
    let memory = Buffer::new(PAGE)?;
    let buffers = [describe(&memory, 0, 8), describe(&memory, 8, 8)];
    let created = Session::open(&context)?.create_counter(&buffers);
    errno("a raw request", created, EOPNOTSUPP)
}
