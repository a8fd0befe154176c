// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs and work requests.

mod connected;

use std::{io, ptr};

use super::{query, status, Ah, CompCounter, Cq, Handle, Pd, RemoteAddress};
use crate::sys;

/// What a send queue entry does. The numbers are immediate data, in host order.
#[derive(Clone, Copy)]
pub enum Operation {
    /// Sends a message.
    Send(Option<u32>),
    /// Reads the peer's memory.
    Read(RemoteAddress),
    /// Writes the peer's memory.
    Write(RemoteAddress, Option<u32>),
}

/// The local side of a send queue entry.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Bytes that travel in the entry itself.
    Inline(&'a [u8]),
    /// Registered memory.
    Gather(&'a [sys::ibv_sge]),
}

/// The address of a datagram's receiver.
pub struct Destination {
    /// The AH of the receiver's port.
    pub ah: Ah,
    /// The receiver's QP number.
    pub qpn: u32,
    /// The receiver's Q_Key.
    pub qkey: u32,
}

/// A queue pair.
pub struct Qp {
    handle: Handle<sys::ibv_qp>,
    /// The `IBV_QP_EX_WITH_*` operations that the provider has filled in.
    operations: u32,
}

/// QP capacities with the same depth and number of SGEs in both queues.
pub fn qp_cap(depth: u32, sges: u32, max_inline_data: u32) -> sys::ibv_qp_cap {
    sys::ibv_qp_cap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: sges,
        max_recv_sge: sges,
        max_inline_data,
    }
}

impl Pd {
    /// Creates a QP of an `IBV_QPT_*` type for the `IBV_QP_EX_WITH_*`
    /// operations, completing on a send and a receive CQ.
    pub fn create_qp(
        &self,
        kind: u32,
        operations: u32,
        cqs: [&Cq; 2],
        cap: sys::ibv_qp_cap,
    ) -> io::Result<Qp> {
        // SAFETY: This is a QP constructor.
        unsafe {
            self.create_qp_with(kind, operations, cqs, cap, |context, attr| {
                sys::ibv_create_qp_ex(context, attr)
            })
        }
    }

    /// Like [`Pd::create_qp`], through a provider's own constructor.
    ///
    /// # Safety
    ///
    /// `create` has the contract of `ibv_create_qp_ex`.
    pub(crate) unsafe fn create_qp_with(
        &self,
        kind: u32,
        operations: u32,
        [send, recv]: [&Cq; 2],
        cap: sys::ibv_qp_cap,
        create: impl FnOnce(*mut sys::ibv_context, &mut sys::ibv_qp_init_attr_ex) -> *mut sys::ibv_qp,
    ) -> io::Result<Qp> {
        // Providers divide by this.
        assert!(cap.max_recv_sge > 0, "a QP needs a receive SGE");
        let mut attr = sys::ibv_qp_init_attr_ex {
            send_cq: send.0.raw(),
            recv_cq: recv.0.raw(),
            cap,
            qp_type: kind,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd: self.0.raw(),
            send_ops_flags: operations.into(),
            ..Default::default()
        };
        // SAFETY: The PD and both CQs are live, and are the parents.
        let handle = unsafe {
            let qp = create((*self.0.raw()).context, &mut attr);
            Handle::new(
                qp,
                sys::ibv_destroy_qp,
                vec![self.0.clone(), send.0.clone(), recv.0.clone()],
            )
        }?;
        Ok(Qp { handle, operations })
    }
}

impl Qp {
    /// The `qp_num`.
    pub fn number(&self) -> u32 {
        // SAFETY: The QP is live.
        unsafe { (*self.handle.raw()).qp_num }
    }

    /// Sets the attributes named by the `IBV_QP_*` bits of `mask`.
    pub fn modify(&self, mut attr: sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
        // SAFETY: The QP is live and `attr` holds no pointers.
        status(unsafe { sys::ibv_modify_qp(self.handle.raw(), &mut attr, mask as i32) })
    }

    /// Moves to an `IBV_QPS_*` state, and sets the attributes in `mask` to 0.
    pub fn set_state(&self, qp_state: u32, mask: u32) -> io::Result<()> {
        let attr = sys::ibv_qp_attr {
            qp_state,
            ..Default::default()
        };
        self.modify(attr, sys::IBV_QP_STATE | mask)
    }

