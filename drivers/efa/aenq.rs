// SPDX-License-Identifier: GPL-2.0

//! The asynchronous event queue (AENQ), on which the device reports on itself.

use crate::{
    counters::Counters,
    regs::Registers,
    ring::{
        Consumer,
        Entry, //
    }, //
};
use efa_wire::{
    event::{
        AenqEntry,
        AenqGroup, //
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
    regs: Arc<Registers>,
    /// Where the device's events go once it is registered.
    events: DeviceEvents,
    counters: Arc<Counters>,
    failed: AtomicFlag,
    #[pin]
    ring: SpinLockIrq<Consumer<AenqEntry>>,
}

impl Aenq {
    /// Allocates a queue that the device does not know of yet.
    pub(crate) fn new(
        dev: &Device<Bound>,
        regs: Arc<Registers>,
        events: DeviceEvents,
        counters: Arc<Counters>,
    ) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            regs,
            events,
            counters,
            failed: AtomicFlag::new(false),
            ring <- new_spinlock_irq!(Consumer::new(dev, DEPTH)?),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Tells the device where the ring is, and which vector announces events.
    pub(crate) fn announce(&self, vector: u8) {
        let caps = RingCaps::default()
            .with_depth(DEPTH)
            .with_entry_size(size_of::<AenqEntry>() as u8)
            .with_vector(vector);
        let ring = self.ring.lock();
        self.regs
            .write_address::<{ regs::AENQ_BASE_LO }, { regs::AENQ_BASE_HI }>(ring.address());
        self.regs.write::<{ regs::AENQ_CAPS }>(caps.get());
        self.regs.write::<{ regs::AENQ_DOORBELL }>(ring.count());
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Tells the device's users that it has failed, unless they have been told.
    pub(crate) fn declare_failed(&self) {
        if !self.failed.xchg(true, Relaxed) {
            self.events.fatal();
        }
    }

    pub(crate) fn handle_interrupt(&self) {
        let mut ring = self.ring.lock();
        let before = ring.count();
        ring.drain().for_each(|event| self.handle(&event));
        if ring.count() != before {
            self.regs.write::<{ regs::AENQ_DOORBELL }>(ring.count());
        }
    }

    fn handle(&self, event: &AenqEntry) {
        if event.group == AenqGroup::KEEP_ALIVE {
            self.counters.keep_alives.add(1, Relaxed);
            return;
        }
        let (group, syndrome) = (event.group, event.syndrome.get());
        self.regs.log.error(fmt!(
            "the device reports {:?}, syndrome {:#x}\n",
            group,
            syndrome
        ));
        if group == AenqGroup::FATAL_ERROR {
            self.declare_failed();
        }
    }
}
