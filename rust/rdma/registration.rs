// SPDX-License-Identifier: GPL-2.0

//! Registering a device with the RDMA core.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! The core may call the driver from the start of [`Registration::new`] until the registration's
//! drop returns. Both may sleep and may take the RTNL lock.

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

/// The protocol of a device's ports.
#[doc(alias("get_link_layer", "core_cap_flags"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// A vendor's own protocol, with neither MADs nor the CM.
    #[doc(alias = "RDMA_NODE_UNSPECIFIED")]
    Vendor,
    /// RoCE v2. Each port needs a netdev, whose IP addresses become its GIDs.
    #[doc(alias = "RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP")]
    RoceV2,
    /// Ethernet frames that user space builds and parses. The ports have no GIDs.
    #[doc(alias = "RDMA_CORE_PORT_RAW_PACKET")]
    RawPacket,
}

/// The fields of `struct ib_device` that a driver sets before registration.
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
    /// The number of completion vectors, at least 1.
    pub num_comp_vectors: u16,
    /// A handle that will raise events on the device while it is registered.
    pub events: Option<&'a DeviceEvents>,
    /// The netdev of each port, in order, for [`Transport::RoceV2`].
    #[doc(alias = "ib_device_set_netdev")]
    pub netdevs: &'a [&'a dyn RawNetDevice],
    /// Whether a port whose netdev has a master, such as a bond, uses the master and its IP
    /// addresses instead.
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

/// A registered RDMA device. Dropping it unregisters the device, and then drops the driver's data.
///
/// If it is leaked, devres unregisters the device when the parent is unbound.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel::device::{Bound, Device};
/// use rdma::{Config, Driver, Registration, Transport};
///
/// fn register<D: Driver>(parent: &Device<Bound>, data: D) -> Result<Registration<D>> {
///     let mut config = Config::new("example", Transport::Vendor);
///     config.num_comp_vectors = 4;
///     Registration::new(parent, &config, data)
/// }
/// ```
#[doc(alias(
    "ib_device",
    "ib_alloc_device",
    "ib_register_device",
    "ib_unregister_device"
))]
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

    /// Registers a device for an auxiliary driver. It is unregistered at the latest when `adev` is
    /// unbound, and does its DMA through the parent of `adev`.
    ///
    /// `dma` must be the [`DmaDevice`] that the parent's own driver created. A
    /// [`Umem`](crate::umem::Umem) keeps a clone of it and can outlive the auxiliary driver's
    /// module, so it must not depend on that module's code.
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

/// Owns a device from `ib_alloc_device()`.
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
    /// Declared before `device`, to which it points.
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
            // SAFETY: `phys_port_cnt` is set, and the notifier is dropped before `device` on every
            // path.
            unsafe { NetdevNotifier::new(ibdev, config.netdevs) }
        });
        let notifier = notifier.transpose()?;
        // SAFETY: The device is filled in, and the name has one `%d` and no other conversion. What
        // the device points to outlives the callbacks: a failure leaves none running, and `drop`
        // unregisters first.
        to_result(unsafe { bindings::ib_register_device(ibdev, name.as_char_ptr(), parent) })?;

        if let Some(notifier) = &notifier {
            // SAFETY: The device is registered, and `drop` drops the notifier before it unregisters
            // the device.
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
            // SAFETY: The device is registered, and `drop` drops the guard before it unregisters
            // the device.
            this.events = Some(unsafe { events.subscribe(ibdev) }?);
        }
        Ok(this)
    }
}

impl<D: Driver> Drop for Registered<D> {
    fn drop(&mut self) {
        // Stop events first: they are delivered by a workqueue that unregistration flushes.
        self.events = None;
        // Unregistration releases the netdevs, so the notifier must not set another afterwards.
        self.notifier = None;
        // SAFETY: The device is registered, by the type invariant.
        unsafe { bindings::ib_unregister_device(self.device.ib_device()) }
    }
}

/// Sets the device's ops. Not inlined, as `struct ib_device_ops` takes much of a stack frame.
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
