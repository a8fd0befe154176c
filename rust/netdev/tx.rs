// SPDX-License-Identifier: GPL-2.0

//! The TX path: an skb's offload requests, and its DMA mapping.
//!
//! [`Driver::start_xmit`](crate::Driver::start_xmit) gets a [`Packet`]. The driver handles the
//! offload requests before it maps the packet, because that may rewrite the skb. It keeps the
//! [`MappedPacket`] until the TX completion.
//!
//! Nothing here sleeps, provided that the driver keeps its own [`DmaDevice`] until every packet is
//! freed.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use crate::{
    bindings,
    skb::Skb,
    Interface, //
};
use core::marker::PhantomData;
use kernel::{
    dma::{
        DataDirection,
        DmaAddress, //
    },
    error::to_result,
    prelude::*, //
};
use kernel_ext::{
    dma::{
        DmaDevice,
        Mapping, //
    },
    raw_device, //
};

mod tso;

pub(crate) use tso::fits_tso_limits;
pub use tso::Tso;

/// The IP version of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

/// A transport protocol whose checksum the hardware can compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// A checksum for the hardware to compute. The checksum field holds the pseudo-header sum.
#[doc(alias = "CHECKSUM_PARTIAL")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// The IP header, which directly follows the Ethernet header.
    pub network: IpVersion,
    /// The transport header, which directly follows the IP header, with no IPv6 extensions.
    pub transport: Transport,
    /// The offset of the transport header in the frame.
    #[doc(alias = "skb_checksum_start_offset")]
    pub offset: u16,
}

impl Checksum {
    /// Returns `None` unless `request` is for a TCP or UDP header directly after the IP header.
    /// `ip` is the first bytes of the IP header.
    fn parse(request: &bindings::rdma_rs_skb_checksum, ip: [u8; 10]) -> Option<Self> {
        let (network, ip_len, next) = match request.protocol {
            0x0800 => (IpVersion::V4, (ip[0] & 0xf) * 4, ip[9]),
            0x86dd => (IpVersion::V6, 40, ip[6]),
            _ => return None,
        };
        let transport = match (next, request.csum_offset) {
            (6, 16) => Transport::Tcp,
            (17, 6) => Transport::Udp,
            _ => return None,
        };
        let offset = crate::ETH_HLEN as u16 + u16::from(ip_len);
        (request.network_offset == crate::ETH_HLEN as c_int
            && request.start_offset == offset.into())
        .then_some(Self {
            network,
            transport,
            offset,
        })
    }
}

/// An skb to transmit. Dropping it drops the packet.
///
/// The skb points to its netdev, so a `Packet` cannot outlive the call to `start_xmit`.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel_ext::dma::DmaDevice;
/// use netdev::tx::{Checksum, MappedPacket, Packet};
/// # fn write_header(checksum: Option<Checksum>) {}
/// # fn write_sge(address: u64, len: u32) {}
///
/// fn post(dma: &DmaDevice, mut packet: Packet<'_>) -> Result<MappedPacket> {
///     packet.linearize_if_over(8)?;
///     write_header(packet.offload_checksum()?);
///     let mapped = packet.map(dma)?;
///     for range in mapped.dma_ranges() {
///         write_sge(range.address, range.len);
///     }
///     Ok(mapped)
/// }
/// ```
#[doc(alias = "sk_buff")]
pub struct Packet<'a> {
    skb: Skb,
    is_redirected: bool,
    _interface: PhantomData<&'a Interface>,
}

