// SPDX-License-Identifier: GPL-2.0

//! The three views of a `struct net_device`.

use crate::bindings;
use core::{
    ops::{
        BitOr,
        Deref, //
    },
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::aref::AlwaysRefCounted,
    types::{
        NotThreadSafe,
        Opaque, //
    }, //
};

/// An Ethernet address, in the order of the wire.
pub type MacAddress = [u8; 6];

/// A set of offloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(pub(crate) bindings::netdev_features_t);

impl Features {
    /// Sending a packet that is in several pieces.
    pub const SG: Self = Self(bindings::RDMA_RS_NETIF_F_SG);
    /// Filling in TCP and UDP checksums, over IPv4 and IPv6.
    pub const TXCSUM: Self = Self(bindings::RDMA_RS_NETIF_F_TXCSUM);
    /// Cutting TCP packets into segments, over IPv4 and IPv6.
    pub const TSO: Self = Self(bindings::RDMA_RS_NETIF_F_TSO);
    /// Verifying TCP and UDP checksums.
    pub const RXCSUM: Self = Self(bindings::RDMA_RS_NETIF_F_RXCSUM);
    /// Reporting the flow hash of a received packet.
    pub const RXHASH: Self = Self(bindings::RDMA_RS_NETIF_F_RXHASH);
    /// Inserting and stripping 802.1Q tags.
    pub const HW_VLAN_CTAG: Self = Self(bindings::RDMA_RS_NETIF_F_HW_VLAN_CTAG);

    /// Returns whether all of `other` is in the set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// An Ethernet device. Unless they say otherwise, its methods may be called in any context.
///
/// Unregistering a device waits until the last reference to it is dropped.
///
/// # Invariants
///
/// The device has been registered, and unregistering it has not finished.
#[repr(transparent)]
pub struct Device(Opaque<bindings::net_device>);

// SAFETY: Any thread may hold and drop a reference.
unsafe impl Send for Device {}

// SAFETY: The methods use only members and functions that are meant for lockless access.
unsafe impl Sync for Device {}

// SAFETY: A held device does not finish unregistering, and so is not freed.
unsafe impl AlwaysRefCounted for Device {
    fn inc_ref(&self) {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::dev_hold(self.raw()) }
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller owns a reference, and `Self` is a transparent wrapper.
        unsafe { bindings::dev_put(this.as_ptr().cast()) }
    }
}

// SAFETY: The device is valid and has been registered, by the type invariant.
unsafe impl kernel_ext::net::RawNetDevice for Device {
    fn as_raw(&self) -> *mut kernel::bindings::net_device {
        self.raw().cast()
    }
}

impl Device {
    pub(crate) fn raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Returns the device's address.
    pub fn mac(&self) -> MacAddress {
        let mut mac = MacAddress::default();
        // SAFETY: The device is valid, and `mac` has room for an Ethernet address.
        unsafe { bindings::netdev_address(self.raw(), mac.as_mut_ptr()) };
        mac
    }

    /// Returns the most bytes that a frame may carry after its header.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_mtu(self.raw()) }
    }

    /// Returns the offloads that are switched on.
    pub fn features(&self) -> Features {
        // SAFETY: The device is valid, by the type invariant.
        Features(unsafe { bindings::netdev_features(self.raw()) })
    }

    /// Returns whether the device is administratively up.
    pub fn is_running(&self) -> bool {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netif_running(self.raw()) }
    }

    /// Returns whether the link is up.
    pub fn has_carrier(&self) -> bool {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netif_carrier_ok(self.raw()) }
    }

    /// Announces the device's addresses to its neighbours. Sleeps, and takes the RTNL lock.
    pub fn notify_peers(&self) {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_notify_peers(self.raw()) }
    }

    /// Tells the stack whether the link is up.
    pub fn set_carrier(&self, up: bool) {
        let set = if up {
            bindings::netif_carrier_on
        } else {
            bindings::netif_carrier_off
        };
        // SAFETY: The device is valid, and both functions work in any context.
        unsafe { set(self.raw()) }
    }
}

/// The device of a [`Registration`](crate::Registration). Its methods may be called in any context.
#[repr(transparent)]
pub struct Interface(Device);

