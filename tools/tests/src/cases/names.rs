// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Rust drivers have the C drivers' names: telling them apart, switching, and mixing them up.

use anyhow::{ensure, Result};
use rdma_lab::{pci_address, Driver};

use crate::harness::{Case, Session};

const MODULES: [&str; 3] = ["efa", "mana", "mana_ib"];
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "-rust");

/// What udev rules, health checks and container runtimes look for.
fn in_sysfs(guest: &mut Session) -> Result<()> {
    let found = guest.run(
        "cd /sys
        for device in class/infiniband/{efa_0,mana_0}/device class/net/eth0/device bus/auxiliary/devices/*; do
            echo $(basename -a $device $(realpath $device/driver{,/module}))
        done
        ethtool -i eth0 | grep ^driver
        ls module/mana/holders",
    )?;
    let wanted = "device efa efa\ndevice mana mana\ndevice mana mana\n\
        mana.eth.0 mana_ib mana_ib\nmana.rdma.1 mana_ib mana_ib\ndriver: mana\nmana_ib\n";
    ensure!(found == wanted, "expected:\n{wanted}found:\n{found}");
    Ok(())
}

/// Fails unless each module says in sysfs that it is the C or the Rust one, as `driver` says.
fn expect_loaded(guest: &mut Session, modules: &[&str], driver: Driver) -> Result<()> {
    let wanted = if driver == Driver::Rust { VERSION } else { "" };
    for module in modules {
        let version = guest.run(&format!(
            "cd /sys/module/{module}; [ ! -e version ] || cat version"
        ))?;
        ensure!(version.trim() == wanted, "{module} has version {version:?}");
    }
    Ok(())
}

/// `modprobe` finds the chosen driver, and only the Rust one identifies itself as Rust.
fn identity(guest: &mut Session) -> Result<()> {
    let driver = guest.driver();
    let rust = driver == Driver::Rust;
    expect_loaded(guest, &MODULES, driver)?;
    let log = guest.run("dmesg")?;
    for (module, alias) in MODULES.into_iter().zip([
        "pci:v00001D0Fd0000EFA4",
        "pci:v00001414d000000BA",
        "auxiliary:mana.rdma",
    ]) {
        let text = guest.run(&format!("modinfo {module}"))?;
        ensure!(text.contains(alias), "{module} lacks {alias}:\n{text}");
        let parameters = ["recover:", "poll_us:"].into_iter();
        for part in ["/updates/", VERSION, "driver in Rust"]
            .into_iter()
            .chain(parameters.filter(|_| module != "mana_ib"))
        {
            ensure!(text.contains(part) == rust, "as to {part}:\n{text}");
        }
        let line = format!("] {module}: Rust driver, version {VERSION}\n");
        let times = log.matches(&line).count();
        ensure!(
            times == usize::from(rust),
            "{line:?} is logged {times} times"
        );
    }
    Ok(())
}

/// Each `mana_ib` is tried with a `mana` that is not its own.
fn foreign_mana_ib(guest: &mut Session) -> Result<()> {
    let output = guest.run(
        r#"cd /lib/modules/*; rust=$PWD/updates
        c() { find kernel -name $1.ko; }
        refused() {
            dmesg --clear
            if insmod $1; then false; fi
            grep -om1 "mana_ib: Unknown symbol $2" <<<"$(dmesg)"
            [ ! -e /sys/module/mana_ib ]
        }
        rmmod mana_ib
        refused $(c mana_ib) mana_
        # Imitate another build. outside::own_tree_in_the_lab uses a real one.
        LC_ALL=C sed -E 's/(same_build_)[0-9a-f]{16}/\10123456789abcdef/g' $rust/mana_ib.ko >/tmp/mana_ib.ko
        refused /tmp/mana_ib.ko mana_of_the_same_build
        rmmod mana; insmod $(c mana)
        refused $rust/mana_ib.ko mana_of_the_same_build
        rmmod mana; modprobe mana_ib
        [ -e /sys/class/infiniband/mana_0 ]"#,
    )?;
    ensure!(output.lines().count() == 3, "{output}");
    Ok(())
}

/// Only one of the two EFAs is named, and both are switched.
fn switch(guest: &mut Session) -> Result<()> {
    let [efa, mana, other] = [0, 1, 2].map(pci_address);
    // The Rust driver loads only if these reach it as two options. They are its defaults.
    guest.run(
        "mkdir -p /run/modprobe.d
        echo options mana recover=1 hwc_depth=1 >/run/modprobe.d/switch.conf",
    )?;
    for (driver, title) in [(Driver::C, "C"), (Driver::Rust, "Rust")] {
        let said = guest.run(&format!(
            "/src/scripts/switch {driver} {efa} {mana}
            rdma-check traffic --device efa_0 --peer efa_1 >&2
            [ -e /sys/class/infiniband/mana_0 ]"
        ))?;
        let wanted = format!(
            "switching every EFA device to the {title} driver\n{efa}: efa ({title})\n{other}: efa ({title})\n\
            switching every MANA device to the {title} driver\n{mana}: mana ({title})\n"
        );
        ensure!(said == wanted, "expected:\n{wanted}found:\n{said}");
        expect_loaded(guest, &MODULES, driver)?;
        if driver == Driver::C {
            let said = guest.run(&format!(
                "exec 3<>/dev/infiniband/$(ls /sys/bus/pci/devices/{other}/infiniband_verbs)
                if /src/scripts/switch rust {efa} 2>&1; then false; fi"
            ))?;
            ensure!(said.contains("the C driver is in use"), "{said}");
            expect_loaded(guest, &["efa"], driver)?;

            // The Rust mana stays bound to a device that refuses its probe, which is no success.
            // It tries again every 10 s, so the device refuses until the C driver is loaded.
            let said = guest.run(&format!(
                "rdma-fault {mana} fail@query_device:{{1..30}}
                insmod() {{ [[ $1 != */kernel/* ]] || rdma-fault {mana} clear; command insmod \"$@\"; }}
                export -f insmod
                if /src/scripts/switch rust {mana} 2>&1; then false; fi"
            ))?;
            let cause = format!("has refused {mana} (see dmesg); the old driver is back");
            ensure!(said.contains(&cause), "{said}");
            expect_loaded(guest, &MODULES, driver)?;
        }
    }

    // The C driver refuses the device that was not named, at its loading and once more.
    let said = guest.run(&format!(
        "rdma-fault {other} fail@get_feature fail@get_feature:2
        if /src/scripts/switch c {efa} 2>&1; then false; fi
        rdma-check traffic --device efa_0 --peer efa_1 >&2"
    ))?;
    let cause = format!("has refused {other} (see dmesg); the old driver is back");
    ensure!(said.contains(&cause), "{said}");
    expect_loaded(guest, &MODULES, Driver::Rust)?;

    // The C mana takes the device, and only the C mana_ib fails its probe.
    let said = guest.run(&format!(
        "rdma-fault {mana} fail@create_adapter
        if /src/scripts/switch c {mana} 2>&1; then false; fi
        [ -e /sys/class/infiniband/mana_0 ]"
    ))?;
    let cause = format!("mana_ib has refused {mana} (see dmesg); the old driver is back");
    ensure!(said.contains(&cause), "{said}");
    expect_loaded(guest, &MODULES, Driver::Rust)
}

/// `mana_ib` imports the shared crates from `mana`, and `efa` needs neither.
fn dependencies(guest: &mut Session) -> Result<()> {
    let found = guest.run(
        "for module in efa mana mana_ib; do
            echo $module: $(modinfo -F depends $module | tr , '\\n' | sed -En '/^(efa|mana)/p')
        done
        grep -E 'rdma_rs_helper_(page_pool_create|announce_driver)[[:space:]]+.mana' /proc/kallsyms |
            awk '$3 ~ /^rdma_rs/ { print $4 }'",
    )?;
    let wanted = "efa:\nmana:\nmana_ib: mana\n[mana]\n[mana]\n";
    ensure!(found == wanted, "expected:\n{wanted}found:\n{found}");
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body: fn(&mut Session) -> Result<()>| {
        Case::guest(format!("names::{name}"), body).devices(&["efa", "mana", "efa"])
    };
    // The last two reload modules, so they come after the cases that read the boot log.
    vec![
        case("in_sysfs", in_sysfs),
        case("identity", identity),
        case("dependencies", dependencies).driver(Driver::Rust),
        case("foreign_mana_ib", foreign_mana_ib).driver(Driver::Rust),
        case("switch", switch).driver(Driver::Rust),
    ]
}
