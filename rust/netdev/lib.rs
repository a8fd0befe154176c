// SPDX-License-Identifier: GPL-2.0

//! Network device abstractions for Ethernet drivers.
//!
//! A driver implements [`Driver`] (`struct net_device_ops`) and [`ethtool::Ethtool`]
//! (`struct ethtool_ops`) for its port type, and keeps a [`Registration`] for as long as the netdev
//! is to exist.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! # Calling context
//!
//! Three types wrap `struct net_device`. Each dereferences to the one before it, and proves more
//! about the caller.
//!
//! | Type          | Who has it                   | Context                                |
//! |---------------|------------------------------|----------------------------------------|
//! | [`Device`]    | Anyone, with a reference     | Any                                    |
//! | [`Interface`] | The driver                   | Any                                    |
//! | [`Locked`]    | The driver's control path    | RTNL and instance lock held, may sleep |
//!
//! The instance lock is the mutex that `netdev_lock()` takes.
//!
//! # Data path
//!
//! While the netdev is up, the driver has a [`channel::Channel`] for each pair of queues. The driver
//! writes and reads the hardware's descriptors. [`tx`] and [`rx`] own the packets and the buffers,
//! and do what is the same for all hardware: DMA, BQL, XDP, AF_XDP and the [`stats`].

pub mod channel;
pub mod dim;
pub mod ethtool;
pub mod rx;
pub mod stats;
pub mod tx;
pub mod xdp;

mod device;
mod driver;
mod extack;
mod failover;
mod registration;
mod shaper;
mod xsk;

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

/// The length of an Ethernet header without a VLAN tag. An MTU does not include it.
pub const ETH_HLEN: u32 = bindings::ETH_HLEN;

/// Returns the first `N` bytes of the host's RSS key. `N` is at most 52.
#[doc(alias = "netdev_rss_key_fill")]
pub fn rss_key<const N: usize>() -> [u8; N] {
    const { assert!(N <= 52) };
    let mut key = [0; N];
    // SAFETY: `key` has room for `N` bytes, and the host's key is no shorter.
    unsafe { bindings::netdev_rss_key_fill(key.as_mut_ptr().cast(), N) };
    key
}
