// SPDX-License-Identifier: GPL-2.0

//! Making a device known to the RDMA core.

use crate::{
    ah,
    bindings,
    context,
    counter::{
        self,
        Counters, //
    },
    cq,
    device,
    event::{
        DeviceEvents,
        EventGuard, //
    },
    gid,
    method,
    mmap,
    mr,
    netdev_notifier::NetdevNotifier,
    pd,
    qp,
    stats,
    Driver, //
};
use core::ptr::NonNull;
use kernel::{
    device::{
        Bound,
        Device, //
    },
    devres::Devres,
    error::to_result,
    prelude::*,
    str::CString, //
};
use kernel_ext::{
    dma::DmaDevice,
    net::RawNetDevice,
    raw_device, //
};

/// The protocol that a device's ports speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// The vendor's own, with neither management datagrams nor a connection manager.
    Vendor,
    /// RoCE v2. Each port needs a net device, whose IP addresses become its GIDs.
    RoceV2,
    /// Ethernet frames that processes make and parse themselves. The ports have no GIDs.
    RawPacket,
}

/// What the core must know about a device before it can query it.
#[non_exhaustive]
pub struct Config<'a> {
    /// The stem of the device's name: `abc` gives `abc_0`, `abc_1` and so on.
    pub name: &'a str,
    /// The protocol of every port.
    pub transport: Transport,
    /// The node's GUID, in network byte order.
    pub node_guid: [u8; 8],
    /// The number of ports, from 1 to 255.
    pub phys_port_cnt: u8,
    /// The number of vectors over which CQs can spread their events, at least 1.
    pub num_comp_vectors: u16,
    /// A handle that is to raise events on the device while it is registered.
    pub events: Option<&'a DeviceEvents>,
    /// The net device of each port in turn, for [`Transport::RoceV2`].
    pub netdevs: &'a [&'a dyn RawNetDevice],
    /// Whether a port takes its GIDs from the master of its net device, such as a bond, while
    /// that has one.
    pub use_master_netdev: bool,
    /// Whether this device has the driver's [`DEVICE_STATS`](Driver::DEVICE_STATS).
    pub device_stats: bool,
}

impl<'a> Config<'a> {
    /// Describes a device with one port, one completion vector and no GUID.
    pub fn new(name: &'a str, transport: Transport) -> Self {
        Self {
            name,
            transport,
            node_guid: [0; 8],
            phys_port_cnt: 1,
            num_comp_vectors: 1,
            events: None,
            netdevs: &[],
            use_master_netdev: false,
            device_stats: true,
        }
    }
}

/// A registered device. Dropping it removes the device, and then drops the driver's data.
///
/// A registration that is leaked ends when its parent is unbound.
pub struct Registration<D: Driver> {
    _registered: Devres<Registered<D>>,
}

impl<D: Driver> Registration<D> {
    /// Registers a device that does its DMA through `parent`.
    pub fn new(parent: &Device<Bound>, config: &Config<'_>, driver: D) -> Result<Self> {
        let registered = Registered::new(parent, DmaDevice::new(parent)?, config, driver)?;
        Ok(Self {
            _registered: Devres::new(parent, registered)?,
        })
    }

    /// Registers a device that lasts no longer than `adev` is bound, and does its DMA through
    /// `adev`'s parent.
    ///
    /// `dma` must be a handle on that parent, from the parent's own driver. Pinned memory keeps the
    /// handle, and can outlive this module, whose code must by then have no part in the parent.
    #[cfg(CONFIG_AUXILIARY_BUS)]
    pub fn for_auxiliary(
        adev: &kernel::auxiliary::Device<Bound>,
        dma: DmaDevice,
        config: &Config<'_>,
        driver: D,
    ) -> Result<Self> {
        if raw_device(dma.device()) != raw_device(adev.parent()) {
            return Err(EINVAL);
        }
        let registered = Registered::new(adev.parent(), dma, config, driver)?;
        Ok(Self {
            _registered: Devres::new(adev.as_ref(), registered)?,
        })
    }
}

/// An `ib_device` from `ib_alloc_device`, which this value owns.
struct Allocation(NonNull<bindings::rdma_rs_device>);

// SAFETY: Any thread may unregister and free a device.
unsafe impl Send for Allocation {}

impl Allocation {
    fn ib_device(&self) -> *mut bindings::ib_device {
        // CAST: `ibdev` is the first field.
        self.0.as_ptr().cast()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: We own the device, and `Registered` has unregistered it if need be.
        unsafe { bindings::ib_dealloc_device(self.ib_device()) }
    }
}

/// # Invariants
///
/// `device` is registered, and points to `_driver`, `_dma`, `_counters` and `_methods`.
struct Registered<D: Driver> {
    events: Option<EventGuard<bindings::ib_device>>,
    /// Before `device`, which it points to.
    notifier: Option<NetdevNotifier>,
    device: Allocation,
    _methods: method::Tables,
    _driver: Pin<KBox<D>>,
    _dma: Pin<KBox<DmaDevice>>,
    _counters: Pin<KBox<Counters>>,
}

