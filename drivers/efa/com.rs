// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the device, at probe, at removal and for each recovery.

use crate::{
    admin::{
        AdminQueue,
        AdminStats, //
    },
    aenq::Aenq,
    device::Bars,
    eq::EventQueue,
    features::Features,
    host_info,
    regs::Registers, //
};
use core::mem::ManuallyDrop;
use efa_wire::{
    admin::Protocol,
    regs::ResetReason, //
};
use kernel::{
    device::{
        Bound,
        Core,
        Device, //
    },
    dma::DmaMask,
    pci,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    pci::{
        reset_function,
        Irq,
        MsixVectors,
        WorkHandle, //
    },
    system, //
};
use rdma::event::DeviceEvents;

/// An MSI-X vector's number has 8 bits in the admin protocol.
const MAX_VECTORS: u32 = 256;

/// The vector that the admin queue and the AENQ share. The EQs have those after it.
const MANAGEMENT_VECTOR: u8 = 0;

/// The queues and attributes of a started device. Each reset replaces them.
pub(crate) struct ActiveDev {
    pub(crate) admin: Arc<AdminQueue>,
    pub(crate) aenq: Arc<Aenq>,
    /// One for each completion vector, or none if the device cannot raise completion events.
    pub(crate) eqs: KVec<EventQueue>,
    pub(crate) features: Features,
    pub(crate) bars: Arc<Bars>,
}

/// The management IRQ, with the AENQ and through it the admin queue.
///
/// Dropping this leaks the rings and the quarantine, because the device may use them until it is
/// reset. [`Self::release`] frees them.
struct AdminIrq {
    aenq: ManuallyDrop<Arc<Aenq>>,
    _irq: Irq<Aenq>,
}

impl AdminIrq {
    /// Frees the memory of a device that has been reset or is gone.
    fn release(self) {
        let aenq = ManuallyDrop::into_inner(self.aenq);
        aenq.admin.quarantine.release();
    }
}

/// What the driver keeps of a device through its resets.
pub(crate) struct EfaComDev {
    /// Present while the device may know of its rings, and so also after a reset that has failed.
    admin_irq: Option<AdminIrq>,
    regs: Arc<Registers>,
    pub(crate) stats: Arc<AdminStats>,
    /// Where the device's events go once it is registered.
    pub(crate) events: DeviceEvents,
    /// Runs the driver's periodic work at once.
    work: WorkHandle,
    /// They are claimed by the first start, until the device is unbound.
    bars: Option<Arc<Bars>>,
    dma_mask: DmaMask,
    wanted_vectors: u32,
    reset_failed: bool,
}

impl EfaComDev {
    pub(crate) fn new(regs: Arc<Registers>, dma_mask: DmaMask, work: WorkHandle) -> Result<Self> {
        Ok(Self {
            admin_irq: None,
            regs,
            stats: Arc::new(AdminStats::new(), GFP_KERNEL)?,
            events: DeviceEvents::new()?,
            work,
            bars: None,
            reset_failed: false,
            dma_mask,
            // One vector for management, and one event queue for each CPU.
            wanted_vectors: system::online_cpus().saturating_add(1).min(MAX_VECTORS),
        })
    }

    /// Starts a device that has just been reset. After an error it is stopped.
    pub(crate) fn start(
        &mut self,
        pdev: &pci::Device<Bound>,
        protocol: Protocol,
    ) -> Result<Arc<ActiveDev>> {
        self.try_start(pdev, protocol)
            .inspect_err(|_| self.stop(ResetReason::INIT_ERROR))
    }

