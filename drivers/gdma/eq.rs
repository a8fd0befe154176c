// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the interrupts that they share.
//!
//! Callbacks run with interrupts off, under the lock of their vector and then that of their
//! queue. Taking a callback or a queue away takes the same lock, and so waits for a call in
//! progress.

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
            AtomicFlag,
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
    ring::{
        Eqe,
        EventKind,
        EQE_SIZE, //
    }, //
};

const ENTRIES: u32 = 2048;
const LOG2_THROTTLE_LIMIT: u32 = 3;
/// One lost interrupt does not condemn a vector.
const TEST_ATTEMPTS: usize = 3;

/// Lockdep wants one address for a class's name, and generic code has a literal in each crate.
static LOCK_NAME: &CStr = c"gdma_events";

/// An MSI-X vector, and the queues that it serves, each under its address.
#[pin_data]
pub(crate) struct Vector {
    irq: Atomic<u32>,
    #[pin]
    queues: SpinLockIrq<RBTree<usize, Arc<Events>>>,
}

impl Vector {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { irq: Atomic::new(0), queues <- new_spinlock_irq!(RBTree::new()) }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn set_irq(&self, number: u32) {
        self.irq.store(number, Relaxed);
    }

    /// Handles the events that wait. A queue whose interrupt was lost stays unarmed until then.
    pub(crate) fn poll(&self) {
        self.queues.lock().values().for_each(|queue| queue.handle());
    }
}

impl Handler for Vector {
    fn handle(&self) -> IrqReturn {
        self.poll();
        IrqReturn::Handled
    }
}

struct State {
    reader: Reader<Eqe>,
    /// The callback of each completion queue, by its id.
    routes: RBTree<u32, KBox<dyn Fn() + Send>>,
    /// The callback for the events that are not about completions.
    other: KBox<dyn Fn(&Eqe) + Send>,
}

impl State {
    /// An event can outlive its completion queue, so an unknown id is no error.
    #[inline]
    fn notify(&self, cq: u32) {
        if let Some(notify) = self.routes.get(&cq) {
            notify();
        }
    }
}

/// The driver's end of an event queue.
#[pin_data]
struct Events {
    id: u16,
    memory: Arc<RingMemory>,
    doorbell: Doorbell,
    throttled: Atomic<u64>,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    tested: TimedCompletion,
}

impl Events {
    /// Handles at most a lap of events. If there are more, arming raises the interrupt again.
    fn handle(&self) {
        let mut state = self.state.lock();
        let mut handled = 0;
        while handled < state.reader.entries() {
            match state.reader.pop(&*self.memory) {
                Ok(Some(event)) => self.dispatch(&state, &event),
                Ok(None) => break,
                Err(_) => {
                    self.doorbell
                        .log()
                        .error(fmt!("event queue {} has overflowed\n", self.id));
                    break;
                }
            }
            handled += 1;
        }
        if handled != 0 {
            self.arm(&mut state);
        }
    }

    fn arm(&self, state: &mut State) {
        let value = state.reader.report(self.id.into(), true);
        self.doorbell.ring(doorbell::EQ, value.get());
        self.memory.publish(value.position(), 0);
    }

    fn dispatch(&self, state: &State, event: &Eqe) {
        match event.info.kind() {
            EventKind::COMPLETION => state.notify(event.queue()),
            EventKind::THROTTLED => {
                self.throttled.add(1, Relaxed);
                state.routes.values().for_each(|notify| notify());
            }
            EventKind::TEST => self.tested.complete(),
            _ => (state.other)(event),
        }
    }
}

/// An event queue that its vector serves, until this is dropped.
pub(crate) struct Attached {
    vector: Arc<Vector>,
    events: Arc<Events>,
}

