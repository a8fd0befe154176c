// SPDX-License-Identifier: GPL-2.0

//! The device as the RDMA core sees it.

use crate::{
    adapter::Adapter,
    datagram::Gsi,
    limits::Limits,
    stats,
    verbs, //
};
use gdma::Function;
use kernel::{
    auxiliary,
    device::Bound,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};
use kernel_ext::{
    net::RawNetDevice,
    pci::Region, //
};
use mana_wire::{
    message::DeviceKind,
    rdma::{
        AddressOp,
        ConfigureIp,
        ConfigureMac,
        QueryAdapter,
        QueryDeviceCounters,
        QueryPortCounters,
        GID_TABLE_SIZE,
        MAX_MESSAGE_SIZE, //
    },
    Mac, //
};
use rdma::{
    ah::NoAh,
    attr::{
        DeviceAttr,
        Gid,
        Mtu,
        PortAttr, //
    },
    kverbs::KernelVerbs,
    mw::Windows,
    stats::Stat,
    Udata, //
};
use rdma_bindings::uapi;

/// About 268 ms, in InfiniBand's encoding.
const ACK_DELAY: u8 = 16;

pub(crate) struct Mana {
    pub(crate) function: Arc<Function>,
    pub(crate) adapter: Adapter,
    pub(crate) limits: Limits,
    pub(crate) doorbells: Region,
    pub(crate) gsi: Arc<Gsi>,
    vendor_id: u16,
    ports: KVec<ARef<netdev::Device>>,
}