impl Packet<'_> {
    pub(crate) fn new(skb: Skb, is_redirected: bool) -> Self {
        Self {
            skb,
            is_redirected,
            _interface: PhantomData,
        }
    }

    /// Returns whether the packet came from `ndo_xdp_xmit`.
    #[doc(alias = "ndo_xdp_xmit")]
    pub fn is_redirected(&self) -> bool {
        self.is_redirected
    }

    /// Returns the index of the TX queue that the stack chose.
    #[doc(alias = "skb_get_queue_mapping")]
    pub fn queue(&self) -> u16 {
        // SAFETY: The skb is valid.
        unsafe { bindings::skb_get_queue_mapping(self.skb.raw()) }
    }

    /// Returns the length of the frame.
    pub fn size(&self) -> u32 {
        // SAFETY: The skb is valid.
        unsafe { bindings::skb_len(self.skb.raw()) }
    }

    /// Returns the TCI of the 802.1Q tag that the hardware must insert.
    #[doc(alias("skb_vlan_tag_present", "skb_vlan_tag_get"))]
    pub fn vlan_tag(&self) -> Option<u16> {
        let skb = self.skb.raw();
        // SAFETY: The skb is valid.
        unsafe { bindings::skb_vlan_tag_present(skb).then(|| bindings::skb_vlan_tag_get(skb)) }
    }

    /// Returns the checksum that the hardware must compute, if any.
    ///
    /// If [`Checksum`] cannot describe the request, as for a tunnel, this computes the checksum in
    /// software and returns `None`.
    #[doc(alias = "skb_checksum_help")]
    pub fn offload_checksum(&mut self) -> Result<Option<Checksum>> {
        let skb = self.skb.raw();
        // SAFETY: The skb is valid.
        if !unsafe { bindings::skb_checksum_is_partial(skb) } {
            return Ok(None);
        }
        let mut request = bindings::rdma_rs_skb_checksum::default();
        let mut ip = [0u8; 10];
        // SAFETY: The skb is valid, and both outputs have room. The offset is not negative, and
        // `skb_copy_bits` checks it against the frame's length.
        let copied = unsafe {
            bindings::skb_checksum_request(skb, &mut request);
            bindings::skb_copy_bits(
                skb,
                crate::ETH_HLEN as c_int,
                ip.as_mut_ptr().cast(),
                ip.len() as c_int,
            )
        };
        let checksum = Checksum::parse(&request, ip).filter(|_| copied == 0);
        if checksum.is_none() {
            // SAFETY: We are the skb's only owner, and it has `CHECKSUM_PARTIAL`.
            to_result(unsafe { bindings::skb_checksum_help(skb) })?;
        }
        Ok(checksum)
    }

    fn fragments(&self) -> usize {
        // SAFETY: The skb is valid.
        unsafe { bindings::skb_nr_frags(self.skb.raw()) as usize }
    }

    /// Linearizes the skb if it needs more than `max_sges` DMA ranges, and returns whether it did.
    #[doc(alias = "skb_linearize")]
    pub fn linearize_if_over(&mut self, max_sges: usize) -> Result<bool> {
        let needed = self.fragments() >= max_sges;
        if needed {
            // SAFETY: We are the skb's only owner.
            to_result(unsafe { bindings::skb_linearize(self.skb.raw()) })?;
        }
        Ok(needed)
    }

    /// Maps the linear part and each fragment for `dev`, and takes the software TX timestamp.
    #[doc(alias("dma_map_single", "skb_frag_dma_map", "skb_tx_timestamp"))]
    pub fn map(self, dev: &DmaDevice) -> Result<MappedPacket> {
        let (skb, count) = (self.skb.raw(), self.fragments());
        // SAFETY: The skb is valid, and its head is in the linear mapping.
        let head = unsafe {
            let (data, len) = (bindings::skb_data(skb), bindings::skb_headlen(skb));
            Mapping::new(dev, self.skb, data, len as usize, DataDirection::ToDevice)
        }?;

        // INVARIANT: Nothing is mapped yet.
        let mut fragments = Fragments {
            dev: dev.clone(),
            ranges: KVec::with_capacity(count, GFP_ATOMIC | __GFP_NOWARN)?,
        };
        let raw = raw_device(dev.device()).cast();
        for index in (0..).take(count) {
            // SAFETY: `head` owns the skb, which has this fragment. `with` runs this only while the
            // DMA device is bound.
            let range = dev.with(|| unsafe {
                let address = bindings::skb_frag_dma_map(raw, skb, index);
                to_result(bindings::skb_frag_dma_error(raw, address)).map(|()| DmaRange {
                    address,
                    len: bindings::skb_frag_size(skb, index),
                })
            })??;
            // INVARIANT: The fragment was just mapped, and the vector has capacity for it.
            fragments.ranges.push_within_capacity(range)?;
        }
        // SAFETY: `head` owns the skb, whose interface is still transmitting it.
        unsafe { bindings::skb_tx_timestamp(skb) };
        Ok(MappedPacket { fragments, head })
    }
}

