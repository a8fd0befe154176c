// SPDX-License-Identifier: GPL-2.0

//! The raw-packet device, through which a process such as DPDK takes over an Ethernet port.
//!
//! A port's vport serves either its netdev or one PD ([`vport`]), so the netdev must be down. The
//! device creates a work queue and its CQ together, as one WQ object. A verbs CQ or WQ is therefore
//! only a pinned [`ring`] at first, and the WQ objects are created with the [`qp`]: one SQ for a
//! plain QP, and one RQ for each entry of an RSS QP's indirection table. [`steering`] then directs
//! frames to the RQs.
//!
//! C counterpart: the paths of `qp.c`, `wq.c` and `cq.c` for which `mana_ib_is_rnic()` is false.

use crate::{
    common::{
        self,
        Common, //
    },
    limits::Limits,
    verbs, //
};
use kernel::{
    auxiliary,
    device::Bound,
    prelude::*,
    sync::Arc, //
};
use mana_wire::{
    gdma::QueryMaxResources,
    message::DeviceKind, //
};
use rdma::{
    attr::{
        DeviceAttr,
        PortAttr, //
    },
    OptionalOps,
    Udata, //
};
use rdma_bindings::uapi;

mod qp;
mod ring;
mod steering;
mod vport;

type User<'a> = rdma::User<'a, Raw>;
type Caller<'a> = rdma::Caller<'a, Raw>;

/// The driver's data for the raw-packet device.
#[doc(alias = "mana_ib_dev")]
pub(crate) struct Raw {
    common: Common,
}

impl Raw {
    /// Reads the limits of the Ethernet device `adev`, and registers it as an RDMA device.
    pub(crate) fn register(
        adev: &auxiliary::Device<Bound>,
        gd: Arc<gdma::GdmaDev>,
    ) -> Result<rdma::Registration<Self>> {
        let limits = Limits::of_ethernet(&gd.run(&QueryMaxResources {})?);
        let common = Common::new(adev, gd, limits, u8::MAX)?;
        let config = rdma::Config::new("manae", rdma::Transport::RawPacket);
        common::register(adev, config, Self { common })
    }
}

impl common::Device for Raw {
    fn common(&self) -> &Common {
        &self.common
    }
}

#[vtable]
impl rdma::Driver for Raw {
    const DRIVER_ID: u32 = uapi::RDMA_DRIVER_MANA;
    const UVERBS_ABI_VER: u32 = uapi::MANA_IB_UVERBS_ABI_VERSION;
    const ROBUST_UDATA: bool = true;
    const OPTIONAL_OPS: &'static [OptionalOps<Self>] =
        &[OptionalOps::mw::<verbs::Mw>(), OptionalOps::wq()];

    type Context = verbs::Context;
    type Pd = vport::Pd;
    type Cq = ring::Cq;
    type Qp = qp::Qp;
    type Ah = rdma::Unsupported;
    type Mr = verbs::Mr;

    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata>) -> Result {
        self.common.query_device(DeviceKind::ETHERNET, attr);
        attr.raw_packet_ip_csum = true;
        udata.map_or(Ok(()), Udata::expect_unused)
    }

    fn query_port(&self, port: u32, attr: &mut PortAttr) -> Result {
        attr.set_speed_from_netdev(self.common.port(port)?);
        self.common.query_port(port, attr)
    }
}

/// The `rdma` crate supplies C's `mana_ib_create_rwq_ind_table()` and
/// `mana_ib_destroy_rwq_ind_table()`. There is no `mana_ib_modify_wq()`, which in C only fails.
impl rdma::wq::Verbs for Raw {
    type Wq = ring::Wq;
}