impl Attached {
    /// Serves queue `id` from where `reader` is, and passes `other` the events that it does not
    /// know.
    pub(crate) fn new(
        vector: &Arc<Vector>,
        id: u16,
        memory: &Arc<RingMemory>,
        reader: Reader<Eqe>,
        doorbell: &Doorbell,
        other: impl Fn(&Eqe) + Send + 'static,
    ) -> Result<Self> {
        let state = State {
            reader,
            routes: RBTree::new(),
            other: KBox::new(other, GFP_KERNEL)?,
        };
        let events = pin_init!(Events {
            id,
            memory: memory.clone(),
            doorbell: doorbell.clone(),
            throttled: Atomic::new(0),
            state <- SpinLockIrq::new(state, LOCK_NAME, kernel::static_lock_class!()),
            tested <- TimedCompletion::new(),
        });
        let this = Self {
            vector: vector.clone(),
            events: Arc::pin_init(events, GFP_KERNEL)?,
        };
        let node = RBTreeNode::new(this.key(), this.events.clone(), GFP_KERNEL)?;
        vector.queues.lock().insert(node);
        Ok(this)
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.events).addr()
    }

    /// Arms a queue whose first events were read before it was attached.
    pub(crate) fn arm(&self) {
        self.events.arm(&mut self.events.state.lock());
    }

    /// Has `send` ask for a test event, and waits for that and so for all earlier events.
    pub(crate) fn test(&self, hwc: &Hwc, send: impl Fn(&GenerateTestEvent) -> Result) -> Result {
        let (events, vectors) = (&self.events, core::slice::from_ref(&self.vector));
        for _ in 0..TEST_ATTEMPTS {
            send(&GenerateTestEvent {
                eq: u32::from(events.id).into(),
            })?;
            match hwc.wait(&events.tested, vectors, || hwc.timeout()) {
                Ok(true) => return Ok(()),
                Ok(false) => (),
                Err(_) => break,
            }
        }
        events
            .doorbell
            .log()
            .error(fmt!("event queue {} raises no interrupt\n", events.id));
        Err(ETIME)
    }

    pub(crate) fn route(&self, cq: u32, notify: impl Fn() + Send + 'static) -> Result<Route> {
        let notify: KBox<dyn Fn() + Send> = KBox::new(notify, GFP_KERNEL)?;
        let node = RBTreeNode::new(cq, notify, GFP_KERNEL)?;
        let mut state = self.events.state.lock();
        if state.routes.get(&cq).is_some() {
            drop(state);
            self.events
                .doorbell
                .log()
                .error(fmt!("the device has made two completion queues {}\n", cq));
            return Err(EPROTO);
        }
        state.routes.insert(node);
        Ok(Route {
            events: self.events.clone(),
            cq,
            listed: AtomicFlag::new(true),
        })
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // Freed after the lock is released.
        let _node = self.vector.queues.lock().remove_node(&self.key());
    }
}

/// The delivery of a completion queue's events. Dropping it waits for a call in progress.
///
/// The device may reuse the queue's id, so the queue is destroyed through [`Self::destroy_with`] or
/// after the drop.
pub struct Route {
    events: Arc<Events>,
    cq: u32,
    listed: AtomicFlag,
}

impl Route {
    /// Ends the delivery, and then runs `destroy`. If the device refuses, the delivery resumes with
    /// one call, for any event that was missed. Calls must not overlap.
    pub fn destroy_with(&self, destroy: impl FnOnce() -> Result) -> Result {
        let node = self.unlist();
        let outcome = destroy();
        // After a timeout the device may give the id to another queue.
        if let (Some(node), false) = (node, matches!(outcome, Ok(()) | Err(ETIME))) {
            let mut state = self.events.state.lock();
            if state.routes.get(&self.cq).is_none() {
                state.routes.insert(node);
                self.listed.store(true, Relaxed);
                state.notify(self.cq);
            }
        }
        outcome
    }

    fn unlist(&self) -> Option<RBTreeNode<u32, KBox<dyn Fn() + Send>>> {
        let mut state = self.events.state.lock();
        let listed = self.listed.load(Relaxed);
        self.listed.store(false, Relaxed);
        listed.then(|| state.routes.remove_node(&self.cq))?
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.unlist();
    }
}

