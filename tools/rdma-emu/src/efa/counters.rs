// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The statistics that `get_stats` returns, and the model's own counters for the report.

use crate::report::{add_stats, counts, Counts};
use efa_wire::stats::*;

/// The statistics of the port, or of one QP.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub(super) basic: BasicStats,
    pub(super) messages: MessageStats,
    pub(super) reads: RdmaReadStats,
    pub(super) writes: RdmaWriteStats,
    pub(super) network: NetworkStats,
}

impl Traffic {
    pub(super) fn sent(&mut self, bytes: usize) {
        self.basic.tx_pkts += 1;
        self.basic.tx_bytes += bytes as u64;
    }

    pub(super) fn received(&mut self, bytes: usize) {
        self.basic.rx_pkts += 1;
        self.basic.rx_bytes += bytes as u64;
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) port: Traffic,
    /// Indexed by QP slot. An entry stays until a new QP takes the slot.
    qps: Vec<Traffic>,
    pub(super) keep_alives: u64,
    pub(super) lost_reads: u64,
    pub(super) completion_events: u64,
    pub(super) max_commands_in_flight: u64,
}

impl Counters {
    /// Zeroes the statistics of `slot` for a new QP.
    pub(super) fn start_qp(&mut self, slot: u32) {
        let slot = slot as usize;
        self.qps
            .resize(self.qps.len().max(slot + 1), Traffic::default());
        self.qps[slot] = Traffic::default();
    }

    pub(super) fn qp(&self, slot: u32) -> &Traffic {
        &self.qps[slot as usize]
    }

    /// Applies `change` to the port's statistics, and to those of the QP in `slot` if one is given.
    pub(super) fn count(&mut self, slot: impl Into<Option<u32>>, change: impl Fn(&mut Traffic)) {
        change(&mut self.port);
        if let Some(slot) = slot.into() {
            change(&mut self.qps[slot as usize]);
        }
    }

    /// The counters for the report. The port's have their sysfs names.
    pub(super) fn by_name(&self) -> Counts {
        let Traffic { reads, writes, .. } = self.port;
        let mut all = counts([
            ("rdma_read_wrs", reads.wrs.get()),
            ("rdma_read_bytes", reads.bytes.get()),
            ("rdma_read_wr_err", reads.wr_errors.get()),
            ("rdma_read_resp_bytes", reads.response_bytes.get()),
            ("rdma_write_wrs", writes.wrs.get()),
            ("rdma_write_bytes", writes.bytes.get()),
            ("rdma_write_wr_err", writes.wr_errors.get()),
            ("rdma_write_recv_bytes", writes.recv_bytes.get()),
            ("completion_events", self.completion_events),
            ("keep_alives", self.keep_alives),
            ("lost_reads", self.lost_reads),
            ("max_commands_in_flight", self.max_commands_in_flight),
        ]);
        add_stats(&mut all, "", &self.port.basic);
        add_stats(&mut all, "", &self.port.messages);
        add_stats(&mut all, "", &self.port.network);
        all
    }
}
