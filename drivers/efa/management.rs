// SPDX-License-Identifier: GPL-2.0

//! The two queues that share the management interrupt, from one reset to the next.

use crate::{
    admin::Admin,
    aenq::Aenq,
    hardware::Hardware, //
};
use core::mem::ManuallyDrop;
use efa_wire::{
    admin::Protocol,
    event::AenqGroups,
    feature::{
        AenqConfig,
        SetFeature, //
    }, //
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

/// Dropping this leaks the rings and the quarantine, as the device may use them until it is reset.
/// [`Self::release`] frees them.
pub(crate) struct Management {
    queues: ManuallyDrop<Arc<Queues>>,
    _irq: Irq<Queues>,
}

impl Management {
    /// Allocates queues that the device does not know of yet.
    pub(crate) fn new(
        pdev: &pci::Device<Bound>,
        vectors: &MsixVectors,
        hardware: &Hardware,
        protocol: Protocol,
    ) -> Result<Self> {
        let dev: &Device<Bound> = pdev.as_ref();
        let Hardware {
            regs,
            counters,
            events,
            work,
            ..
        } = hardware;
        regs.expect_ready()?;
        regs.mask_interrupt(true);

        let queues = Queues {
            admin: Admin::new(dev, regs.clone(), protocol, counters.clone(), work.clone())?,
            aenq: Aenq::new(dev, regs.clone(), events.clone(), counters.clone())?,
        };
        let queues = Arc::new(queues, GFP_KERNEL)?;
        let irq = vectors.request(
            pdev,
            VECTOR.into(),
            0,
            fmt!("efa-mgmnt@pci:{}", dev.name()),
            queues.clone(),
        )?;
        Ok(Self {
            _irq: irq,
            queues: ManuallyDrop::new(queues),
        })
    }

    /// Hands the queues to the device. The interrupt is never masked again, as a device may lose
    /// one that it raises meanwhile.
    pub(crate) fn start(&self) -> Result {
        self.admin().announce(VECTOR);
        self.aenq().announce(VECTOR);
        self.admin().open()?;
        self.admin().regs.mask_interrupt(false);
        Ok(())
    }

    /// Handles the completions and events whose interrupt was lost.
    pub(crate) fn poll(&self) {
        self.queues.handle();
    }

    pub(crate) fn admin(&self) -> &Arc<Admin> {
        &self.queues.admin
    }

    pub(crate) fn aenq(&self) -> &Arc<Aenq> {
        &self.queues.aenq
    }

    /// Asks for every group of asynchronous events.
    pub(crate) fn subscribe_to_events(&self) -> Result {
        let config = AenqConfig {
            enabled: AenqGroups::ALL,
            ..Default::default()
        };
        self.admin().run(&SetFeature::inline(&config)).map(drop)
    }

    /// Frees the memory of a device that has been reset or is gone.
    pub(crate) fn release(self) {
        ManuallyDrop::into_inner(self.queues)
            .admin
            .quarantine
            .release();
    }
}
