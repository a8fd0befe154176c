// SPDX-License-Identifier: GPL-2.0

//! What the RoCE device and the raw-packet device have in common.

use crate::{
    limits::Limits,
    verbs, //
};
use gdma::GdmaDev;
use kernel::{
    auxiliary,
    device::Bound,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};
use kernel_ext::pci::Region;
use mana_wire::message::DeviceKind;
use rdma::attr::{
    DeviceAttr,
    Mtu,
    PortAttr, //
};

/// About 268 ms, in InfiniBand's encoding.
const ACK_DELAY: u8 = 16;

/// Either device. They share their contexts, protection domains, regions and windows.
pub(crate) trait Device:
    rdma::Driver<Context = verbs::Context, Pd: AsRef<verbs::Pd>>
{
    fn common(&self) -> &Common;
}

pub(crate) struct Common {
    pub(crate) gd: Arc<GdmaDev>,
    pub(crate) limits: Limits,
    pub(crate) doorbells: Region,
    pub(crate) ports: KVec<ARef<netdev::Device>>,
    vendor_id: u16,
}

impl Common {
    /// Takes at most `most_ports` of the function's ports.
    pub(crate) fn new(
        adev: &auxiliary::Device<Bound>,
        gd: Arc<GdmaDev>,
        limits: Result<Limits, &'static str>,
        most_ports: u8,
    ) -> Result<Self> {
        let limits = limits.map_err(|limit| {
            dev_err!(adev, "the adapter reports that it takes no {}\n", limit);
            EPROTO
        })?;
        let pdev = gdma::rdma::parent(adev)?;
        let mut ports = KVec::new();
        for index in 0..gd.port_count().min(most_ports.into()) {
            ports.push(gd.port(index).ok_or(ENODEV)?, GFP_KERNEL)?;
        }
        Ok(Self {
            gd,
            limits,
            doorbells: Region::new(pdev, 0)?,
            ports,
            vendor_id: pdev.vendor_id().as_raw(),
        })
    }

    /// Passes on the `outcome` of destroying an object that gives no access to the process's data.
    ///
    /// A retry cannot help once the adapter has stopped, and the object goes with the reset.
    pub(crate) fn destroyed(&self, outcome: Result) -> Result {
        outcome.or_else(|error| self.gd.is_stopped().then_some(()).ok_or(error))
    }

    /// Returns the net device of an RDMA port.
    pub(crate) fn port(&self, number: u32) -> Result<&netdev::Device> {
        let index = number.checked_sub(1).ok_or(EINVAL)?;
        Ok(self.ports.get(index as usize).ok_or(EINVAL)?)
    }

    pub(crate) fn query_device(&self, kind: DeviceKind, attr: &mut DeviceAttr) {
        let limits = &self.limits;
        attr.vendor_id = self.vendor_id.into();
        attr.vendor_part_id = kind.get().into();
        attr.max_mr_size = u64::MAX;
        attr.page_size_cap = limits.page_size_cap;
        attr.max_qp = limits.max_qp_count;
        attr.max_qp_wr = limits.max_qp_wr;
        attr.max_send_sge = limits.max_send_sge;
        attr.max_recv_sge = limits.max_recv_sge;
        attr.max_sge_rd = limits.max_recv_sge;
        attr.max_cq = limits.max_cq_count;
        attr.max_cqe = limits.max_qp_wr;
        attr.max_mr = limits.max_mr_count;
        attr.max_pd = limits.max_pd_count;
        attr.max_ah = i32::MAX as u32;
        attr.max_pkeys = 1;
        attr.max_qp_rd_atom = limits.max_qp_rd_atom;
        attr.max_res_rd_atom = limits.max_res_rd_atom();
        attr.max_qp_init_rd_atom = limits.max_qp_init_rd_atom;
        attr.local_ca_ack_delay = ACK_DELAY;
        attr.rc_rnr_nak_gen = true;
    }

    pub(crate) fn set_port_config(&self, port: u32, attr: &mut PortAttr) -> Result {
        let net = self.port(port)?;
        attr.active = net.is_running() && net.has_carrier();
        attr.max_mtu = Mtu::B4096.bytes().into();
        attr.active_mtu = net.mtu();
        attr.pkey_tbl_len = 1;
        Ok(())
    }
}

/// Shows `device` to the RDMA core.
///
/// Not inlined, to keep its caller's stack frame small.
#[inline(never)]
pub(crate) fn register<D: Device>(
    adev: &auxiliary::Device<Bound>,
    mut config: rdma::Config<'_>,
    device: D,
) -> Result<rdma::Registration<D>> {
    let Common { gd, ports, .. } = device.common();
    config.phys_port_cnt = ports.len().try_into()?;
    config.num_comp_vectors = gd.max_queues();
    rdma::Registration::for_auxiliary(adev, gd.dma().clone(), &config, device)
        .inspect_err(|error| dev_err!(adev, "cannot register with the RDMA core: {:?}\n", error))
}
