// SPDX-License-Identifier: GPL-2.0

//! The little that the RDMA and the network abstractions must know of each other.

/// A handle that keeps a net device alive.
///
/// # Safety
///
/// [`Self::as_raw`] must return a registered or once registered `struct net_device` that stays
/// valid while `self` is borrowed.
pub unsafe trait RawNetDevice {
    /// Returns the net device.
    fn as_raw(&self) -> *mut kernel::bindings::net_device;
}
