// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the device, at probe, at removal and for each recovery.

use crate::{
    admin::Admin,
    counters::Counters,
    device::Bars,
    eq::EventQueue,
    features::Features,
    host_info,
    management::Management,
    regs::Registers, //
};
use efa_wire::{
    admin::Protocol,
    regs::ResetReason, //
};
use kernel::{
    device::{
        Bound,
        Core, //
    },
    dma::DmaMask,
    pci,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    pci::{
        reset_function,
        MsixVectors,
        WorkHandle, //
    },
    system, //
};
use rdma::event::DeviceEvents;

/// An MSI-X vector's number has 8 bits in the admin protocol.
const MAX_VECTORS: u32 = 256;

/// The queues that verbs use. They last from one reset to the next.
pub(crate) struct Queues {
    pub(crate) admin: Arc<Admin>,
    /// One for each completion vector, or none if the device cannot raise completion events.
    pub(crate) event_queues: KVec<EventQueue>,
}

/// A device that has just been started.
pub(crate) struct Started {
    pub(crate) queues: Arc<Queues>,
    pub(crate) features: Features,
    pub(crate) bars: Arc<Bars>,
}

/// What the driver keeps of a device through its resets.
pub(crate) struct Hardware {
    /// Present while the device may know of its rings, and so also after a reset that has failed.
    management: Option<Management>,
    pub(crate) regs: Arc<Registers>,
    pub(crate) counters: Arc<Counters>,
    /// Where the device's events go once it is registered.
    pub(crate) events: DeviceEvents,
    /// Runs the driver's periodic work at once.
    pub(crate) work: WorkHandle,
    /// They are claimed by the first start, until the device is unbound.
    bars: Option<Arc<Bars>>,
    dma_mask: DmaMask,
    wanted_vectors: u32,
    reset_failed: bool,
}

impl Hardware {
    pub(crate) fn new(regs: Arc<Registers>, dma_mask: DmaMask, work: WorkHandle) -> Result<Self> {
        Ok(Self {
            management: None,
            regs,
            counters: Arc::new(Counters::new(), GFP_KERNEL)?,
            events: DeviceEvents::new()?,
            work,
            bars: None,
            reset_failed: false,
            dma_mask,
            // One vector for management, and one event queue for each CPU.
            wanted_vectors: system::online_cpus().saturating_add(1).min(MAX_VECTORS),
        })
    }

    pub(crate) fn management(&self) -> Option<&Management> {
        self.management.as_ref()
    }

    /// Starts a device that has just been reset. After an error it is stopped.
    pub(crate) fn start(
        &mut self,
        pdev: &pci::Device<Bound>,
        protocol: Protocol,
    ) -> Result<Started> {
        self.try_start(pdev, protocol)
            .inspect_err(|_| self.stop(ResetReason::INIT_ERROR))
    }

    fn try_start(&mut self, pdev: &pci::Device<Bound>, protocol: Protocol) -> Result<Started> {
        let vectors = MsixVectors::new(pdev, self.wanted_vectors)
            .inspect_err(|error| dev_err!(pdev, "cannot enable MSI-X: {:?}\n", error))?;
        let management = Management::new(pdev, &vectors, self, protocol)?;
        let management = self.management.insert(management);
        management.start()?;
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
        let doorbell_bar = features.device.doorbell_bar.get();
        let bars = match &self.bars {
            Some(bars) if bars.doorbells.index() == u32::from(doorbell_bar) => bars,
            Some(_) => return Err(needs_probe(pdev, "doorbell BAR")),
            None => {
                let bars = Arc::new(Bars::claim(pdev, doorbell_bar)?, GFP_KERNEL)?;
                self.bars.insert(bars)
            }
        };
        admin.apply_hints(&features.hints);
        management.subscribe_to_events()?;

        let mut event_queues = KVec::new();
        for vector in (1..vectors.count()).take(features.event_queue_count()) {
            let queue =
                EventQueue::new(pdev, &vectors, vector, admin, features.event_queue_depth())?;
            event_queues.push(queue, GFP_KERNEL)?;
        }
        host_info::send(pdev, admin, &features);
        let queues = Queues {
            admin: admin.clone(),
            event_queues,
        };
        Ok(Started {
            queues: Arc::new(queues, GFP_KERNEL)?,
            features,
            bars: bars.clone(),
        })
    }

    /// Resets the device and starts it again. The last [`Queues`] must have been dropped.
    pub(crate) fn restart(&mut self, pdev: &pci::Device<Bound>) -> Result<Started> {
        self.regs.start_dma(pdev)?;
        self.reset(ResetReason::NORMAL)?;
        self.regs.start_dma(pdev)?;
        let identify = || match self.regs.dma_mask()? == self.dma_mask {
            true => self.regs.protocol(),
            false => Err(needs_probe(pdev, "DMA width")),
        };
        let protocol = identify().inspect_err(|_| self.regs.stop_dma())?;
        self.start(pdev, protocol)
    }

    /// Ends the device's DMA, and frees its memory if it has forgotten that.
    fn reset(&mut self, reason: ResetReason) -> Result {
        if let Some(management) = &self.management {
            management.admin().close();
        }
        let outcome = match self.regs.device_is_gone() {
            true => Err(ENODEV),
            false => self.regs.reset(reason),
        };
        self.regs.stop_dma();
        self.reset_failed = outcome.is_err();
        // The next attempt, or the next probe, must turn DMA on before it can try another reset.
        let forgotten = outcome.is_ok() || self.regs.device_is_gone();
        if let Some(management) = self.management.take_if(|_| forgotten) {
            management.release();
        }
        outcome
    }

    /// Ends the device's DMA and interrupts.
    pub(crate) fn stop(&mut self, reason: ResetReason) {
        let Some(management) = &self.management else {
            return self.regs.stop_dma();
        };
        if !management.admin().is_open() {
            // The device may have been off the bus.
            self.regs.announce_response_buffer();
        }
        // Without DMA, which a failed reset has left off, no register can be read.
        if !self.reset_failed || self.regs.device_is_gone() {
            let _ = self.reset(reason);
        }
    }

    /// Frees the memory of a device that [`Self::stop`] could not reset, if the PCI core can.
    pub(crate) fn finish(mut self, pdev: &pci::Device<Core<'_>>) {
        let Some(management) = self.management.take() else {
            return;
        };
        match reset_function(pdev) {
            Ok(()) => management.release(),
            Err(_) => dev_err!(
                pdev,
                "the device was not reset, so its memory is not freed\n"
            ),
        }
    }
}

/// Refuses a device that has changed in a way that only a probe can follow.
fn needs_probe(pdev: &pci::Device, what: &str) -> Error {
    dev_err!(
        pdev,
        "the device's {} has changed; unbind it and bind it again\n",
        what
    );
    EPROTO
}
