// SPDX-License-Identifier: GPL-2.0

//! Event queues (EQs), on which the device reports the armed CQs that have new completions.
//!
//! An EQ is a ring in host memory with an MSI-X vector of its own. It raises one interrupt each
//! time it is armed, so the handler drains the ring and then arms the EQ again. An EQ must be
//! destroyed after its CQs. The C counterparts are in `efa_com.c` and `efa_main.c`.

use crate::{
    admin::AdminQueue,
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
use hwobj::IrqTable;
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

type Ring = Arc<SpinLockIrq<Consumer<EqEntry>>>;

pub(crate) type HwEq = HwObject<DestroyEq, Ring>;

/// What an EQ's IRQ handler uses.
#[doc(alias = "efa_com_eq")]
pub(crate) struct EqHandler {
    regs: Arc<Registers>,
    number: u16,
    #[doc(alias = "eqes")]
    ring: Ring,
    /// The CQs that use this EQ, by CQ number.
    #[doc(alias = "cqs_xa")]
    pub(crate) cqs: IrqTable<CqNotifier>,
}

impl EqHandler {
    /// Arms the EQ for its next interrupt.
    #[doc(alias = "efa_com_arm_eq")]
    fn arm(&self) {
        let doorbell = EqDoorbell::default().with_eqn(self.number).with_arm(true);
        self.regs.write::<{ regs::EQ_DOORBELL }>(doorbell.get());
    }

    /// Handles events whose interrupt was lost. Otherwise the EQ would never be armed again.
    pub(crate) fn poll(&self) {
        if self.deliver() {
            self.arm();
        }
    }

    /// Drains the ring and calls the CQs' completion handlers. Returns whether there was any event.
    #[doc(alias("efa_process_eqe", "efa_process_comp_eqe"))]
    fn deliver(&self) -> bool {
        let mut any = false;
        for event in self.ring.lock().drain() {
            any = true;
            let kind = event.header.event_type();
            if kind != EventType::COMPLETION {
                self.regs
                    .log
                    .error(fmt!("unknown event {:?} on EQ {}\n", kind, self.number));
            } else {
                // A CQ that is being destroyed is not in the table, so its events are dropped.
                self.cqs.with(event.cq.get().into(), CqNotifier::notify);
            }
        }
        any
    }
}

impl Handler for EqHandler {
    /// `efa_intr_msix_comp` and `efa_com_eq_comp_intr_handler` in C.
    fn handle(&self) -> IrqReturn {
        self.deliver();
        self.arm();
        IrqReturn::Handled
    }
}

/// An EQ and its IRQ. Dropping it frees the IRQ and then destroys the EQ, by field order.
#[doc(alias("efa_eq", "efa_destroy_eq", "efa_com_eq_destroy"))]
pub(crate) struct EventQueue {
    /// Dropping it corresponds to `efa_free_irq()` in C.
    #[doc(alias = "efa_irq")]
    _irq: Irq<EqHandler>,
    pub(crate) handler: Arc<EqHandler>,
    pub(crate) hw: Arc<HwEq>,
}

impl EventQueue {
    /// Creates and arms the EQ of MSI-X vector `vector`, which must not be the management vector.
    #[doc(alias(
        "efa_create_eq",
        "efa_com_eq_init",
        "efa_setup_comp_irq",
        "efa_request_irq"
    ))]
    pub(crate) fn new(
        pdev: &pci::Device<Bound>,
        vectors: &MsixVectors,
        vector: usize,
        admin: &Arc<AdminQueue>,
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
        let cqs = IrqTable::new()?;
        let ring = Arc::pin_init(new_spinlock_irq!(ring), GFP_KERNEL)?;
        let (hw, created) = HwEq::create(admin, &command, ring.clone(), |created| DestroyEq {
            eqn: created.eqn,
            ..Default::default()
        })?;
        let hw = Arc::new(hw, GFP_KERNEL)?;

        let handler = EqHandler {
            regs: admin.regs.clone(),
            number: created.eqn.get(),
            ring,
            cqs,
        };
        let handler = Arc::new(handler, GFP_KERNEL)?;
        let cpu = u32::from(command.vector.saturating_sub(1));
        let irq = vectors.request(
            pdev,
            vector,
            cpu,
            fmt!("efa-comp{}@pci:{}", cpu, dev.name()),
            handler.clone(),
        )?;
        handler.arm();
        Ok(Self {
            _irq: irq,
            handler,
            hw,
        })
    }
}