/// A contiguous part of a packet in DMA address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmaRange {
    /// The DMA address.
    pub address: DmaAddress,
    /// The length in bytes.
    pub len: u32,
}

/// An skb that is mapped for DMA. Dropping it unmaps the skb, and frees it as a dropped packet.
pub struct MappedPacket {
    /// Declared first, so that the fragments are unmapped before `head` frees the skb.
    fragments: Fragments,
    head: Mapping<Skb>,
}

impl MappedPacket {
    /// Returns the linear part, and then each fragment. There are at most `MAX_SKB_FRAGS + 1`.
    pub fn dma_ranges(&self) -> impl Iterator<Item = DmaRange> + '_ {
        let head = DmaRange {
            address: self.head.address(),
            len: self.head.size() as u32,
        };
        Iterator::chain(
            core::iter::once(head),
            self.fragments.ranges.iter().copied(),
        )
    }

    /// Unmaps and frees a packet that was sent.
    #[doc(alias = "dev_consume_skb_any")]
    pub fn complete(self) {
        drop(self.fragments);
        if let Ok(skb) = self.head.unmap() {
            skb.consume();
        }
    }
}

/// # Invariants
///
/// `ranges` are mappings of an skb's fragments for `dev`.
struct Fragments {
    dev: DmaDevice,
    /// On the heap, so that a linear packet is cheap to move.
    ranges: KVec<DmaRange>,
}

impl Drop for Fragments {
    fn drop(&mut self) {
        let raw = raw_device(self.dev.device()).cast();
        for range in &self.ranges {
            // After unbind this fails. So does unmapping the head, which then leaks the skb.
            // SAFETY: `with` runs this only while the DMA device is bound, and by the type
            // invariant this is a live mapping.
            let _ = self.dev.with(|| unsafe {
                bindings::skb_frag_dma_unmap(raw, range.address, range.len as usize)
            });
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_tx_checksum)]
mod tests {
    use super::*;

    fn parse(
        protocol: u16,
        ip: [u8; 10],
        start_offset: c_int,
        csum_offset: u16,
    ) -> Option<Checksum> {
        let request = bindings::rdma_rs_skb_checksum {
            protocol,
            network_offset: 14,
            start_offset,
            csum_offset,
        };
        Checksum::parse(&request, ip)
    }

    #[test]
    fn plain_tcp_and_udp_are_offloaded() {
        let with_options = [0x46, 0, 0, 0, 0, 0, 0, 0, 64, 6];
        assert_eq!(
            parse(0x0800, with_options, 38, 16),
            Some(Checksum {
                network: IpVersion::V4,
                transport: Transport::Tcp,
                offset: 38
            })
        );
        let v6 = [0x60, 0, 0, 0, 0, 0, 17, 64, 0, 0];
        assert_eq!(
            parse(0x86dd, v6, 54, 6),
            Some(Checksum {
                network: IpVersion::V6,
                transport: Transport::Udp,
                offset: 54
            })
        );
    }

    #[test]
    fn tunnels_and_extension_headers_are_not() {
        let udp = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17];
        assert_eq!(parse(0x0800, udp, 84, 6), None);
        assert_eq!(parse(0x0800, udp, 34, 16), None);
        assert_eq!(parse(0x8100, udp, 34, 6), None);
        let hop_by_hop = [0x60, 0, 0, 0, 0, 0, 0, 64, 0, 0];
        assert_eq!(parse(0x86dd, hop_by_hop, 62, 16), None);
    }
}
