// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet data path: the out-of-band data of sends, and the CQEs.
//!
//! C header: [`include/net/mana/mana.h`](srctree/include/net/mana/mana.h)

use crate::{U16, U32};

/// The most packets that one completion reports.
#[doc(alias = "MANA_CQE_COAL_PKTS_8")]
pub const MAX_COALESCED: usize = 8;

/// The largest port offset that fits in [`TxShortOob`].
#[doc(alias = "MANA_SHORT_VPORT_OFFSET_MAX")]
pub const MAX_SHORT_PORT_OFFSET: u16 = 255;
/// Bytes in the longest headers that segmentation can repeat.
pub const MAX_SEGMENT_HEADERS: usize = 256;

codes! {
    /// Which out-of-band data a send has.
    #[doc(alias = "mana_tx_pkt_format")]
    enum TxFormat(u8) {
        /// [`TxShortOob`].
        #[doc(alias = "MANA_SHORT_PKT_FMT")]
        SHORT = 0,
        /// [`TxOob`].
        #[doc(alias = "MANA_LONG_PKT_FMT")]
        LONG = 1,
    }

    /// What an Ethernet completion reports.
    #[doc(alias = "mana_cqe_type")]
    enum CqeKind(u8) {
        /// One packet arrived.
        #[doc(alias = "CQE_RX_OKAY")]
        RX_OK = 1,
        /// Up to four packets arrived.
        #[doc(alias = "CQE_RX_COALESCED_4")]
        RX_COALESCED_4 = 2,
        /// The answer to [`FenceRq`](super::FenceRq). It consumes no receive.
        #[doc(alias = "CQE_RX_OBJECT_FENCE")]
        RX_FENCE = 3,
        /// A packet did not fit in its buffer.
        #[doc(alias = "CQE_RX_TRUNCATED")]
        RX_TRUNCATED = 4,
        /// Up to eight packets arrived.
        #[doc(alias = "CQE_RX_COALESCED_8")]
        RX_COALESCED_8 = 7,
        /// A packet was sent.
        #[doc(alias = "CQE_TX_OKAY")]
        TX_OK = 32,
        /// Dropped: the source address is not the port's.
        #[doc(alias = "CQE_TX_SA_DROP")]
        TX_SOURCE_DROP = 33,
        /// Dropped: too long.
        #[doc(alias = "CQE_TX_MTU_DROP")]
        TX_MTU_DROP = 34,
        /// Dropped: bad out-of-band data.
        #[doc(alias = "CQE_TX_INVALID_OOB")]
        TX_INVALID_OOB = 35,
        /// Dropped: a forbidden EtherType.
        #[doc(alias = "CQE_TX_INVALID_ETH_TYPE")]
        TX_INVALID_ETHERTYPE = 36,
        /// Dropped: the headers do not suit the offloads.
        #[doc(alias = "CQE_TX_HDR_PROCESSING_ERROR")]
        TX_HEADER_ERROR = 37,
        /// Dropped: the function is disabled.
        #[doc(alias = "CQE_TX_VF_DISABLED")]
        TX_FUNCTION_DISABLED = 38,
        /// Dropped: no such port.
        #[doc(alias = "CQE_TX_VPORT_IDX_OUT_OF_RANGE")]
        TX_PORT_OUT_OF_RANGE = 39,
        /// Dropped: the port is disabled.
        #[doc(alias = "CQE_TX_VPORT_DISABLED")]
        TX_PORT_DISABLED = 40,
        /// Dropped: a forbidden VLAN tag.
        #[doc(alias = "CQE_TX_VLAN_TAGGING_VIOLATION")]
        TX_VLAN_VIOLATION = 41,
        /// Dropped: a GDMA error, after which the device has disabled the SQ.
        TX_GDMA_ERROR = 42,
    }
}

