// SPDX-License-Identifier: GPL-2.0

//! Net device operations.
//!
//! [`Driver`] is `struct net_device_ops`. This module also holds the C callbacks that call it.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! # Safety
//!
//! Only the stack may call the callbacks, and only for a netdev that was registered for `D`. It
//! holds the RTNL lock and the instance lock (every registration sets `request_ops_lock`), except
//! in `get_stats64` and `tx_timeout`.

use crate::{
    bindings,
    failover,
    stats::Counters,
    xdp,
    xsk,
    ExtAck, //
    Interface,
    Locked,
};
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The standard counters of a netdev. They must not decrease while it is registered.
#[doc(alias = "rtnl_link_stats64")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Packets that were passed to the stack.
    pub rx_packets: u64,
    /// Bytes in `rx_packets`.
    pub rx_bytes: u64,
    /// Packets that arrived damaged or truncated.
    pub rx_errors: u64,
    /// Good packets that the driver dropped.
    pub rx_dropped: u64,
    /// Packets for which the hardware had no buffer.
    pub rx_missed_errors: u64,
    /// Packets that were passed to the hardware.
    pub tx_packets: u64,
    /// Bytes in `tx_packets`.
    pub tx_bytes: u64,
    /// Packets that the hardware failed to send.
    pub tx_errors: u64,
    /// Packets that the driver dropped.
    pub tx_dropped: u64,
}

