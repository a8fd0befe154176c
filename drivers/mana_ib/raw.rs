// SPDX-License-Identifier: GPL-2.0

//! The raw-packet device, through which a process such as DPDK takes a port from its net device.
//!
//! A CQ or a WQ is at first only a [`ring`]. The device makes queues of two rings when a QP is
//! created: a send queue for a plain QP, and a receive queue for each entry of an RSS QP's table
//! ([`qp`]). All queues of a port belong to one protection domain ([`vport`]).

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

pub(crate) struct Raw {
    common: Common,
}

impl Raw {
    /// Registers the Ethernet function of `adev`.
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
        self.common.set_port_config(port, attr)
    }
}

impl rdma::wq::Verbs for Raw {
    type Wq = ring::Wq;
}
