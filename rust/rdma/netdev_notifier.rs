// SPDX-License-Identifier: GPL-2.0

//! Keeping each port with the master of its net device, such as a bond, which has the IP addresses.
//!
//! The core follows only the addresses of a port's present net device and of those above it. So at
//! each change the other GIDs are removed at once, and a work item has the core add the new ones.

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

/// Ahead of the core's own notifier, whose work updates the GIDs by what this one has set.
const PRIORITY: c_int = 1;

/// The addresses of a port's net devices, which are only ever compared.
struct Port {
    own: usize,
    /// The one that the RDMA core has.
    primary: Atomic<usize>,
}

/// The device is being registered, and may have no GID tables yet.
const REGISTERING: u32 = 0;
/// The same, and a port has changed its net device meanwhile.
const OUTDATED: u32 = 1;
const REGISTERED: u32 = 2;

#[repr(C)]
struct Inner {
    block: Opaque<bindings::notifier_block>,
    /// A rescan takes the RTNL lock, under which the notifier runs.
    rescan: Opaque<bindings::work_struct>,
    ibdev: *mut bindings::ib_device,
    stage: Atomic<u32>,
    ports: KVec<Port>,
}

impl Inner {
    /// Brings the GIDs of these ports into line with their net devices.
    ///
    /// # Safety
    ///
    /// The inner must be a [`NetdevNotifier`]'s, in the stage `REGISTERED`, and have these ports.
    unsafe fn update_gids(&self, ports: impl Iterator<Item = u32>) {
        for port in ports {
            // SAFETY: The device is registered in this stage, and the caller vouches for the port.
            unsafe { gid::remove_foreign(self.ibdev, port) };
        }
        // SAFETY: The work is initialised, and the follower cancels it before it is freed.
        unsafe { bindings::work_queue_long(self.rescan.get()) };
    }
}

/// # Safety
///
/// Only the work queue may call this, for the work of a [`Inner`].
unsafe extern "C" fn rescan(work: *mut bindings::work_struct) {
    // SAFETY: The inner outlives its work, which is queued only while the device is registered.
    unsafe {
        let inner = kernel::container_of!(Opaque::cast_from(work), Inner, rescan);
        bindings::rdma_roce_rescan_device((*inner).ibdev);
    }
}

/// Returns the master of `device`, or else `device`.
///
/// # Safety
///
/// `device` must be valid, and the RTNL lock held.
unsafe fn primary_of(device: *mut bindings::net_device) -> *mut bindings::net_device {
    // SAFETY: The caller vouches for both.
    let master = unsafe { bindings::netdev_l2_master(device) };
    if master.is_null() {
        device
    } else {
        master
    }
}

/// Follows the masters until it is dropped.
///
/// # Invariants
///
/// The inner's block is registered, its work is initialised, and its `ibdev` is valid. In the
/// stage `REGISTERED` that device is registered too.
pub(crate) struct NetdevNotifier(Pin<KBox<Inner>>);

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for NetdevNotifier {}

impl NetdevNotifier {
    /// Gives each port the present master of its entry in `ports`, and any later one.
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
        // Registering the device will find the masters that are there by now.
        inner.stage.store(REGISTERING, Relaxed);
        // INVARIANT: The block was just registered, and the caller vouches for the device.
        Ok(Self(inner))
    }

    /// Starts to look after the GIDs.
    ///
    /// # Safety
    ///
    /// The device must be registered, and stay so until `self` is dropped.
    pub(crate) unsafe fn registered(&self) {
        // INVARIANT: By the caller's promise.
        if self.0.stage.xchg(REGISTERED, Full) == OUTDATED {
            // SAFETY: The stage was just set, and the ports are the inner's.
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
/// Only the network stack may call this, for the block of a [`Inner`].
unsafe extern "C" fn notify(
    block: *mut bindings::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    // SAFETY: The block starts a inner that lives while it is registered, and every event's data
    // starts with the common part.
    let (inner, device) = unsafe {
        (
            &*block.cast::<Inner>(),
            bindings::netdev_notifier_info_to_dev(info),
        )
    };
    for (port, number) in inner.ports.iter().zip(1..) {
        let primary = match u32::try_from(event) {
            // A new notifier is told of each device's registration, which covers present masters.
            Ok(bindings::NETDEV_REGISTER | bindings::NETDEV_CHANGEUPPER)
                if device.addr() == port.own =>
            {
                // SAFETY: These events come under the RTNL lock, for a device that is alive.
                unsafe { primary_of(device) }
            }
            // No event says so if a later notifier vetoes an enslavement. The master's removal
            // would then wait for the port's reference.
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
        // been given a net device before.
        unsafe { bindings::ib_device_set_netdev(inner.ibdev, primary, number) };
        // The core itself removes the GIDs of a net device that is unregistered.
        if !primary.is_null() && inner.stage.cmpxchg(REGISTERING, OUTDATED, Full) == Err(REGISTERED)
        {
            // SAFETY: That is the stage, and the port is one of the inner's.
            unsafe { inner.update_gids(core::iter::once(number)) };
        }
    }
    bindings::NOTIFY_DONE as c_int
}
