// SPDX-License-Identifier: GPL-2.0

//! Keeps each RoCE port's netdev set to the master, such as a bond, of the driver's own netdev.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! The master has the IP addresses, and the core tracks only the addresses of a port's current
//! netdev and its upper devices. So when the master changes, the notifier calls
//! `ib_device_set_netdev()` and removes the stale GIDs, under the RTNL lock. A work item then has
//! the core add the new GIDs.

use crate::{
    bindings,
    gid, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{
        Atomic,
        Full,
        Relaxed, //
    },
    types::Opaque, //
};
use kernel_ext::net::RawNetDevice;

/// Makes our notifier run before the core's, whose work item updates the GIDs from the netdev that
/// we set.
const PRIORITY: c_int = 1;

/// The addresses of a port's netdevs. They are only compared, never dereferenced.
struct Port {
    /// The driver's own netdev.
    own: usize,
    /// The netdev that the RDMA core has: `own`, or its master.
    primary: Atomic<usize>,
}

/// The device is being registered, and may have no GID tables yet.
const REGISTERING: u32 = 0;
/// The device is being registered, and a port has changed its netdev meanwhile.
const OUTDATED: u32 = 1;
/// The device is registered.
const REGISTERED: u32 = 2;

#[repr(C)]
struct Inner {
    block: Opaque<bindings::notifier_block>,
    /// Runs `rdma_roce_rescan_device()`. That takes the RTNL lock, so the notifier cannot call it.
    rescan: Opaque<bindings::work_struct>,
    ibdev: *mut bindings::ib_device,
    stage: Atomic<u32>,
    ports: KVec<Port>,
}

impl Inner {
    /// Removes the stale GIDs of `ports`, and schedules a rescan to add the new ones.
    ///
    /// # Safety
    ///
    /// `self` must belong to a [`NetdevNotifier`], be in the stage `REGISTERED`, and have these
    /// ports.
    unsafe fn update_gids(&self, ports: impl Iterator<Item = u32>) {
        for port in ports {
            // SAFETY: By the safety requirements, the device is registered and has this port.
            unsafe { gid::remove_foreign(self.ibdev, port) };
        }
        // SAFETY: The work is initialised, and `NetdevNotifier::drop` cancels it before it is
        // freed.
        unsafe { bindings::work_queue_long(self.rescan.get()) };
    }
}

/// # Safety
///
/// Only the workqueue may call this, for [`Inner::rescan`].
unsafe extern "C" fn rescan(work: *mut bindings::work_struct) {
    // SAFETY: The `Inner` outlives its work, which is queued only while the device is registered.
    unsafe {
        let inner = kernel::container_of!(Opaque::cast_from(work), Inner, rescan);
        bindings::rdma_roce_rescan_device((*inner).ibdev);
    }
}

/// Returns the master of `device`, or `device` itself if it has none.
///
/// # Safety
///
/// `device` must be valid, and the RTNL lock held.
unsafe fn primary_of(device: *mut bindings::net_device) -> *mut bindings::net_device {
    // SAFETY: By the safety requirements, `device` is valid and the RTNL lock is held.
    let master = unsafe { bindings::netdev_l2_master(device) };
    if master.is_null() {
        device
    } else {
        master
    }
}

/// A registered netdev notifier. Dropping it unregisters it, and may sleep.
///
/// # Invariants
///
/// `block` is registered, `rescan` is initialised, and `ibdev` is valid. In the stage `REGISTERED`,
/// `ibdev` is also registered.
#[doc(alias = "notifier_block")]
pub(crate) struct NetdevNotifier(Pin<KBox<Inner>>);

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for NetdevNotifier {}

