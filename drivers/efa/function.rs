// SPDX-License-Identifier: GPL-2.0

//! The life of one PCI function: probe, shutdown and removal.

use crate::{
    device::{
        Bars,
        Efa, //
    },
    eq::{
        EventQueue,
        HwEq, //
    },
    features::Features,
    health::Monitor,
    host_info,
    management::Management,
    regs::Registers, //
};
use efa_wire::regs::ResetReason;
use kernel::{
    pci,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    pci::{
        Driver,
        MsixVectors,
        Probe,
        Supervisor, //
    },
    system, //
};

/// An MSI-X vector's number has 8 bits in the admin protocol.
const MAX_VECTORS: u32 = 256;

/// A bound device. The fields are in teardown order.
pub(crate) struct Function {
    _supervisor: Supervisor,
    monitor: Arc<Monitor>,
    /// Used only to shut down. The RDMA device has the other references.
    event_queues: KVec<Arc<HwEq>>,
    _rdma: rdma::Registration<Efa>,
    /// Last, as destroying the objects above takes admin commands.
    management: Management,
}

impl Driver for Function {
    const ID_TABLE: pci::IdTable<()> = &crate::PCI_TABLE;

    fn probe(probe: Probe<'_, '_>) -> Result<Self> {
        let regs = Arc::pin_init(Registers::new(&probe)?, GFP_KERNEL)?;
        // Firmware that is slow to come up may answer later.
        let defer = |error| if error == ETIME { EPROBE_DEFER } else { error };
        regs.reset(ResetReason::NORMAL).map_err(defer)?;
        let protocol = regs.protocol()?;
        let rebinder = probe.rebinder();
        let pdev = probe.configure_dma(regs.dma_mask()?, u32::MAX)?;

        // One vector for management, and one event queue for each CPU.
        let wanted = system::online_cpus().saturating_add(1).min(MAX_VECTORS);
        let vectors = MsixVectors::new(pdev, wanted)
            .inspect_err(|error| dev_err!(pdev, "cannot enable MSI-X: {:?}\n", error))?;
        let mut management = Management::start(pdev, &vectors, regs, protocol)?;
        let admin = management.admin();

        let features = Features::query(&**admin).map_err(|failure| {
            dev_err!(
                pdev,
                "cannot use the device's {}: {:?}\n",
                failure.feature,
                failure.error
            );
            failure.error
        })?;
        let bars = Bars::claim(pdev, features.device.doorbell_bar.get())?;
        admin.apply_hints(&features.hints);
        management.subscribe_to_events()?;

        let mut queues = KVec::new();
        let mut event_queues = KVec::new();
        for vector in (1..vectors.count()).take(features.event_queue_count()) {
            let queue =
                EventQueue::new(pdev, &vectors, vector, admin, features.event_queue_depth())?;
            event_queues.push(queue.hw().clone(), GFP_KERNEL)?;
            queues.push(queue, GFP_KERNEL)?;
        }
        host_info::send(pdev, admin, &features);
        // That may fail, but no command works after a timeout.
        if admin.counters().timed_out != 0 {
            return Err(ETIME);
        }
        let monitor = Monitor::new(admin, management.aenq(), &queues, &features.hints)?;

        let mut config = rdma::Config::new("efa", rdma::Transport::Vendor);
        config.node_guid = features.device.guid;
        config.completion_vectors = queues.len().max(1).try_into()?;
        config.events = Some(management.device_events());
        let efa = Efa::new(pdev, &management, features, bars, queues)?;
        let rdma = rdma::Registration::new(pdev.as_ref(), &config, efa).inspect_err(|error| {
            dev_err!(pdev, "cannot register with the RDMA core: {:?}\n", error)
        })?;
        let supervisor = Supervisor::new(pdev, rebinder, monitor.clone())?;

        management.set_reset_reason(ResetReason::NORMAL);
        Ok(Self {
            _supervisor: supervisor,
            monitor,
            event_queues,
            _rdma: rdma,
            management,
        })
    }

    fn shutdown(&self) {
        self.monitor.retire();
        for queue in &self.event_queues {
            // The failure is logged, and the reset destroys the queue anyway.
            let _ = queue.destroy();
        }
        self.management.stop(ResetReason::SHUTDOWN);
    }
}
