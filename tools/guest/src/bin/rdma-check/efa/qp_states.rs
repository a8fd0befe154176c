// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Modifying and querying QPs. The provider passes these straight through.

use anyhow::{Context as _, Result};
use nix::libc::{EINVAL, EOPNOTSUPP};
use rdma_guest::efa::{Endpoint, Link, Options, Transport, QKEY};
use rdma_guest::sys::*;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Context, PORT};

use crate::expect::{equal, errno, Table, ACCEPTED};
use crate::Target;

const TO_INIT: u32 = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
const TO_RTS: u32 = IBV_QP_STATE | IBV_QP_SQ_PSN;

fn towards(state: u32) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: state,
        port_num: PORT,
        qkey: QKEY,
        ..Default::default()
    }
}

fn state(end: &Endpoint) -> Result<u32> {
    Ok(end.qp.query(IBV_QP_STATE)?.qp_state)
}

pub fn walk(target: &Target) -> Result<()> {
    for transport in Transport::ALL {
        let options = Options {
            transport,
            depth: 64,
            inline: 24,
            ..Options::default()
        };
        let end = Endpoint::in_reset(&Context::open(&target.device)?, options)?;
        let step = |attr: ibv_qp_attr, mask| {
            end.qp
                .modify(attr, mask)
                .with_context(|| format!("{transport:?} to state {}", attr.qp_state))?;
            equal("the state", state(&end)?, attr.qp_state)
        };
        equal("a new QP's state", state(&end)?, IBV_QPS_RESET)?;
        step(
            ibv_qp_attr {
                qkey: 0x1111,
                ..towards(IBV_QPS_INIT)
            },
            TO_INIT,
        )?;
        equal(
            "the first queue key",
            end.qp.query(IBV_QP_QKEY)?.qkey,
            0x1111,
        )?;
        step(towards(IBV_QPS_RTR), IBV_QP_STATE)?;
        let rnr = if transport == Transport::Srd {
            IBV_QP_RNR_RETRY
        } else {
            0
        };
        step(
            ibv_qp_attr {
                sq_psn: 0x123456,
                rnr_retry: 5,
                ..towards(IBV_QPS_RTS)
            },
            TO_RTS | rnr,
        )?;
        // With no new state, the QP stays where it is.
        end.qp.modify(towards(IBV_QPS_ERR), IBV_QP_QKEY)?;

        let got = end
            .qp
            .query(TO_INIT | TO_RTS | IBV_QP_CAP | IBV_QP_RNR_RETRY)?;
        equal(
            "(state, qkey, sq_psn, port, pkey_index)",
            (
                got.qp_state,
                got.qkey,
                got.sq_psn,
                got.port_num,
                got.pkey_index,
            ),
            (IBV_QPS_RTS, QKEY, 0x123456, PORT, 0),
        )?;
        let cap = got.cap;
        equal(
            "the capacities",
            [
                cap.max_send_wr,
                cap.max_recv_wr,
                cap.max_send_sge,
                cap.max_recv_sge,
                cap.max_inline_data,
            ],
            [64, 64, 2, 2, 24],
        )?;
        if rnr != 0 {
            equal("rnr_retry", got.rnr_retry, 5)?;
        }
        step(
            towards(IBV_QPS_SQD),
            IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY,
        )?;
        step(
            ibv_qp_attr {
                cur_qp_state: IBV_QPS_SQD,
                ..towards(IBV_QPS_RTS)
            },
            IBV_QP_STATE | IBV_QP_CUR_STATE,
        )?;

        // Both ends work again after a reset, which rewinds their rings.
        let link = Link::new(end, Endpoint::open(&target.peer, options)?)?;
        link.exchange(100)?;
        link.remote.qp.post_recv(3, &[link.remote.mr.sge(0, 64)])?;
        for end in [&link.local, &link.remote] {
            end.enter(IBV_QPS_ERR)?;
            equal("the state", state(end)?, IBV_QPS_ERR)?;
        }
        let flushed = link.remote.recv_cq.wait()?;
        equal(
            "a pending receive's (id, status)",
            (flushed.id, flushed.status),
            (3, IBV_WC_WR_FLUSH_ERR),
        )?;
        for end in [&link.local, &link.remote] {
            end.enter(IBV_QPS_RESET)?;
            end.activate()?;
        }
        link.exchange(200).context("after a reset")?;
    }
    Ok(())
}

