// SPDX-License-Identifier: GPL-2.0

//! User contexts (`efa_verbs.c`).
//!
//! Each context has a user access region (UAR) in the device, which holds the doorbells of the
//! context's QPs and CQs. The UAR must be freed after those QPs and CQs.

use crate::{
    com::ActiveDev,
    context_list::{
        ContextEntry,
        ContextList, //
    },
    device::Efa,
    object::{
        HwObject,
        Shared, //
    }, //
};
use efa_wire::admin::{
    AllocUar,
    DeallocUar, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::Udata;
use rdma_bindings::uapi;

/// A user access region: the doorbell pages of one context.
pub(super) type Uar = Shared<DeallocUar>;

/// A user context. The fields are in teardown order.
#[doc(alias = "efa_ucontext")]
pub(crate) struct Context {
    pub(super) uar: Uar,
    pub(super) active: Arc<ActiveDev>,
    _entry: ContextEntry,
}

impl Drop for Context {
    /// `efa_dealloc_ucontext` in C, with `efa_dealloc_uar`.
    fn drop(&mut self) {
        // As for every other object, the destroy command gets two tries. Dropping the field is the
        // second.
        let _ = self.uar.destroy();
    }
}

impl rdma::context::Context<Efa> for Context {
    /// `efa_alloc_ucontext` in C, with `efa_user_supp_handshake`.
    fn new(efa: &Efa, udata: &Udata) -> Result<Self> {
        let request: uapi::efa_ibv_alloc_ucontext_cmd = udata.read_lenient()?;
        let queues = &efa.features.queues;

        // A provider that does not know of one of the device's limits would violate it.
        let ignores = |limit: efa_wire::U16, cap| limit != 0 && request.supported_caps & cap == 0;
        if ignores(
            queues.max_tx_batch,
            uapi::EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_TX_BATCH,
        ) || ignores(
            queues.min_sq_depth,
            uapi::EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_MIN_SQ_WR,
        ) {
            return Err(EOPNOTSUPP);
        }

        // On an error `active` is dropped before `entry`, as in `Self`.
        let (entry, active) = ContextList::add(&efa.contexts)?;
        let (uar, _) = HwObject::create(&active.admin, &AllocUar {}, (), |allocated| DeallocUar {
            uar: allocated.uar,
            ..Default::default()
        })?;
        let this = Self {
            uar: Uar::new(uar)?,
            active,
            _entry: entry,
        };

        udata.respond(&uapi::efa_ibv_alloc_ucontext_resp {
            cmds_supp_udata_mask: uapi::EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE
                | uapi::EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
            sub_cqs_per_cq: queues.sub_cqs_per_cq.get(),
            inline_buf_size: efa.features.inline_size(),
            inline_buf_size_ex: efa.features.extended_inline_size(),
            max_llq_size: queues.max_llq_size.get(),
            max_tx_batch: queues.max_tx_batch.get(),
            min_sq_wr: queues.min_sq_depth.get(),
            ..Default::default()
        })?;
        Ok(this)
    }
}
