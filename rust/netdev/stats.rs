// SPDX-License-Identifier: GPL-2.0

//! The counters of each queue, and `struct netdev_stat_ops`.
//!
//! A [`Channel`](crate::channel::Channel) counts in the [`Counters`] that it is given. Each counter
//! has one writer, and can be read in any context.
//!
//! C header: [`include/net/netdev_queues.h`](srctree/include/net/netdev_queues.h)

use crate::{
    bindings,
    driver::data,
    Driver, //
};
use kernel::prelude::*;
use kernel_ext::word::SharedU64;

/// What an RX queue counts.
#[doc(alias = "netdev_queue_stats_rx")]
#[derive(Default)]
pub struct RxCounters {
    /// Frames that went to the stack, or that XDP sent on or dropped.
    pub packets: SharedU64,
    /// Bytes in `packets`.
    pub bytes: SharedU64,
    /// Frames that were truncated, or have an invalid length.
    pub errors: SharedU64,
    /// Frames that were dropped for lack of memory.
    pub alloc_fail: SharedU64,
    /// Frames that the program dropped, or whose action failed or was invalid.
    pub xdp_drop: SharedU64,
    /// Frames that the program sent back.
    pub xdp_tx: SharedU64,
    /// Frames that the program redirected.
    pub xdp_redirect: SharedU64,
}

/// What a TX queue counts.
#[doc(alias = "netdev_queue_stats_tx")]
#[derive(Default)]
#[repr(align(64))]
pub struct TxCounters {
    /// Frames that were posted, as they appear on the wire after segmentation.
    pub packets: SharedU64,
    /// Bytes in `packets`.
    pub bytes: SharedU64,
    /// Packets that could not be posted.
    pub dropped: SharedU64,
    /// Those of `dropped` that could not be mapped for DMA.
    pub map_errors: SharedU64,
    /// Packets that had too many fragments, and were copied.
    pub linearized: SharedU64,
    /// Packets whose checksum the hardware computed, apart from TSO packets.
    pub needs_csum: SharedU64,
    /// TSO packets, before segmentation.
    pub hw_gso_packets: SharedU64,
    /// The payload of `hw_gso_packets`.
    pub hw_gso_payload: SharedU64,
    /// Frames that `ndo_xdp_xmit` posted.
    pub xdp_xmit: SharedU64,
    /// How often the queue was stopped because it was full.
    pub stop: SharedU64,
    /// How often it was woken again.
    pub wake: SharedU64,
}

/// The counters of the RX queue and the TX queue with one index.
#[derive(Default)]
pub struct Counters {
    /// The RX queue's.
    pub rx: RxCounters,
    /// The TX queue's, in cache lines of their own.
    pub tx: TxCounters,
}

pub(crate) fn ops<D: Driver>() -> bindings::netdev_stat_ops {
    bindings::netdev_stat_ops {
        get_queue_stats_rx: Some(get_queue_stats_rx::<D>),
        get_queue_stats_tx: Some(get_queue_stats_tx::<D>),
        get_base_stats: Some(get_base_stats::<D>),
    }
}

/// Returns the sum of a counter over `queues`.
fn sum<D: Driver>(
    driver: &D,
    queues: &core::ops::Range<u32>,
    select: fn(&Counters) -> &SharedU64,
) -> u64 {
    let counters = (queues.clone()).filter_map(|index| driver.counters(index.try_into().ok()?));
    counters.fold(0, |sum, counters| sum.wrapping_add(select(counters).get()))
}

fn report_rx<D: Driver>(
    driver: &D,
    queues: core::ops::Range<u32>,
    out: &mut bindings::netdev_queue_stats_rx,
) {
    out.packets = sum(driver, &queues, |all| &all.rx.packets);
    out.bytes = sum(driver, &queues, |all| &all.rx.bytes);
    out.alloc_fail = sum(driver, &queues, |all| &all.rx.alloc_fail);
}

fn report_tx<D: Driver>(
    driver: &D,
    queues: core::ops::Range<u32>,
    out: &mut bindings::netdev_queue_stats_tx,
) {
    out.packets = sum(driver, &queues, |all| &all.tx.packets);
    out.bytes = sum(driver, &queues, |all| &all.tx.bytes);
    out.hw_gso_packets = sum(driver, &queues, |all| &all.tx.hw_gso_packets);
    out.needs_csum = sum(driver, &queues, |all| &all.tx.needs_csum);
    out.stop = sum(driver, &queues, |all| &all.tx.stop);
    out.wake = sum(driver, &queues, |all| &all.tx.wake);
}

/// # Safety
///
/// Must be called by the stack, for a device that was registered for `D`.
unsafe extern "C" fn get_queue_stats_rx<D: Driver>(
    dev: *mut bindings::net_device,
    index: c_int,
    out: *mut bindings::netdev_queue_stats_rx,
) {
    // SAFETY: `dev` was registered for `D`, and the stack has filled `out` with `0xff`.
    let (driver, out) = unsafe { (data::<D>(dev), &mut *out) };
    report_rx(driver, index as u32..(index as u32).saturating_add(1), out);
}

/// # Safety
///
/// As for [`get_queue_stats_rx`].
unsafe extern "C" fn get_queue_stats_tx<D: Driver>(
    dev: *mut bindings::net_device,
    index: c_int,
    out: *mut bindings::netdev_queue_stats_tx,
) {
    // SAFETY: `dev` was registered for `D`, and the stack has filled `out` with `0xff`.
    let (driver, out) = unsafe { (data::<D>(dev), &mut *out) };
    report_tx(driver, index as u32..(index as u32).saturating_add(1), out);
}

/// Reports the queues that are not in use now.
///
/// # Safety
///
/// As for [`get_queue_stats_rx`].
unsafe extern "C" fn get_base_stats<D: Driver>(
    dev: *mut bindings::net_device,
    rx: *mut bindings::netdev_queue_stats_rx,
    tx: *mut bindings::netdev_queue_stats_tx,
) {
    // SAFETY: `dev` was registered for `D`, and the stack has filled both structs with `0xff`.
    unsafe {
        // A `Locked` sets the same number of queues for both directions.
        let unused = bindings::netdev_real_num_rx_queues(dev)..bindings::netdev_num_tx_queues(dev);
        report_rx(data::<D>(dev), unused.clone(), &mut *rx);
        report_tx(data::<D>(dev), unused, &mut *tx);
    }
}
