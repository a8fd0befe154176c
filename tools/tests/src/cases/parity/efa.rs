// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parity of the EFA drivers.

use anyhow::Result;

use super::{compare, Difference, Facts};
use crate::harness::{Lab, Session};

/// The newest and the oldest device, and speeds that show as other kinds of link.
const DEVICES: &[&str] = &[
    "efa",
    "efa,id=efa0,admin-version=0.1,queue-attr-2=off,rdma-read=off,rdma-write=off,\
     wide-request-ids=off,link-speed=0",
    "efa,id=efa1,link-speed=25",
    "efa,id=efa2,link-speed=400,max-event-counters=0",
    "efa,id=efa4,link-speed=1600",
];

/// Modifying a completion counter with an unknown count or operation.
const UNKNOWN_CHANGE: Difference = Difference {
    fact: "errno modify counter entry 2 *",
    c: Some("accepted"),
    rust: Some("Invalid argument*"),
};

const INTENDED: &[Difference] = &[
    UNKNOWN_CHANGE,
    Difference {
        fact: "errno modify counter entry 0 by op 2 *",
        ..UNKNOWN_CHANGE
    },
    // A CQ with unsupported flags counts as an error.
    Difference {
        fact: "efa_0 hw_counters/create_cq_err",
        c: Some("1"),
        rust: Some("3"),
    },
];

fn observe(guest: &mut Session) -> Result<Facts> {
    let mut facts = Facts::common(guest)?;
    facts.add_pairs("errno", &guest.run("rdma-check errnos")?, '\t')?;
    // The PCI function's sysfs files, and the error counters after the failures above.
    let script = r"cd /sys/class/infiniband/efa_0
        find device/ -maxdepth 1 -printf '%p:%y%m\n'
        grep -H '' hw_counters/*_err";
    facts.add_pairs("efa_0", &guest.run(script)?, ':')?;
    Ok(facts)
}

pub fn run(lab: &mut Lab) -> Result<()> {
    compare(lab, DEVICES, observe, INTENDED)
}
