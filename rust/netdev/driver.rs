// SPDX-License-Identifier: GPL-2.0

//! The callbacks of `struct net_device_ops`.
//!
//! # Safety
//!
//! Each callback must be called by the stack, for a device that was registered for `D`. All but
//! `start_xmit`, `features_check`, `get_stats64` and `tx_timeout` are called under the RTNL lock and
//! the device's own, which every registration asks for.

use crate::{
    bindings,
    failover,
    skb::Skb,
    tx::{
        self,
        Packet, //
    },
    xdp,
    ExtAck, //
    Interface,
    Locked,
};
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The counters of an interface, which must not go back while it is registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Packets that were passed to the stack.
    pub rx_packets: u64,
    /// The bytes in those.
    pub rx_bytes: u64,
    /// Packets that were received damaged or cut short.
    pub rx_errors: u64,
    /// Good packets that the driver dropped.
    pub rx_dropped: u64,
    /// Packets for which the hardware had no buffer.
    pub rx_missed_errors: u64,
    /// Packets that were passed to the hardware.
    pub tx_packets: u64,
    /// The bytes in those.
    pub tx_bytes: u64,
    /// Packets that the hardware failed to send.
    pub tx_errors: u64,
    /// Packets that the driver dropped.
    pub tx_dropped: u64,
}

