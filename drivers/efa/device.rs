// SPDX-License-Identifier: GPL-2.0

//! The `ib_device`: its ops table (`efa_dev_ops`) and the query verbs (`efa_verbs.c`).
//!
//! Queries are answered from the features that were read when the device was started. Only traffic
//! statistics need an admin command. The device has one port, with one GID and one P_Key.
//!
//! The `rdma` crate does the work of `efa_query_pkey`, `efa_get_port_immutable`,
//! `efa_port_link_layer`, `efa_alloc_hw_device_stats` and `efa_alloc_hw_port_stats`.

use crate::{
    admin::AdminStats,
    com::ActiveDev,
    context_list::ContextList,
    features::Features,
    stats::{
        self,
        QueueScope,
        VerbErrors, //
    },
    verbs, //
};
use efa_wire::{
    feature::DeviceCaps,
    MEMORY_BAR,
    REGISTER_BAR, //
};
use kernel::{
    device::Bound,
    page::PAGE_SIZE,
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};
use kernel_ext::pci::Region;
use rdma::{
    attr::{
        DeviceAttr,
        Gid,
        PortAttr,
        Speed,
        Width, //
    },
    method::Method,
    stats::{
        Stat,
        StatSet, //
    },
    trace::Tracepoints,
    OptionalOps,
    Udata,
    Verb, //
};
use rdma_bindings::uapi;

/// The number of the only port.
pub(crate) const PORT: u32 = 1;

/// The BARs that processes map parts of.
pub(crate) struct Bars {
    /// The BAR with the SQ rings (LLQs).
    #[doc(alias("mem_bar_addr", "mem_bar_len"))]
    pub(crate) mem_bar: Region,
    /// The BAR with the QP and CQ doorbells.
    #[doc(alias("db_bar_addr", "db_bar_len"))]
    pub(crate) db_bar: Region,
}

impl Bars {
    #[doc(alias = "efa_request_doorbell_bar")]
    pub(crate) fn claim(pdev: &pci::Device<Bound>, doorbell_bar: u16) -> Result<Self> {
        let unusable = |index: u16, purpose: &'static str| {
            move |error: &Error| {
                dev_err!(
                    pdev,
                    "cannot use BAR {} for {}: {:?}\n",
                    index,
                    purpose,
                    error
                )
            }
        };
        let mem_bar = Region::claim(pdev, MEMORY_BAR.into(), crate::NAME)
            .inspect_err(unusable(MEMORY_BAR.into(), "send rings"))?;
        let doorbells = match u8::try_from(doorbell_bar) {
            Ok(claimed @ (REGISTER_BAR | MEMORY_BAR)) => Region::new(pdev, claimed.into()),
            _ => Region::claim(pdev, doorbell_bar.into(), crate::NAME),
        };
        Ok(Self {
            mem_bar,
            db_bar: doorbells.inspect_err(unusable(doorbell_bar, "doorbells"))?,
        })
    }
}

/// The driver data of the `ib_device`.
#[doc(alias = "efa_dev")]
pub(crate) struct Efa {
    pub(crate) pdev: ARef<pci::Device>,
    /// Leads to the admin queue and the EQs, which each reset replaces.
    pub(crate) contexts: Arc<ContextList>,
    stats: Arc<AdminStats>,
    pub(crate) features: Features,
    pub(crate) bars: Arc<Bars>,
    has_event_queues: bool,
    errors: VerbErrors,
    queue_scope: QueueScope,
}

impl Efa {
    pub(crate) fn new(
        pdev: &pci::Device,
        contexts: Arc<ContextList>,
        active: &ActiveDev,
    ) -> Result<Self> {
        Ok(Self {
            pdev: pdev.into(),
            contexts,
            stats: active.admin.stats.clone(),
            features: active.features.clone(),
            bars: active.bars.clone(),
            has_event_queues: !active.eqs.is_empty(),
            errors: VerbErrors::new(),
            queue_scope: QueueScope::new()?,
        })
    }
}