impl<D: Driver> Registered<D> {
    fn new(parent: &Device<Bound>, dma: DmaDevice, config: &Config<'_>, driver: D) -> Result<Self> {
        // The core uses the name as a format string.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        if !config.name.bytes().all(plain)
            || config.phys_port_cnt == 0
            || config.num_comp_vectors == 0
        {
            return Err(EINVAL);
        }
        let name = CString::try_from_fmt(fmt!("{}_%d", config.name))?;
        let (node_type, link_layer) = match config.transport {
            Transport::Vendor => (
                bindings::RDMA_NODE_UNSPECIFIED,
                bindings::IB_LINK_LAYER_UNSPECIFIED,
            ),
            Transport::RoceV2 | Transport::RawPacket => {
                (bindings::RDMA_NODE_IB_CA, bindings::IB_LINK_LAYER_ETHERNET)
            }
        };

        let dma = KBox::pin(dma, GFP_KERNEL)?;
        let driver = KBox::pin(driver, GFP_KERNEL)?;
        let mut buffers = D::OPTIONAL_OPS.iter().map(|group| group.comp_cntr_buffers);
        let counter_buffers = buffers.rfind(|ids| !ids.is_empty()).unwrap_or_default();
        let methods = method::Tables::new(D::METHODS, counter_buffers)?;
        let counters = Counters::new(D::PORT_STATS, D::HAS_QP_STATS, config.phys_port_cnt)?;
        // SAFETY: The function has no requirements.
        let device =
            Allocation(NonNull::new(unsafe { bindings::ib_alloc_device() }).ok_or(ENOMEM)?);
        let (raw, ibdev) = (device.0.as_ptr(), device.ib_device());
        let parent = raw_device(parent).cast();

        // SAFETY: The device is allocated and not yet shared.
        unsafe {
            (*raw).driver = core::ptr::from_ref::<D>(&driver).cast();
            (*raw).dma = core::ptr::from_ref::<DmaDevice>(&dma).cast();
            (*raw).counters = core::ptr::from_ref::<Counters>(&counters).cast();
            (*raw).link_layer = link_layer;
            (*raw).raw_packet = config.transport == Transport::RawPacket;
            (*ibdev).node_type = node_type as u8;
            (*ibdev).node_guid = u64::from_ne_bytes(config.node_guid);
            (*ibdev).phys_port_cnt = config.phys_port_cnt.into();
            (*ibdev).num_comp_vectors = config.num_comp_vectors.into();
            (*ibdev).driver_def = methods.as_raw();
            (*bindings::ib_device_dev(ibdev)).parent = parent;
            set_ops::<D>(raw, config);
        }
        for (net_device, port) in config.netdevs.iter().zip(1..) {
            // SAFETY: Both devices are valid. The core checks the port, and takes a reference.
            to_result(unsafe {
                bindings::ib_device_set_netdev(ibdev, net_device.as_raw().cast(), port)
            })?;
        }
        let notifier = config.use_master_netdev.then(|| {
            // SAFETY: The ports are set, and the follower is dropped before `device` on every path.
            unsafe { NetdevNotifier::new(ibdev, config.netdevs) }
        });
        let notifier = notifier.transpose()?;
        // SAFETY: The device is filled in, and the name has one `%d` and no other conversion. What
        // the device points to outlives the callbacks: a failure leaves none running, and `drop`
        // unregisters first.
        to_result(unsafe { bindings::ib_register_device(ibdev, name.as_char_ptr(), parent) })?;

        if let Some(notifier) = &notifier {
            // SAFETY: The device is registered, and `drop` ends the follower before it is not.
            unsafe { notifier.registered() };
        }

        // INVARIANT: The device was just registered, with these pointers.
        let mut this = Self {
            events: None,
            notifier,
            device,
            _methods: methods,
            _driver: driver,
            _dma: dma,
            _counters: counters,
        };
        if let Some(events) = config.events {
            // SAFETY: The device is registered, and `drop` ends the event_guard before it is not.
            this.events = Some(unsafe { events.subscribe(ibdev) }?);
        }
        Ok(this)
    }
}

impl<D: Driver> Drop for Registered<D> {
    fn drop(&mut self) {
        // Events are delivered by a work queue that unregistering flushes, so they stop first.
        self.events = None;
        // Unregistering lets go of the net devices, so no other may be set from then on.
        self.notifier = None;
        // SAFETY: The device is registered, by the type invariant.
        unsafe { bindings::ib_unregister_device(self.device.ib_device()) }
    }
}

/// Not inlined, as the table is a large part of a stack frame.
///
/// # Safety
///
/// `raw` must be a device that is about to be registered for `D`.
#[inline(never)]
unsafe fn set_ops<D: Driver>(raw: *mut bindings::rdma_rs_device, config: &Config<'_>) {
    let mut ops = bindings::ib_device_ops::default();
    device::set_ops::<D>(&mut ops);
    context::set_ops::<D>(&mut ops);
    mmap::set_ops::<D>(&mut ops);
    pd::set_ops::<D>(&mut ops);
    cq::set_ops::<D>(&mut ops);
    qp::set_ops::<D>(&mut ops);
    ah::set_ops::<D, core::convert::Infallible>(&mut ops);
    mr::set_ops::<D>(&mut ops);
    gid::set_ops::<D>(&mut ops);
    stats::set_ops::<D>(&mut ops, config.device_stats);
    counter::set_ops::<D>(&mut ops);
    // Last, as the kernel verbs replace the AH ops.
    for group in D::OPTIONAL_OPS {
        // SAFETY: The device is not yet shared.
        (group.set_ops)(&mut ops, unsafe { &mut (*raw).ops });
    }
    // SAFETY: The device is valid, and the core copies the table.
    unsafe { bindings::ib_set_device_ops(raw.cast(), &ops) }
}
