// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sysfs files and statistics that monitoring tools read. The C drivers fail all of these.

use anyhow::Result;
use rdma_lab::Driver;

use super::{case, expect, run};
use crate::harness::{Case, Session};

/// One file that cannot be read fails node_exporter's whole infiniband collector.
fn every_attribute_reads(guest: &mut Session) -> Result<()> {
    let rates = guest.run(
        "cd /sys/class/infiniband
        find */ */ports/* */ports/*/{hw_counters,pkeys} -maxdepth 1 -type f -perm -444 -exec cat {} + >/dev/null
        cat mana{,e}_0/ports/1/rate",
    )?;
    expect(&rates, "200 Gb/sec (4X HDR)", 2)
}

fn bare_statistic_show(guest: &mut Session) -> Result<()> {
    let output = guest.run("rdma statistic show")?;
    for device in ["mana_0", "manae_0", "mana_1", "manae_1"] {
        expect(&output, &format!("link {device}/1 "), 1)?;
    }
    expect(&output, "rx_send_requests", 2)?;
    expect(&output, "qp_failed_cmds", 4)
}

/// `await_gids ENTRY...` waits until the table has just these, each as `DEVICE:LAST_GROUP`, or
/// `DEVICE:default` for the link-local one.
const AWAIT_GIDS: &str = r#"
    gids() {
        local port=/sys/class/infiniband/mana_0/ports/1 n gid device
        for n in {0..15}; do
            read -r gid <$port/gids/$n || continue
            read -r device <$port/gid_attrs/ndevs/$n || continue
            [[ $gid != fe80:* ]] || gid=default
            echo $device:${gid##*:}
        done 2>/dev/null | sort -u | xargs
    }
    await_gids() {
        local deadline=$((SECONDS + 30))
        until [ "$(gids)" = "$*" ]; do
            ((SECONDS < deadline)) || die "expected the GIDs $*, found $(gids)"
            sleep 0.05
        done
    }
    batch() { printf '%s\n' "$@" | ip -batch -; }"#;

fn no_stale_gids(guest: &mut Session) -> Result<()> {
    let script = "modprobe -a bonding 8021q
        batch 'link add first up type bond mode active-backup' 'address add 198.51.100.9/24 dev first' \
            'link add second up type bond mode active-backup' 'address add 203.0.113.7/24 dev second' \
            'link add tagged link eth0 type vlan id 5' 'address add 10.0.0.5/24 dev tagged'
        await_gids eth0:0001 eth0:0201 eth0:default tagged:0005

        # eth0 joins a bond. Its own addresses and those of its VLAN must lose their GIDs.
        batch 'link set eth0 down' 'link set eth0 master first'
        await_gids first:6409 first:default

        # Addresses change while it is enslaved.
        batch 'address flush dev eth0' 'address add 192.0.2.8/24 dev eth0' 'link delete tagged' \
            'address delete 198.51.100.9/24 dev first' 'address add 198.51.100.10/24 dev first'
        await_gids first:640a first:default

        # Straight from one master to another.
        batch 'link set eth0 down' 'link set eth0 master second'
        await_gids second:7107 second:default

        # eth0 leaves the bond.
        batch 'link set eth0 nomaster'
        await_gids eth0:0208 eth0:default

        # The same steps, faster than the RDMA core's GID work items run.
        batch 'link set eth0 master first' 'address flush dev eth0' 'link set eth0 nomaster'
        await_gids eth0:default

        address_commands 1 | ip -batch -
        await_gids eth0:0001 eth0:0201 eth0:default";
    run(guest, &format!("{AWAIT_GIDS}\n{script}")).map(drop)
}

pub fn cases() -> Vec<Case> {
    [
        case("monitoring::every_attribute_reads", every_attribute_reads),
        case("monitoring::bare_statistic_show", bare_statistic_show),
        case("monitoring::no_stale_gids", no_stale_gids)
            .devices(&["mana"])
            .alone(),
    ]
    .map(|case| case.driver(Driver::Rust))
    .into()
}