    /// Reads the attributes named by the `IBV_QP_*` bits of `mask`.
    pub fn query(&self, mask: u32) -> io::Result<sys::ibv_qp_attr> {
        let mut init = sys::ibv_qp_init_attr::default();
        // SAFETY: The QP is live and both outputs have the right type.
        query(|out| unsafe { sys::ibv_query_qp(self.handle.raw(), out, mask as i32, &mut init) })
    }

    /// Makes `counter` count the `IBV_QP_ATTACH_COMP_CNTR_OP_*` operations of `op_mask`.
    pub fn attach(&mut self, counter: &CompCounter, op_mask: u32) -> io::Result<()> {
        let mut attr = sys::ibv_qp_attach_comp_cntr_attr {
            op_mask,
            ..Default::default()
        };
        // SAFETY: Both objects are live, and the counter becomes a parent.
        status(unsafe {
            sys::ibv_qp_attach_comp_cntr(self.handle.raw(), counter.0.raw(), &mut attr)
        })?;
        self.handle.parents.push(counter.0.clone());
        Ok(())
    }

    /// Posts one receive.
    pub fn post_recv(&self, id: u64, scatter: &[sys::ibv_sge]) -> io::Result<()> {
        let mut wr = sys::ibv_recv_wr {
            wr_id: id,
            next: ptr::null_mut(),
            sg_list: scatter.as_ptr().cast_mut(),
            num_sge: scatter.len() as i32,
        };
        // SAFETY: The QP is live, and the list is only read. The device can
        // access only registered `Buffer`s.
        status(unsafe { sys::ibv_post_recv(self.handle.raw(), &mut wr, &mut ptr::null_mut()) })
    }

    /// Posts one signalled request on a datagram QP.
    pub fn post(
        &self,
        id: u64,
        operation: Operation,
        payload: Payload,
        to: &Destination,
    ) -> io::Result<()> {
        let needed = match operation {
            Operation::Send(None) => sys::IBV_QP_EX_WITH_SEND,
            Operation::Send(Some(_)) => sys::IBV_QP_EX_WITH_SEND_WITH_IMM,
            Operation::Read(_) => sys::IBV_QP_EX_WITH_RDMA_READ,
            Operation::Write(_, None) => sys::IBV_QP_EX_WITH_RDMA_WRITE,
            Operation::Write(_, Some(_)) => sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
        };
        assert!(
            self.operations & needed != 0,
            "the QP was not created for this operation"
        );

        // SAFETY: The QP and AH are live, the operation's callback exists, and
        // `ibv_wr_start` locks the QP. The payload is only read, and the device
        // can access only registered `Buffer`s.
        status(unsafe {
            let qp = sys::ibv_qp_to_qp_ex(self.handle.raw());
            sys::ibv_wr_start(qp);
            (*qp).wr_id = id;
            (*qp).wr_flags = sys::IBV_SEND_SIGNALED;
            match operation {
                Operation::Send(None) => sys::ibv_wr_send(qp),
                Operation::Send(Some(data)) => sys::ibv_wr_send_imm(qp, data.to_be()),
                Operation::Read(at) => sys::ibv_wr_rdma_read(qp, at.rkey, at.address),
                Operation::Write(at, None) => sys::ibv_wr_rdma_write(qp, at.rkey, at.address),
                Operation::Write(at, Some(data)) => {
                    sys::ibv_wr_rdma_write_imm(qp, at.rkey, at.address, data.to_be());
                }
            }
            match payload {
                Payload::Inline(data) => {
                    sys::ibv_wr_set_inline_data(qp, data.as_ptr() as _, data.len())
                }
                Payload::Gather(list) => sys::ibv_wr_set_sge_list(qp, list.len(), list.as_ptr()),
            }
            sys::ibv_wr_set_ud_addr(qp, to.ah.0.raw(), to.qpn, to.qkey);
            sys::ibv_wr_complete(qp)
        })
    }
}

super::impl_destroy!(Qp: handle);
