// SPDX-License-Identifier: GPL-2.0

//! Registration of a netdev.
//!
//! Everything here needs process context, and takes the RTNL lock, except [`Registration::driver`]
//! and [`Registration::device`].
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    bindings,
    driver,
    ethtool::{
        self,
        Ethtool, //
    },
    failover,
    shaper,
    stats,
    xdp,
    Device,
    Driver,
    Features,
    Interface,
    Locked,
    MacAddress, //
};
use core::ptr::NonNull;
use kernel::{
    device::{
        self,
        Bound, //
    },
    devres::Devres,
    error::to_result,
    prelude::*,
    sync::aref::ARef,
    time::{
        msecs_to_jiffies,
        Msecs, //
    }, //
};
use kernel_ext::{
    dma::DmaDevice,
    raw_device, //
};

/// The limits of the hardware's TSO. The stack segments a packet that exceeds them in software.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TsoLimits {
    /// The most scatter-gather entries in a packet. The headers take one of their own.
    pub max_sges: u16,
    /// The greatest length of the Ethernet, IP and TCP headers together.
    pub max_header_len: u16,
}

/// The initial values of the fields of `struct net_device`.
pub struct Config {
    /// The MAC address.
    #[doc(alias = "dev_addr")]
    pub mac: MacAddress,
    /// The index of the port on its parent device, from 0.
    #[doc(alias = "dev_port")]
    pub port: u16,
    /// The number of TX queues to allocate, and of RX queues. At least 1.
    #[doc(alias("num_tx_queues", "num_rx_queues"))]
    pub max_queues: u16,
    /// The highest MTU.
    pub max_mtu: u32,
    /// The offloads that the user can toggle. They start enabled.
    #[doc(alias("hw_features", "vlan_features"))]
    pub features: Features,
    /// The offloads that are always enabled.
    pub fixed_features: Features,
    /// How long a TX queue may stay stopped before [`Driver::tx_timeout`] is called.
    #[doc(alias = "watchdog_timeo")]
    pub watchdog: Msecs,
    /// The limits that apply with [`Features::TSO`].
    pub tso: TsoLimits,
    /// Whether the driver implements [`Driver::set_xdp_prog`] and [`Driver::xsk_changed`].
    #[doc(alias = "xdp_features")]
    pub xdp: bool,
    /// Whether the driver implements [`Driver::set_rate_limit`].
    #[doc(alias = "net_shaper_ops")]
    pub shaper: bool,
}

/// A registered netdev. Its carrier starts off.
///
/// Dropping it closes and unregisters the netdev, waits for every reference to its [`Device`], and
/// then drops the driver's data. If it is leaked, the same happens when the parent is unbound.
///
/// # Examples
///
/// ```
/// use kernel::{device::{Bound, Device}, prelude::*};
/// use netdev::{ethtool::Ethtool, Config, Driver, Features, Registration, TsoLimits};
///
/// fn probe<D: Driver + Ethtool>(parent: &Device<Bound>, port: D) -> Result<Registration<D>> {
///     let config = Config {
///         mac: [0x02, 0, 0, 0, 0, 1],
///         port: 0,
///         max_queues: 4,
///         max_mtu: 1500,
///         features: Features::SG | Features::TXCSUM,
///         fixed_features: Features::default(),
///         watchdog: 5000,
///         tso: TsoLimits::default(),
///         xdp: false,
///         shaper: false,
///     };
///     Registration::new(parent, &config, KBox::pin(port, GFP_KERNEL)?)
/// }
/// ```
#[doc(alias("unregister_netdev", "free_netdev"))]
pub struct Registration<D: Driver> {
    registered: Devres<Registered<D>>,
}

impl<D: Driver + Ethtool> Registration<D> {
    /// Allocates a netdev whose parent is `parent`, and registers it.
    #[doc(alias("alloc_etherdev_mq", "register_netdev"))]
    pub fn new(
        parent: &device::Device<Bound>,
        config: &Config,
        driver: Pin<KBox<D>>,
    ) -> Result<Self> {
        let registered = Registered::new(parent, config, driver)?;
        Ok(Self {
            registered: Devres::new(parent, registered)?,
        })
    }