pub fn refusals(target: &Target) -> Result<()> {
    const STATE: u32 = IBV_QP_STATE;
    let [reset, init, rtr, rts, sqd, sqe, err] = [
        IBV_QPS_RESET,
        IBV_QPS_INIT,
        IBV_QPS_RTR,
        IBV_QPS_RTS,
        IBV_QPS_SQD,
        IBV_QPS_SQE,
        IBV_QPS_ERR,
    ]
    .map(towards);
    let counters = Counters::device(&target.device);
    let device_errors = counters.get("cmds_err")?;
    let mut table = Table::default();

    for transport in Transport::ALL {
        let srd_only = if transport == Transport::Srd {
            ACCEPTED
        } else {
            EINVAL
        };
        // The rows run in order on one QP. A refused row must leave its state unchanged.
        let rows = [
            ("RESET to RTR", rtr, STATE, EINVAL),
            ("RESET to RTS", rts, TO_RTS, EINVAL),
            ("RESET to ERR", err, STATE, EINVAL),
            ("to an unknown state", towards(9), STATE, EINVAL),
            (
                "INIT without a queue key",
                init,
                TO_INIT & !IBV_QP_QKEY,
                EINVAL,
            ),
            ("INIT without a port", init, TO_INIT & !IBV_QP_PORT, EINVAL),
            (
                "INIT without a partition",
                init,
                TO_INIT & !IBV_QP_PKEY_INDEX,
                EINVAL,
            ),
            ("INIT with a PSN", init, TO_INIT | IBV_QP_SQ_PSN, EINVAL),
            (
                "INIT with a current state",
                init,
                TO_INIT | IBV_QP_CUR_STATE,
                EINVAL,
            ),
            (
                "INIT with access flags",
                init,
                TO_INIT | IBV_QP_ACCESS_FLAGS,
                EOPNOTSUPP,
            ),
            (
                "INIT on port 2",
                ibv_qp_attr {
                    port_num: 2,
                    ..init
                },
                TO_INIT,
                EINVAL,
            ),
            (
                "INIT in partition 1",
                ibv_qp_attr {
                    pkey_index: 1,
                    ..init
                },
                TO_INIT,
                EOPNOTSUPP,
            ),
            ("RESET to INIT", init, TO_INIT, ACCEPTED),
            ("INIT to RTS", rts, TO_RTS, EINVAL),
            ("INIT to SQD", sqd, STATE, EINVAL),
            ("RTR with an MTU", rtr, STATE | IBV_QP_PATH_MTU, EOPNOTSUPP),
            ("RTR with a peer", rtr, STATE | IBV_QP_DEST_QPN, EOPNOTSUPP),
            (
                "RTR with RNR retries",
                rtr,
                STATE | IBV_QP_RNR_RETRY,
                EINVAL,
            ),
            ("INIT to RTR", rtr, STATE, ACCEPTED),
            ("RTR to RTR", rtr, STATE, EINVAL),
            ("RTR to INIT", init, TO_INIT, EINVAL),
            ("RTS without a PSN", rts, STATE, EINVAL),
            (
                "RTS with a timeout",
                rts,
                TO_RTS | IBV_QP_TIMEOUT,
                EOPNOTSUPP,
            ),
            (
                "RTS with RNR retries",
                rts,
                TO_RTS | IBV_QP_RNR_RETRY,
                srd_only,
            ),
            (
                "RTS from either",
                rts,
                if srd_only == ACCEPTED { STATE } else { TO_RTS },
                ACCEPTED,
            ),
            ("RTS with a new PSN", rts, TO_RTS, EINVAL),
            (
                "RTS with new RNR retries",
                rts,
                STATE | IBV_QP_RNR_RETRY,
                EINVAL,
            ),
            ("RTS to RTR", rtr, STATE, EINVAL),
            ("RTS to SQE", sqe, STATE, EINVAL),
            ("ERR with a queue key", err, STATE | IBV_QP_QKEY, EINVAL),
            ("RTS to ERR", err, STATE, ACCEPTED),
            ("ERR to RTS", rts, STATE, EINVAL),
            ("ERR to INIT", init, TO_INIT, EINVAL),
            ("ERR to RESET", reset, STATE, ACCEPTED),
        ];
        let end = Endpoint::in_reset(&Context::open(&target.device)?, Options::of(transport))?;
        let mut current = IBV_QPS_RESET;
        for (what, attr, mask, want) in rows {
            let what = format!("{transport:?} {what}");
            table.row(errno(&what, end.qp.modify(attr, mask), want));
            if want == ACCEPTED {
                current = attr.qp_state;
            }
            table.row(equal(
                &format!("the state after {what}"),
                state(&end)?,
                current,
            ));
        }
        table.row(errno(
            "a query of the MTU",
            end.qp.query(IBV_QP_PATH_MTU),
            EOPNOTSUPP,
        ));
    }
    table.row(equal("cmds_err", counters.get("cmds_err")?, device_errors));
    table.finish()
}
