// SPDX-License-Identifier: GPL-2.0

//! A netdev as a raw pointer.
//!
//! It lets the `rdma` crate take a netdev from the `netdev` crate, without depending on that crate.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

/// A reference that keeps a netdev alive.
///
/// # Safety
///
/// [`Self::as_raw`] must return a registered or once registered `struct net_device` that stays
/// valid while `self` is borrowed.
#[doc(alias = "net_device")]
pub unsafe trait RawNetDevice {
    /// Returns the `struct net_device`.
    fn as_raw(&self) -> *mut kernel::bindings::net_device;
}
