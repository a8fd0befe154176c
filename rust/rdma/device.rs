// SPDX-License-Identifier: GPL-2.0

//! The [`Driver`] trait, and the ops that query a device and its ports.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! # The callback contract
//!
//! Every callback in this crate is an `unsafe fn` with the same safety requirements. Only the RDMA
//! core calls it, through the `struct ib_device_ops` of a device that was registered for the same
//! `D`. The arguments are valid, and objects among them belong to that device and live until the
//! callback returns. A comment that an argument "is this callback's" refers to this contract.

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
    stats::{
        Stat,
        StatSet, //
    },
    trace::Tracepoints,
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

/// An RDMA driver. A value of the type is the driver's data for one device.
///
/// All methods may sleep and may run concurrently. The queries are first called during
/// registration. Ports are numbered from 1. [The crate's documentation](crate#examples) has an
/// example.
#[doc(alias = "ib_device_ops")]
#[vtable]
pub trait Driver: Send + Sync + Sized + 'static {
    /// The `enum rdma_driver_id` by which user space picks its provider.
    #[doc(alias = "driver_id")]
    const DRIVER_ID: u32;
    /// The version of the driver's user-space ABI.
    #[doc(alias = "uverbs_abi_ver")]
    const UVERBS_ABI_VER: u32;
    /// Tells user space that every op rejects udata that it does not know, and writes the whole
    /// response buffer. This crate then does so for the destroy ops, and the driver for the rest.
    #[doc(alias = "uverbs_robust_udata")]
    const ROBUST_UDATA: bool = false;
    /// Whether an open user context keeps the driver's module loaded, so that `rmmod` is refused.
    /// The device can be unbound all the same.
    const PINS_MODULE: bool = false;
    /// The groups of optional ops that the driver supports.
    const OPTIONAL_OPS: &'static [OptionalOps<Self>] = &[];
    /// The driver's own ioctl methods.
    #[doc(alias = "driver_def")]
    const METHODS: &'static [Method<Self>] = &[];
    /// The statistics of the whole device.
    #[doc(alias = "alloc_hw_device_stats")]
    const DEVICE_STATS: &'static [Stat] = &[];
    /// The statistics of each port.
    #[doc(alias = "alloc_hw_port_stats")]
    const PORT_STATS: &'static [Stat] = &[];

    /// The data of a user context.
    type Context: Context<Self>;
    /// The data of a PD.
    type Pd: Pd<Self>;
    /// The data of a CQ.
    type Cq: Cq<Self>;
    /// The data of a QP.
    type Qp: Qp<Self>;
    /// The data of a user-space AH.
    type Ah: Ah<Self>;
    /// The data of an MR.
    type Mr: Mr<Self>;

    /// Fills in the device's attributes. `udata` is present for a call from user space.
    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata>) -> Result;

    /// Fills in a port's attributes. The immutable ones are taken from a call at registration.
    #[doc(alias = "get_port_immutable")]
    fn query_port(&self, port: u32, attr: &mut PortAttr) -> Result;

    /// Returns a port's exact speed, in units of 100 Mb/s.
    fn query_port_speed(&self, _port: u32) -> Result<u64> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns an entry of a port's GID table. Not used on RoCE ports, where the core fills the
    /// table from IP addresses.
    fn query_gid(&self, _port: u32, _index: u16) -> Result<Gid> {
        Err(EOPNOTSUPP)
    }

    /// Adds a GID to a RoCE port, for an IP address of the port's netdev.
    fn add_gid(&self, _port: u32, _gid: &Gid) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Removes a GID that [`Self::add_gid`] added.
    fn del_gid(&self, _port: u32, _gid: &Gid) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns an entry of a port's P_Key table. By default the table has only the default P_Key.
    fn query_pkey(&self, _port: u32, index: u16) -> Result<u16> {
        const DEFAULT_PARTITION: u16 = 0xffff;
        (index == 0).then_some(DEFAULT_PARTITION).ok_or(EINVAL)
    }

    /// Fills in one value for each of [`Self::DEVICE_STATS`].
    #[doc(alias = "get_hw_stats")]
    fn device_stats(&self, _values: &mut [u64]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Fills in one value for each of [`Self::PORT_STATS`], over all of the port's QPs.
    #[doc(alias = "get_hw_stats")]
    fn port_stats(&self, _port: u32, _values: &mut [u64]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Fills in a QP's share of [`Self::PORT_STATS`] since the QP was created, and returns which
    /// of them are counted for this QP. A counter lists only those that all its QPs count.
    ///
    /// Implementing this enables `rdma statistic qp`. Ports and counters then also show binds,
    /// state changes, failed commands and fatal events, which this crate counts.
    ///
    /// It is called when a counter is read, when a QP is unbound, and when a QP that may have had
    /// traffic is bound. An error fails such a bind.
    #[doc(alias = "counter_update_stats")]
    fn qp_stats(&self, _qp: &Self::Qp, _values: &mut [u64]) -> Result<StatSet> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns the driver's tracepoints. With them, a QP counter's final values are traced.
    fn tracepoints() -> Option<&'static Tracepoints> {
        None
    }

    /// Called when a verb has failed, in the driver or in this crate, so that the driver can count
    /// the error.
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

/// A verb that creates an object or a mapping, for [`Driver::verb_failed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// `alloc_ucontext`.
    AllocUcontext,
    /// `alloc_pd`.
    AllocPd,
    /// `create_cq` or `create_user_cq`.
    CreateCq,
    /// `create_qp`.
    CreateQp,
    /// `create_ah` or `create_user_ah`.
    CreateAh,
    /// `reg_user_mr`, `reg_user_mr_dmabuf` or `reg_dm_mr`.
    RegMr,
    /// `mmap`.
    Mmap,
    /// `alloc_mw`.
    AllocMw,
    /// `create_comp_cntr`.
    CreateCompCounter,
    /// `alloc_dm`.
    AllocDm,
    /// `create_wq`.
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

/// Runs `body`, and calls [`Driver::verb_failed`] with `verb` if it fails.
///
/// # Safety
///
/// `ibdev` must be a `D` device on which a callback is running.
pub(crate) unsafe fn run_verb<D: Driver, T>(
    ibdev: *mut bindings::ib_device,
    verb: Verb,
    body: impl FnOnce(&D) -> Result<T>,
) -> Result<T> {
    // SAFETY: By the safety requirements.
    let driver = unsafe { driver::<D>(ibdev) };
    body(driver).inspect_err(|_| driver.verb_failed(verb))
}

/// Converts a result into a callback's return value.
#[inline]
pub(crate) fn errno(result: Result) -> c_int {
    from_result(|| result.map(|()| 0))
}

/// Stores what `query` returns in `out`.
///
/// # Safety
///
/// `ibdev` must be a `D` device on which a callback is running, and `out` valid for writes.
unsafe fn run_query<D: Driver, T>(
    ibdev: *mut bindings::ib_device,
    out: *mut T,
    query: impl FnOnce(&D) -> Result<T>,
) -> c_int {
    // SAFETY: By the safety requirements, a callback is running on `ibdev` and `out` is valid for
    // writes.
    errno(query(unsafe { driver(ibdev) }).map(|value| unsafe { out.write(value) }))
}

/// # Safety
///
/// `ibdev` must be a device of this crate.
unsafe fn transport(ibdev: *mut bindings::ib_device) -> Transport {
    let raw = ibdev.cast::<bindings::rdma_rs_device>();
    // SAFETY: `ibdev` is the first field of a `struct rdma_rs_device`, in which these two fields
    // never change.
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
    // SAFETY: The udata is valid, by the callback contract.
    let udata = unsafe { Udata::from_raw(udata) };
    let query = |driver: &D| {
        let mut attr = DeviceAttr::default();
        driver.query_device(&mut attr, udata)?;
        Ok(attr.to_raw())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    unsafe { run_query(ibdev, out, query) }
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
        // The core sized its tables from `get_port_immutable`, but indexes them by the lengths
        // returned here, so the two must agree.
        // SAFETY: The core queries only ports that exist, once it has their immutable data.
        let fixed = unsafe { &*bindings::ib_port_immutable_read(ibdev, port) };
        raw.gid_tbl_len = fixed.gid_tbl_len;
        raw.pkey_tbl_len = fixed.pkey_tbl_len.try_into()?;
        // SAFETY: The device is valid, by the callback contract.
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
            // This fails, and leaves the driver's speed, if there is no netdev or it is being
            // unregistered.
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
    unsafe { run_query(ibdev, out, query) }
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
        // SAFETY: The device is valid, by the callback contract.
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
    unsafe { run_query(ibdev, out, query) }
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
    unsafe { run_query(ibdev, out, |driver: &D| driver.query_port_speed(port)) }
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
    unsafe { run_query(ibdev, out, query) }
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
    unsafe { run_query(ibdev, out, |driver: &D| driver.query_pkey(port, index)) }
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
