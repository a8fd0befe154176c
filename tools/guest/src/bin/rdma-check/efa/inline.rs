// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inline sends, through the stock provider.

use anyhow::{Context as _, Result};
use nix::libc::EINVAL;
use rdma_guest::efa::{self, Options, Transport};
use rdma_guest::pattern::pattern;
use rdma_guest::sys::*;
use rdma_guest::verbs::{qp_cap, Context, Operation, Payload};

use crate::expect::{equal, errno};
use crate::Target;

pub fn check(target: &Target) -> Result<()> {
    let (size, size_ex) = (target.numbers[0], target.numbers[1]);
    let context = Context::open(&target.device)?;
    let attr = efa::attributes(&context)?;
    equal("the inline size", attr.inline_buf_size.into(), size)?;
    equal(
        "the extended inline size",
        attr.inline_buf_size_ex.into(),
        size_ex,
    )?;

    // The provider picks 64- or 128-byte entries from the QP's limit.
    for transport in Transport::ALL {
        for inline in [size, size_ex] {
            let link = target.link(Options {
                transport,
                inline,
                ..Options::default()
            })?;
            let data = pattern(0, inline as usize + 1);
            let refused = link.post(0, Operation::Send(None), Payload::Inline(&data));
            errno(
                &format!("an inline send of {} bytes", data.len()),
                refused,
                EINVAL,
            )?;

            for len in [0, 1, size, size + 1, size_ex]
                .into_iter()
                .filter(|&len| len <= inline)
            {
                let data = pattern(len as usize, len as usize);
                link.deliver(Payload::Inline(&data), &data, None)
                    .with_context(|| format!("{len} bytes on a {transport:?} QP for {inline}"))?;
            }
        }
    }

    let cq = context.create_cq(16, None)?;
    let cap = qp_cap(16, 1, size_ex + 1);
    let qp = efa::create_srd_qp(&context.alloc_pd()?, IBV_QP_EX_WITH_SEND, [&cq, &cq], cap);
    errno(
        &format!("a QP for {} inline bytes", size_ex + 1),
        qp,
        EINVAL,
    )
}
