// SPDX-License-Identifier: GPL-2.0

//! The TX path.
//!
//! The driver implements [`Ring`], which writes a [`Packet`] to the hardware's ring. This module
//! does the rest, for skbs, XDP frames and AF_XDP descriptors alike: it prepares the offloads, maps
//! the packet, keeps it in [`Pending`] until its completion, stops and wakes the queue, and tells
//! BQL. The ring is under the lock of the stack's TX queue, so a send takes no lock of its own.
//!
//! C headers: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h),
//! [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use kernel::{
    dma::DmaAddress,
    prelude::*, //
};

mod completion;
mod offload;
mod pending;
mod queue;
mod tso;

pub(crate) use completion::Completer;
pub use completion::{
    Completed,
    Sent, //
};
pub use offload::{
    Checksum,
    IpVersion,
    Offloads,
    Transport, //
};
pub use pending::Pending;
pub(crate) use queue::Queue;
pub use tso::Tso;

/// A hardware TX ring that completes packets in order.
///
/// The methods are called under the TX queue's lock, and must not sleep. Netpoll calls them with
/// interrupts disabled.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::tx::{Packet, Ring};
/// # fn write_descriptor(address: u64, len: u32) {}
///
/// struct Descriptors {
///     free: u32,
/// }
///
/// impl Ring for Descriptors {
///     const MAX_SGES: u8 = 8;
///
///     fn room(&self) -> u32 {
///         self.free / 8
///     }
///
///     fn post(&mut self, packet: &Packet<'_>) -> Result<u16> {
///         write_descriptor(packet.head.address, packet.head.len);
///         let fragments = packet.fragments().inspect(|range| write_descriptor(range.address, range.len));
///         let used = 1 + fragments.count() as u16;
///         self.free -= u32::from(used);
///         Ok(used)
///     }
///
///     fn ring_doorbell(&mut self) {}
///
///     fn retire(&mut self, used: u32) {
///         self.free += used;
///     }
/// }
/// ```
#[doc(alias("ndo_start_xmit", "ndo_xdp_xmit"))]
pub trait Ring: Send + 'static {
    /// The most DMA ranges in a packet. An skb that has more is linearized.
    const MAX_SGES: u8;

    /// Returns how many of the largest packets would fit now. The queue is stopped at 0 and woken
    /// at 2. XDP and AF_XDP leave the room for one packet to the stack.
    fn room(&self) -> u32;

    /// Writes `packet` to the ring, and returns how much of the ring it takes, in any unit. After
    /// an error the packet is dropped.
    fn post(&mut self, packet: &Packet<'_>) -> Result<u16>;

    /// Tells the hardware about the packets that were posted since the last call.
    #[doc(alias = "netdev_xmit_more")]
    fn ring_doorbell(&mut self);

    /// Frees the space of completed packets. `used` is the sum of what [`Self::post`] returned.
    fn retire(&mut self, used: u32);
}

/// A contiguous part of a packet in DMA address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmaRange {
    /// The DMA address.
    pub address: DmaAddress,
    /// The length in bytes.
    pub len: u32,
}

/// A packet that is mapped for the hardware to read.
#[doc(alias("sk_buff", "xdp_frame", "xdp_desc"))]
pub struct Packet<'a> {
    /// The linear part, which is not empty.
    pub head: DmaRange,
    /// What the hardware must do to the packet.
    pub offloads: Offloads,
    fragments: pending::Fragments<'a>,
}

impl Packet<'_> {
    /// Returns the parts that follow [`Self::head`].
    #[doc(alias = "skb_frag_t")]
    #[inline(always)]
    pub fn fragments(&self) -> impl Iterator<Item = DmaRange> + '_ {
        self.fragments.clone()
    }
}
