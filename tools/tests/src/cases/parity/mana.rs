// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parity of the MANA RDMA drivers.

use anyhow::Result;

use super::{compare, Difference, Facts, QP_COUNTERS};
use crate::harness::{Lab, Session};

/// A device with every feature, and one with none that is optional.
const DEVICES: &[&str] = &[
    "mana,ports=2",
    "mana,ports=2,multi-port=off,device-counters=off,error-cqes=off,huge-pages=off,link-speed=25",
];

const OTHER_DEVICE: Difference = Difference {
    fact: "errno mana_0 raw qp *",
    c: Some("Invalid argument*"),
    rust: Some("Operation not supported*"),
    documented: (
        "abi.rst",
        "A raw QP or a WQ on ``mana_N``, or an RC or UC QP on ``manae_N``",
    ),
};

const RAW_RATE: Difference = Difference {
    fact: "content infiniband/manae_*/rate",
    c: None,
    rust: Some("* Gb/sec *"),
    documented: ("abi.rst", "The rate of a port of ``manae_N``"),
};

const RAW_STATISTICS: Difference = Difference {
    fact: "counter manae_* none",
    c: Some("0"),
    rust: None,
    documented: ("abi.rst", "The statistics of a port of ``manae_N``"),
};

const INTENDED: &[Difference] = &[
    RAW_RATE,
    Difference {
        fact: "devinfo manae_* active_*",
        c: Some("*(0)"),
        rust: Some("*"),
        ..RAW_RATE
    },
    RAW_STATISTICS,
    Difference {
        fact: "* infiniband/manae_*/hw_counters*",
        c: None,
        rust: Some("*"),
        ..RAW_STATISTICS
    },
    OTHER_DEVICE,
    Difference {
        fact: "errno mana_0 wq",
        c: Some("accepted"),
        ..OTHER_DEVICE
    },
    Difference {
        fact: "errno manae_0 rc qp without data",
        ..OTHER_DEVICE
    },
    Difference {
        fact: "errno manae_0 rc qp at no memory",
        c: Some("Bad address*"),
        ..OTHER_DEVICE
    },
    Difference {
        fact: "errno manae_0 wq with a flag",
        c: Some("accepted"),
        rust: Some("Operation not supported*"),
        documented: ("abi.rst", "QP or WQ creation flags"),
    },
    Difference {
        fact: "errno mana_0 modify to mtu 0",
        c: Some("Protocol error*"),
        rust: Some("Invalid argument*"),
        documented: ("abi.rst", "A path MTU that is none of InfiniBand's"),
    },
];

fn observe(guest: &mut Session) -> Result<Facts> {
    let mut facts = Facts::common(guest)?;
    let script = "ip link set eth1 down; rdma-check mana-errnos --device mana_0 --peer manae_0";
    facts.add_pairs("errno", &guest.run(script)?, ':')?;
    // Ports that are down.
    facts.add_json("down", &serde_json::from_str(&guest.run("rdma -j link")?)?);
    Ok(facts)
}

pub fn run(lab: &mut Lab) -> Result<()> {
    compare(lab, DEVICES, observe, QP_COUNTERS.iter().chain(INTENDED))
}