/// An event queue. An object that is created on it must keep it, or at least [`Self::memory`].
pub struct EventQueue {
    /// Before `object`, so that no doorbell follows the queue's destruction.
    attached: Attached,
    object: Object<DisableQueue, Ring>,
}

impl EventQueue {
    /// Creates a queue for completion events, on a vector below [`GdmaDev::vectors`].
    pub fn new(gd: &Arc<GdmaDev>, vector: u32) -> Result<Self> {
        Self::with_qp_fatal(gd, vector, |_| ())
    }

    /// Allocates the memory of a queue.
    pub fn pages(gd: &GdmaDev) -> Result<RingPages> {
        RingPages::new(gd, ENTRIES, EQE_SIZE)
    }

    /// Like [`Self::new`], on memory from [`Self::pages`].
    pub fn on(gd: &Arc<GdmaDev>, vector: u32, pages: &RingPages) -> Result<Self> {
        Self::create(gd, vector, pages, |_| ())
    }

    /// Creates a queue that also calls `fatal`, in hard interrupt context, with the number of each
    /// QP that fails.
    pub fn with_qp_fatal(
        gd: &Arc<GdmaDev>,
        vector: u32,
        fatal: impl Fn(u32) + Send + 'static,
    ) -> Result<Self> {
        Self::create(gd, vector, &Self::pages(gd)?, fatal)
    }

    fn create(
        gd: &Arc<GdmaDev>,
        vector: u32,
        pages: &RingPages,
        fatal: impl Fn(u32) + Send + 'static,
    ) -> Result<Self> {
        let line = gd.gc.vectors.get(vector as usize).ok_or(EINVAL)?;
        let ring = Ring::on(gd, pages)?;
        let request = CreateQueue {
            kind: QueueKind::EQ,
            pd: gd.pd().into(),
            doorbell: gd.doorbell_id().into(),
            region: ring.region().offer()?.into(),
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

        // Only the test event shows that the id is that of this ring.
        let untrue = |_: &Error| object.distrust();
        let id = u16::try_from(created.id.get())
            .map_err(|_| EPROTO)
            .inspect_err(untrue)?;
        let other = move |event: &Eqe| {
            if event.info.kind() == EventKind::QP_FATAL {
                fatal(event.queue());
            }
        };
        let reader = Reader::new(ring.memory.len())?;
        let attached = Attached::new(line, id, &ring.memory, reader, &gd.doorbell, other)?;
        let send = |request: &_| gd.run(request).map(drop);
        attached.test(&gd.gc.hwc, send).inspect_err(untrue)?;
        Ok(Self { attached, object })
    }

    /// Returns the number by which requests name the queue.
    pub fn id(&self) -> u32 {
        self.attached.events.id.into()
    }

    /// Returns a reference to the ring, for an object that may outlast the queue in the quarantine.
    /// The device should then refuse to destroy the queue, but is not trusted to.
    pub fn memory(&self) -> RingView {
        self.object.resources().view()
    }

    /// Returns how often the device has sent one event for all the completion queues.
    pub fn throttled(&self) -> u64 {
        self.attached.events.throttled.load(Relaxed)
    }

    /// Fills the queue's folder in debugfs.
    pub fn describe(&self, folder: &mut DebugfsDir) {
        let irq = self.attached.vector.irq.load(Relaxed);
        folder.number(c"irq", move || irq);
        self.memory()
            .describe(folder, [c"head", c"tail", c"eq_dump"]);
    }

    /// Calls `notify`, in hard interrupt context, when completion queue `cq` may have an entry.
    pub fn route(&self, cq: u32, notify: impl Fn() + Send + 'static) -> Result<Route> {
        self.attached.route(cq, notify)
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        // Lets the events in flight land. A failure is logged, and does not stop the destruction.
        let gd = self.object.queue();
        let send = |request: &_| gd.run(request).map(drop);
        let _ = self.attached.test(&gd.gc.hwc, send);
    }
}
