// SPDX-License-Identifier: GPL-2.0

//! The verbs objects.
//!
//! A constructor writes its response last. If that faults, the finished object is dropped, which
//! destroys it in the device as well.

use crate::{
    common::{
        Common,
        Device, //
    },
    device::Mana, //
};
use gdma::{
    DmaRegion,
    RegionLayout, //
};
use kernel::prelude::*;
use rdma::{
    mr::AccessFlag,
    umem::{
        DevicePages,
        Source,
        Umem, //
    }, //
};

mod context;
mod cq;
mod dm;
mod mr;
mod mw;
mod pd;
mod qp;

pub(crate) use context::Context;
pub(crate) use cq::{
    pin_cq_ring,
    Cq, //
};
pub(crate) use dm::Dm;
pub(crate) use mr::Mr;
pub(crate) use mw::Mw;
pub(crate) use pd::{
    HwPd,
    Pd, //
};
pub(crate) use qp::{
    route,
    Qp, //
};

type User<'a> = rdma::User<'a, Mana>;
type Caller<'a> = rdma::Caller<'a, Mana>;

/// Pinned memory of a process, whose pages the device has been told. The region goes first.
pub(crate) struct UserMemory {
    pub(crate) region: DmaRegion,
    _umem: Umem,
}

/// Returns how the device can show `umem`, of `length` bytes, at `iova`.
fn lay_out<'a>(
    common: &Common,
    umem: &'a mut Umem,
    length: u64,
    iova: u64,
) -> Result<(RegionLayout, DevicePages<'a>)> {
    let pages = umem
        .pages(common.limits.page_size_cap, iova)
        .map_err(|_| EINVAL)?;
    let page_size = 1u64.checked_shl(pages.shift()).ok_or(EINVAL)?;
    let layout = RegionLayout {
        length,
        offset: (iova & page_size.wrapping_sub(1)).try_into()?,
        page_size,
    };
    Ok((layout, pages))
}

fn pin_ring<D: Device>(user: &rdma::User<'_, D>, address: u64, size: u32) -> Result<Umem> {
    let access = AccessFlag::LocalWrite.into();
    user.pin(Source::Virtual { address }, size.into(), access)
}

impl UserMemory {
    /// Describes `umem`, of `length` bytes, so that the device can show it at `iova`.
    fn new(common: &Common, mut umem: Umem, length: u64, iova: u64) -> Result<Self> {
        let (layout, pages) = lay_out(common, &mut umem, length, iova)?;
        let region = DmaRegion::new(&common.gd, layout, pages)?;
        Ok(Self {
            region,
            _umem: umem,
        })
    }

    /// Pins a ring that the process has allocated. A ring starts on a page boundary.
    pub(crate) fn ring<D: Device>(
        device: &D,
        user: &rdma::User<'_, D>,
        address: u64,
        size: u32,
    ) -> Result<Self> {
        Self::new(
            device.common(),
            pin_ring(user, address, size)?,
            size.into(),
            0,
        )
    }

    /// Like [`Self::ring`], for all the rings of a QP at once.
    fn rings(mana: &Mana, user: &User<'_>, addresses: &[u64], sizes: &[u32]) -> Result<KVec<Self>> {
        let mut rings = KVec::with_capacity(sizes.len(), GFP_KERNEL)?;
        let mut umems = KVec::with_capacity(sizes.len(), GFP_KERNEL)?;
        for (&address, &size) in addresses.iter().zip(sizes) {
            umems.push(pin_ring(user, address, size)?, GFP_KERNEL)?;
        }
        let mut parts = KVec::with_capacity(sizes.len(), GFP_KERNEL)?;
        for (umem, &size) in umems.iter_mut().zip(sizes) {
            parts.push(lay_out(&mana.common, umem, size.into(), 0)?, GFP_KERNEL)?;
        }
        let regions = DmaRegion::new_batch(&mana.common.gd, &mut parts)?;
        drop(parts);
        for (region, _umem) in regions.into_iter().zip(umems) {
            rings.push(Self { region, _umem }, GFP_KERNEL)?;
        }
        Ok(rings)
    }
}
