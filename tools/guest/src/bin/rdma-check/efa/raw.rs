// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Well-formed raw requests, which checks send as they are or make invalid.

use std::io;

use anyhow::{Context as _, Result};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::sys::*;
use rdma_guest::uverbs::{Attribute, Plain, Request, Uverbs};
use rdma_guest::verbs::{Context, PORT};

/// The depth of every queue made here.
const DEPTH: u32 = 64;
/// The size of a receive descriptor.
const RECV_ENTRY: u32 = 16;
/// The size of a send queue entry with up to 32 inline bytes; wider ones are double.
const SEND_ENTRY: u32 = 64;

/// Room for the driver's response to any request.
const ROOM: usize = 128;

// The ABI of completion counters is newer than the installed headers.
pub const OBJECT_COUNTER: u32 = 19;
pub const COUNTER_CREATE: u32 = 0;
pub const COUNTER_DESTROY: u32 = 1;
pub const COUNTER_MODIFY: u32 = 2;
pub const COUNTER_READ: u32 = 3;
const QP_ATTACH_COUNTER: u32 = 2;
const COUNTER_BUFFERS: [u32; 2] = [0x1000, 0x1001];

/// An `ib_uverbs_buffer_desc` for `length` bytes from `offset` in `buffer`.
pub fn describe(buffer: &Buffer, offset: u64, length: u64) -> Vec<u8> {
    const VIRTUAL: u64 = 1;
    [VIRTUAL, 0, buffer.address() + offset, length]
        .map(u64::to_ne_bytes)
        .concat()
}

/// A request: the core's part, and the driver's.
pub struct Call<R, D> {
    pub core: R,
    pub efa: D,
    /// The length to cut the driver's part to.
    pub cut: Option<usize>,
    /// Bytes to send after the driver's part.
    pub tail: &'static [u8],
}

impl<R: Request, D: Plain> Call<R, D> {
    fn new(core: R, efa: D) -> Self {
        Self {
            core,
            efa,
            cut: None,
            tail: &[],
        }
    }

    /// Issues the request with `room` bytes for the driver's response.
    pub fn issue_into(&self, node: &Uverbs, room: usize) -> io::Result<(R::Response, Vec<u8>)> {
        let mut input = [self.efa.bytes(), self.tail].concat();
        input.truncate(self.cut.unwrap_or(usize::MAX));
        node.call(&self.core, &input, room)
    }

    /// Issues the request, and decodes the driver's response as a `T`.
    pub fn issue<T: Plain>(&self, node: &Uverbs) -> io::Result<(R::Response, T)> {
        let (core, efa) = self.issue_into(node, ROOM)?;
        Ok((core, T::from_bytes(&efa)))
    }
}

pub type ContextCall = Call<ib_uverbs_get_context, efa_ibv_alloc_ucontext_cmd>;
pub type CqCall = Call<ib_uverbs_create_cq, efa_ibv_create_cq>;
pub type QpCall = Call<ib_uverbs_create_qp, efa_ibv_create_qp>;

/// Opens the uverbs node of `context` again. The new file has no ucontext yet.
pub fn open_node(context: &Context) -> io::Result<Uverbs> {
    Uverbs::open(&context.node(), RDMA_DRIVER_EFA)
}

/// The request for a context that today's provider makes.
pub fn context_call() -> ContextCall {
    let supported_caps =
        EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_TX_BATCH | EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_MIN_SQ_WR;
    Call::new(
        Default::default(),
        efa_ibv_alloc_ucontext_cmd {
            supported_caps,
            ..Default::default()
        },
    )
}

/// A raw context with a PD and a CQ.
pub struct Session {
    pub node: Uverbs,
    pub limits: efa_ibv_alloc_ucontext_resp,
    pub pd: u32,
    pub cq: u32,
    pub cq_keys: efa_ibv_create_cq_resp,
}

