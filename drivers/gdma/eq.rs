// SPDX-License-Identifier: GPL-2.0

//! Event queues (EQs), and the MSI-X vectors that they share.
//!
//! The device posts an EQE when an armed CQ gets a CQE, or for an asynchronous event, and then
//! raises the EQ's vector. The EQ raises no further interrupt until the driver arms it again
//! through its doorbell. See `mana_gd_process_eq_events`.
//!
//! An EQ must be created before its CQs and destroyed after them. It is tested with a test EQE
//! after its creation, and again before its destruction, which flushes the EQEs in flight.
//!
//! Callbacks run with IRQs off, under the vector's lock. A CQ's callback also runs under the lock
//! of the EQ's CQ table. Removing an EQ or a CQ's callback takes the same lock, and so waits for a
//! running callback. Only [`CqHandler::destroy`] calls a callback without the vector's lock.

use crate::{
    doorbell::Doorbell,
    hwc::Hwc,
    queue::{
        Reader,
        RingMemory, //
    },
    GdmaDev,
    Object,
    Ring,
    RingPages,
    RingView, //
};
use hwobj::{
    IrqEntry,
    IrqTable, //
};
use kernel::{
    irq::{
        Handler,
        IrqReturn, //
    },
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use kernel_ext::{
    completion::TimedCompletion,
    debugfs::DebugfsDir, //
};
use mana_wire::{
    doorbell,
    gdma::{
        CreateQueue,
        CreatedQueue,
        DisableQueue,
        GenerateTestEvent,
        QueueKind, //
    },
    message::Request,
    ring::{
        Eqe,
        EventKind,
        EQE_SIZE, //
    }, //
};

#[doc(alias = "EQ_SIZE")]
const ENTRIES: u32 = 2048;
#[doc(alias = "LOG2_EQ_THROTTLE")]
const LOG2_THROTTLE_LIMIT: u32 = 3;
/// How many test EQEs are tried, so that one lost interrupt does not fail the test.
const TEST_ATTEMPTS: usize = 3;

/// What is called when a CQ may have a CQE.
type CqCallback = KBox<dyn Fn() + Send>;

/// An MSI-X vector, and the EQs that share it.
#[doc(alias = "gdma_irq_context")]
#[pin_data]
pub(crate) struct Vector {
    irq: Atomic<u32>,
    /// Keyed by [`EqRegistration::key`], because an EQ's id comes from the device.
    #[doc(alias = "eq_list")]
    #[pin]
    eqs: SpinLockIrq<RBTree<usize, EqConsumer>>,
}

impl Vector {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { irq: Atomic::new(0), eqs <- new_spinlock_irq!(RBTree::new()) }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn set_irq(&self, number: u32) {
        self.irq.store(number, Relaxed);
    }

    /// Handles the pending EQEs of each EQ.
    ///
    /// This is the IRQ handler. It is also called periodically, because an EQ whose interrupt was
    /// lost is never armed again otherwise.
    #[doc(alias = "mana_gd_intr")]
    pub(crate) fn poll(&self) {
        self.eqs.lock().values_mut().for_each(EqConsumer::process);
    }
}

impl Handler for Vector {
    fn handle(&self) -> IrqReturn {
        self.poll();
        IrqReturn::Handled
    }
}

/// The state of an EQ that both the IRQ handler and the EQ's owner use.
#[pin_data]
struct EqShared {
    id: u16,
    doorbell: Doorbell,
    /// The callback of each CQ, by CQ id.
    #[doc(alias = "cq_table")]
    cqs: IrqTable<CqCallback>,
    #[doc(alias("throttle_count", "gdma_eq_stats"))]
    throttled: Atomic<u64>,
    #[doc(alias = "eq_test_event")]
    #[pin]
    test_event: TimedCompletion,
}

/// The state of an EQ that is used only under its vector's lock.
struct EqConsumer {
    shared: Arc<EqShared>,
    memory: Arc<RingMemory>,
    reader: Reader<Eqe>,
    /// Called for each EQE that is not a completion, throttle or test event.
    #[doc(alias = "gdma_eq_callback")]
    callback: KBox<dyn Fn(&Eqe) + Send>,
}

impl EqConsumer {
    /// Handles at most one ring's worth of EQEs. If there are more, arming raises another
    /// interrupt.
    #[doc(alias = "mana_gd_process_eq_events")]
    fn process(&mut self) {
        let mut handled = 0;
        while handled < self.reader.entries() {
            match self.reader.pop(&*self.memory) {
                Ok(Some(eqe)) => self.dispatch(&eqe),
                Ok(None) => break,
                Err(_) => {
                    let log = self.shared.doorbell.log();
                    log.error(fmt!("event queue {} has overflowed\n", self.shared.id));
                    break;
                }
            }
            handled += 1;
        }
        if handled != 0 {
            self.arm();
        }
    }

    fn arm(&mut self) {
        let value = self.reader.doorbell(self.shared.id.into(), true);
        self.shared.doorbell.ring(doorbell::EQ, value.get());
        self.memory.set_head_tail(value.position(), 0);
    }

    #[doc(alias("mana_gd_process_eqe", "mana_gd_schedule_eq_cqs"))]
    fn dispatch(&self, eqe: &Eqe) {
        let shared = &self.shared;
        match eqe.info.kind() {
            // An EQE can outlive its CQ, so an unknown id is no error.
            EventKind::COMPLETION => shared.cqs.with(eqe.queue(), |callback| callback()),
            EventKind::THROTTLED => {
                shared.throttled.add(1, Relaxed);
                shared.cqs.for_each(|callback| callback());
            }
            EventKind::TEST => shared.test_event.complete(),
            _ => (self.callback)(eqe),
        }
    }
}

/// An EQ's place on a [`Vector`]. Dropping it waits for a running IRQ handler.
pub(crate) struct EqRegistration {
    vector: Arc<Vector>,
    shared: Arc<EqShared>,
}

impl EqRegistration {
    /// Makes the IRQ handler of `vector` read EQ `id`, starting at the position of `reader`.
    ///
    /// `callback` gets each EQE that is not a completion, throttle or test event.
    #[doc(alias = "mana_gd_register_irq")]
    pub(crate) fn new(
        vector: &Arc<Vector>,
        id: u16,
        memory: &Arc<RingMemory>,
        reader: Reader<Eqe>,
        doorbell: &Doorbell,
        callback: impl Fn(&Eqe) + Send + 'static,
    ) -> Result<Self> {
        let shared = try_pin_init!(EqShared {
            id,
            doorbell: doorbell.clone(),
            cqs: IrqTable::new()?,
            throttled: Atomic::new(0),
            test_event <- TimedCompletion::new(),
        });
        let this = Self {
            vector: vector.clone(),
            shared: Arc::pin_init(shared, GFP_KERNEL)?,
        };
        let consumer = EqConsumer {
            shared: this.shared.clone(),
            memory: memory.clone(),
            reader,
            callback: KBox::new(callback, GFP_KERNEL)?,
        };
        let node = RBTreeNode::new(this.key(), consumer, GFP_KERNEL)?;
        vector.eqs.lock().insert(node);
        Ok(this)
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }

    /// Arms an EQ whose first EQEs were polled before it was registered.
    pub(crate) fn arm(&self) {
        if let Some(consumer) = self.vector.eqs.lock().get_mut(&self.key()) {
            consumer.arm();
        }
    }

    /// Requests a test EQE through `send`, and waits until its interrupt arrives.
    ///
    /// All earlier EQEs have then been handled. Fails with `ETIME` if the EQ raises no interrupt.
    #[doc(alias = "mana_gd_test_eq")]
    pub(crate) fn test(&self, hwc: &Hwc, send: impl Fn(&GenerateTestEvent) -> Result) -> Result {
        let (shared, vectors) = (&self.shared, core::slice::from_ref(&self.vector));
        for _ in 0..TEST_ATTEMPTS {
            send(&GenerateTestEvent {
                eq: u32::from(shared.id).into(),
            })?;
            match hwc.wait(&shared.test_event, vectors, || hwc.timeout()) {
                Ok(true) => return Ok(()),
                Ok(false) => (),
                Err(_) => break,
            }
        }
        let log = shared.doorbell.log();
        log.error(fmt!("event queue {} raises no interrupt\n", shared.id));
        Err(ETIME)
    }

    /// See [`EventQueue::add_cq`].
    pub(crate) fn add_cq(
        &self,
        cq: u32,
        callback: impl Fn() + Send + 'static,
    ) -> Result<CqHandler> {
        match self.shared.cqs.insert(cq, KBox::new(callback, GFP_KERNEL)?) {
            Err(EEXIST) => {
                let log = self.shared.doorbell.log();
                log.error(fmt!("the device has made two completion queues {}\n", cq));
                Err(EPROTO)
            }
            entry => entry.map(CqHandler),
        }
    }
}

impl Drop for EqRegistration {
    /// The counterpart of `mana_gd_deregister_irq`.
    fn drop(&mut self) {
        // The node is freed after the lock is released.
        let _node = self.vector.eqs.lock().remove_node(&self.key());
    }
}

/// A CQ's callback on an [`EventQueue`]. Dropping it waits for a running callback.
///
/// The device may reuse the id of a destroyed CQ at once. So destroy the CQ after dropping this, or
/// through [`Self::destroy`].
#[doc(alias("gdma_cq_callback", "mana_gd_detach_cq", "mana_gd_destroy_cq"))]
pub struct CqHandler(IrqEntry<CqCallback>);

impl CqHandler {
    /// Removes the callback, and calls `destroy` on `object`, which owns the CQ. Calls must not
    /// overlap.
    ///
    /// If the device refuses, the callback is put back and called once, for any event it missed.
    pub fn destroy<D: Request + Send + 'static, R: Send>(
        &self,
        object: &Object<D, R>,
        destroy: impl FnOnce() -> Result,
    ) -> Result {
        let removed = self.0.remove();
        let outcome = destroy();
        if let Some(removed) = removed.filter(|_| outcome.is_err() && object.is_live()) {
            removed.restore(|callback| callback());
        }
        outcome
    }
}

