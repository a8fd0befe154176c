// SPDX-License-Identifier: GPL-2.0

//! Ethtool operations.
//!
//! [`Ethtool`] is `struct ethtool_ops`. The core itself reports the driver's name and bus address,
//! and `get_link` is `ethtool_op_get_link()`.
//!
//! C header: [`include/linux/ethtool.h`](srctree/include/linux/ethtool.h)
//!
//! # Safety
//!
//! Only the stack may call the C callbacks in this module, and only for a netdev that was
//! registered for `D`. It holds the instance lock. For `set_channels`, `set_ringparam` and
//! `set_priv_flags` it also holds the RTNL lock, as `op_needs_rtnl` requests. Each struct that it
//! passes is initialised, and valid for the call.

use crate::{
    bindings,
    driver::{
        data,
        locked, //
    },
    ExtAck, //
    Locked,
};
use kernel::{
    error::from_result,
    fmt,
    prelude::*,
    str::CString, //
};

mod coalesce;
mod rss;

pub use coalesce::{
    Coalesce,
    Moderation, //
};
pub(crate) use rss::sizes as rss_sizes;
pub use rss::Rss;

/// The current value of a setting, and its maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting<T> {
    /// The value in use.
    pub current: T,
    /// The highest value that can be chosen.
    pub max: T,
}

/// Ring sizes, in entries.
#[doc(alias = "ethtool_ringparam")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rings {
    /// The size of each RX ring.
    #[doc(alias("rx_pending", "rx_max_pending"))]
    pub rx: u32,
    /// The size of each TX ring.
    #[doc(alias("tx_pending", "tx_max_pending"))]
    pub tx: u32,
}

