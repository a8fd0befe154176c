// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns an address in one of four formats into socket addresses.

use std::fs;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use clap::ValueEnum;
use nix::net::if_::if_nametoindex;

/// How addresses are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A host name or a numeric address
    Name,
    /// A numeric IPv4 or IPv6 address
    Ip,
    /// A numeric IPv6 address
    Ipv6,
    /// A RoCE v2 GID, as ibv_devinfo -v shows it
    Gid,
}

/// An entry of a local port's GID table.
pub struct LocalGid {
    gid: Ipv6Addr,
    /// The index of its network interface.
    interface: u32,
}

/// The entries of a folder, if it exists.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The RDMA ports of this host, as folders in sysfs.
pub fn ports() -> impl Iterator<Item = PathBuf> {
    entries(Path::new("/sys/class/infiniband")).flat_map(|device| entries(&device.join("ports")))
}

/// The GIDs whose interfaces are in this network namespace.
pub fn local_gids() -> Vec<LocalGid> {
    let read = |port: &Path, entry: PathBuf| {
        let gid = fs::read_to_string(&entry).ok()?.trim().parse().ok()?;
        let name = fs::read_to_string(port.join("gid_attrs/ndevs").join(entry.file_name()?));
        let interface = if_nametoindex(name.ok()?.trim()).ok()?;
        Some(LocalGid { gid, interface })
    };
    ports()
        .flat_map(|port| entries(&port.join("gids")).filter_map(move |entry| read(&port, entry)))
        .collect()
}

/// A RoCE v2 GID is an IPv6 address, or an IPv4 address mapped into one. A
/// link-local one does not say which link, so each local port is a candidate.
fn from_gid(gid: Ipv6Addr, port: u16, local: &[LocalGid]) -> Vec<SocketAddr> {
    if !gid.is_unicast_link_local() {
        return vec![SocketAddr::new(gid.to_canonical(), port)];
    }
    let mut links: Vec<_> = match local.iter().find(|entry| entry.gid == gid) {
        Some(own) => vec![own.interface],
        None => local.iter().map(|entry| entry.interface).collect(),
    };
    links.sort_unstable();
    links.dedup();
    let on_link = |link| SocketAddrV6::new(gid, port, 0, link).into();
    links.into_iter().map(on_link).collect()
}

impl Format {
    /// The socket addresses that `text` may stand for, in the order to try them.
    pub fn resolve(self, text: &str, port: u16, local: &[LocalGid]) -> Result<Vec<SocketAddr>> {
        // An IPv6 address may name its link, as in fe80::1%eth0.
        let number = text.split('%').next().unwrap_or_default().parse::<IpAddr>();
        match self {
            Self::Name => {}
            Self::Ip => ensure!(
                number.is_ok(),
                "'{text}' is not an IP address; write one, or use --format name"
            ),
            Self::Ipv6 => ensure!(
                matches!(number, Ok(IpAddr::V6(_))),
                "'{text}' is not an IPv6 address; write one, or use --format ip or name"
            ),
            Self::Gid => {
                let gid = text.parse().ok().with_context(|| {
                    format!("'{text}' is not a GID; write it as in ::ffff:192.0.2.1 or fd00::1")
                })?;
                return Ok(from_gid(gid, port, local));
            }
        }
        let found = (text, port).to_socket_addrs().ok().with_context(|| {
            format!("cannot resolve '{text}'; check the name, or give a numeric address")
        })?;
        Ok(found.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(format: Format, text: &str) -> String {
        let local = [("fe80::1", 2), ("fd00::1", 2), ("fe80::2", 3)].map(|(gid, interface)| {
            let gid = gid.parse().unwrap();
            LocalGid { gid, interface }
        });
        match format.resolve(text, 7, &local) {
            Ok(found) => format!("{found:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_gid_is_an_ip_address() {
        let gid = |text| resolve(Format::Gid, text);
        let as_in_sysfs = "0000:0000:0000:0000:0000:ffff:c000:0201";
        assert_eq!(gid(as_in_sysfs), "[192.0.2.1:7]");
        assert_eq!(gid("::ffff:192.0.2.1"), "[192.0.2.1:7]");
        assert_eq!(gid("fd00::9"), "[[fd00::9]:7]");
    }

    #[test]
    fn a_link_local_gid_is_tried_on_each_link_unless_it_is_our_own() {
        let gid = |text| resolve(Format::Gid, text);
        assert_eq!(gid("fe80::2"), "[[fe80::2%3]:7]");
        assert_eq!(gid("fe80::9"), "[[fe80::9%2]:7, [fe80::9%3]:7]");
    }

    #[test]
    fn numeric_formats_take_only_their_own_kind() {
        assert_eq!(resolve(Format::Ip, "192.0.2.1"), "[192.0.2.1:7]");
        assert_eq!(resolve(Format::Ip, "fd00::1"), "[[fd00::1]:7]");
        assert_eq!(resolve(Format::Ipv6, "fe80::1%4"), "[[fe80::1%4]:7]");
        assert!(resolve(Format::Ip, "localhost").contains("not an IP address"));
        assert!(resolve(Format::Ipv6, "192.0.2.1").contains("not an IPv6 address"));
        assert!(resolve(Format::Gid, "192.0.2.1").contains("not a GID"));
    }
}