/// An EQ. Dropping it destroys the EQ, and sleeps.
///
/// An object whose CQ uses this EQ must keep the EQ, or at least [`Self::memory`].
#[doc(alias("gdma_queue", "mana_eq", "mana_gd_destroy_eq"))]
#[doc(alias = "mana_gd_disable_queue")]
#[doc(alias = "mana_gd_destroy_queue")]
pub struct EventQueue {
    /// Comes before `object`, so that no doorbell is rung after the EQ is destroyed.
    irq: EqRegistration,
    object: Object<DisableQueue, Ring>,
}

impl EventQueue {
    /// Creates an EQ for completion events. `vector` must be below [`GdmaDev::vectors`].
    pub fn new(gd: &Arc<GdmaDev>, vector: u32) -> Result<Self> {
        Self::with_qp_fatal(gd, vector, |_| ())
    }

    /// Allocates the memory of an EQ.
    pub fn pages(gd: &GdmaDev) -> Result<RingPages> {
        RingPages::new(gd, ENTRIES, EQE_SIZE)
    }

    /// Like [`Self::new`], on memory from [`Self::pages`].
    pub fn on(gd: &Arc<GdmaDev>, vector: u32, pages: &RingPages) -> Result<Self> {
        Self::create(gd, vector, pages, |_| ())
    }

