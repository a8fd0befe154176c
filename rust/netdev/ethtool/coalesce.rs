// SPDX-License-Identifier: GPL-2.0

//! Coalescing parameters: `ethtool -c` and `ethtool -C`.
//!
//! The safety requirements of the C callbacks are those of the [parent module](super).
//!
//! C header: [`include/linux/ethtool.h`](srctree/include/linux/ethtool.h)

use super::Ethtool;
use crate::{
    bindings,
    dim::Delay,
    driver::data,
    ExtAck, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The interrupt moderation of one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moderation {
    /// The fixed delay, which applies unless `adaptive` is set.
    #[doc(alias("rx_coalesce_usecs", "rx_max_coalesced_frames"))]
    #[doc(alias("tx_coalesce_usecs", "tx_max_coalesced_frames"))]
    pub delay: Delay,
    /// Whether DIM chooses the delay.
    #[doc(alias("use_adaptive_rx_coalesce", "use_adaptive_tx_coalesce"))]
    pub adaptive: bool,
}

/// Interrupt moderation and RX CQE coalescing.
#[doc(alias("ethtool_coalesce", "kernel_ethtool_coalesce"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coalesce {
    /// The moderation of the RX queues.
    pub rx: Moderation,
    /// The moderation of the TX queues.
    pub tx: Moderation,
    /// The most frames that one RX CQE reports.
    pub rx_cqe_frames: u32,
    /// How long the hardware waits to fill an RX CQE. Read-only.
    pub rx_cqe_nsecs: u32,
}

/// # Safety
///
/// See the module's documentation.
pub(super) unsafe extern "C" fn get<D: Ethtool>(
    dev: *mut bindings::net_device,
    out: *mut bindings::ethtool_coalesce,
    extra: *mut bindings::kernel_ethtool_coalesce,
    _: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, and both structs are valid for the call.
    let (driver, out, extra) = unsafe { (data::<D>(dev), &mut *out, &mut *extra) };
    from_result(|| {
        let now = driver.get_coalesce()?;
        out.rx_coalesce_usecs = now.rx.delay.usecs;
        out.rx_max_coalesced_frames = now.rx.delay.frames;
        out.use_adaptive_rx_coalesce = now.rx.adaptive.into();
        out.tx_coalesce_usecs = now.tx.delay.usecs;
        out.tx_max_coalesced_frames = now.tx.delay.frames;
        out.use_adaptive_tx_coalesce = now.tx.adaptive.into();
        extra.rx_cqe_frames = now.rx_cqe_frames;
        extra.rx_cqe_nsecs = now.rx_cqe_nsecs;
        Ok(0)
    })
}

/// # Safety
///
/// See the module's documentation.
pub(super) unsafe extern "C" fn set<D: Ethtool>(
    dev: *mut bindings::net_device,
    wanted: *mut bindings::ethtool_coalesce,
    extra: *mut bindings::kernel_ethtool_coalesce,
    extack: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, both structs are valid for the call, and `extack` is
    // null or valid.
    let (driver, wanted, extra, extack) =
        unsafe { (data::<D>(dev), &*wanted, &*extra, ExtAck::from_raw(extack)) };
    let moderation = |usecs, frames, adaptive: u32| Moderation {
        delay: Delay { usecs, frames },
        adaptive: adaptive != 0,
    };
    let wanted = Coalesce {
        rx: moderation(
            wanted.rx_coalesce_usecs,
            wanted.rx_max_coalesced_frames,
            wanted.use_adaptive_rx_coalesce,
        ),
        tx: moderation(
            wanted.tx_coalesce_usecs,
            wanted.tx_max_coalesced_frames,
            wanted.use_adaptive_tx_coalesce,
        ),
        rx_cqe_frames: extra.rx_cqe_frames,
        rx_cqe_nsecs: extra.rx_cqe_nsecs,
    };
    from_result(|| driver.set_coalesce(&wanted, &extack).map(|()| 0))
}
