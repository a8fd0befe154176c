// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gives the adapters' interfaces their addresses, and waits for their RDMA ports.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{ensure, Context, Result};
use rdma_lab::protocol::{Device, Place};

use crate::system::{entries, output_of};

/// How long the RDMA core may take to update a port's state and GIDs, on a very busy host.
/// It is less than the time after which the host takes a silent boot for a hung one.
const PORT_LIMIT: Duration = Duration::from_secs(40);

/// Under `/proc/sys/net`, with `*` for the interface.
const SETTINGS: &[(&str, &str)] = &[
    ("ipv6/conf/*/accept_dad", "0"),
    // All interfaces share a subnet. With these two, each answers ARP for its
    // own address only, and does so even if the request comes from this guest.
    ("ipv4/conf/*/arp_ignore", "1"),
    ("ipv4/conf/*/accept_local", "1"),
    // An ARP request must not carry another interface's address, or the peer would learn the
    // wrong MAC for it. `all` also covers interfaces that a test creates later.
    ("ipv4/conf/all/arp_announce", "2"),
];

struct Interface {
    name: String,
    /// Its PCI function's folder in sysfs.
    adapter: PathBuf,
    ipv4: Ipv4Addr,
    ipv6: Ipv6Addr,
}

fn attribute<T: std::str::FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The address of a guest's interface. Every guest has `count` interfaces.
fn address(place: Place, count: usize, index: usize) -> Result<Ipv4Addr> {
    let number = (u8::try_from(usize::from(place.index) * count + index + 1).ok())
        .filter(|&number| number < u8::MAX)
        .context("192.0.2.0/24 has room for 254 interfaces; give fewer ports")?;
    Ok(Ipv4Addr::new(192, 0, 2, number))
}

/// Sets the host name, and adds each guest's first address to `/etc/hosts`.
pub fn name_guests(place: Place, interfaces: usize) -> Result<()> {
    ensure!(
        interfaces > 0,
        "no network interface leads to the other guests"
    );
    nix::unistd::sethostname(place.name())?;
    let mut hosts = fs::read_to_string("/etc/hosts")?;
    for guest in Place::all(place.count) {
        writeln!(hosts, "{} {}", address(guest, interfaces, 0)?, guest.name())?;
    }
    Ok(fs::write("/etc/hosts", hosts)?)
}

impl Interface {
    /// Finds the adapters' interfaces. An adapter that failed to probe has none.
    fn find(devices: &[Device], place: Place) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for device in devices {
            let adapter = Path::new("/sys/bus/pci/devices").join(&device.address);
            let mut folders = entries(&adapter.join("net"));
            folders.sort_by_cached_key(|folder| attribute::<u32>(&folder.join("ifindex")));
            let names = folders.iter().filter_map(|folder| folder.file_name());
            found.extend(names.map(|name| (name.to_string_lossy().into_owned(), adapter.clone())));
        }
        let count = found.len();
        let describe = |(index, (name, adapter))| {
            let ipv4 = address(place, count, index)?;
            Ok(Self {
                name,
                adapter,
                ipv4,
                // The tenth is fd00::10, not fd00::a.
                ipv6: format!("fd00::{}", ipv4.octets()[3]).parse()?,
            })
        };
        found.into_iter().enumerate().map(describe).collect()
    }

    /// The folder of the RoCE port whose default GID belongs to this interface.
    fn port(&self) -> Option<PathBuf> {
        entries(&self.adapter.join("infiniband"))
            .iter()
            .flat_map(|device| entries(&device.join("ports")))
            .find(|port| attribute(&port.join("gid_attrs/ndevs/0")).as_ref() == Some(&self.name))
    }

    /// Whether `port` has both addresses as GIDs, and is active if the link is up.
    fn is_ready_on(&self, port: &Path) -> bool {
        let gids: Vec<Ipv6Addr> = entries(&port.join("gids"))
            .iter()
            .filter_map(|gid| attribute(gid))
            .collect();
        let carrier = Path::new("/sys/class/net").join(&self.name).join("carrier");
        gids.contains(&self.ipv4.to_ipv6_mapped())
            && gids.contains(&self.ipv6)
            && (attribute(&carrier) != Some(1u8)
                || attribute::<String>(&port.join("state")).is_some_and(|s| s == "4: ACTIVE"))
    }
}

/// Brings the n-th interface of the fabric up at 192.0.2.n/24 and fd00::n/64, if it is
/// on one of `devices`. Returns the number of this guest's interfaces.
pub fn bring_up(devices: &[Device], place: Place) -> Result<usize> {
    let interfaces = Interface::find(devices, place)?;
    if interfaces.is_empty() {
        return Ok(0);
    }
    let mut batch = String::new();
    for Interface {
        name, ipv4, ipv6, ..
    } in &interfaces
    {
        for (setting, value) in SETTINGS {
            let path = format!("/proc/sys/net/{}", setting.replace('*', name));
            fs::write(&path, value).with_context(|| format!("cannot write {path}"))?;
        }
        // This order makes the IPv4 address GID 1, and the IPv6 address GID 2.
        writeln!(batch, "address add {ipv4}/24 dev {name}")?;
        writeln!(batch, "link set {name} up")?;
        writeln!(batch, "address add {ipv6}/64 dev {name} nodad")?;
    }
    const BATCH: &str = "/run/interfaces";
    fs::write(BATCH, batch)?;
    output_of(Command::new("ip").args(["-batch", BATCH]))
        .context("cannot bring the interfaces up")?;

    let start = Instant::now();
    for interface in &interfaces {
        let Some(port) = interface.port() else {
            continue;
        };
        while !interface.is_ready_on(&port) {
            ensure!(
                start.elapsed() < PORT_LIMIT,
                "the RDMA port of {} did not become active with its GIDs",
                interface.name
            );
            thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(interfaces.len())
}
