// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Addresses, which the RDMA device takes with their bytes reversed.
//!
//! C header: [`drivers/infiniband/hw/mana/mana_ib.h`](srctree/drivers/infiniband/hw/mana/mana_ib.h)

use crate::{Gid, Mac, U16, U32};

/// The UDP port of RoCE v2.
#[doc(alias = "ROCE_V2_UDP_DPORT")]
pub const ROCE_PORT: u16 = 4791;

/// Converts an address between network byte order and the device's.
#[doc(alias = "copy_in_reverse")]
#[inline]
pub fn reversed<const N: usize>(mut address: [u8; N]) -> [u8; N] {
    address.reverse();
    address
}

codes! {
    /// The family of an IP address.
    #[doc(alias = "sgid_entry_type")]
    enum IpFamily(u8) {
        /// IPv4.
        #[doc(alias = "SGID_TYPE_IPV4")]
        V4 = 1,
        /// IPv6.
        #[doc(alias = "SGID_TYPE_IPV6")]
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

/// The addresses and IP header fields of packets to a peer, with addresses in network byte order.
///
/// This is not a wire format. [`AddressVector`] and [`Path`] are its two encodings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The local address. It decides whether the route is IPv4 or IPv6.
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
        #[doc(alias = "is_ipv6")]
        ipv6, with_ipv6: bool = 31;
    }
}

records! {
    /// Where a datagram goes. The first SGE of the send points at it.
    #[doc(alias = "mana_ib_av")]
    struct AddressVector {
        /// The peer's address: reversed if IPv6, or with its last four bytes reversed.
        #[doc(alias = "dest_ip")]
        destination: [u8; 16],
        /// The next hop's Ethernet address, [`reversed`].
        #[doc(alias = "dest_mac")]
        destination_mac: [u8; 6],
        /// The UDP source port.
        #[doc(alias = "udp_src_port")]
        source_port: U16,
        /// The local address: reversed if IPv6, or zeros and four reversed bytes.
        #[doc(alias = "src_ip")]
        source: [u8; 16],
        /// The rest of the IP header.
        ip: IpFields, _ reserved: 4,
    }

    /// Where a connected QP's packets go.
    #[doc(alias = "mana_ib_ah_attr")]
    struct Path {
        /// The local address as a GID, [`reversed`].
        #[doc(alias = "src_addr")]
        source: [u8; 16],
        /// The peer's address as a GID, [`reversed`].
        #[doc(alias = "dest_addr")]
        destination: [u8; 16],
        /// The port's Ethernet address, [`reversed`].
        #[doc(alias = "src_mac")]
        source_mac: [u8; 6],
        /// The next hop's Ethernet address, [`reversed`].
        #[doc(alias = "dest_mac")]
        destination_mac: [u8; 6],
        /// The family of `source`.
        #[doc(alias = "src_addr_type")]
        source_family: IpFamily,
        /// The family of `destination`.
        #[doc(alias = "dest_addr_type")]
        destination_family: IpFamily,
        /// The hop limit.
        hop_limit: u8,
        /// The differentiated services code point.
        #[doc(alias = "traffic_class")]
        dscp: u8,
        /// The UDP source port.
        #[doc(alias = "src_port")]
        source_port: U16,
        /// [`ROCE_PORT`].
        #[doc(alias = "dest_port")]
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