    /// Like [`Self::new`]. The EQ also calls `fatal`, possibly in hard IRQ context, with the number
    /// of each QP that fails.
    pub fn with_qp_fatal(
        gd: &Arc<GdmaDev>,
        vector: u32,
        fatal: impl Fn(u32) + Send + 'static,
    ) -> Result<Self> {
        Self::create(gd, vector, &Self::pages(gd)?, fatal)
    }

    #[doc(alias("mana_gd_create_mana_eq", "mana_gd_create_eq"))]
    #[doc(alias = "mana_gd_create_hw_eq")]
    fn create(
        gd: &Arc<GdmaDev>,
        vector: u32,
        pages: &RingPages,
        fatal: impl Fn(u32) + Send + 'static,
    ) -> Result<Self> {
        let irq_vector = gd.gc.vectors.get(vector as usize).ok_or(EINVAL)?;
        let ring = Ring::on(gd, pages)?;
        let request = CreateQueue {
            kind: QueueKind::EQ,
            pd: gd.pd().into(),
            doorbell: gd.doorbell_id().into(),
            region: ring.region().begin_transfer()?.into(),
            size: ring.size().into(),
            log2_throttle_limit: LOG2_THROTTLE_LIMIT.into(),
            vector: vector.into(),
            ..Default::default()
        };
        let undo = |created: &CreatedQueue| {
            Some(DisableQueue {
                kind: QueueKind::EQ,
                id: created.id,
                release_id: 1.into(),
            })
        };
        let (object, created) =
            gd.create_on(&request, ring, |ring, each| each(ring.region()), undo)?;
        let ring = object.resources();

        // Only the test EQE proves that the id belongs to this ring. Without that proof, a
        // confirmed destroy may be of another EQ, so the ring is kept until a reset.
        let distrust = |_: &Error| object.distrust();
        let id = u16::try_from(created.id.get())
            .map_err(|_| EPROTO)
            .inspect_err(distrust)?;
        let callback = move |event: &Eqe| {
            if event.info.kind() == EventKind::QP_FATAL {
                fatal(event.queue());
            }
        };
        let reader = Reader::new(ring.memory.len())?;
        let irq =
            EqRegistration::new(irq_vector, id, &ring.memory, reader, &gd.doorbell, callback)?;
        let send = |request: &_| gd.run(request).map(drop);
        irq.test(&gd.gc.hwc, send).inspect_err(distrust)?;
        Ok(Self { irq, object })
    }

