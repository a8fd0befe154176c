// SPDX-License-Identifier: GPL-2.0

//! Event queues (EQs), on which the device names the armed CQs that have new completions.

use crate::{
    admin::Admin,
    object::HwObject,
    regs::Registers,
    ring::{
        Consumer,
        Entry, //
    }, //
};
use efa_wire::{
    admin::{
        CreateEq,
        DestroyEq,
        EqFlags, //
    },
    event::{
        EqEntry,
        EventMask,
        EventType, //
    },
    regs::{
        self,
        EqDoorbell, //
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
    rbtree::{
        self,
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use kernel_ext::pci::{
    Irq,
    MsixVectors, //
};
use rdma::event::CqNotifier;

impl Entry for EqEntry {
    fn phase(&self) -> bool {
        self.header.phase()
    }
}

pub(crate) struct Events {
    ring: Consumer<EqEntry>,
    /// The CQs that use this queue, by their number in the device.
    routes: RBTree<u16, CqNotifier>,
}

pub(crate) type HwEq = HwObject<DestroyEq, Arc<SpinLockIrq<Events>>>;

struct Listener {
    regs: Arc<Registers>,
    number: u16,
    events: Arc<SpinLockIrq<Events>>,
}

impl Listener {
    /// Allows the queue's next interrupt.
    fn arm(&self) {
        let doorbell = EqDoorbell::default().with_eqn(self.number).with_arm(true);
        self.regs.write::<{ regs::EQ_DOORBELL }>(doorbell.get());
    }
}

impl Handler for Listener {
    fn handle(&self) -> IrqReturn {
        let mut events = self.events.lock();
        let Events { ring, routes } = &mut *events;
        for event in ring.drain() {
            let kind = event.header.event_type();
            if kind != EventType::COMPLETION {
                self.regs
                    .log
                    .error(fmt!("unknown event {:?} on EQ {}\n", kind, self.number));
            } else if let Some(cq) = routes.get(&event.cq.get()) {
                // A CQ that is being destroyed has no route, and nobody wants its events.
                cq.notify();
            }
        }
        drop(events);
        self.arm();
        IrqReturn::Handled
    }
}

/// An event queue and its interrupt. The fields are in teardown order.
pub(crate) struct EventQueue {
    _irq: Irq<Listener>,
    events: Arc<SpinLockIrq<Events>>,
    hw: Arc<HwEq>,
}

impl EventQueue {
    /// Creates the queue of `vector`, which is not the management vector.
    pub(crate) fn new(
        pdev: &pci::Device<Bound>,
        vectors: &MsixVectors,
        vector: usize,
        admin: &Arc<Admin>,
        depth: u16,
    ) -> Result<Self> {
        let dev: &Device<Bound> = pdev.as_ref();
        let ring = Consumer::new(dev, depth)?;
        let command = CreateEq {
            depth: depth.into(),
            vector: vector.try_into()?,
            flags: EqFlags::default().with_entry_words((size_of::<EqEntry>() / 4) as u8),
            address: ring.address().into(),
            events: EventMask::default().with_completion(true),
            ..Default::default()
        };
        let routes = RBTree::new();
        let events = Arc::pin_init(new_spinlock_irq!(Events { ring, routes }), GFP_KERNEL)?;
        let (hw, created) = HwEq::create(admin, &command, events.clone(), |created| DestroyEq {
            eqn: created.eqn,
            ..Default::default()
        })?;
        let hw = Arc::new(hw, GFP_KERNEL)?;

        let listener = Listener {
            regs: admin.regs.clone(),
            number: created.eqn.get(),
            events: events.clone(),
        };
        let listener = Arc::new(listener, GFP_KERNEL)?;
        let cpu = u32::from(command.vector.saturating_sub(1));
        let irq = vectors.request(
            pdev,
            vector,
            cpu,
            fmt!("efa-comp{}@pci:{}", cpu, dev.name()),
            listener.clone(),
        )?;
        listener.arm();
        Ok(Self {
            _irq: irq,
            events,
            hw,
        })
    }

    pub(crate) fn hw(&self) -> &Arc<HwEq> {
        &self.hw
    }

    /// Passes the events of CQ `number` to `notifier`, or gives `EEXIST` if it has a route.
    pub(crate) fn route(&self, number: u16, notifier: CqNotifier) -> Result<Route> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.events.lock().routes.entry(number) {
            rbtree::Entry::Vacant(entry) => entry.insert(notifier, node),
            rbtree::Entry::Occupied(_) => return Err(EEXIST),
        };
        Ok(Route {
            events: self.events.clone(),
            number,
        })
    }
}

/// The delivery of one CQ's events. It must end before the device can reuse the CQ's number.
pub(crate) struct Route {
    events: Arc<SpinLockIrq<Events>>,
    number: u16,
}

impl Drop for Route {
    fn drop(&mut self) {
        self.events.lock().routes.remove(&self.number);
    }
}