/// The ethtool operations of a [`Driver`](crate::Driver).
///
/// Every method runs under the instance lock, and may sleep. The exception is one call of
/// [`Self::get_rxfh`] before registration.
///
/// # Examples
///
/// A device with one channel, fixed rings and one counter:
///
/// ```
/// use kernel::{fmt, prelude::*};
/// use netdev::ethtool::{Ethtool, Rings, Setting};
/// use netdev::Locked;
///
/// struct Port {
///     doorbells: u64,
/// }
///
/// impl Ethtool for Port {
///     fn link_speed(&self) -> Option<u32> {
///         Some(10_000)
///     }
///
///     fn get_channels(&self) -> Setting<u16> {
///         Setting { current: 1, max: 1 }
///     }
///
///     fn set_channels(&self, _: &Locked<'_>, _count: u16) -> Result {
///         Err(EOPNOTSUPP)
///     }
///
///     fn get_ringparam(&self) -> Setting<Rings> {
///         let rings = Rings { rx: 256, tx: 256 };
///         Setting { current: rings, max: rings }
///     }
///
///     fn set_ringparam(&self, _: &Locked<'_>, _rings: Rings) -> Result {
///         Err(EOPNOTSUPP)
///     }
///
///     fn update_stats(&self) {}
///
///     fn get_ethtool_stats(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
///         visit(fmt!("doorbells"), self.doorbells);
///     }
/// }
/// ```
#[doc(alias = "ethtool_ops")]
pub trait Ethtool {
    /// The names of the private flags, at most 32.
    #[doc(alias = "ETH_SS_PRIV_FLAGS")]
    const PRIV_FLAGS: &'static [&'static str] = &[];

    /// The hashes that RSS computes. A frame gets the one that covers most of its fields.
    #[doc(alias = "get_rxfh_fields")]
    const HASH_TYPES: &'static [crate::rx::HashType] = &[];

    /// Returns the link speed in Mb/s, or `None` if it is unknown. The link is full duplex.
    #[doc(alias = "get_link_ksettings")]
    fn link_speed(&self) -> Option<u32>;

    /// Returns the number of combined channels. Each is a TX queue and an RX queue.
    #[doc(alias("ethtool_channels", "combined_count"))]
    fn get_channels(&self) -> Setting<u16>;

    /// Changes the number of channels. The stack has checked it against the maximum.
    fn set_channels(&self, ndev: &Locked<'_>, count: u16) -> Result;

    /// Returns the sizes of the rings.
    fn get_ringparam(&self) -> Setting<Rings>;

    /// Changes the sizes of the rings. The stack has checked them against the maxima.
    fn set_ringparam(&self, ndev: &Locked<'_>, rings: Rings) -> Result;

    /// Fetches the hardware's counters. Called before [`Self::get_ethtool_stats`] when the values
    /// are needed, and not only the names.
    fn update_stats(&self);

    /// Passes the name and value of each counter to `visit`, always in the same order.
    ///
    /// This serves `get_sset_count` and `get_strings` too. The number of counters may change only
    /// with the number of channels.
    #[doc(alias("get_sset_count", "get_strings", "ETH_SS_STATS"))]
    fn get_ethtool_stats(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64));

    /// Returns the private flags. Bit `n` is entry `n` of [`Self::PRIV_FLAGS`].
    fn get_priv_flags(&self) -> u32 {
        0
    }

    /// Sets the private flags. Unknown bits have been rejected.
    fn set_priv_flags(&self, _ndev: &Locked<'_>, _flags: u32) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Returns the interrupt and CQE coalescing parameters.
    fn get_coalesce(&self) -> Result<Coalesce> {
        Err(EOPNOTSUPP)
    }

    /// Sets the coalescing parameters. The driver must validate them.
    fn set_coalesce(&self, _wanted: &Coalesce, _extack: &ExtAck<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Passes the RSS key and indirection table to `visit`, if the device has RSS.
    ///
    /// Their sizes are read once, at registration, and must not change.
    #[doc(alias("get_rxfh_key_size", "get_rxfh_indir_size"))]
    fn get_rxfh(&self, _visit: &mut dyn FnMut(Rss<'_>)) {}

    /// Sets the Toeplitz key, the indirection table or both. Each has the size that
    /// [`Self::get_rxfh`] reports.
    fn set_rxfh(&self, _key: Option<&[u8]>, _table: Option<&[u32]>) -> Result {
        Err(EOPNOTSUPP)
    }
}

pub(crate) fn ops<D: Ethtool>() -> bindings::ethtool_ops {
    bindings::ethtool_ops {
        get_link: Some(bindings::ethtool_op_get_link),
        get_link_ksettings: Some(get_link_ksettings::<D>),
        get_channels: Some(get_channels::<D>),
        set_channels: Some(set_channels::<D>),
        get_ringparam: Some(get_ringparam::<D>),
        set_ringparam: Some(set_ringparam::<D>),
        get_sset_count: Some(get_sset_count::<D>),
        get_strings: Some(get_strings::<D>),
        get_ethtool_stats: Some(get_ethtool_stats::<D>),
        get_priv_flags: Some(get_priv_flags::<D>),
        set_priv_flags: Some(set_priv_flags::<D>),
        get_coalesce: Some(coalesce::get::<D>),
        set_coalesce: Some(coalesce::set::<D>),
        get_rx_ring_count: Some(rss::queues::<D>),
        get_rxfh_key_size: Some(rss::key_size),
        get_rxfh_indir_size: Some(rss::table_size),
        get_rxfh: Some(rss::get::<D>),
        set_rxfh: Some(rss::set::<D>),
        get_rxfh_fields: Some(rss::fields::<D>),
        supported_coalesce_params: bindings::RDMA_RS_COALESCE_PARAMS,
        op_needs_rtnl: bindings::RDMA_RS_ETHTOOL_NEEDS_RTNL,
        ..Default::default()
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_link_ksettings<D: Ethtool>(
    dev: *mut bindings::net_device,
    out: *mut bindings::ethtool_link_ksettings,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, and `out` is valid for the call.
    let (driver, out) = unsafe { (data::<D>(dev), &mut (*out).base) };
    out.speed = driver
        .link_speed()
        .unwrap_or(bindings::RDMA_RS_SPEED_UNKNOWN);
    out.duplex = bindings::DUPLEX_FULL as u8;
    out.port = bindings::PORT_OTHER as u8;
    0
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_channels<D: Ethtool>(
    dev: *mut bindings::net_device,
    out: *mut bindings::ethtool_channels,
) {
    // SAFETY: `dev` was registered for `D`, and `out` is valid for the call.
    let (channels, out) = unsafe { (data::<D>(dev).get_channels(), &mut *out) };
    out.combined_count = channels.current.into();
    out.max_combined = channels.max.into();
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn set_channels<D: Ethtool>(
    dev: *mut bindings::net_device,
    wanted: *mut bindings::ethtool_channels,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, the stack holds both locks, and `wanted` is valid.
    let ((driver, ndev), count) = unsafe { (locked::<D>(dev), (*wanted).combined_count) };
    from_result(|| driver.set_channels(&ndev, count.try_into()?).map(|()| 0))
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_ringparam<D: Ethtool>(
    dev: *mut bindings::net_device,
    out: *mut bindings::ethtool_ringparam,
    _: *mut bindings::kernel_ethtool_ringparam,
    _: *mut bindings::netlink_ext_ack,
) {
    // SAFETY: `dev` was registered for `D`, and `out` is valid for the call.
    let (rings, out) = unsafe { (data::<D>(dev).get_ringparam(), &mut *out) };
    out.rx_pending = rings.current.rx;
    out.tx_pending = rings.current.tx;
    out.rx_max_pending = rings.max.rx;
    out.tx_max_pending = rings.max.tx;
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn set_ringparam<D: Ethtool>(
    dev: *mut bindings::net_device,
    wanted: *mut bindings::ethtool_ringparam,
    _: *mut bindings::kernel_ethtool_ringparam,
    _: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, the stack holds both locks, and `wanted` is valid.
    let ((driver, ndev), wanted) = unsafe { (locked::<D>(dev), &*wanted) };
    let rings = Rings {
        rx: wanted.rx_pending,
        tx: wanted.tx_pending,
    };
    from_result(|| driver.set_ringparam(&ndev, rings).map(|()| 0))
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_priv_flags<D: Ethtool>(dev: *mut bindings::net_device) -> u32 {
    // SAFETY: `dev` was registered for `D`.
    unsafe { data::<D>(dev) }.get_priv_flags()
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn set_priv_flags<D: Ethtool>(
    dev: *mut bindings::net_device,
    flags: u32,
) -> c_int {
    if flags.checked_shr(D::PRIV_FLAGS.len() as u32).unwrap_or(0) != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: `dev` was registered for `D`, and the stack holds both locks.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    from_result(|| driver.set_priv_flags(&ndev, flags).map(|()| 0))
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_sset_count<D: Ethtool>(
    dev: *mut bindings::net_device,
    set: c_int,
) -> c_int {
    match set as u32 {
        bindings::ETH_SS_PRIV_FLAGS => D::PRIV_FLAGS.len() as c_int,
        bindings::ETH_SS_STATS => {
            let mut count = 0u16;
            // SAFETY: `dev` was registered for `D`. The stack holds the instance lock from here
            // until the callback that fills an array of this size has returned.
            unsafe {
                data::<D>(dev).get_ethtool_stats(&mut |_, _| count = count.saturating_add(1));
                (*bindings::netdev_priv(dev)).counters = count;
            }
            count.into()
        }
        _ => EOPNOTSUPP.to_errno(),
    }
}

/// Fills in a zeroed array that has an element for each counter.
///
/// # Safety
///
/// See the module's documentation. `out` must point to as many zeroed `T`s as [`get_sset_count`]
/// last returned for `ETH_SS_STATS`.
unsafe fn fill<D: Ethtool, T>(
    dev: *mut bindings::net_device,
    out: *mut T,
    mut store: impl FnMut(&mut T, fmt::Arguments<'_>, u64),
) {
    // SAFETY: The device has a private area, and the instance lock protects this member.
    let count = unsafe { (*bindings::netdev_priv(dev)).counters }.into();
    if count == 0 {
        return;
    }
    // SAFETY: `dev` was registered for `D`, and by the safety requirements `out` has `count`
    // elements.
    let (driver, out) = unsafe { (data::<D>(dev), core::slice::from_raw_parts_mut(out, count)) };
    let mut out = out.iter_mut();
    driver.get_ethtool_stats(&mut |name, value| {
        if let Some(element) = out.next() {
            store(element, name, value);
        }
    });
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_strings<D: Ethtool>(
    dev: *mut bindings::net_device,
    set: u32,
    out: *mut u8,
) {
    const LEN: usize = bindings::ETH_GSTRING_LEN as usize;

    let store = |out: &mut [u8; LEN], name: fmt::Arguments<'_>, _| {
        // The callback cannot fail, so without memory a name stays empty.
        if let Ok(name) = CString::try_from_fmt(name) {
            out.iter_mut()
                .take(LEN - 1)
                .zip(name.to_bytes())
                .for_each(|(to, from)| *to = *from);
        }
    };
    if set == bindings::ETH_SS_STATS {
        // SAFETY: The stack passes a zeroed string for each counter.
        unsafe { fill::<D, _>(dev, out.cast(), store) }
    } else if set == bindings::ETH_SS_PRIV_FLAGS {
        for (index, name) in D::PRIV_FLAGS.iter().enumerate() {
            // SAFETY: The stack passes a zeroed string for each flag.
            store(
                unsafe { &mut *out.cast::<[u8; LEN]>().add(index) },
                fmt!("{}", name),
                0,
            );
        }
    }
}

/// # Safety
///
/// See the module's documentation.
unsafe extern "C" fn get_ethtool_stats<D: Ethtool>(
    dev: *mut bindings::net_device,
    _: *mut bindings::ethtool_stats,
    out: *mut u64,
) {
    // SAFETY: `dev` was registered for `D`.
    unsafe { data::<D>(dev) }.update_stats();
    // SAFETY: The stack passes a zeroed value for each counter.
    unsafe { fill::<D, _>(dev, out, |out, _, value| *out = value) }
}
