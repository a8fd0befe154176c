// SPDX-License-Identifier: GPL-2.0

//! Keeping each port with the master of its net device, such as a bond, which has the IP addresses.

use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{
        Atomic,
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

#[repr(C)]
struct Listener {
    block: Opaque<bindings::notifier_block>,
    ibdev: *mut bindings::ib_device,
    ports: KVec<Port>,
}

/// Returns the master of `device`, or else `device`.
///
/// # Safety
///
/// `device` must be valid, and the RTNL lock held.
unsafe fn primary_of(device: *mut bindings::net_device) -> *mut bindings::net_device {
    // SAFETY: The caller vouches for both.
    let master = unsafe { bindings::netdev_master_upper_dev_get(device) };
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
/// The listener's block is registered, and its `ibdev` is valid.
pub(crate) struct Follower(Pin<KBox<Listener>>);

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Follower {}

impl Follower {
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
        let listener = Listener {
            block: Opaque::new(bindings::notifier_block {
                notifier_call: Some(notify),
                priority: PRIORITY,
                ..Default::default()
            }),
            ibdev,
            ports: addresses,
        };
        let listener = KBox::pin(listener, GFP_KERNEL)?;
        // CAST: `block` is the first field. The pointer is to the whole, which `notify` needs.
        let block = core::ptr::from_ref::<Listener>(&listener).cast_mut().cast();
        // SAFETY: The block is pinned, and is unregistered before it is freed.
        to_result(unsafe { bindings::register_netdevice_notifier(block) })?;
        // INVARIANT: The block was just registered, and the caller vouches for the device.
        Ok(Self(listener))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        // SAFETY: The block is registered, by the type invariant. This waits for running calls.
        unsafe { bindings::unregister_netdevice_notifier(self.0.block.get()) };
    }
}

/// # Safety
///
/// Only the network stack may call this, for the block of a [`Listener`].
unsafe extern "C" fn notify(
    block: *mut bindings::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    // SAFETY: The block starts a listener that lives while it is registered, and every event's data
    // starts with the common part.
    let (listener, device) = unsafe {
        (
            &*block.cast::<Listener>(),
            bindings::netdev_notifier_info_to_dev(info),
        )
    };
    for (port, number) in listener.ports.iter().zip(1..) {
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
        port.primary.store(primary.addr(), Relaxed);
        // SAFETY: The RTNL lock keeps `primary` alive, if it is a device. The RDMA device is valid,
        // and the core checks the port and takes a reference. It cannot fail for a port that has
        // been given a net device before.
        unsafe { bindings::ib_device_set_netdev(listener.ibdev, primary, number) };
    }
    bindings::NOTIFY_DONE as c_int
}
