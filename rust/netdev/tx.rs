// SPDX-License-Identifier: GPL-2.0

//! Packets on their way out.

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

/// The version of the Internet Protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// IPv4.
    V4,
    /// IPv6, with no extension header.
    V6,
}

/// A protocol whose checksum hardware can fill in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// A checksum that is left to the hardware. Its field holds the sum of the pseudo-header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// The header that follows the Ethernet header.
    pub network: IpVersion,
    /// The header that follows that one.
    pub transport: Transport,
    /// Where the transport header starts in the frame.
    pub offset: u16,
}

impl Checksum {
    /// Describes `request`, if it is for the transport header that directly follows `ip`, which is
    /// the start of the network header.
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

/// A frame that the stack wants sent. Dropping it drops the frame.
///
/// It points to its interface, and so cannot outlast the call to transmit.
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

    /// Returns whether an XDP program has redirected the frame here.
    pub fn is_redirected(&self) -> bool {
        self.is_redirected
    }

    /// Returns the index of the queue that the stack has chosen.
    pub fn queue(&self) -> u16 {
        // SAFETY: The buffer is valid.
        unsafe { bindings::skb_get_queue_mapping(self.skb.raw()) }
    }

    /// Returns the length of the frame.
    pub fn size(&self) -> u32 {
        // SAFETY: The buffer is valid.
        unsafe { bindings::skb_len(self.skb.raw()) }
    }

    /// Returns the 802.1Q tag control information that the hardware is to insert.
    pub fn vlan_tag(&self) -> Option<u16> {
        let skb = self.skb.raw();
        // SAFETY: The buffer is valid.
        unsafe { bindings::skb_vlan_tag_present(skb).then(|| bindings::skb_vlan_tag_get(skb)) }
    }

    /// Returns the checksum that the hardware is to fill in. Any other kind is computed here.
    pub fn offload_checksum(&mut self) -> Result<Option<Checksum>> {
        let skb = self.skb.raw();
        // SAFETY: The buffer is valid.
        if !unsafe { bindings::skb_checksum_is_partial(skb) } {
            return Ok(None);
        }
        let mut request = bindings::rdma_rs_skb_checksum::default();
        let mut ip = [0u8; 10];
        // SAFETY: The buffer is valid, and both outputs have room. The offset is not negative, and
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
            // SAFETY: The buffer is ours alone, and has a partial checksum.
            to_result(unsafe { bindings::skb_checksum_help(skb) })?;
        }
        Ok(checksum)
    }

    fn fragments(&self) -> usize {
        // SAFETY: The buffer is valid.
        unsafe { bindings::skb_nr_frags(self.skb.raw()) as usize }
    }

    /// Copies the frame into one piece if it has more than `max_sges`, and says if it did.
    pub fn linearize_if_over(&mut self, max_sges: usize) -> Result<bool> {
        let needed = self.fragments() >= max_sges;
        if needed {
            // SAFETY: The buffer is ours alone.
            to_result(unsafe { bindings::skb_linearize(self.skb.raw()) })?;
        }
        Ok(needed)
    }

    /// Lets `dev` read the frame, and takes its software timestamp.
    pub fn map(self, dev: &DmaDevice) -> Result<MappedPacket> {
        let (skb, count) = (self.skb.raw(), self.fragments());
        // SAFETY: The buffer is valid, and its head is in the linear mapping.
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
            // SAFETY: `head` keeps the buffer, which has this fragment. DMA is set up inside
            // `with`.
            let range = dev.with(|| unsafe {
                let address = bindings::skb_frag_dma_map(raw, skb, index);
                to_result(bindings::skb_frag_dma_error(raw, address)).map(|()| DmaRange {
                    address,
                    len: bindings::skb_frag_size(skb, index),
                })
            })??;
            // INVARIANT: It was just mapped. There is room for it.
            fragments.ranges.push_within_capacity(range)?;
        }
        // SAFETY: `head` keeps the buffer, whose interface is still transmitting it.
        unsafe { bindings::skb_tx_timestamp(skb) };
        Ok(MappedPacket { fragments, head })
    }
}

/// A piece of a frame, as the hardware sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmaRange {
    /// Where it starts.
    pub address: DmaAddress,
    /// How many bytes it has.
    pub len: u32,
}

/// A frame that the hardware may read.
pub struct MappedPacket {
    /// Before `head`, to be unmapped before that frees the buffer.
    fragments: Fragments,
    head: Mapping<Skb>,
}

impl MappedPacket {
    /// Returns the pieces in order. There is at least one, and at most [`MAX_SEGMENTS`].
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

    /// Frees a frame that has been sent, where dropping it would count it as lost.
    pub fn complete(self) {
        drop(self.fragments);
        if let Ok(skb) = self.head.unmap() {
            skb.consume();
        }
    }
}

/// # Invariants
///
/// `ranges` are mappings of a buffer's fragments for `dev`.
struct Fragments {
    dev: DmaDevice,
    /// On the heap, so that a frame in one piece is cheap to move.
    ranges: KVec<DmaRange>,
}

impl Drop for Fragments {
    fn drop(&mut self) {
        let raw = raw_device(self.dev.device()).cast();
        for range in &self.ranges {
            // After unbind this fails, and so does freeing the buffer.
            // SAFETY: DMA is set up inside `with`, and by the type invariant this is a live
            // mapping.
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
