// SPDX-License-Identifier: GPL-2.0

//! Net devices and their feature flags.
//!
//! [`Device`], [`Interface`] and [`Locked`] all wrap `struct net_device`. They differ in what the
//! holder may do; see the [crate documentation](crate#calling-context).
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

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
use kernel_ext::dma::DmaDevice;

/// An Ethernet address, in network byte order.
pub type MacAddress = [u8; 6];

/// A set of `NETIF_F_*` offload flags.
#[doc(alias = "netdev_features_t")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(pub(crate) bindings::netdev_features_t);

impl Features {
    /// Scatter-gather: the hardware sends skbs that have page fragments.
    #[doc(alias = "NETIF_F_SG")]
    pub const SG: Self = Self(bindings::RDMA_RS_NETIF_F_SG);
    /// The hardware computes TCP and UDP checksums, over IPv4 and IPv6.
    #[doc(alias("NETIF_F_IP_CSUM", "NETIF_F_IPV6_CSUM"))]
    pub const TXCSUM: Self = Self(bindings::RDMA_RS_NETIF_F_TXCSUM);
    /// TCP segmentation offload, over IPv4 and IPv6.
    #[doc(alias("NETIF_F_TSO", "NETIF_F_TSO6"))]
    pub const TSO: Self = Self(bindings::RDMA_RS_NETIF_F_TSO);
    /// The hardware verifies TCP and UDP checksums.
    #[doc(alias = "NETIF_F_RXCSUM")]
    pub const RXCSUM: Self = Self(bindings::RDMA_RS_NETIF_F_RXCSUM);
    /// The hardware reports the flow hash of a received packet.
    #[doc(alias = "NETIF_F_RXHASH")]
    pub const RXHASH: Self = Self(bindings::RDMA_RS_NETIF_F_RXHASH);
    /// The hardware inserts and strips 802.1Q tags.
    #[doc(alias("NETIF_F_HW_VLAN_CTAG_TX", "NETIF_F_HW_VLAN_CTAG_RX"))]
    pub const HW_VLAN_CTAG: Self = Self(bindings::RDMA_RS_NETIF_F_HW_VLAN_CTAG);
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A reference-counted Ethernet netdev. Its methods work in any context unless they say otherwise.
///
/// `unregister_netdev()` waits until the last reference is dropped.
///
/// # Invariants
///
/// The netdev has been registered, and `unregister_netdev()` has not returned.
///
/// # Examples
///
/// An RDMA driver derives the state of its port from the netdev:
///
/// ```
/// use netdev::Device;
///
/// fn port_is_active(ndev: &Device) -> bool {
///     ndev.is_running() && ndev.has_carrier()
/// }
/// ```
#[doc(alias = "net_device")]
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

    /// Returns the MAC address.
    #[doc(alias = "dev_addr")]
    pub fn mac(&self) -> MacAddress {
        let mut mac = MacAddress::default();
        // SAFETY: The device is valid, and `mac` has room for an Ethernet address.
        unsafe { bindings::netdev_address(self.raw(), mac.as_mut_ptr()) };
        mac
    }

    /// Returns the MTU.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_mtu(self.raw()) }
    }

    /// Returns whether the device is administratively up.
    #[doc(alias = "netif_running")]
    pub fn is_running(&self) -> bool {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netif_running(self.raw()) }
    }

    /// Returns whether the link is up.
    #[doc(alias = "netif_carrier_ok")]
    pub fn has_carrier(&self) -> bool {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netif_carrier_ok(self.raw()) }
    }

    /// Sends gratuitous ARP and neighbour advertisements. Sleeps, and takes the RTNL lock.
    #[doc(alias = "netdev_notify_peers")]
    pub fn notify_peers(&self) {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_notify_peers(self.raw()) }
    }

    /// Tells the stack whether the link is up.
    #[doc(alias("netif_carrier_on", "netif_carrier_off"))]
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

/// The driver's own netdev, from a [`Registration`](crate::Registration). Its methods work in any
/// context.
#[doc(alias = "net_device")]
#[repr(transparent)]
pub struct Interface(Device);

