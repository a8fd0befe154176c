// SPDX-License-Identifier: GPL-2.0

//! Address handles (AHs), and the address vectors that they share with connected QPs.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! [`Ah`] is for the AHs of user space, whose ops may sleep. Kernel consumers create and destroy
//! AHs in atomic context, so theirs have a separate type,
//! [`Verbs::KernelAh`](crate::kverbs::Verbs::KernelAh).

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

/// An address vector: the path to a remote port.
#[doc(alias("rdma_ah_attr", "ib_global_route"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AhAttr {
    /// The local port.
    pub port_num: u32,
    /// The destination GID.
    pub dgid: Gid,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// The IPv6 hop limit, or IPv4 TTL.
    pub hop_limit: u8,
    /// The traffic class: a DSCP above two ECN bits.
    pub traffic_class: u8,
    /// The source GID and destination MAC that the core has resolved, on a RoCE port.
    pub roce: Option<RocePath>,
}

/// The RoCE part of an address vector.
#[doc(alias = "roce_ah_attr")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RocePath {
    /// The source GID: an IPv6 address, or an IPv4-mapped one.
    #[doc(alias = "sgid_attr")]
    pub sgid: Gid,
    /// The index of `sgid` in the port's GID table.
    pub sgid_index: u8,
    /// The MAC address of the next hop.
    pub dmac: [u8; 6],
}

impl AhAttr {
    /// # Safety
    ///
    /// `raw.grh.sgid_attr` must be null or valid.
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
            // SAFETY: `sgid_attr` is not null, so it is valid by the safety requirements. The type
            // is RoCE, so `roce` is the union's active member.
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
    #[doc(alias = "rdma_flow_label_to_udp_sport")]
    pub fn ud_udp_sport(&self) -> u16 {
        // SAFETY: The function has no requirements.
        unsafe { bindings::rdma_flow_label_to_udp_sport(self.flow_label) }
    }

    /// Returns the UDP source port of a RoCE v2 connection on this path.
    #[doc(alias = "rdma_get_udp_sport")]
    pub fn udp_sport(&self, local_qpn: u32, remote_qpn: u32) -> u16 {
        // SAFETY: The function has no requirements.
        unsafe { bindings::rdma_get_udp_sport(self.flow_label, local_qpn, remote_qpn) }
    }
}

/// A driver's data for a user-space AH.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{ah::{Ah, AhAttr}, attr::Gid, Driver, User};
///
/// struct MyAh(Gid);
///
/// impl<D: Driver> Ah<D> for MyAh {
///     fn new(_: &D, _: &D::Pd, attr: &AhAttr, user: &User<'_, D>) -> Result<Self> {
///         user.udata().expect_unused()?;
///         Ok(Self(attr.dgid))
///     }
/// }
/// ```
#[doc(alias = "ib_ah")]
pub trait Ah<D: Driver>: Send + Sync + Sized + 'static {
    /// Whether the device has the `create_user_ah` op.
    const SUPPORTED: bool = true;

    /// Creates an AH.
    #[doc(alias = "create_user_ah")]
    fn new(driver: &D, pd: &D::Pd, attr: &AhAttr, user: &User<'_, D>) -> Result<Self>;

    /// Destroys the AH in the device, just before it is dropped.
    ///
    /// After an error the AH must still work; see [Objects](crate#objects).
    #[doc(alias = "destroy_ah")]
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

/// The data of a user or a kernel AH. Both use `size_ib_ah` and `destroy_ah`.
pub(crate) enum Data<U, K> {
    User(U),
    Kernel(K),
}

pub(crate) type AhObject<D, K> = Object<bindings::ib_ah, Data<<D as Driver>::Ah, K>>;

/// Initialises `ah` with the data that `make` returns.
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
    // SAFETY: The arguments are valid, by the callback contract.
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
    // SAFETY: The AH is this callback's.
    let is_user = matches!(unsafe { AhObject::<D, K>::get(ah) }, Data::User(_));
    if is_user && flags & bindings::RDMA_DESTROY_AH_SLEEPABLE == 0 {
        return EOPNOTSUPP.to_errno();
    }
    let step = |data: &Data<D::Ah, K>, driver: &D| match data {
        Data::User(ah) => ah.destroy(driver),
        Data::Kernel(_) => Ok(()),
    };
    // SAFETY: The arguments are this callback's, and the core has ended every verb on the object.
    unsafe { AhObject::<D, K>::destroy(ah, None, step) }
}

/// Sets every op that depends on `K`, the kernel AH type, so a later call overrides an earlier one.
pub(crate) fn set_ops<D: Driver, K: Send + Sync>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D, K>::SIZE;
    ops.destroy_ah = Some(destroy::<D, K>);
    if D::Ah::SUPPORTED {
        ops.create_user_ah = Some(create_user::<D, K>);
    }
}
