// SPDX-License-Identifier: GPL-2.0

//! The asynchronous event queue (AENQ), on which the device reports on itself.

use crate::{
    admin::AdminQueue,
    ring::{
        Consumer,
        Entry, //
    }, //
};
use efa_wire::{
    event::{
        AenqEntry,
        AenqGroup,
        AenqGroups, //
    },
    feature::{
        AenqConfig,
        SetFeature, //
    },
    regs::{
        self,
        RingCaps, //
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
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use rdma::event::DeviceEvents;

const DEPTH: u16 = 16;

impl Entry for AenqEntry {
    fn phase(&self) -> bool {
        self.flags.phase()
    }
}

#[pin_data]
pub(crate) struct Aenq {
    /// The other queue on the management IRQ.
    pub(crate) admin: Arc<AdminQueue>,
    /// Where the device's events go once it is registered.
    events: DeviceEvents,
    failed: AtomicFlag,
    #[pin]
    ring: SpinLockIrq<Consumer<AenqEntry>>,
}

impl Aenq {
    /// Allocates a queue that the device does not know of yet.
    pub(crate) fn new(
        dev: &Device<Bound>,
        admin: Arc<AdminQueue>,
        events: DeviceEvents,
    ) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            admin,
            events,
            failed: AtomicFlag::new(false),
            ring <- new_spinlock_irq!(Consumer::new(dev, DEPTH)?),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Tells the device where the ring is, and which vector announces events.
    pub(crate) fn write_ring_regs(&self, vector: u8) {
        let caps = RingCaps::default()
            .with_depth(DEPTH)
            .with_entry_size(size_of::<AenqEntry>() as u8)
            .with_vector(vector);
        let (regs, ring) = (&self.admin.regs, self.ring.lock());
        regs.write_address::<{ regs::AENQ_BASE_LO }, { regs::AENQ_BASE_HI }>(ring.address());
        regs.write::<{ regs::AENQ_CAPS }>(caps.get());
        regs.write::<{ regs::AENQ_DOORBELL }>(ring.count());
    }

    /// Enables every group of asynchronous events.
    pub(crate) fn enable_groups(&self) -> Result {
        let config = AenqConfig {
            enabled: AenqGroups::ALL,
            ..Default::default()
        };
        self.admin.run(&SetFeature::inline(&config)).map(drop)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Tells the device's users that it has failed, unless they have been told.
    pub(crate) fn report_fatal(&self) {
        if !self.failed.xchg(true, Relaxed) {
            self.events.fatal();
        }
    }

    fn handle_event(&self, event: &AenqEntry) {
        if event.group == AenqGroup::KEEP_ALIVE {
            self.admin.stats.keep_alive_rcvd.add(1, Relaxed);
            return;
        }
        let (group, syndrome) = (event.group, event.syndrome.get());
        self.admin.regs.log.error(fmt!(
            "the device reports {:?}, syndrome {:#x}\n",
            group,
            syndrome
        ));
        if group == AenqGroup::FATAL_ERROR {
            self.report_fatal();
        }
    }
}

impl Handler for Aenq {
    /// Handles the management IRQ, as `efa_intr_msix_mgmnt` and `efa_com_aenq_intr_handler` do.
    fn handle(&self) -> IrqReturn {
        self.admin.handle_interrupt();
        let (regs, mut ring) = (&self.admin.regs, self.ring.lock());
        let before = ring.count();
        ring.drain().for_each(|event| self.handle_event(&event));
        if ring.count() != before {
            regs.write::<{ regs::AENQ_DOORBELL }>(ring.count());
        }
        IrqReturn::Handled
    }
}
