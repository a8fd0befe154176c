// SPDX-License-Identifier: GPL-2.0

//! Address handles.
//!
//! The kernel makes and destroys its own in atomic context, so they have a type of their own in
//! [`kverbs`](crate::kverbs).

use crate::{
    attr::Gid,
    bindings,
    device::{
        errno,
        run_verb, //
    },
    object::Object,
    pd::PdObject,
    Caller,
    Driver,
    User,
    Verb, //
};
use kernel::prelude::*;

/// A path to a remote port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AhAttr {
    /// The local port.
    pub port_num: u32,
    /// The remote port's address.
    pub dgid: Gid,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// The most routers on the way.
    pub hop_limit: u8,
    /// The traffic class: a DSCP above two ECN bits.
    pub traffic_class: u8,
    /// What the core has resolved, if the port is a RoCE port.
    pub roce: Option<RocePath>,
}

/// The part of a path that only RoCE has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RocePath {
    /// The local address: an IPv6 address, or an IPv4 address mapped to one.
    pub sgid: Gid,
    /// The index of that in the port's table.
    pub sgid_index: u8,
    /// The Ethernet address of the next hop.
    pub dmac: [u8; 6],
}

impl AhAttr {
    /// # Safety
    ///
    /// The source GID entry of `raw` must be null or alive.
    pub(crate) unsafe fn from_raw(raw: &bindings::rdma_ah_attr) -> Self {
        let grh = &raw.grh;
        let is_roce = raw.type_ == bindings::RDMA_AH_ATTR_TYPE_ROCE
            && u32::from(raw.ah_flags) & bindings::IB_AH_GRH != 0
            && !grh.sgid_attr.is_null();
        Self {
            port_num: raw.port_num,
            // SAFETY: Any bytes make a valid GID.
            dgid: unsafe { grh.dgid.raw },
            flow_label: grh.flow_label,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            // SAFETY: The entry is alive, by the caller's promise, and the type names the union's
            // member.
            roce: is_roce.then(|| unsafe {
                RocePath {
                    sgid: (*grh.sgid_attr).gid.raw,
                    sgid_index: grh.sgid_index,
                    dmac: raw.__bindgen_anon_1.roce.dmac,
                }
            }),
        }
    }

    pub(crate) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            port_num: self.port_num,
            ah_flags: bindings::IB_AH_GRH as u8,
            ..Default::default()
        };
        raw.grh.dgid.raw = self.dgid;
        raw.grh.flow_label = self.flow_label;
        raw.grh.hop_limit = self.hop_limit;
        raw.grh.traffic_class = self.traffic_class;
        if let Some(roce) = self.roce {
            raw.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
            raw.grh.sgid_index = roce.sgid_index;
            raw.__bindgen_anon_1.roce.dmac = roce.dmac;
        }
        raw
    }

    /// Returns the UDP source port of RoCE v2 datagrams on this path.
    pub fn ud_udp_sport(&self) -> u16 {
        // SAFETY: The function has no requirements.
        unsafe { bindings::rdma_flow_label_to_udp_sport(self.flow_label) }
    }

    /// Returns the UDP source port of a RoCE v2 connection on this path.
    pub fn udp_sport(&self, local_qpn: u32, remote_qpn: u32) -> u16 {
        // SAFETY: The function has no requirements.
        unsafe { bindings::rdma_get_udp_sport(self.flow_label, local_qpn, remote_qpn) }
    }
}

/// A driver's data for a process's address handle.
pub trait Ah<D: Driver>: Send + Sync + Sized + 'static {
    /// Whether processes are offered address handles at all.
    const SUPPORTED: bool = true;

    /// Creates an address handle.
    fn new(driver: &D, pd: &D::Pd, attr: &AhAttr, user: &User<'_, D>) -> Result<Self>;

    /// Destroys the address handle in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

/// The two kinds of handle share one size and one destroy callback.
pub(crate) enum Data<U, K> {
    User(U),
    Kernel(K),
}

pub(crate) type AhObject<D, K> = Object<bindings::ib_ah, Data<<D as Driver>::Ah, K>>;

/// Fills in `ah` with what `make` returns.
///
/// # Safety
///
/// The pointers must be the arguments of a callback that creates an AH on a `D` device, whose
/// kernel AHs are `K`.
pub(crate) unsafe fn create<D: Driver, K: Send + Sync>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    make: impl FnOnce(&D, &D::Pd, &AhAttr) -> Result<Data<D::Ah, K>>,
) -> c_int {
    let body = |driver: &D| {
        // SAFETY: The core holds the PD and the source GID entry during the call.
        let (pd, attr) = unsafe {
            (
                PdObject::<D>::get((*ah).pd),
                AhAttr::from_raw(&*(*init).ah_attr),
            )
        };
        let data = make(driver, pd, &attr)?;
        // SAFETY: The core has just allocated the AH with our size, and has not published it.
        unsafe { AhObject::<D, K>::init(ah, data) };
        Ok(())
    };
    // SAFETY: The AH is the callback's.
    errno(unsafe { run_verb((*ah).device, Verb::CreateAh, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn create_user<D: Driver, K: Send + Sync>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The arguments are this callback's.
    unsafe {
        create::<D, K>(ah, init, |driver, pd, attr| {
            D::Ah::new(driver, pd, attr, Caller::new(udata)?.user()?).map(Data::User)
        })
    }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn destroy<D: Driver, K: Send + Sync>(
    ah: *mut bindings::ib_ah,
    flags: u32,
) -> c_int {
    // SAFETY: The AH is this op's.
    let is_user = matches!(unsafe { AhObject::<D, K>::get(ah) }, Data::User(_));
    if is_user && flags & bindings::RDMA_DESTROY_AH_SLEEPABLE == 0 {
        return EOPNOTSUPP.to_errno();
    }
    let step = |data: &Data<D::Ah, K>, driver: &D| match data {
        Data::User(ah) => ah.destroy(driver),
        Data::Kernel(_) => Ok(()),
    };
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { AhObject::<D, K>::destroy(ah, None, step) }
}

/// Sets every operation that depends on `K`, so a later call overrides an earlier one.
pub(crate) fn set_ops<D: Driver, K: Send + Sync>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D, K>::SIZE;
    ops.destroy_ah = Some(destroy::<D, K>);
    if D::Ah::SUPPORTED {
        ops.create_user_ah = Some(create_user::<D, K>);
    }
}