bit_fields! {
    /// The out-of-band data that every send has.
    ///
    /// To have TCP segmented, a driver also sets `oob_in_sgl`, `last_bytes` and
    /// `segment_size` in the WQE's header, puts exactly the headers in the first
    /// SGE, zeroes the IP length and checksum, and leaves the checksum of a
    /// pseudo-header with length 0 in the TCP header.
    #[doc(alias = "mana_tx_short_oob")]
    struct TxShortOob(u64) {
        /// Whether [`TxLongOob`] follows.
        #[doc(alias = "pkt_fmt")]
        format, with_format: TxFormat = 0..=1;
        /// For the offloads: the packet is IPv4.
        #[doc(alias = "is_outer_ipv4")]
        ipv4, with_ipv4: bool = 2;
        /// For the offloads: the packet is IPv6.
        #[doc(alias = "is_outer_ipv6")]
        ipv6, with_ipv6: bool = 3;
        /// Fill in the IPv4 header's checksum.
        #[doc(alias = "comp_iphdr_csum")]
        ip_checksum, with_ip_checksum: bool = 4;
        /// Finish the TCP checksum.
        #[doc(alias = "comp_tcp_csum")]
        tcp_checksum, with_tcp_checksum: bool = 5;
        /// Finish the UDP checksum.
        #[doc(alias = "comp_udp_csum")]
        udp_checksum, with_udp_checksum: bool = 6;
        /// Post no completion on success.
        #[doc(alias = "supress_txcqe_gen")]
        suppress_cqe, with_suppress_cqe: bool = 7;
        /// The id of the SQ's CQ.
        #[doc(alias = "vcq_num")]
        cq, with_cq: u32 = 8..=31;
        /// Where the TCP header starts.
        #[doc(alias = "trans_off")]
        transport_offset, with_transport_offset: u16 = 32..=41;
        /// Bits 10 to 23 of the SQ's id.
        #[doc(alias = "vsq_frame")]
        sq_frame, with_sq_frame: u16 = 42..=55;
        /// The port's offset, in the short format.
        #[doc(alias = "short_vp_offset")]
        port_offset, with_port_offset: u8 = 56..=63;
    }

    /// The out-of-band data of the long format.
    #[doc(alias = "mana_tx_long_oob")]
    struct TxLongOob(u64) {
        /// The packet is a tunnel's.
        #[doc(alias = "is_encap")]
        encapsulated, with_encapsulated: bool = 0;
        /// The inner packet is IPv6.
        #[doc(alias = "inner_is_ipv6")]
        inner_ipv6, with_inner_ipv6: bool = 1;
        /// The inner TCP header has options.
        #[doc(alias = "inner_tcp_opt")]
        inner_tcp_options, with_inner_tcp_options: bool = 2;
        /// Insert a VLAN tag.
        #[doc(alias = "inject_vlan_pri_tag")]
        insert_vlan, with_insert_vlan: bool = 3;
        /// The tag's priority.
        #[doc(alias = "pcp")]
        priority, with_priority: u8 = 16..=18;
        /// The tag's drop-eligible bit.
        #[doc(alias = "dei")]
        drop_eligible, with_drop_eligible: bool = 19;
        /// The tag's VLAN.
        #[doc(alias = "vlan_id")]
        vlan, with_vlan: u16 = 20..=31;
        /// Where the inner frame starts.
        inner_frame_offset, with_inner_frame_offset: u16 = 32..=41;
        /// The offset of the inner IP header in the inner frame.
        #[doc(alias = "inner_ip_rel_offset")]
        inner_ip_offset, with_inner_ip_offset: u8 = 42..=47;
        /// The port's offset, if it is too large for the short format.
        #[doc(alias = "long_vp_offset")]
        port_offset, with_port_offset: u16 = 48..=59;
    }

    /// The first word of every Ethernet completion.
    #[doc(alias = "mana_cqe_header")]
    struct CqeHeader(u32) {
        /// The CQE's type.
        #[doc(alias = "cqe_type")]
        kind, with_kind: CqeKind = 0..=5;
        /// [`Self::CLIENT`].
        #[doc(alias = "client_type")]
        client, with_client: u8 = 6..=7;
        /// Detail of a failure.
        #[doc(alias = "vendor_err")]
        vendor_error, with_vendor_error: u32 = 8..=31;
    }

    /// The fields that a hash covers.
    struct HashTypes(u16) {
        /// IPv4 addresses.
        #[doc(alias = "NDIS_HASH_IPV4")]
        ipv4, with_ipv4: bool = 0;
        /// IPv4 addresses and TCP ports.
        #[doc(alias = "NDIS_HASH_TCP_IPV4")]
        tcp_ipv4, with_tcp_ipv4: bool = 1;
        /// IPv4 addresses and UDP ports.
        #[doc(alias = "NDIS_HASH_UDP_IPV4")]
        udp_ipv4, with_udp_ipv4: bool = 2;
        /// IPv6 addresses.
        #[doc(alias = "NDIS_HASH_IPV6")]
        ipv6, with_ipv6: bool = 3;
        /// IPv6 addresses and TCP ports.
        #[doc(alias = "NDIS_HASH_TCP_IPV6")]
        tcp_ipv6, with_tcp_ipv6: bool = 4;
        /// IPv6 addresses and UDP ports.
        #[doc(alias = "NDIS_HASH_UDP_IPV6")]
        udp_ipv6, with_udp_ipv6: bool = 5;
        /// IPv6 addresses from extension headers.
        #[doc(alias = "NDIS_HASH_IPV6_EX")]
        ipv6_ex, with_ipv6_ex: bool = 6;
        /// IPv6 addresses from extension headers, and TCP ports.
        #[doc(alias = "NDIS_HASH_TCP_IPV6_EX")]
        tcp_ipv6_ex, with_tcp_ipv6_ex: bool = 7;
        /// IPv6 addresses from extension headers, and UDP ports.
        #[doc(alias = "NDIS_HASH_UDP_IPV6_EX")]
        udp_ipv6_ex, with_udp_ipv6_ex: bool = 8;
    }

    /// The results of the receive offloads.
    struct RxFlags(u32) {
        /// The VLAN of the tag that was stripped.
        #[doc(alias = "rx_vlan_id")]
        vlan, with_vlan: u16 = 0..=11;
        /// A tag was stripped.
        #[doc(alias = "rx_vlantag_present")]
        has_vlan, with_has_vlan: bool = 12;
        /// A tunnel's IP checksum is good.
        #[doc(alias = "rx_outer_iphdr_csum_succeed")]
        outer_ip_ok, with_outer_ip_ok: bool = 13;
        /// A tunnel's IP checksum is bad.
        #[doc(alias = "rx_outer_iphdr_csum_fail")]
        outer_ip_bad, with_outer_ip_bad: bool = 14;
        /// The raw [`HashTypes`] of the hash, or 0 if there is none.
        #[doc(alias = "rx_hashtype")]
        hash_type, with_hash_type: u16 = 16..=24;
        /// The IP checksum is good.
        #[doc(alias = "rx_iphdr_csum_succeed")]
        ip_ok, with_ip_ok: bool = 25;
        /// The IP checksum is bad.
        #[doc(alias = "rx_iphdr_csum_fail")]
        ip_bad, with_ip_bad: bool = 26;
        /// The TCP checksum is good.
        #[doc(alias = "rx_tcp_csum_succeed")]
        tcp_ok, with_tcp_ok: bool = 27;
        /// The TCP checksum is bad.
        #[doc(alias = "rx_tcp_csum_fail")]
        tcp_bad, with_tcp_bad: bool = 28;
        /// The UDP checksum is good.
        #[doc(alias = "rx_udp_csum_succeed")]
        udp_ok, with_udp_ok: bool = 29;
        /// The UDP checksum is bad.
        #[doc(alias = "rx_udp_csum_fail")]
        udp_bad, with_udp_bad: bool = 30;
    }

    /// Identifies the WQE that a send's CQE is for.
    struct SendOffset(u32) {
        /// The SGE that was reached.
        #[doc(alias("tx_sgl_offset", "sge_offset"))]
        sge, with_sge: u8 = 0..=4;
        /// The WQE's offset in units, not wrapped to the ring.
        #[doc(alias = "tx_wqe_offset")]
        wqe, with_wqe: u32 = 5..=31;
    }
}

