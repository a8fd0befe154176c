// SPDX-License-Identifier: GPL-2.0

//! Raw-packet QPs. A QP works as soon as it is created, and has no attributes to modify.
//!
//! Creation configures the vport, creates the WQ objects (`MANA_CREATE_WQ_OBJ`), and for an RSS QP
//! enables steering. Destruction runs in the reverse order.
//!
//! C counterpart: `mana_ib_create_qp_raw()` and `mana_ib_create_qp_rss()` in `qp.c`.

use super::{
    ring::{
        Cq,
        ReservedRing,
        Ring,
        Wq, //
    },
    steering::{
        self,
        Steering, //
    },
    vport::{
        Parents,
        Role,
        Vport,
        VportRef, //
    },
    Caller,
    Raw,
    User, //
};
use crate::common::eq_for_vector;
use gdma::{
    CqHandler,
    Object,
    RingView, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mana_wire::{
    eth::{
        CreateWq,
        CreatedWq,
        DestroyWq,
        DEFAULT_TABLE_SIZE, //
    },
    gdma::QueueKind, //
};
use rdma::qp::{
    AttrMask,
    QpAttr,
    QpCap,
    QpInit,
    QpModify,
    QpState,
    QpType, //
};
use rdma_bindings::uapi;

/// The rings of a work queue and of its CQ, in that order.
type Rings = [ReservedRing; 2];

fn reserve(work: &Arc<Ring>, cq: &Cq) -> Result<Rings> {
    Ok([ReservedRing::new(work)?, ReservedRing::new(&cq.ring)?])
}

/// A WQ object: a work queue and its CQ in the device. The fields are in teardown order.
#[doc(alias = "rx_object")]
struct Queue {
    cq_handler: CqHandler,
    hw: Object<DestroyWq, (Rings, Parents, RingView)>,
    created: CreatedWq,
}

impl Queue {
    fn new(raw: &Raw, port: &Vport, kind: QueueKind, rings: Rings, cq: &Cq) -> Result<Self> {
        let gd = &raw.common.gd;
        let eq = eq_for_vector(&port.event_queues, cq.vector)?;
        let [work, completions] = &rings;
        let request = CreateWq {
            port: port.claim.config().port,
            kind,
            wq_region: work.region().begin_transfer()?.into(),
            cq_region: completions.region().begin_transfer()?.into(),
            wq_size: work.size(),
            cq_size: completions.size(),
            eq: eq.id().into(),
            ..Default::default()
        };
        let resources = (rings, port.parents.clone(), eq.memory());
        let (hw, created) = gdma::create_wq(gd, &request, resources, |(rings, ..), each| {
            rings.iter().for_each(|ring| each(ring.region()))
        })?;

        let notifier = cq.notifier.clone();
        Ok(Self {
            cq_handler: eq.add_cq(created.cq_id.get(), move || notifier.notify())?,
            hw,
            created,
        })
    }
}

/// A raw-packet QP. The fields are in teardown order.
#[doc(alias = "mana_ib_qp")]
pub(crate) struct Qp {
    steering: Option<Steering>,
    #[doc(alias = "raw_sq")]
    queues: KVec<Queue>,
    vport: VportRef,
    port: u32,
    cap: QpCap,
}

impl Qp {
    /// Creates a QP that has a reference to the vport, and no queues yet.
    fn empty(
        raw: &Raw,
        init: &QpInit<'_, Raw>,
        port: u32,
        role: Role,
        user: &User<'_>,
    ) -> Result<Self> {
        Ok(Self {
            steering: None,
            queues: KVec::new(),
            vport: VportRef::new(raw, init.pd, port, role, user)?,
            port,
            cap: QpCap {
                max_inline_data: 0,
                ..init.cap
            },
        })
    }

    /// Creates a WQ object on `rings`, and adds it to the QP.
    fn add(&mut self, raw: &Raw, kind: QueueKind, rings: Rings, cq: &Cq) -> Result<CreatedWq> {
        let queue = Queue::new(raw, self.vport.get()?, kind, rings, cq)?;
        let created = queue.created;
        self.queues.push(queue, GFP_KERNEL)?;
        Ok(created)
    }

    /// Creates a QP that has one SQ.
    #[doc(alias = "mana_ib_create_qp_raw")]
    fn create_send(raw: &Raw, init: &QpInit<'_, Raw>, user: &User<'_>) -> Result<Self> {
        let request: uapi::mana_ib_create_qp = user.udata().read_whole()?;
        let (limits, cq) = (&raw.common.limits, init.send_cq.ok_or(EINVAL)?);
        if init.cap.max_send_wr > limits.max_qp_wr || init.cap.max_send_sge > limits.max_send_sge {
            return Err(EINVAL);
        }

        let mut this = Self::empty(raw, init, request.port, Role::Send, user)?;
        let ring = Ring::pin(raw, user, request.sq_buf_addr, request.sq_buf_size)?;
        let created = this.add(raw, QueueKind::SQ, reserve(&ring, cq)?, cq)?;
        user.udata().respond(&uapi::mana_ib_create_qp_resp {
            sqid: created.wq_id.get(),
            cqid: created.cq_id.get(),
            tx_vp_offset: this.vport.get()?.tx_vp_offset.into(),
            ..Default::default()
        })?;
        Ok(this)
    }

    /// Creates an RSS QP, which spreads the port's frames over the WQs of `table`.
    #[doc(alias = "mana_ib_create_qp_rss")]
    fn create_rss<'a>(
        raw: &Raw,
        init: &QpInit<'_, Raw>,
        table: impl ExactSizeIterator<Item = (&'a Wq, &'a Cq)>,
        user: &User<'_>,
    ) -> Result<Self> {
        let request: uapi::mana_ib_create_qp_rss = user.udata().read_whole()?;
        let limits = &raw.common.limits;
        // The device chooses the fields to hash, whatever the request's mask says.
        if init.cap.max_recv_wr > limits.max_qp_wr
            || init.cap.max_recv_sge > limits.max_recv_sge
            || table.len() > DEFAULT_TABLE_SIZE
            || u32::from(request.rx_hash_function) != uapi::MANA_IB_RX_HASH_FUNC_TOEPLITZ
        {
            return Err(EINVAL);
        }
        let key = steering::key(request.rx_hash_key, request.rx_hash_key_len)?;

        let mut this = Self::empty(raw, init, request.port, Role::Rss, user)?;
        // Reserve all rings first. A ring can be used only once, so if one is unavailable, none of
        // the others should be used up.
        let mut entries = KVec::new();
        for (wq, cq) in table {
            entries.push((reserve(&wq.0, cq)?, cq), GFP_KERNEL)?;
        }
        let mut response = KBox::new(uapi::mana_ib_create_qp_rss_resp::default(), GFP_KERNEL)?;
        response.num_entries = entries.len() as u64;
        let mut handles = KVec::new();
        for ((rings, cq), ids) in entries.into_iter().zip(&mut response.entries) {
            let created = this.add(raw, QueueKind::RQ, rings, cq)?;
            (ids.wqid, ids.cqid) = (created.wq_id.get(), created.cq_id.get());
            handles.push(created.wq, GFP_KERNEL)?;
        }
        let port = this.vport.get()?.claim.config();
        this.steering = Some(Steering::start(&raw.common.gd, port, &handles, key)?);
        user.udata().respond(&*response)?;
        Ok(this)
    }
}