impl Session {
    pub fn open(context: &Context) -> Result<Self> {
        let node = open_node(context)?;
        let (_, limits) = context_call().issue(&node).context("get context")?;
        let (pd, _) = node
            .call(&ib_uverbs_alloc_pd::default(), &[], ROOM)
            .context("allocate PD")?;
        let mut session = Self {
            node,
            limits,
            pd: pd.pd_handle,
            cq: 0,
            cq_keys: Default::default(),
        };
        let (cq, keys) = session
            .cq_call()
            .issue(&session.node)
            .context("create CQ")?;
        (session.cq, session.cq_keys) = (cq.cq_handle, keys);
        Ok(session)
    }

    pub fn cq_call(&self) -> CqCall {
        Call::new(
            ib_uverbs_create_cq {
                cqe: DEPTH,
                ..Default::default()
            },
            efa_ibv_create_cq {
                cq_entry_size: 32,
                num_sub_cqs: self.limits.sub_cqs_per_cq,
                ..Default::default()
            },
        )
    }

    /// A request for an SRD QP.
    pub fn qp_call(&self) -> QpCall {
        Call::new(
            ib_uverbs_create_qp {
                pd_handle: self.pd,
                send_cq_handle: self.cq,
                recv_cq_handle: self.cq,
                max_send_wr: DEPTH,
                max_recv_wr: DEPTH,
                max_send_sge: 1,
                max_recv_sge: 1,
                qp_type: IBV_QPT_DRIVER as u8,
                ..Default::default()
            },
            efa_ibv_create_qp {
                rq_ring_size: DEPTH * RECV_ENTRY,
                sq_ring_size: DEPTH * SEND_ENTRY,
                driver_qp_type: EFA_QP_DRIVER_TYPE_SRD,
                ..Default::default()
            },
        )
    }

    /// Like [`Session::qp_call`], with entries that fit `inline` bytes.
    pub fn inline_qp_call(&self, inline: u32) -> QpCall {
        let mut call = self.qp_call();
        call.core.max_inline_data = inline;
        if inline > 32 {
            call.efa.sq_ring_size *= 2;
        }
        call
    }

    /// Moves a QP to an `IBV_QPS_*` state. For INIT, this also sets what that requires.
    pub fn enter(&self, qp: u32, state: u32) -> io::Result<()> {
        let required = match state {
            IBV_QPS_INIT => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
            _ => 0,
        };
        let request = ib_uverbs_modify_qp {
            qp_handle: qp,
            attr_mask: IBV_QP_STATE | required,
            qp_state: state as u8,
            port_num: PORT,
            ..Default::default()
        };
        self.node.command(IB_USER_VERBS_CMD_MODIFY_QP, &request)
    }

    /// Creates a completion counter from up to two results of [`describe`].
    pub fn create_counter(&self, buffers: &[Vec<u8>]) -> io::Result<u32> {
        let mut attributes = vec![Attribute::New(0)];
        let described = COUNTER_BUFFERS.into_iter().zip(buffers);
        attributes.extend(described.map(|(id, bytes)| Attribute::Input(id, bytes)));
        self.node
            .ioctl(OBJECT_COUNTER, COUNTER_CREATE, &mut attributes)
    }

    pub fn attach_counter(&self, qp: u32, counter: u32, operations: u32) -> io::Result<u32> {
        let operations = operations.to_ne_bytes();
        let mut attributes = [
            Attribute::Object(0, qp),
            Attribute::Object(1, counter),
            Attribute::Input(2, &operations),
        ];
        self.node
            .ioctl(UVERBS_OBJECT_QP, QP_ATTACH_COUNTER, &mut attributes)
    }

    /// Creates a QP. Returns its handle, and the key and length of its receive
    /// ring, receive doorbell, send ring and send doorbell.
    pub fn mappable_qp(&self) -> Result<(u32, [(u64, usize); 4])> {
        let call = self.qp_call();
        let (qp, efa) = call
            .issue::<efa_ibv_create_qp_resp>(&self.node)
            .context("create QP")?;
        let send_ring = (call.efa.sq_ring_size + efa.llq_desc_offset) as usize;
        let areas = [
            (efa.rq_mmap_key, efa.rq_mmap_size as usize),
            (efa.rq_db_mmap_key, PAGE),
            (efa.llq_desc_mmap_key, send_ring.next_multiple_of(PAGE)),
            (efa.sq_db_mmap_key, PAGE),
        ];
        Ok((qp.qp_handle, areas))
    }
}
