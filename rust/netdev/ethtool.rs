// SPDX-License-Identifier: GPL-2.0

//! The callbacks of `struct ethtool_ops`.
//!
//! The stack itself answers for the driver's name, its bus address and the state of the link.
//!
//! # Safety
//!
//! Each callback must be called by the stack, for a device that was registered for `D`, under the
//! device's lock. Those that set channels, rings or flags must have the RTNL lock too, as `ops`
//! asks. A struct that is passed must be initialised, and lent for the call.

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

/// A setting, and the most that it can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting<T> {
    /// The value in use.
    pub current: T,
    /// The highest value that can be chosen.
    pub max: T,
}

/// A number of entries for each kind of ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rings {
    /// Of a receive ring.
    pub rx: u32,
    /// Of a transmit ring.
    pub tx: u32,
}

/// What `ethtool` can ask of a [`Driver`](crate::Driver). Every method may sleep.
pub trait Ethtool {
    /// The names of the private flags, of which there are at most 32.
    const PRIV_FLAGS: &'static [&'static str] = &[];

    /// Returns the speed of the link, which is full duplex, in Mb/s.
    fn link_speed(&self) -> Option<u32>;

    /// Returns the number of channels, each a transmit and a receive queue.
    fn get_channels(&self) -> Setting<u16>;

    /// Changes the number of channels. The stack has checked it against the maximum.
    fn set_channels(&self, ndev: &Locked<'_>, count: u16) -> Result;

    /// Returns the sizes of the rings.
    fn get_ringparam(&self) -> Setting<Rings>;

    /// Changes the sizes of the rings. The stack has checked them against the maxima.
    fn set_ringparam(&self, ndev: &Locked<'_>, rings: Rings) -> Result;

    /// Brings the counters that the hardware keeps up to date, before they are read.
    fn update_stats(&self);

    /// Passes the name and the value of each counter to `visit`, always in the same order.
    ///
    /// Only a change of the channels may change their number.
    fn get_ethtool_stats(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64));

    /// Returns a bit for each of [`Self::PRIV_FLAGS`].
    fn get_priv_flags(&self) -> u32 {
        0
    }

    /// Changes the private flags. No other bit is set.
    fn set_priv_flags(&self, _ndev: &Locked<'_>, _flags: u32) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Returns how interrupts and completions are merged.
    fn get_coalesce(&self) -> Result<Coalesce> {
        Err(EOPNOTSUPP)
    }

    /// Changes that. Nothing has been checked.
    fn set_coalesce(&self, _wanted: &Coalesce, _extack: &ExtAck<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Passes the state of receive-side scaling to `visit`, if there is any. Its sizes are fixed.
    fn get_rxfh(&self, _visit: &mut dyn FnMut(Rss<'_>)) {}

    /// Changes the Toeplitz key, the table or both. They have the sizes of the present ones.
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
    // SAFETY: This is a callback, which is lent `out`.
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
    // SAFETY: This is a callback, which is lent `out`.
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
    // SAFETY: This is a callback under the RTNL lock, which is lent `wanted`.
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
    // SAFETY: This is a callback, which is lent `out`.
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
    // SAFETY: This is a callback under the RTNL lock, which is lent `wanted`.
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
    // SAFETY: This is a callback.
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
    // SAFETY: This is a callback under the RTNL lock.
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
            // SAFETY: This is a callback. The stack holds the device's lock from here until it has
            // had an array of this size filled in.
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
/// See the module's documentation. `out` must point to as many zeroed `T`s as [`get_sset_count`] said.
unsafe fn fill<D: Ethtool, T>(
    dev: *mut bindings::net_device,
    out: *mut T,
    mut store: impl FnMut(&mut T, fmt::Arguments<'_>, u64),
) {
    // SAFETY: The device has a private area, and its lock protects this member.
    let count = unsafe { (*bindings::netdev_priv(dev)).counters }.into();
    if count == 0 {
        return;
    }
    // SAFETY: This is a callback, and the caller vouches for the array.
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
    // SAFETY: This is a callback.
    unsafe { data::<D>(dev) }.update_stats();
    // SAFETY: The stack passes a zeroed value for each counter.
    unsafe { fill::<D, _>(dev, out, |out, _, value| *out = value) }
}