/// The operations of an Ethernet driver. `Self` is the private data of one netdev.
///
/// A method that takes a [`Locked`] may sleep. This crate supplies `ndo_validate_addr` and
/// `ndo_features_check`. Packets go to the [`Channel`](crate::channel::Channel) of their queue, and
/// are dropped if there is none. There is no `ndo_select_queue`: the stack picks the TX queue.
///
/// # Examples
///
/// A netdev that has no channel, and so drops every packet:
///
/// ```
/// use kernel::prelude::*;
/// use netdev::{stats::Counters, Driver, Locked, Stats};
///
/// struct Sink;
///
/// impl Driver for Sink {
///     fn open(&self, ndev: &Locked<'_>) -> Result {
///         ndev.set_carrier(true);
///         ndev.wake_all_queues();
///         Ok(())
///     }
///
///     fn stop(&self, ndev: &Locked<'_>) {
///         ndev.set_carrier(false);
///     }
///
///     fn change_mtu(&self, _: &Locked<'_>, _mtu: u32) -> Result {
///         Ok(())
///     }
///
///     fn reset_queues(&self, ndev: &Locked<'_>) -> Result {
///         self.stop(ndev);
///         self.open(ndev)
///     }
///
///     fn get_stats64(&self) -> Stats {
///         Stats::default()
///     }
///
///     fn counters(&self, _index: u16) -> Option<&Counters> {
///         None
///     }
/// }
/// ```
#[doc(alias = "net_device_ops")]
pub trait Driver: Send + Sync + Sized + 'static {
    /// Brings the interface up.
    #[doc(alias = "ndo_open")]
    fn open(&self, ndev: &Locked<'_>) -> Result;

    /// Takes the interface down. It must drop every [`Channel`](crate::channel::Channel).
    #[doc(alias = "ndo_stop")]
    fn stop(&self, ndev: &Locked<'_>);

    /// Reconfigures the hardware for `mtu`, which the stack has checked against the range. On
    /// success the caller stores it in the netdev.
    #[doc(alias = "ndo_change_mtu")]
    fn change_mtu(&self, ndev: &Locked<'_>, mtu: u32) -> Result;

    /// Recreates the queues of a running interface, after a TX timeout or a `schedule_reset`.
    ///
    /// An error starts a failover, like
    /// [`Registration::fail_over`](crate::Registration::fail_over).
    #[doc(alias = "ndo_work")]
    fn reset_queues(&self, ndev: &Locked<'_>) -> Result;

    /// Returns the counters. Must not sleep.
    #[doc(alias = "ndo_get_stats64")]
    fn get_stats64(&self) -> Stats;

    /// Returns the counters of the queues with this index, which outlive their channel.
    #[doc(alias = "netdev_stat_ops")]
    fn counters(&self, index: u16) -> Option<&Counters>;

    /// Reports a TX timeout. Returning `true` schedules [`Self::reset_queues`]. Must not sleep.
    #[doc(alias = "ndo_tx_timeout")]
    fn tx_timeout(&self, _queue: u32) -> bool {
        true
    }

    /// Attaches or detaches an XDP program. Called only if [`Config::xdp`](crate::Config::xdp) is
    /// set.
    ///
    /// The MTU is at most [`xdp::Program::max_mtu`], and the driver must keep it so. Detaching must
    /// not fail: the stack would warn, and forget the program anyway.
    #[doc(alias("ndo_bpf", "XDP_SETUP_PROG"))]
    fn set_xdp_prog(&self, _ndev: &Locked<'_>, _program: Option<xdp::Program>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Recreates the channels with new [`Buffers`](crate::rx::Buffers), because an AF_XDP socket has
    /// been `attached` to a queue, or has been detached. Called only if
    /// [`Config::xdp`](crate::Config::xdp) is set.
    ///
    /// If attaching fails, the old channels must run on. After detaching, the driver must destroy
    /// the old queues even if it then fails, which schedules [`Self::reset_queues`]. The socket's
    /// memory is unmapped on return, but stays allocated while the driver has the old buffers.
    #[doc(alias("ndo_bpf", "XDP_SETUP_XSK_POOL"))]
    fn xsk_changed(&self, _ndev: &Locked<'_>, _attached: bool) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Limits the TX rate to `limit` bits per second, or removes the limit. May sleep.
    ///
    /// This is `set` and `delete` of `struct net_shaper_ops`. Called only if
    /// [`Config::shaper`](crate::Config::shaper) is set.
    #[doc(alias("net_shaper_ops", "bw_max"))]
    fn set_rate_limit(&self, _limit: Option<u64>, _extack: &ExtAck<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// Returns the driver's data.
///
/// # Safety
///
/// `dev` must have been registered for `D`, and `'a` must end before the current callback returns.
pub(crate) unsafe fn data<'a, D>(dev: *mut bindings::net_device) -> &'a D {
    // SAFETY: The private area points to a `D`, which outlives every callback.
    unsafe { &*(*bindings::netdev_priv(dev)).driver.cast() }
}

/// Returns the driver's data and the locked netdev.
///
/// # Safety
///
/// As for [`data`], and the callback must hold the RTNL lock and the instance lock. The device must
/// have no other [`Locked`].
pub(crate) unsafe fn locked<'a, D>(dev: *mut bindings::net_device) -> (&'a D, Locked<'a>) {
    // SAFETY: The caller meets the requirements of both calls, as a device in a callback is
    // registered.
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
        ndo_features_check: Some(bindings::features_check),
        ndo_work: Some(work::<D>),
        ndo_get_stats64: Some(get_stats64::<D>),
        ..Default::default()
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn open<D: Driver>(dev: *mut bindings::net_device) -> c_int {
    // SAFETY: `dev` was registered for `D`, and the stack holds both locks.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    from_result(|| driver.open(&ndev).map(|()| 0))
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn stop<D: Driver>(dev: *mut bindings::net_device) -> c_int {
    // SAFETY: `dev` was registered for `D`, and the stack holds both locks.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    driver.stop(&ndev);
    0
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn change_mtu<D: Driver>(dev: *mut bindings::net_device, mtu: c_int) -> c_int {
    // SAFETY: `dev` was registered for `D`, and the stack holds both locks.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    from_result(|| {
        let mtu = mtu.try_into()?;
        if !xsk::allows_mtu(&ndev, mtu) {
            return Err(EINVAL);
        }
        driver.change_mtu(&ndev, mtu)?;
        // SAFETY: The RTNL lock is held, and the stack has checked the value.
        unsafe { bindings::netdev_set_mtu(dev, mtu) };
        Ok(0)
    })
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn tx_timeout<D: Driver>(dev: *mut bindings::net_device, queue: c_uint) {
    // SAFETY: `dev` was registered for `D`.
    if !unsafe { data::<D>(dev) }.tx_timeout(queue) {
        return;
    }
    // SAFETY: `dev` is registered. The watchdog calls this from a timer, where interrupts are
    // enabled.
    unsafe { Interface::from_raw(dev).queue_reset_work() }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn work<D: Driver>(dev: *mut bindings::net_device, _events: c_ulong) {
    // SAFETY: `dev` was registered for `D`, and the stack holds both locks.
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
    // SAFETY: `dev` was registered for `D`, and `place` is initialised and valid for the call. The
    // struct may be inside a netlink message, and so have only 4-byte alignment.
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
