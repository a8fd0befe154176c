// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The driver's ABI, seen with no provider in between.

use std::mem::offset_of;

use anyhow::{Context as _, Result};
use nix::libc::{EINVAL, ENOMEM};
use rdma_guest::buffer::Buffer;
use rdma_guest::pattern::{pattern, verify};
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::Context;

use super::raw::{context_call, open_node, Session};
use crate::expect::{equal, errno, ACCEPTED};
use crate::Target;

pub fn context(target: &Target) -> Result<()> {
    type Response = efa_ibv_alloc_ucontext_resp;
    equal("the response's size", size_of::<Response>(), 24)?;
    equal(
        "the extended size's offset",
        offset_of!(Response, inline_buf_size_ex),
        20,
    )?;

    let context = Context::open(&target.device)?;
    let respond = |room| -> Result<Vec<u8>> {
        let reply = context_call().issue_into(&open_node(&context)?, room);
        Ok(reply
            .with_context(|| format!("a response of {room} bytes"))?
            .1)
    };
    let full = respond(24)?;
    let word = |at: usize| u32::from(u16::from_ne_bytes([full[at], full[at + 1]]));
    equal("comp_mask", &full[..4], &[0; 4])?;
    equal("cmds_supp_udata_mask", &full[4..8], &3u32.to_ne_bytes())?;
    equal("the inline size at offset 10", word(10), target.numbers[0])?;
    equal(
        "the extended size at offset 20",
        word(20),
        target.numbers[1],
    )?;
    equal("the reserved field", word(22), 0)?;

    // An older library gets a prefix; a newer one gets zeroes for the rest.
    for room in [0, 8, 16, 20, 28, 32, 256] {
        let mut want = full.clone();
        want.resize(room, 0);
        verify(&respond(room)?, &want).with_context(|| format!("a response of {room} bytes"))?;
    }
    Ok(())
}

pub fn inline_bound(target: &Target) -> Result<()> {
    let limit = target.numbers[0];
    let session = Session::open(&Context::open(&target.device)?)?;
    let counters = Counters::device(&target.device);
    let device_errors = counters.get("cmds_err")?;
    // The last row would pass if the request were cut to the field's 16 bits.
    for (inline, want) in [
        (0, ACCEPTED),
        (limit, ACCEPTED),
        (limit + 1, EINVAL),
        (1 << 16, EINVAL),
    ] {
        // The ring is sized for the limit, so the inline size is the only reason to refuse.
        let mut call = session.inline_qp_call(limit);
        call.core.max_inline_data = inline;
        errno(
            &format!("a QP for {inline} inline bytes"),
            call.issue_into(&session.node, 0),
            want,
        )?;
    }
    equal("cmds_err", counters.get("cmds_err")?, device_errors)
}

/// The C driver gives the same errno, but makes the page allocator warn.
pub fn oversized_ring(target: &Target) -> Result<()> {
    let session = Session::open(&Context::open(&target.device)?)?;
    for size in [(4 << 20) + 1, u32::MAX] {
        let mut call = session.qp_call();
        call.efa.rq_ring_size = size;
        errno(
            &format!("a receive ring of {size} bytes"),
            call.issue_into(&session.node, 0),
            ENOMEM,
        )?;
    }
    Ok(())
}

pub fn stale_mappings(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let session = Session::open(&context)?;
    let map = |(key, len)| Buffer::shared(session.node.file(), key, len);
    let (qp_handle, areas) = session.mappable_qp()?;
    let stale = areas.into_iter().map(map).collect::<Result<Vec<_>, _>>()?;
    let stale_cq = map((
        session.cq_keys.q_mmap_key,
        session.cq_keys.q_mmap_size as usize,
    ))?;

    let destroy = ib_uverbs_destroy_qp {
        qp_handle,
        ..Default::default()
    };
    session.node.call(&destroy, &[], 0).context("destroy QP")?;
    for area in areas {
        errno("mapping a destroyed QP", map(area), EINVAL)?;
    }

    // The old ring's pages must not have been handed to a new QP.
    let (_, [ring, ..]) = session.mappable_qp()?;
    let fresh = map(ring)?;
    let scribble = pattern(0, stale[0].size());
    stale[0].write(0, &scribble);
    verify(&fresh.read(0, fresh.size()), &vec![0; fresh.size()]).context("a new QP's ring")?;

    // From here on, only the mappings keep the context alive.
    drop(session);
    verify(&stale[0].read(0, scribble.len()), &scribble).context("the old ring")?;
    verify(&stale_cq.read(0, 64), &[0; 64]).context("the CQ's ring")
}