/// An Ethernet driver. A value is the data of one interface.
pub trait Driver: Send + Sync + Sized + 'static {
    /// Brings the interface up.
    fn open(&self, ndev: &Locked<'_>) -> Result;

    /// Takes the interface down, which must drop each of its [`Napi`](crate::napi::Napi)s.
    fn stop(&self, ndev: &Locked<'_>);

    /// Queues or drops a packet. Must not sleep, and may be called with interrupts off.
    ///
    /// `more` says that another packet follows at once unless the queue is stopped, so that the
    /// hardware need not be told yet.
    fn start_xmit(&self, interface: &Interface, packet: Packet<'_>, more: bool);

    /// Prepares for a new MTU within the configured range, which is set if this succeeds.
    fn change_mtu(&self, ndev: &Locked<'_>, mtu: u32) -> Result;

    /// Restarts an interface that is up, after a transmit timeout or when the driver has asked.
    ///
    /// After an error its traffic fails over, as by [`Registration::fail_over`](crate::Registration::fail_over).
    fn reset_queues(&self, ndev: &Locked<'_>) -> Result;

    /// Returns the counters. Must not sleep.
    fn get_stats64(&self) -> Stats;

    /// Hears of a transmit timeout, and returns whether to [`Self::reset_queues`]. Must not sleep.
    fn tx_timeout(&self, _queue: u32) -> bool {
        true
    }

    /// Gives the interface's pools a program or takes it away, if the registration offers XDP.
    ///
    /// The MTU is at most [`xdp::MAX_MTU`], and the driver is to keep it so. Taking a program
    /// away must not fail: the stack warns, and forgets the program.
    fn set_xdp_prog(&self, _ndev: &Locked<'_>, _program: Option<xdp::Program>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Limits what is sent to so many bits a second, if the registration offers a shaper. May sleep.
    fn set_rate_limit(&self, _limit: Option<u64>, _extack: &ExtAck<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// Returns the driver's data.
///
/// # Safety
///
/// `dev` must have been set up for `D`, and must be in a callback for all of `'a`.
pub(crate) unsafe fn data<'a, D>(dev: *mut bindings::net_device) -> &'a D {
    // SAFETY: The private area points to a `D`, which outlives every callback.
    unsafe { &*(*bindings::netdev_priv(dev)).driver.cast() }
}

/// Returns the driver's data and its view of the device.
///
/// # Safety
///
/// As for [`data`], and the callback must hold the RTNL lock and the device's own.
pub(crate) unsafe fn locked<'a, D>(dev: *mut bindings::net_device) -> (&'a D, Locked<'a>) {
    // SAFETY: The caller meets the requirements of both, as a device in a callback is registered.
    unsafe { (data(dev), Locked::from_raw(dev)) }
}

pub(crate) fn ops<D: Driver>() -> bindings::net_device_ops {
    bindings::net_device_ops {
        ndo_open: Some(open::<D>),
        ndo_stop: Some(stop::<D>),
        ndo_start_xmit: Some(bindings::start_xmit),
        ndo_validate_addr: Some(bindings::eth_validate_addr),
        ndo_change_mtu: Some(change_mtu::<D>),
        ndo_tx_timeout: Some(tx_timeout::<D>),
        ndo_features_check: Some(features_check),
        ndo_work: Some(work::<D>),
        ndo_get_stats64: Some(get_stats64::<D>),
        ..Default::default()
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn open<D: Driver>(dev: *mut bindings::net_device) -> c_int {
    // SAFETY: This is a callback under the RTNL lock.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    from_result(|| driver.open(&ndev).map(|()| 0))
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn stop<D: Driver>(dev: *mut bindings::net_device) -> c_int {
    // SAFETY: This is a callback under the RTNL lock.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    driver.stop(&ndev);
    0
}

/// # Safety
///
/// See the module's documentation. The caller gives up `skb`.
pub(crate) unsafe extern "C" fn start_xmit<D: Driver>(
    skb: *mut bindings::sk_buff,
    dev: *mut bindings::net_device,
    more: bool,
) {
    // SAFETY: This is a callback of a registered device.
    let (driver, interface) = unsafe { (data::<D>(dev), Interface::from_raw(dev)) };
    // SAFETY: The packet is ours, and the caller has made sure that it is not shared.
    if let Some(skb) = unsafe { Skb::from_raw(skb) } {
        driver.start_xmit(interface, Packet::new(skb, false), more);
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn change_mtu<D: Driver>(dev: *mut bindings::net_device, mtu: c_int) -> c_int {
    // SAFETY: This is a callback under the RTNL lock.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    from_result(|| {
        let mtu = mtu.try_into()?;
        driver.change_mtu(&ndev, mtu)?;
        // SAFETY: The RTNL lock is held, and the stack has checked the value.
        unsafe { bindings::netdev_set_mtu(dev, mtu) };
        Ok(0)
    })
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn features_check(
    skb: *mut bindings::sk_buff,
    dev: *mut bindings::net_device,
    features: bindings::netdev_features_t,
) -> bindings::netdev_features_t {
    // SAFETY: The packet is lent for the call, and these members of the private area never change.
    let (features, fits) = unsafe {
        let private = bindings::netdev_priv(dev);
        let fits = tx::fits_tso_limits(skb, (*private).tso_max_sges, (*private).tso_max_header_len);
        (bindings::vlan_features_check(skb, features), fits)
    };
    if fits {
        features
    } else {
        features & !bindings::RDMA_RS_NETIF_F_GSO_MASK
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn tx_timeout<D: Driver>(dev: *mut bindings::net_device, queue: c_uint) {
    // SAFETY: This is a callback.
    if !unsafe { data::<D>(dev) }.tx_timeout(queue) {
        return;
    }
    // SAFETY: This is a callback of a registered device, from a timer, in which interrupts are on.
    unsafe { Interface::from_raw(dev).queue_reset_work() }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn work<D: Driver>(dev: *mut bindings::net_device, _events: c_ulong) {
    // SAFETY: This is a callback under the RTNL lock.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    if ndev.is_running() && driver.reset_queues(&ndev).is_err() {
        drop(ndev);
        // SAFETY: The locks are held, and the `Locked` is gone.
        unsafe { failover::begin(dev) };
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_stats64<D: Driver>(
    dev: *mut bindings::net_device,
    place: *mut bindings::rtnl_link_stats64,
) {
    // SAFETY: This is a callback, which is lent an initialised struct to fill in. That may lie
    // in a netlink message, and so be aligned to only four bytes.
    let (stats, mut out) = unsafe { (data::<D>(dev).get_stats64(), place.read_unaligned()) };
    out.rx_packets = stats.rx_packets;
    out.rx_bytes = stats.rx_bytes;
    out.rx_errors = stats.rx_errors;
    out.rx_dropped = stats.rx_dropped;
    out.rx_missed_errors = stats.rx_missed_errors;
    out.tx_packets = stats.tx_packets;
    out.tx_bytes = stats.tx_bytes;
    out.tx_errors = stats.tx_errors;
    out.tx_dropped = stats.tx_dropped;
    // SAFETY: As above.
    unsafe { place.write_unaligned(out) };
}
