// SPDX-License-Identifier: GPL-2.0

//! The data path of the kernel's own UD and GSI queue pairs.
//!
//! Posting takes the lock of one [`queue::Queue`]. Polling takes the CQ's, and then each queue's.

use crate::{
    device::Mana,
    verbs, //
};
use kernel::prelude::*;
use mana_wire::rdma::AddressVector;
use rdma::{
    ah::AhAttr,
    kverbs::{
        Completions,
        Receives,
        Sends,
        Verbs, //
    },
    mr::Access, //
};

mod gsi;
mod poller;
mod post;
mod queue;

pub(crate) use gsi::Gsi;
pub(crate) use poller::Poller;
pub(crate) use post::{
    Memory,
    Queues,
    Shape, //
};
pub(crate) use queue::Traffic;

impl Verbs for Mana {
    /// Each send copies it to DMA memory of the QP, so a handle needs no allocation.
    type KernelAh = AddressVector;

    fn kernel_ah(&self, _: &verbs::Pd, attr: &AhAttr) -> Result<AddressVector> {
        Ok(AddressVector::new(&verbs::route(
            attr,
            attr.datagram_source_port(),
        )?))
    }

    fn dma_mr(&self, pd: &verbs::Pd, access: Access) -> Result<verbs::Mr> {
        verbs::Mr::for_dma(self, pd, access)
    }

    fn post_send(&self, qp: &verbs::Qp, requests: &mut Sends<'_, Self>) -> Result {
        qp.queues()?.post_send(self, requests)
    }

    fn post_recv(&self, qp: &verbs::Qp, requests: &mut Receives<'_>) -> Result {
        qp.queues()?.post_recv(requests)
    }

    fn poll_cq(&self, cq: &verbs::Cq, out: &mut Completions<'_>) -> Result {
        cq.poller()?.poll(out)
    }

    /// The device cannot tell solicited completions apart, so every one gives an event.
    fn arm_cq(&self, cq: &verbs::Cq, _solicited_only: bool) -> Result {
        cq.poller().map(|poller| poller.arm())
    }
}
