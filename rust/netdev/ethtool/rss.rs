// SPDX-License-Identifier: GPL-2.0

//! Receive-side scaling (RSS): `ethtool -x`, `ethtool -X` and `ethtool -n DEV rx-flow-hash`.
//!
//! The safety requirements of the C callbacks are those of the [parent module](super).
//!
//! C header: [`include/linux/ethtool.h`](srctree/include/linux/ethtool.h)

use super::Ethtool;
use crate::{
    bindings,
    driver::data,
    rx::HashType, //
};
use core::slice;
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The RSS configuration.
#[doc(alias = "ethtool_rxfh_param")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rss<'a> {
    /// The Toeplitz key.
    pub key: &'a [u8],
    /// The indirection table: the RX queue for each value of the hash modulo its length.
    #[doc(alias = "indir")]
    pub table: &'a [u32],
}

/// Returns the sizes of the key and the table.
pub(crate) fn sizes(driver: &impl Ethtool) -> (u16, u16) {
    let size = |len: usize| len.try_into().unwrap_or(0);
    let mut sizes = (0, 0);
    driver.get_rxfh(&mut |rss| sizes = (size(rss.key.len()), size(rss.table.len())));
    sizes
}

/// # Safety
///
/// See the module's documentation.
#[doc(alias = "get_rx_ring_count")]
pub(super) unsafe extern "C" fn queues<D: Ethtool>(dev: *mut bindings::net_device) -> u32 {
    // SAFETY: `dev` was registered for `D`.
    unsafe { data::<D>(dev) }.get_channels().current.into()
}

/// # Safety
///
/// See the module's documentation.
pub(super) unsafe extern "C" fn key_size(dev: *mut bindings::net_device) -> u32 {
    // SAFETY: `dev` has our private area, in which this member never changes.
    unsafe { (*bindings::netdev_priv(dev)).rss_key_size.into() }
}

/// # Safety
///
/// See the module's documentation.
pub(super) unsafe extern "C" fn table_size(dev: *mut bindings::net_device) -> u32 {
    // SAFETY: `dev` has our private area, in which this member never changes.
    unsafe { (*bindings::netdev_priv(dev)).rss_table_size.into() }
}

/// # Safety
///
/// See the module's documentation.
pub(super) unsafe extern "C" fn get<D: Ethtool>(
    dev: *mut bindings::net_device,
    out: *mut bindings::ethtool_rxfh_param,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, and `out` is valid for the call. Its arrays are null,
    // or zeroed and of the sizes that `key_size` and `table_size` return.
    let (driver, mut key, mut table) = unsafe {
        let out = &mut *out;
        out.hfunc = bindings::RDMA_RS_RSS_TOEPLITZ;
        (
            data::<D>(dev),
            (!out.key.is_null())
                .then(|| slice::from_raw_parts_mut(out.key, key_size(dev) as usize)),
            (!out.indir.is_null())
                .then(|| slice::from_raw_parts_mut(out.indir, table_size(dev) as usize)),
        )
    };
    let mut outcome = EOPNOTSUPP.to_errno();
    driver.get_rxfh(&mut |rss| {
        copy(key.as_deref_mut(), rss.key);
        copy(table.as_deref_mut(), rss.table);
        outcome = 0;
    });
    outcome
}

/// # Safety
///
/// See the module's documentation.
#[doc(alias = "ethtool_rxfh_fields")]
pub(super) unsafe extern "C" fn fields<D: Ethtool>(
    _: *mut bindings::net_device,
    request: *mut bindings::ethtool_rxfh_fields,
) -> c_int {
    // SAFETY: `request` is valid for the call.
    let request = unsafe { &mut *request };
    let (addresses, ports) = match request.flow_type {
        bindings::TCP_V4_FLOW => (HashType::Ipv4, Some(HashType::TcpIpv4)),
        bindings::UDP_V4_FLOW => (HashType::Ipv4, Some(HashType::UdpIpv4)),
        bindings::TCP_V6_FLOW => (HashType::Ipv6, Some(HashType::TcpIpv6)),
        bindings::UDP_V6_FLOW => (HashType::Ipv6, Some(HashType::UdpIpv6)),
        bindings::IPV4_FLOW
        | bindings::SCTP_V4_FLOW
        | bindings::AH_V4_FLOW
        | bindings::ESP_V4_FLOW
        | bindings::AH_ESP_V4_FLOW => (HashType::Ipv4, None),
        bindings::IPV6_FLOW
        | bindings::SCTP_V6_FLOW
        | bindings::AH_V6_FLOW
        | bindings::ESP_V6_FLOW
        | bindings::AH_ESP_V6_FLOW => (HashType::Ipv6, None),
        _ => return EINVAL.to_errno(),
    };
    request.data = if ports.is_some_and(|ports| D::HASH_TYPES.contains(&ports)) {
        bindings::RDMA_RS_RXH_ADDRESSES | bindings::RDMA_RS_RXH_PORTS
    } else if D::HASH_TYPES.contains(&addresses) {
        bindings::RDMA_RS_RXH_ADDRESSES
    } else {
        0
    };
    0
}

fn copy<T: Copy>(to: Option<&mut [T]>, from: &[T]) {
    to.into_iter()
        .flatten()
        .zip(from)
        .for_each(|(to, from)| *to = *from);
}

/// # Safety
///
/// See the module's documentation.
pub(super) unsafe extern "C" fn set<D: Ethtool>(
    dev: *mut bindings::net_device,
    wanted: *mut bindings::ethtool_rxfh_param,
    _: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, and `wanted` is valid for the call. Its arrays are
    // null, or of the sizes that `key_size` and `table_size` return.
    let (driver, function, key, table) = unsafe {
        let wanted = &*wanted;
        (
            data::<D>(dev),
            wanted.hfunc,
            (!wanted.key.is_null())
                .then(|| slice::from_raw_parts(wanted.key, key_size(dev) as usize)),
            (!wanted.indir.is_null())
                .then(|| slice::from_raw_parts(wanted.indir, table_size(dev) as usize)),
        )
    };
    // Zero is `ETH_RSS_HASH_NO_CHANGE`.
    if function & !bindings::RDMA_RS_RSS_TOEPLITZ != 0 {
        return EOPNOTSUPP.to_errno();
    }
    from_result(|| driver.set_rxfh(key, table).map(|()| 0))
}