    /// Allocates the admin queue and the AENQ, and hands them to the device.
    fn init_admin(
        &mut self,
        pdev: &pci::Device<Bound>,
        vectors: &MsixVectors,
        protocol: Protocol,
    ) -> Result<Arc<Aenq>> {
        let dev: &Device<Bound> = pdev.as_ref();
        self.regs.expect_ready()?;
        self.regs.mask_interrupt(true);

        let (regs, stats) = (self.regs.clone(), self.stats.clone());
        let admin = AdminQueue::new(dev, regs, protocol, stats, self.work.clone())?;
        let aenq = Aenq::new(dev, admin, self.events.clone())?;
        let name = fmt!("efa-mgmnt@pci:{}", dev.name());
        self.admin_irq = Some(AdminIrq {
            _irq: vectors.request(pdev, MANAGEMENT_VECTOR.into(), 0, name, aenq.clone())?,
            aenq: ManuallyDrop::new(aenq.clone()),
        });

        aenq.admin.write_ring_regs(MANAGEMENT_VECTOR);
        aenq.write_ring_regs(MANAGEMENT_VECTOR);
        aenq.admin.open()?;
        // The IRQ is never masked again, because a device may lose an interrupt while it is.
        self.regs.mask_interrupt(false);
        Ok(aenq)
    }

    fn try_start(
        &mut self,
        pdev: &pci::Device<Bound>,
        protocol: Protocol,
    ) -> Result<Arc<ActiveDev>> {
        let vectors = MsixVectors::new(pdev, self.wanted_vectors)
            .inspect_err(|error| dev_err!(pdev, "cannot enable MSI-X: {:?}\n", error))?;
        let aenq = self.init_admin(pdev, &vectors, protocol)?;
        let admin = &aenq.admin;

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
            Some(bars) if bars.db_bar.index() == u32::from(doorbell_bar) => bars,
            Some(_) => return Err(needs_probe(pdev, "doorbell BAR")),
            None => {
                let bars = Arc::new(Bars::claim(pdev, doorbell_bar)?, GFP_KERNEL)?;
                self.bars.insert(bars)
            }
        };
        admin.apply_hints(&features.hints);
        aenq.enable_groups()?;

        let mut eqs = KVec::new();
        for vector in (1..vectors.count()).take(features.event_queue_count()) {
            let queue =
                EventQueue::new(pdev, &vectors, vector, admin, features.event_queue_depth())?;
            eqs.push(queue, GFP_KERNEL)?;
        }
        host_info::send(pdev, admin, &features);
        let active = ActiveDev {
            admin: admin.clone(),
            aenq,
            eqs,
            features,
            bars: bars.clone(),
        };
        Ok(Arc::new(active, GFP_KERNEL)?)
    }

    /// Resets the device and starts it again. The last [`ActiveDev`] must have been dropped.
    pub(crate) fn restart(&mut self, pdev: &pci::Device<Bound>) -> Result<Arc<ActiveDev>> {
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
        if let Some(irq) = &self.admin_irq {
            irq.aenq.admin.close();
        }
        let outcome = match self.regs.device_is_gone() {
            true => Err(ENODEV),
            false => self.regs.reset(reason),
        };
        self.regs.stop_dma();
        self.reset_failed = outcome.is_err();
        // The next attempt, or the next probe, must turn DMA on before it can try another reset.
        let forgotten = outcome.is_ok() || self.regs.device_is_gone();
        if let Some(irq) = self.admin_irq.take_if(|_| forgotten) {
            irq.release();
        }
        outcome
    }

    /// Ends the device's DMA and interrupts.
    pub(crate) fn stop(&mut self, reason: ResetReason) {
        let Some(irq) = &self.admin_irq else {
            return self.regs.stop_dma();
        };
        if !irq.aenq.admin.is_open() {
            // The device may have been off the bus.
            self.regs.set_response_address();
        }
        // Without DMA, which a failed reset has left off, no register can be read.
        if !self.reset_failed || self.regs.device_is_gone() {
            let _ = self.reset(reason);
        }
    }

    /// Frees the memory of a device that [`Self::stop`] could not reset, if the PCI core can.
    pub(crate) fn finish(mut self, pdev: &pci::Device<Core<'_>>) {
        let Some(irq) = self.admin_irq.take() else {
            return;
        };
        match reset_function(pdev) {
            Ok(()) => irq.release(),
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