/// Returns the modified EUI-64 of an Ethernet address.
fn guid([a, b, c, d, e, f]: Mac) -> [u8; 8] {
    [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
}

impl Mana {
    /// Brings the RDMA function of `adev` up, and registers it.
    pub(crate) fn register(
        adev: &auxiliary::Device<Bound>,
        gsi: Arc<Gsi>,
    ) -> Result<rdma::Registration<Self>> {
        let pdev = gdma::rdma::parent(adev)?;
        let function = gdma::rdma::function(adev)?;
        let caps = function.run(&QueryAdapter {})?;
        let limits = Limits::new(&caps, function.caps().huge_pages()).map_err(|limit| {
            dev_err!(adev, "the adapter reports that it takes no {}\n", limit);
            EPROTO
        })?;
        let adapter = Adapter::new(&function, &limits)?;

        let port_count = if limits.features.multi_port() {
            function.port_count()
        } else {
            1
        };
        let mut ports = KVec::new();
        for index in 0..port_count.min(u8::MAX.into()) {
            let port = function.port(index).ok_or(ENODEV)?;
            function.run(&ConfigureMac::new(
                adapter.handle().get(),
                AddressOp::ADD,
                port.mac(),
            ))?;
            ports.push(port, GFP_KERNEL)?;
        }
        // The driver's data takes references of its own.
        let mut own_ports = KVec::new();
        own_ports.extend_from_slice(&ports, GFP_KERNEL)?;
        let mut net_devices = KVec::<&dyn RawNetDevice>::new();
        for port in &ports {
            net_devices.push(&**port, GFP_KERNEL)?;
        }

        let mut config = rdma::Config::new("mana", rdma::Transport::RoceV2);
        config.node_guid = guid(ports.first().ok_or(ENODEV)?.mac());
        config.ports = ports.len().try_into()?;
        config.net_devices = &net_devices;
        config.completion_vectors = adapter.event_queues.len().try_into()?;
        config.device_stats = limits.features.device_counters();
        let dma = function.dma().clone();
        let this = Self {
            function,
            adapter,
            limits,
            doorbells: Region::new(pdev, 0)?,
            gsi,
            vendor_id: pdev.vendor_id().as_raw(),
            ports: own_ports,
        };
        rdma::Registration::for_auxiliary(adev, dma, &config, this).inspect_err(|error| {
            dev_err!(adev, "cannot register with the RDMA core: {:?}\n", error)
        })
    }

    /// Returns the net device of an RDMA port.
    pub(crate) fn port(&self, number: u32) -> Result<&netdev::Device> {
        let index = number.checked_sub(1).ok_or(EINVAL)?;
        Ok(self.ports.get(index as usize).ok_or(EINVAL)?)
    }

    fn configure_gid(&self, op: AddressOp, gid: &Gid) -> Result {
        self.function
            .run(&ConfigureIp::new(self.adapter.handle().get(), op, *gid))
            .map(drop)
    }
}

#[vtable]
impl rdma::Driver for Mana {
    const ID: u32 = uapi::RDMA_DRIVER_MANA;
    const ABI_VERSION: u32 = uapi::MANA_IB_UVERBS_ABI_VERSION;
    const ROBUST_UDATA: bool = true;
    const KERNEL_VERBS: Option<KernelVerbs<Self>> = KernelVerbs::OFFERED;
    const WINDOWS: Option<Windows<Self>> = Some(Windows::of::<verbs::Mw>());
    const DEVICE_STATS: &'static [Stat] = &stats::DEVICE;
    const PORT_STATS: &'static [Stat] = &stats::PORT;

    type Context = verbs::Context;
    type Pd = verbs::Pd;
    type Cq = verbs::Cq;
    type Qp = verbs::Qp;
    type Ah = NoAh;
    type Mr = verbs::Mr;

    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata>) -> Result {
        let limits = &self.limits;
        attr.vendor_id = self.vendor_id.into();
        attr.vendor_part_id = DeviceKind::RDMA.get().into();
        attr.max_mr_size = u64::MAX;
        attr.page_size_cap = limits.page_sizes;
        attr.max_qp = limits.qps;
        attr.max_qp_wr = limits.queue_depth;
        attr.max_send_sge = limits.send_sges;
        attr.max_recv_sge = limits.recv_sges;
        attr.max_sge_rd = limits.recv_sges;
        attr.max_cq = limits.cqs;
        attr.max_cqe = limits.queue_depth;
        attr.max_mr = limits.mrs;
        attr.max_pd = limits.pds;
        attr.max_ah = i32::MAX as u32;
        attr.max_pkeys = 1;
        attr.max_qp_rd_atom = limits.inbound_reads;
        attr.max_res_rd_atom = limits.total_inbound_reads();
        attr.max_qp_init_rd_atom = limits.outbound_reads;
        attr.local_ca_ack_delay = ACK_DELAY;
        attr.rc_rnr_nak = true;
        udata.map_or(Ok(()), Udata::expect_unused)
    }

    fn query_port(&self, port: u32, attr: &mut PortAttr) -> Result {
        let net = self.port(port)?;
        attr.active = net.is_running() && net.has_carrier();
        attr.max_mtu = Mtu::B4096.bytes().into();
        attr.active_mtu = net.mtu();
        attr.max_msg_size = MAX_MESSAGE_SIZE;
        attr.gid_table_len = GID_TABLE_SIZE as u16;
        attr.pkey_table_len = 1;
        // The adapter has one GSI QP.
        attr.managed = port == 1;
        Ok(())
    }

    fn add_gid(&self, _port: u32, gid: &Gid) -> Result {
        self.configure_gid(AddressOp::ADD, gid)
    }

    fn remove_gid(&self, _port: u32, gid: &Gid) {
        // A failure is logged, and the address goes with the adapter at the latest.
        let _ = self.configure_gid(AddressOp::REMOVE, gid);
    }

    fn device_stats(&self, values: &mut [u64]) -> Result {
        let adapter = self.adapter.handle();
        rdma::stats::fill(
            values,
            &self
                .function
                .run(&QueryDeviceCounters { adapter })?
                .values(),
        )
    }

    fn port_stats(&self, _port: u32, values: &mut [u64]) -> Result {
        let adapter = self.adapter.handle();
        rdma::stats::fill(
            values,
            &self.function.run(&QueryPortCounters { adapter })?.values(),
        )
    }

    /// No message reads the traffic of a QP, and the driver sees only that of the kernel's own.
    fn qp_stats(&self, qp: &verbs::Qp, values: &mut [u64]) -> Result {
        qp.queues().map_or(Ok(()), |queues| {
            rdma::stats::fill(values, &stats::of_qp(queues.traffic()))
        })
    }
}
