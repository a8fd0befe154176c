// SPDX-License-Identifier: GPL-2.0

//! The data path of kernel UD and GSI QPs, which carries the CM's MADs.
//!
//! The driver writes WQEs to a QP's rings and rings the doorbell ([`post`]). The device completes
//! each queue in order, and a CQE carries no `wr_id`, so the driver remembers the posted requests
//! in a [`shadow_queue`], and takes the oldest for each CQE ([`cq`]).
//!
//! Posting takes the spinlock of one shadow queue. Polling takes the CQ's spinlock, and then a
//! shadow queue's. Neither sleeps.
//!
//! C counterpart: `wr.c`, `ah.c` and the polling half of `cq.c`.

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
    Memory, //
    Queues,
};
pub(crate) use shadow_queue::Traffic;

impl Verbs for Mana {
    /// `struct mana_ib_ah` in C. Each send copies the address vector to the QP's DMA buffer, so an
    /// AH needs no `av_pool`, and `mana_ib_destroy_ah()` has no counterpart.
    type KernelAh = AddressVector;

    /// `mana_ib_create_ah()` in C.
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
        let (queues, memory) = qp.ud()?;
        queues.post_send(self, memory, requests)
    }

    fn post_recv(&self, qp: &verbs::Qp, requests: &mut RecvWrList<'_>) -> Result {
        qp.ud()?.0.post_recv(requests)
    }

    fn poll_cq(&self, cq: &verbs::Cq, out: &mut Completions<'_>) -> Result {
        cq.kernel_cq()?.poll(out)
    }

    /// The device cannot arm for solicited completions only, so any completion raises the event.
    fn req_notify_cq(&self, cq: &verbs::Cq, _solicited_only: bool) -> Result {
        cq.kernel_cq().map(|kernel_cq| kernel_cq.arm())
    }
}
