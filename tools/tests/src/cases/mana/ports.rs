// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The netdev of each RoCE port.

use anyhow::Result;

use super::ethernet::TWO_PORTS;
use super::stock::Tool;
use super::{case, expect, run, FAR};
use crate::harness::{Case, Session};

/// Probes `mana_0` again.
const REBIND: &str = "cd /sys/class/infiniband/mana_0/device; name=$(echo *.rdma.*)
    cd -P $name/driver; echo $name >unbind; echo $name >bind";

/// Only the first port has a connection manager, so the peers connect over TCP.
fn several(guest: &mut Session) -> Result<()> {
    let pingpong = "ibv_rc_pingpong -d mana_0 -g 1 -n 20 -r 30 -e -c";
    let script = format!(
        "isolate; await_port 1; await_port 2
        serving mana_0 40 pair tcp \"$FAR {pingpong} -i 2\" '{pingpong} -i 1 192.0.2.2'"
    );
    let output = run(guest, &script)?;
    expect(&output, "invalid data", 0)?;
    expect(&output, "163840 bytes in", 2)?;
    expect(&output, "GID ::ffff:192.0.2.2", 2)
}

/// Waits until the port's GIDs are the first interface's addresses on `name`.
fn expect_net_device(guest: &mut Session, name: &str) -> Result<()> {
    let script = format!(
        "cd /sys/class/infiniband/mana_0/ports/1
        has() {{ for n in gids/*; do
            [[ $(<$n) != $1 || $(<gid_attrs/ndevs/${{n#*/}}) != {name} ]] || return 0
        done; false; }}
        until has '*:c000:0201' && has 'fd00:*:0001'; do sleep 0.05; done
        rdma link show mana_0/1"
    );
    let link = format!("state ACTIVE physical_state LINK_UP netdev {name}");
    expect(&guest.run(&script)?, &link, 1)?;
    FAR.check(guest, "traffic")?;
    Tool::rping().run(guest, FAR)
}

/// Only the bond has the IP addresses, as only hv_netvsc's netdev does on Azure.
fn under_a_bond(guest: &mut Session) -> Result<()> {
    FAR.run(
        guest,
        "modprobe bonding max_bonds=0
        ip link add bond0 type bond mode active-backup fail_over_mac active
        echo 0 >/proc/sys/net/ipv6/conf/bond0/accept_dad
        printf '%s\n' 'address flush dev eth0' 'link set eth0 down' 'link set eth0 master bond0' |
            ip -batch -
        address_commands 1 | sed s/eth0/bond0/ | ip -batch -",
    )?;
    expect_net_device(guest, "bond0")?;

    // A master that is there before the probe counts too.
    guest.run(REBIND)?;
    expect_net_device(guest, "bond0")?;

    run(
        guest,
        "{ echo link delete bond0; address_commands 1; } | ip -batch -",
    )?;
    expect_net_device(guest, "eth0")?;
    // This puts the GIDs back in their usual order.
    run(guest, &format!("{REBIND}; await_port 1")).map(drop)
}

pub fn cases() -> Vec<Case> {
    vec![
        case("ports::several", several).devices(&TWO_PORTS),
        case("ports::under_a_bond", under_a_bond),
    ]
}
