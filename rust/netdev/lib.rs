// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over the network stack, for the Ethernet drivers of any vendor.
//!
//! A driver implements [`Driver`] and [`ethtool::Ethtool`] for each of its ports, and keeps a
//! [`Registration`] for as long as the port is to be visible.
//!
//! # Views of a device
//!
//! - [`Device`] is any Ethernet device. It is reference-counted, and other drivers may hold it.
//! - [`Interface`] is the driver's own device, as its data path sees it.
//! - [`Locked`] is an interface under the RTNL lock and its own, in a callback that may sleep.
//!
//! # Packets
//!
//! A [`tx::Packet`] comes from the stack, and becomes a [`tx::MappedPacket`] while the hardware reads
//! it. That is unmapped and freed by being dropped, which does not sleep as long as the driver keeps
//! the `DmaDevice` that it was mapped for.
//!
//! A [`pool::PagePool`] makes the [`pool::Buffer`]s that the hardware receives into. From a
//! [`napi::Poll`] it runs an [`xdp::Program`] on their frames, and passes them to the stack.

pub mod dim;
pub mod ethtool;
pub mod napi;
pub mod pool;
pub mod rx;
pub mod tx;
pub mod xdp;

mod device;
mod driver;
mod extack;
mod failover;
mod registration;
mod shaper;
mod skb;

pub use device::{
    Device,
    Features,
    Interface,
    Locked,
    MacAddress, //
};
pub use driver::{
    Driver,
    Stats, //
};
pub use extack::ExtAck;
pub use registration::{
    Config,
    Registration,
    TsoLimits, //
};

use netdev_bindings as bindings;

/// The length of an Ethernet header without a VLAN tag, which an MTU does not count.
pub const ETH_HLEN: u32 = bindings::ETH_HLEN;

/// Returns the host's key for receive-side scaling, of which there are 52 bytes at least.
pub fn rss_key<const N: usize>() -> [u8; N] {
    const { assert!(N <= 52) };
    let mut key = [0; N];
    // SAFETY: `key` has room for `N` bytes, and the host's key is no shorter.
    unsafe { bindings::netdev_rss_key_fill(key.as_mut_ptr().cast(), N) };
    key
}
