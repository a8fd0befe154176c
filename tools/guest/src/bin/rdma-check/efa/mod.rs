// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks of EFA drivers.

mod abi;
mod bad_requests;
mod comp_counters;
mod completions;
mod errnos;
mod extensions;
mod fragmented;
mod inline;
mod lifetime;
mod memory;
mod qp_states;
mod raw;
mod recovery;
mod statistics;
mod transfer;
mod workloads;

use anyhow::Result;
use rdma_guest::efa::{Link, Options};

use crate::{Check, Run, Target};

pub use workloads::traffic;

/// The parts of `each-verb`, each of which can run alone.
pub const EACH_VERB: &[Run] = &[workloads::each_verb];

/// Every check.
pub const CHECKS: &[Check] = checks! {
    "traffic", workloads::traffic, "one short exchange of each kind";
    "each-verb", workloads::each_verb, "every verb, in a fixed order";
    "inline SIZE SIZE_EX", inline::check, "inline sends up to the device's limit";
    "context-abi SIZE SIZE_EX", abi::context, "the context response, at every length";
    "inline-abi SIZE_EX", abi::inline_bound, "the kernel's own bound on inline data";
    "bad-requests", bad_requests::check, "the errno of malformed raw requests";
    "errnos", errnos::print, "prints each verb's answer to bad arguments";
    "send", transfer::send, "UD and SRD sends, with and without immediate data";
    "rdma", transfer::rdma, "RDMA reads and writes";
    "ring-wrap", transfer::ring_wrap, "many laps of every ring";
    "rnr", completions::rnr, "a receiver that is not ready";
    "errors", completions::errors, "the completions of bad keys, bounds and addresses";
    "events", completions::events, "completion channels, on every vector";
    "external-cq", completions::external_cq, "a CQ whose ring is a dma-buf";
    "cq-at-address", extensions::cq_at_address, "a CQ of 16-byte entries in the process's memory";
    "inline-write", extensions::inline_write, "RDMA writes of inline data";
    "unsolicited-write", extensions::unsolicited_write, "writes with immediate that need no receive";
    "source-gid", extensions::source_gid, "the address of an unknown sender";
    "service-level LEVEL", extensions::service_level, "traffic at a service level";
    "port-speed GBPS", extensions::port_speed, "the exact speed of the port";
    "comp-counting", comp_counters::counting, "successes and errors of each operation";
    "comp-rules", comp_counters::rules, "limits, changes, attachment and external memory";
    "comp-failures", comp_counters::failures, "needs max-event-counters=3,refuse=attach_event_counter:2";
    "comp-absent", comp_counters::absent, "needs a device without event counters";
    "qp-states", qp_states::walk, "QP modify and query";
    "bad-transitions", qp_states::refusals, "the errno of bad QP transitions and masks";
    "mr-small", memory::small, "inline and direct page lists, and unaligned regions";
    "mr-chained", memory::chained, "a chained page list";
    "mr-huge", memory::huge, "huge pages";
    "mr-dma-buf", memory::dma_buf, "a region in a dma-buf";
    "mr-query", memory::query, "prints a region's interconnect ids";
    "page-budget", memory::budget, "needs max-pages=64";
    "port-statistics", statistics::port, "names, order and values; needs another --peer";
    "device-statistics", statistics::device, "names, order and values";
    "ah-sharing", lifetime::ah_sharing, "one address from 16 threads";
    "many-commands", lifetime::many_commands, "commands from 48 threads";
    "refused-destroy", lifetime::refused_destroy, "needs refuse=destroy_qp:1,refuse=dereg_mr:1";
    "stale-mappings", abi::stale_mappings, "mappings that outlive their QP";
    "vast-ring", abi::vast_ring, "a receive ring too large to allocate; Rust driver only";
    "unbind-in-use", lifetime::unbind_in_use, "unbinds the open device; Rust driver only";
    "abandon", lifetime::abandon, "exits without destroying its objects";
    "killed", lifetime::killed, "kills a busy process that holds every kind of object";
    "hold", lifetime::hold, "that process; it stops when its input ends";
    "efa-holder", recovery::holder, "holds the device until it is killed, and reports a fatal event";
    "efa-late-replies", recovery::late_replies, "Rust only, with admin-timeout-ms=1500";
    "efa-refused-cq", recovery::refused_cq, "Rust only: a CQ has events after a refused destroy";
    "efa-relaxed-ordering", memory::relaxed_ordering, "registers a region without it, then one with";
    "efa-fragmented", fragmented::check, "Rust only: rings until no memory is contiguous";
};

impl Target {
    /// Links a new endpoint on the device to one on the peer.
    fn link(&self, options: Options) -> Result<Link> {
        Link::open(&self.device, &self.peer, options)
    }
}
