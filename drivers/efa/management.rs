// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the two queues that share the management interrupt.

use crate::{
    admin::Admin,
    aenq::Aenq,
    regs::Registers, //
};
use efa_wire::{
    admin::Protocol,
    event::AenqGroups,
    feature::{
        AenqConfig,
        SetFeature, //
    },
    regs::ResetReason, //
};
use kernel::{
    device::{
        Bound,
        Device, //
    },
    irq::{
        Handler,
        IrqReturn, //
    },
    pci,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::pci::{
    Irq,
    MsixVectors, //
};
use rdma::event::DeviceEvents;

const VECTOR: u8 = 0;

struct Queues {
    admin: Arc<Admin>,
    aenq: Arc<Aenq>,
}

impl Handler for Queues {
    fn handle(&self) -> IrqReturn {
        self.admin.handle_interrupt();
        self.aenq.handle_interrupt();
        IrqReturn::Handled
    }
}

/// A running device. Dropping this resets it, before any of its rings is freed.
pub(crate) struct Management {
    queues: Arc<Queues>,
    reset_reason: ResetReason,
    _irq: Irq<Queues>,
}

impl Management {
    pub(crate) fn start(
        pdev: &pci::Device<Bound>,
        vectors: &MsixVectors,
        regs: Arc<Registers>,
        protocol: Protocol,
    ) -> Result<Self> {
        let dev: &Device<Bound> = pdev.as_ref();
        regs.expect_ready()?;
        regs.mask_interrupt(true);

        let queues = Queues {
            admin: Admin::new(dev, regs.clone(), protocol)?,
            aenq: Aenq::new(dev, regs.clone())?,
        };
        let queues = Arc::new(queues, GFP_KERNEL)?;
        let irq = vectors.request(
            pdev,
            VECTOR.into(),
            0,
            fmt!("efa-mgmnt@pci:{}", dev.name()),
            queues.clone(),
        )?;
        let this = Self {
            _irq: irq,
            queues,
            reset_reason: ResetReason::INIT_ERROR,
        };

        this.admin().announce(VECTOR);
        this.aenq().announce(VECTOR);
        this.admin().open()?;
        regs.mask_interrupt(false);
        Ok(this)
    }

    pub(crate) fn admin(&self) -> &Arc<Admin> {
        &self.queues.admin
    }

    pub(crate) fn aenq(&self) -> &Arc<Aenq> {
        &self.queues.aenq
    }

    pub(crate) fn device_events(&self) -> &DeviceEvents {
        &self.aenq().events
    }

    /// Asks for every group of asynchronous events.
    pub(crate) fn subscribe_to_events(&self) -> Result {
        let config = AenqConfig {
            enabled: AenqGroups::ALL,
            ..Default::default()
        };
        self.admin().run(&SetFeature::inline(&config)).map(drop)
    }

    /// Sets the reason that the final reset gives. Until then it is a failed probe.
    pub(crate) fn set_reset_reason(&mut self, reason: ResetReason) {
        self.reset_reason = reason;
    }

    /// Ends the device's DMA and interrupts.
    pub(crate) fn stop(&self, reason: ResetReason) {
        let admin = self.admin();
        admin.close();
        let gone = || admin.regs.device_is_gone();
        let forgotten = gone() || admin.regs.reset(reason).is_ok() || gone();
        admin.regs.stop_dma();
        if forgotten {
            admin.quarantine.release();
        } else {
            // The next probe must turn DMA on before it can try another reset.
            admin.regs.log.error(fmt!(
                "the device was not reset; its memory will not be freed\n"
            ));
            core::mem::forget(self.queues.clone());
        }
    }
}

impl Drop for Management {
    fn drop(&mut self) {
        self.stop(self.reset_reason);
    }
}
