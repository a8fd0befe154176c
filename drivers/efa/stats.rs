// SPDX-License-Identifier: GPL-2.0

//! The `rdma_hw_stats` of the device, the port and QPs (`efa_verbs.c`). Names and order are ABI.
//!
//! The device statistics are the driver's own counts. The firmware counts traffic, in five sets
//! that each take one `GET_STATS` command.

use crate::{
    admin::{
        AdminQueue,
        AdminStats, //
    },
    device::Efa, //
};
use efa_wire::{
    admin::Payload,
    stats::{
        BasicStats,
        GetStats,
        MessageStats,
        NetworkStats,
        RdmaReadStats,
        RdmaWriteStats,
        Stats, //
    }, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};
use rdma::{
    stats::Stat,
    Verb, //
};

mod scope;

pub(crate) use scope::QueueScope;

/// The verbs whose failures are counted.
const COUNTED: [Verb; 7] = [
    Verb::AllocPd,
    Verb::CreateQp,
    Verb::CreateCq,
    Verb::RegMr,
    Verb::AllocUcontext,
    Verb::CreateAh,
    Verb::Mmap,
];

/// How often each verb has failed.
#[doc(alias = "efa_stats")]
pub(crate) struct VerbErrors([Atomic<u64>; COUNTED.len()]);

impl VerbErrors {
    #[doc(alias = "efa_stats_init")]
    pub(crate) fn new() -> Self {
        Self(COUNTED.map(|_| Atomic::new(0)))
    }

    fn counter(&self, verb: Verb) -> Option<&Atomic<u64>> {
        self.0
            .get(COUNTED.iter().position(|counted| *counted == verb)?)
    }

    pub(crate) fn count(&self, verb: Verb) {
        if let Some(counter) = self.counter(verb) {
            counter.add(1, Relaxed);
        }
    }

    fn get(&self, verb: Verb) -> u64 {
        self.counter(verb)
            .map_or(0, |counter| counter.load(Relaxed))
    }
}

/// Declares a table of names, and a function that returns their values in the same order.
macro_rules! table {
    ($names:ident, $values:ident($($source:ident: $type:ty),*) { $($name:literal => $value:expr,)* }) => {
        pub(crate) const $names: [Stat; [$($name),*].len()] = [$(Stat::new($name)),*];

        pub(crate) fn $values($($source: $type),*) -> [u64; $names.len()] {
            [$($value.into()),*]
        }
    };
}

// `EFA_DEFINE_DEVICE_STATS` and `enum efa_hw_device_stats` in C.
table!(DEVICE, device_values(stats: &AdminStats, errors: &VerbErrors) {
    c"submitted_cmds" => stats.submitted_cmd.load(Relaxed),
    c"completed_cmds" => stats.completed_cmd.load(Relaxed),
    c"cmds_err" => stats.cmd_err.load(Relaxed),
    c"no_completion_cmds" => stats.no_completion.load(Relaxed),
    c"keep_alive_rcvd" => stats.keep_alive_rcvd.load(Relaxed),
    c"alloc_pd_err" => errors.get(Verb::AllocPd),
    c"create_qp_err" => errors.get(Verb::CreateQp),
    c"create_cq_err" => errors.get(Verb::CreateCq),
    c"reg_mr_err" => errors.get(Verb::RegMr),
    c"alloc_ucontext_err" => errors.get(Verb::AllocUcontext),
    c"create_ah_err" => errors.get(Verb::CreateAh),
    c"mmap_err" => errors.get(Verb::Mmap),
});

// `EFA_DEFINE_PORT_STATS` and `enum efa_hw_port_stats` in C.
table!(PORT, port_values(
    basic: BasicStats,
    messages: MessageStats,
    reads: RdmaReadStats,
    writes: RdmaWriteStats,
    network: NetworkStats
) {
    c"tx_bytes" => basic.tx_bytes,
    c"tx_pkts" => basic.tx_pkts,
    c"rx_bytes" => basic.rx_bytes,
    c"rx_pkts" => basic.rx_pkts,
    c"rx_drops" => basic.rx_drops,
    c"send_bytes" => messages.send_bytes,
    c"send_wrs" => messages.send_wrs,
    c"recv_bytes" => messages.recv_bytes,
    c"recv_wrs" => messages.recv_wrs,
    c"rdma_read_wrs" => reads.wrs,
    c"rdma_read_bytes" => reads.bytes,
    c"rdma_read_wr_err" => reads.wr_errors,
    c"rdma_read_resp_bytes" => reads.response_bytes,
    c"rdma_write_wrs" => writes.wrs,
    c"rdma_write_bytes" => writes.bytes,
    c"rdma_write_wr_err" => writes.wr_errors,
    c"rdma_write_recv_bytes" => writes.recv_bytes,
    c"retrans_bytes" => network.retrans_bytes,
    c"retrans_pkts" => network.retrans_pkts,
    c"retrans_timeout_events" => network.retrans_timeout_events,
    c"unresponsive_remote_events" => network.unresponsive_remote_events,
    c"impaired_remote_conn_events" => network.impaired_remote_conn_events,
});

/// Reads the traffic counters of the QP numbered `qp`, or with `None` those of the port.
#[doc(alias = "efa_fill_port_stats")]
pub(crate) fn traffic(efa: &Efa, admin: &AdminQueue, qp: Option<u16>) -> Result<[u64; PORT.len()]> {
    fn query<S: Stats>(qp: Option<u16>) -> GetStats {
        qp.map_or_else(GetStats::of::<S>, GetStats::of_queue::<S>)
    }
    let (basic, messages) = (query::<BasicStats>(qp), query::<MessageStats>(qp));
    let (reads, writes) = (query::<RdmaReadStats>(qp), query::<RdmaWriteStats>(qp));
    let network = query::<NetworkStats>(qp);
    let mut replies = [Payload::default(); 5];
    // A device without RDMA write does not have that set of counters.
    if efa.features.device.caps.rdma_write() {
        admin.run_all(&[basic, messages, reads, writes, network], &mut replies)?;
    } else {
        admin.run_all(&[basic, messages, reads, network], &mut replies)?;
        replies.swap(3, 4);
    }
    let [basic, messages, reads, writes, network] = &replies;
    Ok(port_values(
        basic.parse(),
        messages.parse(),
        reads.parse(),
        writes.parse(),
        network.parse(),
    ))
}
