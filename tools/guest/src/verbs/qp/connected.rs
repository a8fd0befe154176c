// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RC and UC QPs, through `ibv_create_qp` and `ibv_post_send`. MANA's provider lacks `ibv_wr_*`.

use std::time::Duration;
use std::{io, ptr};

use anyhow::{ensure, Result};

use super::{Operation, Qp};
use crate::sys;
use crate::verbs::{readable, status, Cq, Handle, Pd};

impl Pd {
    /// Creates an RC or UC QP on a send and a receive CQ. `cap` becomes what the
    /// driver granted.
    pub fn create_connected_qp(
        &self,
        kind: u32,
        [send, recv]: [&Cq; 2],
        cap: &mut sys::ibv_qp_cap,
    ) -> io::Result<Qp> {
        let mut attr = sys::ibv_qp_init_attr {
            send_cq: send.0.raw(),
            recv_cq: recv.0.raw(),
            cap: *cap,
            qp_type: kind,
            ..Default::default()
        };
        // SAFETY: The PD and both CQs are live, and are the parents.
        let handle = unsafe {
            let qp = sys::ibv_create_qp(self.0.raw(), &mut attr);
            let parents = vec![
                self.0.clone() as _,
                send.0.clone() as _,
                recv.0.clone() as _,
            ];
            Handle::new(qp, sys::ibv_destroy_qp, parents)
        }?;
        *cap = attr.cap;
        Ok(Qp {
            handle,
            operations: 0,
        })
    }
}

impl Qp {
    /// Posts one signalled request on a connected QP.
    pub fn post_send(
        &self,
        id: u64,
        operation: Operation,
        list: &[sys::ibv_sge],
    ) -> io::Result<()> {
        let (opcode, at, immediate) = match operation {
            Operation::Send(None) => (sys::IBV_WR_SEND, None, None),
            Operation::Send(data) => (sys::IBV_WR_SEND_WITH_IMM, None, data),
            Operation::Read(at) => (sys::IBV_WR_RDMA_READ, Some(at), None),
            Operation::Write(at, None) => (sys::IBV_WR_RDMA_WRITE, Some(at), None),
            Operation::Write(at, data) => (sys::IBV_WR_RDMA_WRITE_WITH_IMM, Some(at), data),
        };
        let mut wr = sys::ibv_send_wr {
            wr_id: id,
            sg_list: list.as_ptr().cast_mut(),
            num_sge: list.len() as i32,
            opcode,
            send_flags: sys::IBV_SEND_SIGNALED,
            ..Default::default()
        };
        wr.__bindgen_anon_1.imm_data = immediate.unwrap_or_default().to_be();
        if let Some(at) = at {
            wr.wr.rdma.remote_addr = at.address;
            wr.wr.rdma.rkey = at.rkey;
        }
        // SAFETY: The QP is live, and the list is only read. The device can
        // access only registered `Buffer`s.
        status(unsafe { sys::ibv_post_send(self.handle.raw(), &mut wr, &mut ptr::null_mut()) })
    }

    /// Waits up to `timeout` for an asynchronous event of the QP's context,
    /// which must be about this QP, and returns its `IBV_EVENT_*` type.
    pub fn wait_for_event(&self, timeout: Duration) -> Result<Option<u32>> {
        // SAFETY: A live QP points to its live context.
        let (context, fd) = unsafe {
            let context = (*self.handle.raw()).context;
            (context, (*context).async_fd)
        };
        if !readable(fd, timeout)? {
            return Ok(None);
        }
        let mut event = sys::ibv_async_event::default();
        // SAFETY: The context is live, the event is acknowledged once, and its
        // element is only compared.
        let subject = unsafe {
            status(sys::ibv_get_async_event(context, &mut event))?;
            sys::ibv_ack_async_event(&mut event);
            event.element.qp
        };
        let kind = event.event_type;
        ensure!(
            subject == self.handle.raw(),
            "event {kind} is not about this QP"
        );
        Ok(Some(kind))
    }
}