impl Interface {
    /// # Safety
    ///
    /// `raw` must be the netdev of a `Registration`, and must not finish unregistering during `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the safety requirements imply the invariants
        // of `Device`.
        unsafe { &*raw.cast() }
    }

    /// Returns the parent, as a DMA device that is not revoked while the netdev is registered.
    pub(crate) fn dma(&self) -> &DmaDevice {
        // SAFETY: The private area points to a `DmaDevice`, which outlives the registration.
        unsafe { &*(*bindings::netdev_priv(self.raw())).dma.cast() }
    }

    /// Returns the slot of channel `index` in the private area, or `EINVAL` if there is none.
    pub(crate) fn channel(&self, index: u16) -> Result<*mut bindings::rdma_rs_channel> {
        // SAFETY: The device is valid, and its private area has a slot for each TX queue.
        unsafe {
            let slots = &raw mut (*bindings::netdev_priv(self.raw())).channels;
            (u32::from(index) < bindings::netdev_num_tx_queues(self.raw()))
                .then(|| slots.cast::<bindings::rdma_rs_channel>().add(index.into()))
                .ok_or(EINVAL)
        }
    }

    /// Queues the work that calls [`Driver::reset_queues`](crate::Driver::reset_queues).
    ///
    /// # Safety
    ///
    /// Interrupts must be enabled.
    #[doc(alias = "netdev_work_sched")]
    pub(crate) unsafe fn queue_reset_work(&self) {
        // `ndo_work` has only this one job, so it ignores the event bits.
        // SAFETY: The device is valid, and the stack cancels the work at unregistration.
        unsafe { bindings::netdev_work_sched(self.raw(), 1) }
    }
}

impl Deref for Interface {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0
    }
}

/// An [`Interface`] whose RTNL lock and instance lock are held. The holder may sleep.
///
/// # Invariants
///
/// The current task holds the RTNL lock and the instance lock, and is recorded as `controller` in
/// the private area.
#[doc(alias = "net_device")]
pub struct Locked<'a>(&'a Interface, NotThreadSafe);

impl Locked<'_> {
    /// # Safety
    ///
    /// As for [`Interface::from_raw`], and the locks must be held while the result lives. The
    /// device must have no other `Locked`.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::net_device) -> Self {
        // SAFETY: The device is valid, and has a private area.
        unsafe { bindings::netdev_set_controlled(raw, true) };
        // INVARIANT: The caller holds the locks, and the task was just recorded.
        // SAFETY: The caller meets the same requirements.
        Self(unsafe { Interface::from_raw(raw) }, NotThreadSafe)
    }

    /// Sets the number of TX and RX queues in use, from 1 to
    /// [`Config::max_queues`](crate::Config::max_queues).
    #[doc(alias("netif_set_real_num_queues", "netif_set_real_num_tx_queues"))]
    #[doc(alias = "netif_set_real_num_rx_queues")]
    pub fn set_real_num_queues(&self, count: u16) -> Result {
        // SAFETY: The locks are held, by the type invariant, and the function checks the range.
        to_result(unsafe {
            bindings::netif_set_real_num_queues(self.raw(), count.into(), count.into())
        })
    }

    /// Wakes every TX queue.
    #[doc(alias = "netif_tx_wake_all_queues")]
    pub fn wake_all_queues(&self) {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netif_tx_wake_all_queues(self.raw()) }
    }

    /// Schedules [`Driver::reset_queues`](crate::Driver::reset_queues), which runs after the locks
    /// are released.
    pub fn schedule_reset(&self) {
        // SAFETY: This is process context.
        unsafe { self.queue_reset_work() }
    }

    /// Sets the highest MTU that the stack accepts from now on.
    #[doc(alias = "max_mtu")]
    pub fn set_max_mtu(&self, mtu: u32) {
        // SAFETY: The locks are held, by the type invariant.
        unsafe { bindings::netdev_set_max_mtu(self.raw(), mtu) }
    }

    /// Returns whether the user has set the RSS indirection table. If so, the driver must keep it.
    #[doc(alias = "netif_is_rxfh_configured")]
    pub fn is_rxfh_configured(&self) -> bool {
        // SAFETY: The locks are held, by the type invariant.
        unsafe { bindings::netif_is_rxfh_configured(self.raw()) }
    }

    /// Marks the hardware as present or absent. The stack neither transmits on an absent device nor
    /// configures it.
    #[doc(alias("netif_device_attach", "netif_device_detach"))]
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