impl Interface {
    /// # Safety
    ///
    /// `raw` must be the registered device of a registration, and must not finish unregistering
    /// during `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the invariants.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn tx_queue(&self, index: u16) -> Option<*mut bindings::netdev_queue> {
        // SAFETY: The device is valid, and the number of its queues never changes.
        let count = unsafe { bindings::netdev_num_tx_queues(self.raw()) };
        // SAFETY: The device is valid, and has this queue.
        (u32::from(index) < count)
            .then(|| unsafe { bindings::netdev_get_tx_queue(self.raw(), index.into()) })
    }

    /// Asks the stack to send no more packets to a queue, if that exists.
    pub fn stop_queue(&self, index: u16) {
        if let Some(queue) = self.tx_queue(index) {
            // SAFETY: The queue lives as long as the device.
            unsafe { bindings::netif_tx_stop_queue(queue) }
        }
    }

    /// Undoes [`Self::stop_queue`].
    pub fn wake_queue(&self, index: u16) {
        if let Some(queue) = self.tx_queue(index) {
            // SAFETY: The queue lives as long as the device.
            unsafe { bindings::netif_tx_wake_queue(queue) }
        }
    }

    /// Queues the work that calls [`Driver::reset_queues`](crate::Driver::reset_queues).
    ///
    /// # Safety
    ///
    /// Interrupts must be on.
    pub(crate) unsafe fn queue_reset_work(&self) {
        // It is the only deferred work, so any event bit will do.
        // SAFETY: The device is valid, and the stack cancels the work when it unregisters the device.
        unsafe { bindings::netdev_work_sched(self.raw(), 1) }
    }
}

impl Deref for Interface {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0
    }
}

/// An [`Interface`] in a callback that may sleep and reconfigure it.
///
/// # Invariants
///
/// The current task holds the RTNL lock and the device's own, and is noted as its controller.
pub struct Locked<'a>(&'a Interface, NotThreadSafe);

impl Locked<'_> {
    /// # Safety
    ///
    /// As for [`Interface::from_raw`], and the locks must be held while the result lives. The device
    /// must have no other `Locked`.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::net_device) -> Self {
        // SAFETY: The device is valid, and has a private area.
        unsafe { bindings::netdev_set_controlled(raw, true) };
        // INVARIANT: The caller vouches for the locks, and the task was just noted.
        // SAFETY: The caller meets the same requirements.
        Self(unsafe { Interface::from_raw(raw) }, NotThreadSafe)
    }

    /// Sets how many transmit and receive queues are in use, from 1 to the most configured.
    pub fn set_real_num_queues(&self, count: u16) -> Result {
        // SAFETY: The locks are held, by the type invariant, and the function checks the range.
        to_result(unsafe {
            bindings::netif_set_real_num_queues(self.raw(), count.into(), count.into())
        })
    }

    /// Stops every transmit queue, and waits for calls to transmit that are in progress.
    pub fn tx_disable(&self) {
        // SAFETY: The device is valid, and this is process context.
        unsafe { bindings::netif_tx_disable(self.raw()) }
    }

    /// Lets the stack use every transmit queue.
    pub fn wake_all_queues(&self) {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netif_tx_wake_all_queues(self.raw()) }
    }

    /// Has [`Driver::reset_queues`](crate::Driver::reset_queues) called soon after this callback.
    pub fn schedule_reset(&self) {
        // SAFETY: This is process context.
        unsafe { self.queue_reset_work() }
    }

    /// Sets the highest MTU that can be chosen from now on.
    pub fn set_max_mtu(&self, mtu: u32) {
        // SAFETY: The locks are held, by the type invariant.
        unsafe { bindings::netdev_set_max_mtu(self.raw(), mtu) }
    }

    /// Returns whether the user has chosen the indirection table, which is then to be kept.
    pub fn is_rxfh_configured(&self) -> bool {
        // SAFETY: The locks are held, by the type invariant.
        unsafe { bindings::netif_is_rxfh_configured(self.raw()) }
    }

    /// Tells the stack whether the hardware is there. It sends and configures nothing without.
    pub fn set_present(&self, present: bool) {
        let set = if present {
            bindings::netif_device_attach
        } else {
            bindings::netif_device_detach
        };
        // SAFETY: The device is valid, by the type invariant.
        unsafe { set(self.raw()) }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // SAFETY: The device is valid, and has a private area.
        unsafe { bindings::netdev_set_controlled(self.raw(), false) }
    }
}

impl Deref for Locked<'_> {
    type Target = Interface;

    fn deref(&self) -> &Interface {
        self.0
    }
}
