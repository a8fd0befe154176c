// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks of MANA drivers.

mod completions;
mod transfer;
mod workloads;

use anyhow::Result;
use rdma_guest::roce::{Link, Options};

use crate::{Check, Target};

/// Every check.
pub const CHECKS: &[Check] = checks! {
    "mana-traffic", workloads::traffic, "one short exchange of each kind";
    "mana-each-verb", workloads::each_verb, "every verb, in a fixed order";
    "mana-inline SIZE", workloads::inline, "the inline size granted when 64 is asked for";
    "mana-resources", workloads::resources, "rdma resource show qp, in each state";
    "mana-transfer", transfer::check, "RC and UC requests of many sizes, over IPv4 and IPv6";
    "mana-no-sge", transfer::no_sge, "requests without SGEs, for several laps of the rings";
    "mana-counters", transfer::counters, "the port counters follow the traffic";
    "mana-rearm", completions::rearm, "an event after arming a CQ twice";
    "mana-rnr", completions::rnr, "a receiver that is not ready";
    "mana-flush", completions::flush, "the error state flushes, and a reset recovers";
    "mana-qp-fatal", completions::qp_fatal, "a bad remote key ends both QPs, with an event";
};

fn connect(target: &Target, options: Options) -> Result<Link> {
    Link::open(&target.device, &target.peer, options)
}