/// Returns the `EFA_QUERY_DEVICE_CAPS_*` bits.
fn user_caps(caps: DeviceCaps, has_event_queues: bool) -> u32 {
    [
        (true, uapi::EFA_QUERY_DEVICE_CAPS_CQ_WITH_SGID),
        (true, uapi::EFA_QUERY_DEVICE_CAPS_CQ_WITH_EXT_MEM),
        (
            has_event_queues,
            uapi::EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS,
        ),
        (caps.rdma_read(), uapi::EFA_QUERY_DEVICE_CAPS_RDMA_READ),
        (caps.rdma_write(), uapi::EFA_QUERY_DEVICE_CAPS_RDMA_WRITE),
        (caps.rnr_retry(), uapi::EFA_QUERY_DEVICE_CAPS_RNR_RETRY),
        (
            caps.data_polling_128(),
            uapi::EFA_QUERY_DEVICE_CAPS_DATA_POLLING_128,
        ),
        (
            caps.unsolicited_write_recv(),
            uapi::EFA_QUERY_DEVICE_CAPS_UNSOLICITED_WRITE_RECV,
        ),
        (caps.event_counters(), uapi::EFA_QUERY_DEVICE_CAPS_COMP_CNTR),
        (
            caps.wide_request_ids(),
            uapi::EFA_QUERY_DEVICE_CAPS_SQ_64_BIT_REQ_ID,
        ),
    ]
    .into_iter()
    .fold(
        0,
        |bits, (present, bit)| if present { bits | bit } else { bits },
    )
}

/// Returns the fastest InfiniBand width and speed that do not exceed `gbps`.
#[doc(alias = "efa_link_gbps_to_speed_and_width")]
fn link(gbps: u16) -> (Width, Speed) {
    match gbps {
        1600.. => (Width::X8, Speed::Xdr),
        800.. => (Width::X8, Speed::Ndr),
        400.. => (Width::X8, Speed::Hdr),
        200.. => (Width::X4, Speed::Hdr),
        120.. => (Width::X12, Speed::Fdr10),
        100.. => (Width::X4, Speed::Edr),
        60.. => (Width::X12, Speed::Ddr),
        50.. => (Width::X1, Speed::Hdr),
        40.. => (Width::X4, Speed::Fdr10),
        30.. => (Width::X12, Speed::Sdr),
        _ => (Width::X1, Speed::Edr),
    }
}

#[vtable]
impl rdma::Driver for Efa {
    const DRIVER_ID: u32 = uapi::RDMA_DRIVER_EFA;
    const UVERBS_ABI_VER: u32 = uapi::EFA_UVERBS_ABI_VERSION;
    const PINS_MODULE: bool = true;
    const OPTIONAL_OPS: &'static [OptionalOps<Self>] =
        &[OptionalOps::comp_counter::<verbs::CompCounter>()];
    const METHODS: &'static [Method<Self>] = &[Method::on_mr::<verbs::QueryMr>()];
    const DEVICE_STATS: &'static [Stat] = &stats::DEVICE;
    const PORT_STATS: &'static [Stat] = &stats::PORT;

    type Context = verbs::Context;
    type Pd = verbs::Pd;
    type Cq = verbs::Cq;
    type Qp = verbs::Qp;
    type Ah = verbs::Ah;
    type Mr = verbs::Mr;

