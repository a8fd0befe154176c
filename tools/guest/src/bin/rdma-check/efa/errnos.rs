// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Prints how each verb answers bad arguments, for a test that compares drivers.
//!
//! A line is a description, a tab and the outcome. `bad_requests` and
//! `qp_states` assert the errnos for the drivers' own parts of a request.

use std::io;

use anyhow::Result;
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::sys::*;
use rdma_guest::uverbs::Attribute::{Input, New, Object, Output};
use rdma_guest::uverbs::Request;
use rdma_guest::verbs::{Context, PORT};

use super::raw::*;
use crate::Target;

/// The handle of no object.
const STALE: u32 = 999;

fn show<T>(what: &str, result: io::Result<T>) {
    match result {
        Ok(_) => println!("{what}\taccepted"),
        Err(error) => println!("{what}\t{error}"),
    }
}

/// A request with the given fields, and zero in the rest.
macro_rules! request {
    ($type:ident { $($fields:tt)* }) => {
        &$type { $($fields)*, ..Default::default() }
    };
}

/// A context with an object of each kind.
struct Objects {
    session: Session,
    memory: Buffer,
    qp: u32,
    mr: u32,
}

impl Objects {
    fn call(&self, what: &str, request: &impl Request) {
        show(what, self.session.node.call(request, &[], 0));
    }

    /// Calls every method without attributes. The errno shows whether the method exists.
    fn methods(&self) {
        for object in 0..=OBJECT_COUNTER {
            for method in (0..10).chain(0x1000..0x1002) {
                let result = self.session.node.ioctl(object, method, &mut []);
                show(&format!("method {method} of object {object}"), result);
            }
        }
    }

    fn queries(&self, context: &Context) {
        let node = &self.session.node;
        for port_num in [0, PORT, 2] {
            let what = format!("query port {port_num}");
            self.call(&what, request!(ib_uverbs_query_port { port_num }));
            let (port, mut speed) = (u64::from(port_num).to_ne_bytes(), [0; 8]);
            let mut attributes = [
                Input(UVERBS_ATTR_QUERY_PORT_SPEED_PORT_NUM, &port),
                Output(UVERBS_ATTR_QUERY_PORT_SPEED_RESP, &mut speed),
            ];
            let method = UVERBS_METHOD_QUERY_PORT_SPEED;
            let result = node.ioctl(UVERBS_OBJECT_DEVICE, method, &mut attributes);
            show(&format!("{what}'s speed"), result);
        }
        show("query GID 1", context.gid_at(1));
        for attr_mask in (0..27).map(|bit| 1 << bit) {
            let qp_handle = self.qp;
            let query = request!(ib_uverbs_query_qp {
                qp_handle,
                attr_mask
            });
            self.call(&format!("query QP for {attr_mask:#x}"), query);
        }
    }

    /// Every attribute on its own, and with every change of state that can be tried.
    fn qp_changes(&self) -> Result<()> {
        let (session, qp_handle) = (&self.session, self.qp);
        let states = [IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR];
        for (steps, from) in states.into_iter().enumerate() {
            let mut changed = true;
            let masks = (1..21).map(|bit| (from, 1 << bit));
            let moves = (0..=IBV_QPS_UNKNOWN).map(|to| (to, IBV_QP_STATE));
            for (to, attr_mask) in masks.chain(moves) {
                if changed {
                    let mut path = states[..=steps].iter();
                    path.try_for_each(|&state| session.enter(qp_handle, state))?;
                }
                let (qp_state, cur_qp_state) = (to as u8, from as u8);
                let change = request!(ib_uverbs_modify_qp {
                    qp_handle,
                    attr_mask,
                    qp_state,
                    cur_qp_state,
                    port_num: PORT
                });
                let result = session.node.command(IB_USER_VERBS_CMD_MODIFY_QP, change);
                changed = result.is_ok();
                show(
                    &format!("modify QP from {from} to {to} with {attr_mask:#x}"),
                    result,
                );
            }
        }
        Ok(session.enter(qp_handle, IBV_QPS_RESET)?)
    }

    fn creations(&self) {
        let Session { node, pd, .. } = &self.session;
        for (what, depth, level) in [("depth 3", 3, 0), ("depth 8", 8, 0), ("level 16", 64, 16)] {
            let mut call = self.session.qp_call();
            (call.core.max_send_wr, call.efa.sl) = (depth, level);
            show(&format!("create QP of {what}"), call.issue_into(node, 128));
        }
        let mut call = self.session.cq_call();
        call.core.cqe = 3;
        show("create CQ of depth 3", call.issue_into(node, 128));
        let call = self.session.cq_call();
        for flags in [1u32, 2, 4] {
            let more: [(_, &[u8]); 1] = [(UVERBS_ATTR_CREATE_CQ_FLAGS, &flags.to_ne_bytes())];
            let input = rdma_guest::uverbs::Plain::bytes(&call.efa);
            let result = node.create_cq(&call.core, input, &mut [0; 64], &more);
            show(&format!("create CQ with flags {flags}"), result);
        }
        for (port_num, is_global, sgid_index) in [(1, 0, 0), (1, 1, 1), (0, 1, 0), (2, 1, 0)] {
            let mut ah = ib_uverbs_create_ah {
                pd_handle: *pd,
                ..Default::default()
            };
            (ah.attr.port_num, ah.attr.is_global) = (port_num, is_global);
            ah.attr.grh.sgid_index = sgid_index;
            let what = format!("create AH on port {port_num}, GRH {is_global}, GID {sgid_index}");
            self.call(&what, &ah);
        }
    }