    /// Returns the driver's data, or `EINVAL` if `parent` is another device.
    #[doc(alias = "netdev_priv")]
    pub fn driver<'a>(&'a self, parent: &'a device::Device<Bound>) -> Result<&'a D> {
        Ok(&self.registered.access(parent)?.driver)
    }

    /// Runs `body` under the RTNL lock and the instance lock.
    #[doc(alias("rtnl_lock", "netdev_lock"))]
    pub fn with_locked<T>(
        &self,
        parent: &device::Device<Bound>,
        body: impl FnOnce(&D, &Locked<'_>) -> T,
    ) -> Result<T> {
        let registered = self.registered.access(parent)?;
        // SAFETY: The device is registered. Both locks are held while the `Locked` lives, and they
        // exclude any other.
        Ok(registered.locked(|raw| body(&registered.driver, &unsafe { Locked::from_raw(raw) })))
    }

    /// Moves traffic off a netdev whose hardware has failed, until [`Self::fail_back`].
    ///
    /// The carrier goes off, and under hv_netvsc the netdev is closed. Call this again to handle a
    /// master that was added later. The netdev is marked present, so the driver gets every
    /// callback, and must fail [`Driver::open`].
    pub fn fail_over(&self, parent: &device::Device<Bound>) -> Result {
        let registered = self.registered.access(parent)?;
        // SAFETY: The device is registered, and the locks exclude any `Locked`.
        registered.locked(|raw| unsafe { failover::begin(raw) });
        Ok(())
    }

    /// If the netdev has failed over, calls `restart`, and ends the failover if that succeeds.
    ///
    /// The netdev is reopened if its hv_netvsc master is up. The driver must restore the carrier.
    pub fn fail_back(
        &self,
        parent: &device::Device<Bound>,
        restart: impl FnOnce(&D, &Locked<'_>) -> Result,
    ) -> Result {
        let registered = self.registered.access(parent)?;
        // SAFETY: The device is registered.
        if !unsafe { bindings::netdev_failed_over(registered.device.0.as_ptr()) } {
            return Ok(());
        }
        registered.locked(|raw| {
            // SAFETY: As in `with_locked`.
            let outcome = restart(&registered.driver, &unsafe { Locked::from_raw(raw) });
            // SAFETY: The device is registered, the locks are held, and the `Locked` is gone.
            unsafe {
                match outcome {
                    Ok(()) => return failover::end(raw),
                    Err(_) => failover::begin(raw),
                }
            }
            outcome
        })
    }

    /// Returns a reference to the device, or `None` once its parent is unbound.
    pub fn device(&self) -> Option<ARef<Device>> {
        self.registered.try_access_with(|registered| {
            // SAFETY: The device is registered, by the invariant of `Registered`.
            let device: &Device = unsafe { Interface::from_raw(registered.device.0.as_ptr()) };
            device.into()
        })
    }
}

/// A device from `alloc_etherdev_mq`, which this value owns.
struct Allocation(NonNull<bindings::net_device>);

// SAFETY: Any thread may unregister and free a device.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: We own the device, and `Registered` has unregistered it if need be.
        unsafe { bindings::free_netdev(self.0.as_ptr()) }
    }
}

struct Ops {
    netdev: bindings::net_device_ops,
    ethtool: bindings::ethtool_ops,
    shaper: bindings::net_shaper_ops,
    stats: bindings::netdev_stat_ops,
}

// SAFETY: The tables hold only integers, function pointers and pointers to each other.
unsafe impl Send for Ops {}

impl Ops {
    /// Not inlined, to keep the tables out of the caller's stack frame.
    #[inline(never)]
    fn new<D: Driver + Ethtool>() -> Result<KBox<Self>> {
        KBox::init(
            init!(Self {
                netdev: driver::ops::<D>(),
                ethtool: ethtool::ops::<D>(),
                shaper: shaper::ops::<D>(),
                stats: stats::ops::<D>(),
            }),
            GFP_KERNEL,
        )
    }
}