impl NetdevNotifier {
    /// Registers the notifier. Each port whose entry in `ports` has a master is switched to that
    /// master, now and on later changes.
    ///
    /// # Safety
    ///
    /// `ibdev` must have its number of ports set, and stay allocated until the result is dropped.
    pub(crate) unsafe fn new(
        ibdev: *mut bindings::ib_device,
        ports: &[&dyn RawNetDevice],
    ) -> Result<Self> {
        let mut addresses = KVec::with_capacity(ports.len(), GFP_KERNEL)?;
        for port in ports {
            let own = port.as_raw().addr();
            addresses.push(
                Port {
                    own,
                    primary: Atomic::new(own),
                },
                GFP_KERNEL,
            )?;
        }
        let inner = Inner {
            block: Opaque::new(bindings::notifier_block {
                notifier_call: Some(notify),
                priority: PRIORITY,
                ..Default::default()
            }),
            rescan: Opaque::uninit(),
            ibdev,
            stage: Atomic::new(REGISTERING),
            ports: addresses,
        };
        let inner = KBox::pin(inner, GFP_KERNEL)?;
        // SAFETY: The work is pinned, and not yet shared.
        unsafe { bindings::work_init(inner.rescan.get(), Some(rescan)) };
        // CAST: `block` is the first field. The pointer is to the whole, which `notify` needs.
        let block = core::ptr::from_ref::<Inner>(&inner).cast_mut().cast();
        // SAFETY: The block is pinned, and is unregistered before it is freed.
        to_result(unsafe { bindings::register_netdevice_notifier(block) })?;
        // The replayed events may have set `OUTDATED`, but `ib_register_device()` will scan the
        // current masters anyway.
        inner.stage.store(REGISTERING, Relaxed);
        // INVARIANT: The block was just registered, and `ibdev` is valid by the safety
        // requirements.
        Ok(Self(inner))
    }

    /// Enables GID updates, and catches up on any change during registration.
    ///
    /// # Safety
    ///
    /// The device must be registered, and stay so until `self` is dropped.
    pub(crate) unsafe fn registered(&self) {
        // INVARIANT: By the safety requirements.
        if self.0.stage.xchg(REGISTERED, Full) == OUTDATED {
            // SAFETY: The stage was just set, and these are the notifier's ports.
            unsafe { self.0.update_gids((1..).take(self.0.ports.len())) };
        }
    }
}

impl Drop for NetdevNotifier {
    fn drop(&mut self) {
        // SAFETY: The block is registered, by the type invariant. This waits for running calls.
        unsafe { bindings::unregister_netdevice_notifier(self.0.block.get()) };
        // SAFETY: The work is initialised, by the type invariant, and nothing queues it any more.
        unsafe { bindings::cancel_work_sync(self.0.rescan.get()) };
    }
}

/// # Safety
///
/// Only the network stack may call this, for [`Inner::block`].
unsafe extern "C" fn notify(
    block: *mut bindings::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    // SAFETY: `block` is the first field of an `Inner`, which lives while the block is registered.
    // Every event's data starts with a `struct netdev_notifier_info`.
    let (inner, device) = unsafe {
        (
            &*block.cast::<Inner>(),
            bindings::netdev_notifier_info_to_dev(info),
        )
    };
    for (port, number) in inner.ports.iter().zip(1..) {
        let primary = match u32::try_from(event) {
            // `NETDEV_REGISTER` is replayed to a new notifier, which covers existing masters.
            Ok(bindings::NETDEV_REGISTER | bindings::NETDEV_CHANGEUPPER)
                if device.addr() == port.own =>
            {
                // SAFETY: These events come under the RTNL lock, for a device that is alive.
                unsafe { primary_of(device) }
            }
            // If a later notifier vetoes an enslavement, no event undoes it, and the port keeps the
            // master. Release it here, or its unregistration would wait for the port's reference.
            Ok(bindings::NETDEV_UNREGISTER)
                if device.addr() != port.own && device.addr() == port.primary.load(Relaxed) =>
            {
                core::ptr::null_mut()
            }
            _ => continue,
        };
        if port.primary.xchg(primary.addr(), Relaxed) == primary.addr() {
            continue;
        }
        // SAFETY: The RTNL lock keeps `primary` alive, if it is a device. The RDMA device is valid,
        // and the core checks the port and takes a reference. It cannot fail for a port that has
        // been given a netdev before.
        unsafe { bindings::ib_device_set_netdev(inner.ibdev, primary, number) };
        // The core itself removes the GIDs of a netdev that is unregistered.
        if !primary.is_null() && inner.stage.cmpxchg(REGISTERING, OUTDATED, Full) == Err(REGISTERED)
        {
            // SAFETY: The stage is `REGISTERED`, and the port is one of the notifier's.
            unsafe { inner.update_gids(core::iter::once(number)) };
        }
    }
    bindings::NOTIFY_DONE as c_int
}