    fn missing_verbs(&self) {
        let (node, pd_handle, cq_handle) = (&self.session.node, self.session.pd, self.session.cq);
        let srq = request!(ib_uverbs_create_srq {
            pd_handle,
            max_wr: 1,
            max_sge: 1
        });
        self.call("create SRQ", srq);
        self.call(
            "allocate MW",
            request!(ib_uverbs_alloc_mw {
                pd_handle,
                mw_type: 1
            }),
        );
        let flags = IBV_REREG_MR_CHANGE_ACCESS;
        self.call(
            "change MR",
            request!(ib_uverbs_rereg_mr {
                mr_handle: self.mr,
                flags
            }),
        );
        self.call(
            "resize CQ",
            request!(ib_uverbs_resize_cq {
                cq_handle,
                cqe: 128
            }),
        );
        self.call("poll CQ", request!(ib_uverbs_poll_cq { cq_handle }));
        let arm = request!(ib_uverbs_req_notify_cq { cq_handle });
        show("arm CQ", node.command(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, arm));
        let join = request!(ib_uverbs_attach_mcast { qp_handle: self.qp });
        show(
            "join a group",
            node.command(IB_USER_VERBS_CMD_ATTACH_MCAST, join),
        );
    }

    fn counters(&self) -> Result<()> {
        let (session, node) = (&self.session, &self.session.node);
        let word = |offset| describe(&self.memory, offset, 8);
        let with_byte = |byte: usize, value| {
            let mut buffer = word(8);
            buffer[byte] = value;
            buffer
        };
        for (what, second) in [
            ("of 64 bytes", describe(&self.memory, 64, 64)),
            ("of 4 bytes", describe(&self.memory, 8, 4)),
            ("of no bytes", describe(&self.memory, 8, 0)),
            ("that is unaligned", word(12)),
            ("outside the process", with_byte(23, 0x7f)),
            ("of an unknown type", with_byte(0, 2)),
            ("in a file that is no dma-buf", with_byte(0, 0)),
            ("with an unknown flag", with_byte(8, 1)),
            ("described by too few bytes", word(8)[..24].into()),
        ] {
            let result = session.create_counter(&[word(0), second]);
            show(&format!("create counter in memory {what}"), result);
        }
        show(
            "create counter with one buffer",
            session.create_counter(&[word(0)]),
        );
        let result = node.ioctl(OBJECT_COUNTER, COUNTER_CREATE, &mut [New(0)]);
        show("create counter with no buffer", result);

        let counter = session.create_counter(&[word(0), word(8)])?;
        for (entry, op, value) in [(1u64, 1u64, 1u64), (2, 0, 1), (0, 2, 1), (0, 1, u64::MAX)] {
            let what = format!("modify counter entry {entry} by op {op} with {value}");
            let [entry, op, value] = [entry, op, value].map(u64::to_ne_bytes);
            let mut attributes = [
                Object(0, counter),
                Input(1, &entry),
                Input(2, &op),
                Input(3, &value),
            ];
            show(
                &what,
                node.ioctl(OBJECT_COUNTER, COUNTER_MODIFY, &mut attributes),
            );
        }
        let mut attributes = [
            Object(0, counter),
            Input(1, &[0; 8]),
            Output(2, &mut [0; 8]),
        ];
        show(
            "read counter",
            node.ioctl(OBJECT_COUNTER, COUNTER_READ, &mut attributes),
        );
        show(
            "attach a stale counter",
            session.attach_counter(self.qp, STALE, 1),
        );
        for operations in [0, 1 << 6, 1, 3] {
            let result = session.attach_counter(self.qp, counter, operations);
            show(&format!("attach counter for {operations:#x}"), result);
        }
        let result = node.ioctl(OBJECT_COUNTER, COUNTER_DESTROY, &mut [Object(0, counter)]);
        show("destroy a counter in use", result);
        Ok(())
    }

    fn destructions(&self) {
        let (node, pd_handle, cq_handle) = (&self.session.node, self.session.pd, self.session.cq);
        self.call(
            "destroy a CQ in use",
            request!(ib_uverbs_destroy_cq { cq_handle }),
        );
        self.call(
            "destroy a stale QP",
            request!(ib_uverbs_destroy_qp { qp_handle: STALE }),
        );
        let pd = ib_uverbs_dealloc_pd { pd_handle };
        show(
            "destroy a PD in use",
            node.command(IB_USER_VERBS_CMD_DEALLOC_PD, &pd),
        );
        let mr = ib_uverbs_dereg_mr { mr_handle: STALE };
        show(
            "destroy a stale MR",
            node.command(IB_USER_VERBS_CMD_DEREG_MR, &mr),
        );
        let ah = ib_uverbs_destroy_ah { ah_handle: self.mr };
        show(
            "destroy an MR as an AH",
            node.command(IB_USER_VERBS_CMD_DESTROY_AH, &ah),
        );
    }
}

pub fn print(target: &Target) -> Result<()> {
    let context = Context::open(&target.device)?;
    let (session, memory) = (Session::open(&context)?, Buffer::new(PAGE)?);
    let region = request!(ib_uverbs_reg_mr {
        start: memory.address(),
        hca_va: memory.address(),
        length: 1,
        pd_handle: session.pd
    });
    let objects = Objects {
        qp: session.mappable_qp()?.0,
        mr: session.node.call(region, &[], 0)?.0.mr_handle,
        session,
        memory,
    };
    objects.methods();
    objects.queries(&context);
    objects.qp_changes()?;
    objects.creations();
    objects.missing_verbs();
    objects.counters()?;
    objects.destructions();
    Ok(())
}
