// SPDX-License-Identifier: GPL-2.0

//! The adapter: the object in the device that owns all RDMA queues, with its event queues.

use crate::limits::Limits;
use gdma::{
    EventQueue,
    GdmaDev,
    Object,
    RingView, //
};
use hwobj::{
    IrqEntry,
    IrqTable, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};
use mana_wire::{
    rdma::{
        AdapterFlags,
        CreateAdapter,
        DestroyAdapter, //
    },
    U64, //
};
use rdma::event::QpNotifier;

/// What a QP-fatal event reaches.
struct QpFatalState {
    failed: AtomicFlag,
    notifier: QpNotifier,
}

pub(crate) type HwAdapter = Object<DestroyAdapter, KVec<RingView>>;

/// The fields are in teardown order.
///
/// Only the memory of the event queues is among the object's resources. `mana` calls into this
/// module through the queues, so they must go even if the object stays in the quarantine.
pub(crate) struct Adapter {
    pub(crate) hw: Arc<HwAdapter>,
    _fatal: EventQueue,
    /// One for each completion vector.
    pub(crate) event_queues: KVec<EventQueue>,
    qps: IrqTable<Arc<QpFatalState>>,
}

impl Adapter {
    pub(crate) fn new(gd: &Arc<GdmaDev>, limits: &Limits) -> Result<Self> {
        let qps = IrqTable::<Arc<QpFatalState>>::new()?;
        let table = qps.clone();
        let fatal = EventQueue::with_qp_fatal(gd, 0, move |qpn| {
            table.with(qpn, |state| {
                state.failed.store(true, Relaxed);
                state.notifier.fatal();
            });
        })?;
        // Vector 0 already serves management and errors, so it comes last.
        let mut completions = KVec::new();
        for vector in (0..gd.vectors())
            .cycle()
            .skip(1)
            .take(gd.max_queues().into())
        {
            completions.push(EventQueue::new(gd, vector)?, GFP_KERNEL)?;
        }

        let request = CreateAdapter {
            eq: fatal.id().into(),
            flags: AdapterFlags::default().with_error_cqes(limits.features.error_cqes()),
            ..Default::default()
        };

        let mut rings = KVec::new();
        for queue in Iterator::chain(completions.iter(), [&fatal]) {
            rings.push(queue.memory(), GFP_KERNEL)?;
        }
        let (hw, _) = Object::create(gd, &request, rings, |created| DestroyAdapter {
            adapter: created.adapter,
        })?;
        Ok(Self {
            hw: Arc::new(hw, GFP_KERNEL)?,
            _fatal: fatal,
            event_queues: completions,
            qps,
        })
    }

    pub(crate) fn handle(&self) -> U64 {
        self.hw.handle().adapter
    }

    /// Passes the fatal events of QP `number` to `notifier`.
    pub(crate) fn on_qp_fatal(&self, number: u32, notifier: QpNotifier) -> Result<QpFatalHandler> {
        let state = QpFatalState {
            failed: AtomicFlag::new(false),
            notifier,
        };
        let state = Arc::new(state, GFP_KERNEL)?;
        Ok(QpFatalHandler {
            _route: self.qps.insert(number, state.clone())?,
            state,
        })
    }
}

/// The delivery of one QP's fatal events.
pub(crate) struct QpFatalHandler {
    _route: IrqEntry<Arc<QpFatalState>>,
    state: Arc<QpFatalState>,
}

impl QpFatalHandler {
    /// Returns whether the QP has failed since the last call.
    pub(crate) fn take_fatal(&self) -> bool {
        self.state.failed.xchg(false, Relaxed)
    }
}