impl rdma::qp::Qp<Raw> for Qp {
    fn new(raw: &Raw, init: &QpInit<'_, Raw>, caller: &Caller<'_>) -> Result<Self> {
        match init.qp_type {
            QpType::RawPacket if init.create_flags == 0 => {}
            QpType::Driver => return Err(EINVAL),
            _ => return Err(EOPNOTSUPP),
        }
        match init.rwq_ind_tbl() {
            Some(table) => Self::create_rss(raw, init, table, caller.user()?),
            None => Self::create_send(raw, init, caller.user()?),
        }
    }

    /// Returns the ID of the first queue. No peer addresses a raw QP, but `rdma resource` tells QPs
    /// apart by number.
    fn qp_num(&self) -> u32 {
        (self.queues.first()).map_or(0, |queue| queue.created.wq_id.get())
    }

    fn cap(&self) -> QpCap {
        self.cap
    }

    fn modify(&self, _: &Raw, _: &QpModify, _: &Caller<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    fn query(&self, _: &Raw, _: AttrMask, attr: &mut QpAttr) -> Result {
        (attr.qp_state, attr.port_num) = (QpState::Rts, self.port);
        Ok(())
    }

    /// `mana_ib_destroy_qp_raw()` and `mana_ib_destroy_qp_rss()` in C.
    ///
    /// The QP keeps its vport until every step has succeeded. A retry skips the steps that are
    /// done.
    fn destroy(&self, raw: &Raw) -> Result {
        let stop = self.steering.as_ref().map_or(Ok(()), Steering::stop);
        let destroy = |queue: &Queue| queue.cq_handler.destroy(&queue.hw, || queue.hw.destroy());
        raw.common
            .destroyed(stop.and_then(|()| self.queues.iter().try_for_each(destroy)))
    }
}
