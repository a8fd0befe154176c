// SPDX-License-Identifier: GPL-2.0

//! The data path of the kernel's own UD and GSI queue pairs.
//!
//! Posting takes the lock of one [`shadow_queue::ShadowQueue`]. Polling takes the CQ's, and then each queue's.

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
        RecvWrList,
        SendWrList,
        Verbs, //
    },
    mr::Access, //
};

mod cq;
mod gsi;
mod post;
mod shadow_queue;

pub(crate) use cq::KernelCq;
pub(crate) use gsi::GsiWatchdog;
pub(crate) use post::{
    Memory,
    QpConfig, //
    Queues,
};
pub(crate) use shadow_queue::Traffic;

impl Verbs for Mana {
    /// Each send copies it to DMA memory of the QP, so a handle needs no allocation.
    type KernelAh = AddressVector;

    fn create_ah(&self, _: &verbs::Pd, attr: &AhAttr) -> Result<AddressVector> {
        Ok(AddressVector::new(&verbs::route(
            attr,
            attr.ud_udp_sport(),
        )?))
    }

    fn get_dma_mr(&self, pd: &verbs::Pd, access: Access) -> Result<verbs::Mr> {
        verbs::Mr::for_dma(self, pd, access)
    }

    fn post_send(&self, qp: &verbs::Qp, requests: &mut SendWrList<'_, Self>) -> Result {
        qp.queues()?.post_send(self, requests)
    }

    fn post_recv(&self, qp: &verbs::Qp, requests: &mut RecvWrList<'_>) -> Result {
        qp.queues()?.post_recv(requests)
    }

    fn poll_cq(&self, cq: &verbs::Cq, out: &mut Completions<'_>) -> Result {
        cq.kernel_cq()?.poll(out)
    }

    /// The device cannot tell solicited completions apart, so every one gives an event.
    fn req_notify_cq(&self, cq: &verbs::Cq, _solicited_only: bool) -> Result {
        cq.kernel_cq().map(|kernel_cq| kernel_cq.arm())
    }
}
