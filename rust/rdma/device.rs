// SPDX-License-Identifier: GPL-2.0

//! The driver's view of a device, and the callbacks that query it.
//!
//! Every callback in this crate is an `unsafe fn` with the same contract: only the RDMA core calls
//! it, through the operations of a device that was registered for the same `D`, and with valid
//! arguments. Objects among those belong to that device and stay alive during the call.

use crate::{
    ah::Ah,
    attr::{
        DeviceAttr,
        Gid,
        PortAttr, //
    },
    bindings,
    context::Context,
    cq::Cq,
    method::Method,
    mr::Mr,
    pd::Pd,
    qp::Qp,
    stats::Stat,
    Transport,
    Udata, //
};
use core::marker::PhantomData;
use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*, //
};
use kernel_ext::dma::DmaDevice;

/// An RDMA driver. A value is the data of one device.
///
/// All methods may sleep and may run concurrently. The queries are first called during
/// registration. Ports are numbered from 1.
#[vtable]
pub trait Driver: Send + Sync + Sized + 'static {
    /// The `enum rdma_driver_id` by which user space picks its provider.
    const DRIVER_ID: u32;
    /// The version of the driver's user-space ABI.
    const UVERBS_ABI_VER: u32;
    /// Whether every verb refuses driver data that it does not know, and writes all of the response
    /// buffer. User space is told so. This crate then does it for the verbs that destroy.
    const ROBUST_UDATA: bool = false;
    /// Whether an open user context keeps the driver's module loaded, so that `rmmod` is refused.
    /// The device can be unbound all the same.
    const PINS_MODULE: bool = false;
    /// The groups of optional ops that the driver supports.
    const OPTIONAL_OPS: &'static [OptionalOps<Self>] = &[];
    /// The driver's own ioctl methods.
    const METHODS: &'static [Method<Self>] = &[];
    /// The statistics of the whole device.
    const DEVICE_STATS: &'static [Stat] = &[];
    /// The statistics of each port.
    const PORT_STATS: &'static [Stat] = &[];

    /// The data of a user context.
    type Context: Context<Self>;
    /// The data of a protection domain.
    type Pd: Pd<Self>;
    /// The data of a completion queue.
    type Cq: Cq<Self>;
    /// The data of a queue pair.
    type Qp: Qp<Self>;
    /// The data of an address handle.
    type Ah: Ah<Self>;
    /// The data of a memory region.
    type Mr: Mr<Self>;

    /// Describes the device. `udata` is present when a process asks.
    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata>) -> Result;

    /// Describes a port.
    fn query_port(&self, port: u32, attr: &mut PortAttr) -> Result;

    /// Returns a port's exact speed, in units of 100 Mb/s.
    fn query_port_speed(&self, _port: u32) -> Result<u64> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns an entry of a port's GID table, unless the core makes that from IP addresses.
    fn query_gid(&self, _port: u32, _index: u16) -> Result<Gid> {
        Err(EOPNOTSUPP)
    }

    /// Gives a RoCE port an address that its net device has gained.
    fn add_gid(&self, _port: u32, _gid: &Gid) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Takes away an address that [`Self::add_gid`] gave.
    fn del_gid(&self, _port: u32, _gid: &Gid) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns an entry of a port's partition key table. By default that has only the default key.
    fn query_pkey(&self, _port: u32, index: u16) -> Result<u16> {
        const DEFAULT_PARTITION: u16 = 0xffff;
        (index == 0).then_some(DEFAULT_PARTITION).ok_or(EINVAL)
    }

    /// Fills in one value for each of [`Self::DEVICE_STATS`].
    fn device_stats(&self, _values: &mut [u64]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Fills in one value for each of [`Self::PORT_STATS`], over all of the port's QPs.
    fn port_stats(&self, _port: u32, _values: &mut [u64]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Fills in a QP's share of [`Self::PORT_STATS`], from its creation on. Those that are not known
    /// for one QP are left at zero.
    ///
    /// With this method QPs can be bound to counters, as by `rdma statistic qp`. Ports and counters
    /// then also show binds, state changes, failed commands and fatal events, which this crate
    /// counts. It is called at a bind, which an error fails, at an unbind, and to show a counter.
    fn qp_stats(&self, _qp: &Self::Qp, _values: &mut [u64]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Notes that a verb has failed, in the driver or in this crate, so that it can be counted.
    fn verb_failed(&self, _verb: Verb) {}
}

type SetOps = fn(&mut bindings::ib_device_ops, &mut bindings::rdma_rs_ops);

/// A group of ops that not every driver has, for [`Driver::OPTIONAL_OPS`].
///
/// A C driver passes each such group to `ib_set_device_ops()`. If a group is listed twice, the last
/// entry counts.
///
/// # Invariants
///
/// `set_ops` installs every callback of its group, for a `D` device. The callbacks expect
/// `comp_cntr_buffers` to be declared as attributes of `UVERBS_METHOD_COMP_CNTR_CREATE`.
#[doc(alias = "ib_set_device_ops")]
pub struct OptionalOps<D> {
    pub(crate) set_ops: SetOps,
    pub(crate) comp_cntr_buffers: &'static [u16],
    _driver: PhantomData<fn(D) -> D>,
}

impl<D> OptionalOps<D> {
    pub(crate) const fn new(set_ops: SetOps, comp_cntr_buffers: &'static [u16]) -> Self {
        Self {
            set_ops,
            comp_cntr_buffers,
            _driver: PhantomData,
        }
    }
}

/// A verb that makes something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// Opening a user context.
    AllocUcontext,
    /// Allocating a protection domain.
    AllocPd,
    /// Creating a completion queue.
    CreateCq,
    /// Creating a queue pair.
    CreateQp,
    /// Creating an address handle.
    CreateAh,
    /// Registering a memory region.
    RegMr,
    /// Mapping a queue or a doorbell.
    Mmap,
    /// Allocating a memory window.
    AllocMw,
    /// Creating a completion counter.
    CreateCompCounter,
    /// Allocating device memory.
    AllocDm,
    /// Creating a work queue.
    CreateWq,
}

/// Returns the driver's data.
///
/// # Safety
///
/// `ibdev` must be a `D` device on which a callback runs for all of `'a`.
pub(crate) unsafe fn driver<'a, D: Driver>(ibdev: *mut bindings::ib_device) -> &'a D {
    // SAFETY: The registration stores a `D` here before the first callback, and drops it after the
    // last.
    unsafe { &*(*ibdev.cast::<bindings::rdma_rs_device>()).driver.cast() }
}

/// Returns the device that does the DMA.
///
/// # Safety
///
/// `ibdev` must be a device of this crate on which a callback runs for all of `'a`.
pub(crate) unsafe fn dma<'a>(ibdev: *mut bindings::ib_device) -> &'a DmaDevice {
    // SAFETY: The registration keeps a `DmaDevice` here for as long as the driver's data.
    unsafe { &*(*ibdev.cast::<bindings::rdma_rs_device>()).dma.cast() }
}

/// Runs `body` as `verb`, and tells the driver if it fails.
///
/// # Safety
///
/// `ibdev` must be a `D` device on which a callback is running.
pub(crate) unsafe fn run_verb<D: Driver, T>(
    ibdev: *mut bindings::ib_device,
    verb: Verb,
    body: impl FnOnce(&D) -> Result<T>,
) -> Result<T> {
    // SAFETY: The caller meets the same requirements.
    let driver = unsafe { driver::<D>(ibdev) };
    body(driver).inspect_err(|_| driver.verb_failed(verb))
}

/// Converts a result into a callback's return value.
pub(crate) fn errno(result: Result) -> c_int {
    from_result(|| result.map(|()| 0))
}

/// Stores what `query` returns in `out`.
///
/// # Safety
///
/// `ibdev` must be a `D` device on which a callback is running, and `out` valid for writes.
unsafe fn answer<D: Driver, T>(
    ibdev: *mut bindings::ib_device,
    out: *mut T,
    query: impl FnOnce(&D) -> Result<T>,
) -> c_int {
    // SAFETY: The caller vouches for both pointers.
    errno(query(unsafe { driver(ibdev) }).map(|value| unsafe { out.write(value) }))
}

/// # Safety
///
/// `ibdev` must be a device of this crate.
unsafe fn transport(ibdev: *mut bindings::ib_device) -> Transport {
    let raw = ibdev.cast::<bindings::rdma_rs_device>();
    // SAFETY: The device is the first field of ours, in which these two never change.
    match unsafe { ((*raw).link_layer, (*raw).raw_packet) } {
        (bindings::IB_LINK_LAYER_ETHERNET, true) => Transport::RawPacket,
        (bindings::IB_LINK_LAYER_ETHERNET, false) => Transport::RoceV2,
        _ => Transport::Vendor,
    }
}

fn port_attr<D: Driver>(driver: &D, port: u32) -> Result<PortAttr> {
    let mut attr = PortAttr::default();
    driver.query_port(port, &mut attr)?;
    Ok(attr)
}

/// # Safety
///
/// See the [callback contract](self).
unsafe extern "C" fn query_device<D: Driver>(
    ibdev: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The udata is this callback's.
    let udata = unsafe { Udata::from_raw(udata) };
    let query = |driver: &D| {
        let mut attr = DeviceAttr::default();
        driver.query_device(&mut attr, udata)?;
        Ok(attr.to_raw())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { answer(ibdev, out, query) }
}

/// # Safety
///
/// See the [callback contract](self).
unsafe extern "C" fn query_port<D: Driver>(
    ibdev: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    let query = |driver: &D| {
        let attr = port_attr(driver, port)?;
        let mut raw = attr.to_raw();
        // The core has sized its tables by the first answer, and indexes them by this one.
        // SAFETY: The core queries only ports that exist, once it has their immutable data.
        let fixed = unsafe { &*bindings::ib_port_immutable_read(ibdev, port) };
        raw.gid_tbl_len = fixed.gid_tbl_len;
        raw.pkey_tbl_len = fixed.pkey_tbl_len.try_into()?;
        // SAFETY: The device is this callback's.
        let transport = unsafe { transport(ibdev) };
        if transport == Transport::RoceV2 {
            raw.set_ip_gids(1);
            raw.port_cap_flags = if attr.has_gsi {
                bindings::IB_PORT_CM_SUP
            } else {
                0
            };
        }
        if transport != Transport::Vendor {
            // Without a net device, or with one that is going away, the driver's speed stays.
            // SAFETY: The device is this callback's, and the core checks the port.
            unsafe {
                bindings::ib_get_eth_speed(
                    ibdev,
                    port,
                    &mut raw.active_speed,
                    &mut raw.active_width,
                )
            };
        }
        Ok(raw)
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { answer(ibdev, out, query) }
}

/// # Safety
///
/// See the [callback contract](self).
unsafe extern "C" fn get_port_immutable<D: Driver>(
    ibdev: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    let query = |driver: &D| {
        let attr = port_attr(driver, port)?;
        // SAFETY: The device is this callback's.
        let (core_cap_flags, max_mad_size) = match (unsafe { transport(ibdev) }, attr.has_gsi) {
            (Transport::Vendor, _) => (0, 0),
            (Transport::RawPacket, _) => (bindings::RDMA_CORE_PORT_RAW_PACKET, 0),
            (Transport::RoceV2, false) => (
                bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP | bindings::RDMA_CORE_CAP_ETH_AH,
                0,
            ),
            (Transport::RoceV2, true) => (
                bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
                bindings::IB_MGMT_MAD_SIZE,
            ),
        };
        Ok(bindings::ib_port_immutable {
            gid_tbl_len: attr.gid_tbl_len.into(),
            pkey_tbl_len: attr.pkey_tbl_len.into(),
            core_cap_flags,
            max_mad_size,
        })
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { answer(ibdev, out, query) }
}

/// # Safety
///
/// See the [callback contract](self).
unsafe extern "C" fn query_port_speed<D: Driver>(
    ibdev: *mut bindings::ib_device,
    port: u32,
    out: *mut u64,
) -> c_int {
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { answer(ibdev, out, |driver: &D| driver.query_port_speed(port)) }
}

/// # Safety
///
/// See the [callback contract](self).
unsafe extern "C" fn query_gid<D: Driver>(
    ibdev: *mut bindings::ib_device,
    port: u32,
    index: c_int,
    out: *mut bindings::ib_gid,
) -> c_int {
    let query = |driver: &D| {
        let raw = driver.query_gid(port, index.try_into()?)?;
        Ok(bindings::ib_gid { raw })
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { answer(ibdev, out, query) }
}

/// # Safety
///
/// See the [callback contract](self).
unsafe extern "C" fn query_pkey<D: Driver>(
    ibdev: *mut bindings::ib_device,
    port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { answer(ibdev, out, |driver: &D| driver.query_pkey(port, index)) }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.owner = kernel::module::this_module::<D::OwnerModule>()
        .as_ptr()
        .cast();
    ops.driver_id = D::DRIVER_ID;
    ops.uverbs_abi_ver = D::UVERBS_ABI_VER;
    ops.set_uverbs_robust_udata(D::ROBUST_UDATA.into());
    ops.query_device = Some(query_device::<D>);
    ops.query_port = Some(query_port::<D>);
    ops.get_port_immutable = Some(get_port_immutable::<D>);
    ops.get_link_layer = Some(bindings::get_link_layer);
    ops.query_gid = Some(query_gid::<D>);
    ops.query_pkey = Some(query_pkey::<D>);
    if D::HAS_QUERY_PORT_SPEED {
        ops.query_port_speed = Some(query_port_speed::<D>);
    }
}
