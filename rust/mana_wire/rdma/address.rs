// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Addresses, which the RDMA device takes with their bytes reversed.

use crate::{Gid, Mac, U16, U32};

/// The UDP port of RoCE v2.
pub const ROCE_PORT: u16 = 4791;

/// Converts an address between network byte order and the device's.
#[inline]
pub fn reversed<const N: usize>(mut address: [u8; N]) -> [u8; N] {
    address.reverse();
    address
}

codes! {
    /// The family of an IP address.
    enum IpFamily(u8) {
        /// IPv4.
        V4 = 1,
        /// IPv6.
        V6 = 2,
    }
}

impl IpFamily {
    /// IPv4 for an IPv4-mapped GID, and otherwise IPv6.
    #[inline]
    pub fn of(gid: &Gid) -> Self {
        match gid {
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ..] => Self::V4,
            _ => Self::V6,
        }
    }
}

/// The way to a peer, with addresses in network byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The local address, whose family is the route's.
    pub source: Gid,
    /// The peer's address.
    pub destination: Gid,
    /// The next hop's Ethernet address.
    pub destination_mac: Mac,
    /// The UDP source port.
    pub source_port: u16,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class. The device takes only its upper six bits.
    pub traffic_class: u8,
}

bit_fields! {
    /// The IP header's fields in an [`AddressVector`].
    struct IpFields(u32) {
        /// The hop limit.
        hop_limit, with_hop_limit: u8 = 0..=7;
        /// The differentiated services code point.
        dscp, with_dscp: u8 = 20..=25;
        /// Whether the addresses are IPv6.
        ipv6, with_ipv6: bool = 31;
    }
}

records! {
    /// Where a datagram goes. The first SGE of the send points at it.
    struct AddressVector {
        /// The peer's address: reversed if IPv6, or with its last four bytes reversed.
        destination: [u8; 16],
        /// The next hop's Ethernet address, [`reversed`].
        destination_mac: [u8; 6],
        /// The UDP source port.
        source_port: U16,
        /// The local address: reversed if IPv6, or zeros and four reversed bytes.
        source: [u8; 16],
        /// The rest of the IP header.
        ip: IpFields, _ reserved: 4,
    }

    /// Where a connected queue pair's packets go.
    struct Path {
        /// The local address as a GID, [`reversed`].
        source: [u8; 16],
        /// The peer's address as a GID, [`reversed`].
        destination: [u8; 16],
        /// The port's Ethernet address, [`reversed`].
        source_mac: [u8; 6],
        /// The next hop's Ethernet address, [`reversed`].
        destination_mac: [u8; 6],
        /// The family of `source`.
        source_family: IpFamily,
        /// The family of `destination`.
        destination_family: IpFamily,
        /// The hop limit.
        hop_limit: u8,
        /// The differentiated services code point.
        dscp: u8,
        /// The UDP source port.
        source_port: U16,
        /// [`ROCE_PORT`].
        destination_port: U16,
        /// The flow label.
        flow_label: U32,
    }
}

/// The last four bytes of `address`, reversed, after zeros and two bytes of `marker`.
#[inline]
fn swap_ipv4(address: Gid, marker: u8) -> Gid {
    let [.., a, b, c, d] = address;
    [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, marker, marker, d, c, b, a]
}

impl AddressVector {
    /// Encodes `route`.
    #[inline]
    pub fn new(route: &Route) -> Self {
        let ipv6 = IpFamily::of(&route.source) == IpFamily::V6;
        let (source, destination) = if ipv6 {
            (reversed(route.source), reversed(route.destination))
        } else {
            (
                swap_ipv4(route.source, 0),
                swap_ipv4(route.destination, 0xff),
            )
        };
        Self {
            destination,
            destination_mac: reversed(route.destination_mac),
            source_port: route.source_port.into(),
            source,
            ip: IpFields::default()
                .with_hop_limit(route.hop_limit)
                .with_dscp(route.traffic_class >> 2)
                .with_ipv6(ipv6),
            ..Self::default()
        }
    }

    /// Decodes the route.
    #[inline]
    pub fn route(&self) -> Route {
        let decode = |address| match self.ip.ipv6() {
            true => reversed(address),
            false => swap_ipv4(address, 0xff),
        };
        Route {
            source: decode(self.source),
            destination: decode(self.destination),
            destination_mac: reversed(self.destination_mac),
            source_port: self.source_port.get(),
            hop_limit: self.ip.hop_limit(),
            traffic_class: self.ip.dscp() << 2,
        }
    }
}

impl Path {
    /// Encodes `route` from the port whose address is `source_mac`.
    #[inline]
    pub fn new(route: &Route, source_mac: Mac, flow_label: u32) -> Self {
        let family = IpFamily::of(&route.source);
        Self {
            source: reversed(route.source),
            destination: reversed(route.destination),
            source_mac: reversed(source_mac),
            destination_mac: reversed(route.destination_mac),
            source_family: family,
            destination_family: family,
            hop_limit: route.hop_limit,
            dscp: route.traffic_class >> 2,
            source_port: route.source_port.into(),
            destination_port: ROCE_PORT.into(),
            flow_label: flow_label.into(),
        }
    }

    /// Decodes the route.
    #[inline]
    pub fn route(&self) -> Route {
        Route {
            source: reversed(self.source),
            destination: reversed(self.destination),
            destination_mac: reversed(self.destination_mac),
            source_port: self.source_port.get(),
            hop_limit: self.hop_limit,
            traffic_class: self.dscp << 2,
        }
    }
}