    /// Returns the EQ's id, which requests use.
    pub fn id(&self) -> u32 {
        self.irq.shared.id.into()
    }

    /// Returns a reference to the ring's memory, for an object that may outlive the EQ in
    /// quarantine.
    ///
    /// The device should refuse to destroy an EQ that still has a CQ, but is not trusted to.
    pub fn memory(&self) -> RingView {
        self.object.resources().view()
    }

    /// Returns how many throttle EQEs the device has posted.
    pub fn throttled(&self) -> u64 {
        self.irq.shared.throttled.load(Relaxed)
    }

    /// Adds the EQ's files to `dir`.
    pub fn add_debugfs(&self, dir: &mut DebugfsDir) {
        let irq = self.irq.vector.irq.load(Relaxed);
        dir.number(c"irq", move || irq);
        self.memory()
            .add_debugfs(dir, [c"head", c"tail", c"eq_dump"]);
    }

    /// Calls `callback`, possibly in hard IRQ context, whenever CQ `cq` may have a CQE.
    ///
    /// Fails with `EPROTO` if this EQ already has a CQ with that id.
    #[doc(alias = "mana_gd_create_cq")]
    pub fn add_cq(&self, cq: u32, callback: impl Fn() + Send + 'static) -> Result<CqHandler> {
        self.irq.add_cq(cq, callback)
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        // Flush the EQEs in flight. A failure is logged, and the EQ is destroyed anyway.
        let gd = self.object.queue();
        let send = |request: &_| gd.run(request).map(drop);
        let _ = self.irq.test(&gd.gc.hwc, send);
    }
}
