// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest of `make demo`, which has both kinds of device.

use anyhow::Result;
use rdma_lab::{pci_address, Driver};

use super::{case, expect};
use crate::harness::{Case, Session};

/// Interleaved, so that the number in a device's name differs from its PCI slot.
const DEVICES: [&str; 3] = ["mana", "efa", "mana"];

fn starts_as_promised(guest: &mut Session) -> Result<()> {
    let output = guest.run(&format!(
        "cd /sys/class
        cat infiniband/mana_{{0,1}}/ports/1/{{state,gids/1,gids/2}}
        ip -brief address show dev eth1 scope global -tentative
        echo modules $(cut -d' ' -f1 /proc/modules | grep -E '^(efa|mana)' | sort) end
        [ infiniband/mana_1/device -ef /sys/bus/pci/devices/{} ]
        [ infiniband/mana_1/device -ef net/eth1/device ]",
        pci_address(2)
    ))?;
    let zeros = "0000:0000:0000:0000:0000";
    for n in [1, 2] {
        let port = format!("4: ACTIVE {zeros}:ffff:c000:020{n} fd00:{zeros}:0000:000{n}");
        expect(&output, &port, 1)?;
    }
    expect(&output, "eth1 UP 192.0.2.2/24 fd00::2/64", 1)?;
    expect(&output, "modules efa mana mana_ib end", 1)
}

fn demo(guest: &mut Session) -> Result<()> {
    let output = guest.run("rdma-demo")?;
    let driver = match guest.driver() {
        Driver::C => "kernel driver mana (C)",
        Driver::Rust => "kernel driver mana (Rust)",
    };
    for (text, times) in [
        ("80 bytes arrived intact", 1),
        (driver, 1),
        ("3 packets transmitted, 3 received", 1),
        ("100000 bytes arrived intact", 3),
        ("rx_read_requests 0 1", 1),
        ("bytes verified each way", 2),
    ] {
        expect(&output, text, times)?;
    }
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        case("guest_starts_as_promised", starts_as_promised).devices(&DEVICES),
        case("demo", demo).devices(&DEVICES),
    ]
}