/// # Invariants
///
/// `device` is registered, and points to `_ops`, `driver` and `_dma`. That was created for the parent
/// before the `Devres` around this value, so at unbind it is revoked after this is dropped.
struct Registered<D> {
    device: Allocation,
    _ops: KBox<Ops>,
    driver: Pin<KBox<D>>,
    _dma: KBox<DmaDevice>,
}

impl<D: Driver + Ethtool> Registered<D> {
    fn new(parent: &device::Device<Bound>, config: &Config, driver: Pin<KBox<D>>) -> Result<Self> {
        if config.max_queues == 0 {
            return Err(EINVAL);
        }
        let mut ops = Ops::new::<D>()?;
        if config.shaper {
            ops.netdev.net_shaper_ops = &raw const ops.shaper;
        }
        if config.xdp {
            ops.netdev.ndo_bpf = Some(xdp::bpf::<D>);
            ops.netdev.ndo_xdp_xmit = Some(xdp::xmit);
            ops.netdev.ndo_xsk_wakeup = Some(bindings::xsk_wakeup);
        }
        let (rss_key_size, rss_table_size) = ethtool::rss_sizes(&*driver);
        let dma = KBox::new(DmaDevice::new(parent)?, GFP_KERNEL)?;
        let private = bindings::rdma_rs_netdev {
            driver: core::ptr::from_ref::<D>(&driver).cast(),
            dma: core::ptr::from_ref::<DmaDevice>(&dma).cast(),
            controller: core::ptr::null_mut(),
            counters: 0,
            rss_key_size,
            rss_table_size,
            tso_max_sges: config.tso.max_sges,
            tso_max_header_len: config.tso.max_header_len,
            failed_over: false,
            admin_down: false,
            channels: Default::default(),
        };
        let setup = bindings::rdma_rs_netdev_setup {
            parent: raw_device(parent).cast(),
            netdev_ops: &ops.netdev,
            ethtool_ops: &ops.ethtool,
            stat_ops: &ops.stats,
            features: (config.features | config.fixed_features).0,
            hw_features: config.features.0,
            xdp_features: if config.xdp {
                bindings::RDMA_RS_XDP_FEATURES
            } else {
                0
            },
            tso_max_size: bindings::RDMA_RS_GSO_MAX_SIZE,
            max_mtu: config.max_mtu,
            watchdog_timeo: msecs_to_jiffies(config.watchdog).try_into()?,
            dev_port: config.port,
            dev_addr: config.mac,
        };

        // SAFETY: There is at least one queue.
        let raw = unsafe { bindings::alloc_etherdev_mq(config.max_queues.into()) };
        let device = Allocation(NonNull::new(raw).ok_or(ENOMEM)?);
        // SAFETY: The device is allocated, with a private area of this type, and not yet shared.
        unsafe {
            bindings::netdev_priv(raw).write(private);
            bindings::netdev_setup(raw, &setup);
            bindings::netif_carrier_off(raw);
        }
        // SAFETY: The device is filled in. What it points to outlives the callbacks: a failure
        // leaves none running, and `drop` unregisters first.
        to_result(unsafe { bindings::register_netdev(raw) })?;
        // INVARIANT: The device was just registered, with these pointers.
        Ok(Self {
            device,
            _ops: ops,
            driver,
            _dma: dma,
        })
    }
}

impl<D> Registered<D> {
    /// Runs `body` on the device, under the RTNL lock and the instance lock.
    fn locked<T>(&self, body: impl FnOnce(*mut bindings::net_device) -> T) -> T {
        let raw = self.device.0.as_ptr();
        // SAFETY: The device is registered, by the type invariant.
        unsafe {
            bindings::rtnl_lock();
            bindings::netdev_lock(raw);
        }
        let result = body(raw);
        // SAFETY: Both locks were taken above.
        unsafe {
            bindings::netdev_unlock(raw);
            bindings::rtnl_unlock();
        }
        result
    }
}

impl<D> Drop for Registered<D> {
    fn drop(&mut self) {
        // SAFETY: The device is registered, by the type invariant.
        unsafe { bindings::unregister_netdev(self.device.0.as_ptr()) }
    }
}

// SAFETY: A shared reference gives access to nothing but the device, which is `Sync`, and `D`.
unsafe impl<D: Sync> Sync for Registered<D> {}