    /// `efa_query_device` in C.
    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata>) -> Result {
        let Features { device, queues, .. } = &self.features;
        attr.vendor_id = self.pdev.vendor_id().as_raw().into();
        attr.vendor_part_id = self.pdev.device_id().into();
        attr.hw_ver = self.pdev.subsystem_device_id().into();
        attr.max_mr_size = u64::from(queues.max_mr_pages.get()) * PAGE_SIZE as u64;
        attr.page_size_cap = device.page_sizes.get();
        attr.max_qp = queues.max_qp.get();
        attr.max_qp_wr = queues.max_sq_depth.get().min(queues.max_rq_depth.get());
        attr.max_send_sge = queues.max_send_sges.get().into();
        attr.max_recv_sge = queues.max_recv_sges.get().into();
        attr.max_sge_rd = queues.max_rdma_sges.get().into();
        attr.max_cq = queues.max_cq.get();
        attr.max_cqe = queues.max_cq_depth.get();
        attr.max_mr = queues.max_mr.get();
        attr.max_pd = queues.max_pd.get();
        attr.max_ah = queues.max_ah.get();
        attr.max_pkeys = 1;

        let Some(udata) = udata else {
            return Ok(());
        };
        udata.expect_empty()?;
        udata.respond(&uapi::efa_ibv_ex_query_device_resp {
            max_sq_wr: queues.max_sq_depth.get(),
            max_rq_wr: queues.max_rq_depth.get(),
            max_sq_sge: queues.max_send_sges.get(),
            max_rq_sge: queues.max_recv_sges.get(),
            max_rdma_size: device.max_rdma_size.get(),
            device_caps: user_caps(device.caps, self.has_event_queues),
            ..Default::default()
        })
    }

    /// `efa_query_port` in C.
    fn query_port(&self, _port: u32, attr: &mut PortAttr) -> Result {
        let mtu = self.features.network.mtu.get();
        attr.active = true;
        attr.max_mtu = mtu;
        attr.active_mtu = mtu;
        attr.max_msg_sz = mtu;
        attr.gid_tbl_len = 1;
        attr.pkey_tbl_len = 1;
        attr.lmc = 1;
        attr.max_vl_num = 1;
        (attr.active_width, attr.active_speed) = link(self.features.link_gbps());
        Ok(())
    }

    /// `efa_query_port_speed` in C.
    fn query_port_speed(&self, _port: u32) -> Result<u64> {
        Ok(u64::from(self.features.link_gbps()) * 10)
    }

    /// `efa_query_gid` in C.
    fn query_gid(&self, _port: u32, index: u16) -> Result<Gid> {
        (index == 0)
            .then_some(self.features.network.gid)
            .ok_or(EINVAL)
    }

    /// `efa_get_hw_stats` for port 0 in C, which calls `efa_fill_device_stats`.
    fn device_stats(&self, values: &mut [u64]) -> Result {
        rdma::stats::fill(values, &stats::device_values(&self.stats, &self.errors))
    }

    /// `efa_get_hw_stats` for a port in C.
    fn port_stats(&self, _port: u32, values: &mut [u64]) -> Result {
        let admin = self.contexts.admin()?;
        rdma::stats::fill(values, &stats::traffic(self, &admin, None)?)
    }

    fn qp_stats(&self, qp: &verbs::Qp, values: &mut [u64]) -> Result<StatSet> {
        if !self.queue_scope.is_supported(self, qp.admin(), qp.number)? {
            return Ok(StatSet::NONE);
        }
        rdma::stats::fill(values, &stats::traffic(self, qp.admin(), Some(qp.number))?)?;
        Ok(StatSet::ALL)
    }

    fn tracepoints() -> Option<&'static Tracepoints> {
        Some(rdma::tracepoints!(efa))
    }

    fn verb_failed(&self, verb: Verb) {
        self.errors.count(verb);
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(efa_rs_device)]
mod tests {
    use super::*;

    #[test]
    fn each_capability_has_its_bit_in_the_abi() {
        const ALWAYS: u32 = 1 << 3 | 1 << 7;
        assert_eq!(user_caps(DeviceCaps::new(0), true), ALWAYS | 1 << 2);
        for (device, abi) in [(0, 0), (1, 1), (2, 4), (3, 5), (4, 6), (5, 8), (10, 9)] {
            let shown = user_caps(DeviceCaps::new(1 << device), false);
            assert_eq!(shown, ALWAYS | 1 << abi);
        }
    }
}