records! {
    /// The out-of-band data of [`TxFormat::LONG`].
    #[doc(alias = "mana_tx_oob")]
    struct TxOob {
        /// The part that every send has.
        #[doc(alias = "s_oob")]
        short: TxShortOob,
        /// The part that only the long format has.
        #[doc(alias = "l_oob")]
        long: TxLongOob, _ reserved: 8,
    }

    /// The completion of a send.
    #[doc(alias = "mana_tx_comp_oob")]
    struct TxCompletion {
        /// The CQE's type, which is also its status.
        #[doc(alias = "cqe_hdr")]
        header: CqeHeader,
        /// How far into the data the device got.
        #[doc(alias = "tx_data_offset")]
        data_offset: U32,
        /// The WQE that has completed.
        offset: SendOffset,
    }

    /// One received packet, in all kinds but [`CqeKind::RX_COALESCED_8`].
    #[doc(alias = "mana_rxcomp_perpkt_info")]
    struct RxPacket {
        /// Bytes in the packet. 0 ends the list.
        #[doc(alias = "pkt_len")]
        length: U16, _ reserved: 6,
        /// The packet's RSS hash.
        #[doc(alias = "pkt_hash")]
        hash: U32,
    }

    /// Two received packets, in the place of an [`RxPacket`] in [`CqeKind::RX_COALESCED_8`].
    #[doc(alias = "mana_rxcomp_perpkt_info")]
    struct RxPair {
        /// The first packet's hash.
        #[doc(alias = "pkt_hash0")]
        first_hash: U32,
        /// Bytes in the first packet. 0 ends the list.
        #[doc(alias = "pkt_len0")]
        first_length: U16,
        /// Bytes in the second packet. 0 ends the list.
        #[doc(alias = "pkt_len1")]
        second_length: U16,
        /// The second packet's hash.
        #[doc(alias = "pkt_hash1")]
        second_hash: U32,
    }

    /// The completion of receives.
    #[doc(alias = "mana_rxcomp_oob")]
    struct RxCompletion {
        /// The CQE's type.
        #[doc(alias = "cqe_hdr")]
        header: CqeHeader,
        /// The offload results, which apply to every packet of this CQE.
        flags: RxFlags,
        /// The packets; [`CqeKind::RX_OK`] has only the first.
        #[doc(alias("ppi", "MANA_RXCOMP_OOB_NUM_PPI"))]
        packets: [RxPacket; 4],
        /// The byte offset of the first WQE.
        #[doc(alias = "rx_wqe_offset")]
        wqe_offset: U32,
    }
}

records! {
    /// The start of an [`RxCompletion`], which is all that [`CqeKind::RX_OK`] needs.
    struct RxSingle {
        /// The CQE's type.
        header: CqeHeader,
        /// The offload results.
        flags: RxFlags,
        /// The first packet.
        packet: RxPacket,
    }
}

impl RxCompletion {
    /// The length and the hash of each packet, in the order of their receives.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u16, u32)> {
        let (kind, packets) = (self.header.kind(), self.packets);
        let entries = match kind {
            CqeKind::RX_COALESCED_4 | CqeKind::RX_COALESCED_8 => packets.len(),
            _ => 1,
        };
        let unpack = move |packet: RxPacket| {
            if kind != CqeKind::RX_COALESCED_8 {
                return [Some((packet.length.get(), packet.hash.get())), None];
            }
            let pair: RxPair = zerocopy::transmute!(packet);
            [
                Some((pair.first_length.get(), pair.first_hash.get())),
                Some((pair.second_length.get(), pair.second_hash.get())),
            ]
        };
        let all = packets.into_iter().take(entries).flat_map(unpack).flatten();
        all.take_while(|&(length, _)| length != 0)
    }
}

impl TxShortOob {
    /// The short format with no offload, for SQ `sq` and its CQ `cq`.
    #[inline]
    pub fn for_queue(sq: u32, cq: u32) -> Self {
        Self::default().with_cq(cq).with_sq_frame((sq >> 10) as u16)
    }
}

impl CqeHeader {
    /// The `client` of every Ethernet completion.
    #[doc(alias = "MANA_CQE_COMPLETION")]
    pub const CLIENT: u8 = 1;

    /// The header of a completion of `kind`.
    #[inline]
    pub fn of(kind: CqeKind) -> Self {
        Self::default().with_kind(kind).with_client(Self::CLIENT)
    }
}

impl HashTypes {
    /// IPv4 and IPv6, each alone and with TCP and UDP.
    #[doc(alias = "MANA_HASH_ENABLE_SUPPORTED")]
    pub const STANDARD: Self = Self::new(0x3f);

    /// The hashes that cover TCP or UDP ports, and not only addresses.
    #[doc(alias("MANA_HASH_L4", "MANA_HASH_L3"))]
    pub const WITH_PORTS: Self = Self::new(0x1b6);
}
