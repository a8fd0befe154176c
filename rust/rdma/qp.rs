// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use crate::{
    bindings,
    counter::{
        Counters,
        Event,
        QpEvents, //
    },
    cq,
    device::{
        driver,
        errno,
        run_verb, //
    },
    event::{
        EventGuard, //
        QpNotifier,
    },
    kverbs::WrTracker,
    object::Object,
    pd::PdObject,
    Caller,
    Driver,
    Verb, //
};
use core::{
    cell::Cell,
    ptr::NonNull, //
};
use kernel::prelude::*;

mod attr;

pub use attr::{
    Attr,
    AttrMask,
    QpAttr,
    QpCap,
    QpModify,
    QpState,
    QpType, //
};

/// The width of a queue pair's number.
const NUMBER_BITS: u32 = 24;

/// A request for a queue pair.
///
/// # Invariants
///
/// `table`, if there is one, is a finished indirection table of a `D` device, and lives for `'a`.
#[non_exhaustive]
pub struct QpInit<'a, D: Driver> {
    /// The service asked for.
    pub qp_type: QpType,
    /// The least sizes that will do.
    pub cap: QpCap,
    /// The `IB_QP_CREATE_*` bits that are asked for.
    pub create_flags: u32,
    /// The protection domain.
    pub pd: &'a D::Pd,
    /// Where sends complete, unless there is no send queue.
    pub send_cq: Option<&'a D::Cq>,
    /// Where receives complete, unless there is no receive queue.
    pub recv_cq: Option<&'a D::Cq>,
    /// The port, for the types that have one from the start, and otherwise zero.
    pub port_num: u32,

    pub(crate) table: Option<NonNull<bindings::ib_rwq_ind_table>>,
    event_guard: &'a Cell<Option<EventGuard<bindings::ib_qp>>>,
}

impl<D: Driver> QpInit<'_, D> {
    /// Returns a handle that raises the queue pair's asynchronous events.
    pub fn notifier(&self) -> Result<QpNotifier> {
        // INVARIANT: The link only ever points to the QP that is being made, and is cut before that
        // QP's state is dropped.
        Ok(QpNotifier {
            target: EventGuard::target(self.event_guard)?,
            count_fatal: count_fatal::<D>,
        })
    }
}

/// A driver's data for a queue pair.
pub trait Qp<D: Driver>: Send + Sync + Sized + 'static {
    /// Creates a queue pair in the reset state.
    fn new(driver: &D, init: &QpInit<'_, D>, caller: &Caller<'_, D>) -> Result<Self>;

    /// Returns the number by which peers address the queue pair, which has 24 bits.
    fn qp_num(&self) -> u32;

    /// Returns the sizes that the queue pair really has.
    fn cap(&self) -> QpCap;

    /// Changes attributes. The core neither serialises calls nor checks the transition.
    fn modify(&self, driver: &D, change: &QpModify, caller: &Caller<'_, D>) -> Result;

    /// Reports at least the attributes in `mask`.
    fn query(&self, driver: &D, mask: AttrMask, attr: &mut QpAttr) -> Result;

    /// Destroys the queue pair in the device, just before it is dropped.
    ///
    /// After an error it must still work; see [the crate's notes](crate#objects).
    fn destroy(&self, driver: &D) -> Result;
}

pub(crate) struct State<D: Driver> {
    event_guard: Option<EventGuard<bindings::ib_qp>>,
    /// Only the kernel's own QPs have one.
    pub(crate) tracker: Option<WrTracker>,
    pub(crate) events: QpEvents,
    pub(crate) data: KBox<D::Qp>,
}

type QpObject<D> = Object<bindings::ib_qp, State<D>>;

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn create<D: Driver>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let body = |driver: &D| {
        // SAFETY: The arguments are this callback's, and nobody else uses the attributes.
        let (caller, attr, pd) = unsafe { (Caller::new(udata)?, &mut *attr, (*qp).pd) };
        if pd.is_null() || !attr.srq.is_null() {
            return Err(EOPNOTSUPP);
        }
        let cq = |cq: *mut bindings::ib_cq| {
            // SAFETY: A CQ that the attributes name is this device's, and lives during the call.
            (!cq.is_null()).then(|| unsafe { cq::attach::<D>(cq) })
        };
        let event_guard = Cell::new(None);
        let init = QpInit {
            qp_type: QpType::from_raw(attr.qp_type)?,
            cap: QpCap::from_raw(&attr.cap),
            create_flags: attr.create_flags,
            // SAFETY: The PD is this device's, and lives during the call.
            pd: unsafe { PdObject::<D>::get(pd) },
            send_cq: cq(attr.send_cq),
            recv_cq: cq(attr.recv_cq),
            port_num: attr.port_num,

            // INVARIANT: The core holds the table, which is this device's, during the call.
            table: NonNull::new(attr.rwq_ind_tbl),
            event_guard: &event_guard,
        };
        let data = KBox::new(D::Qp::new(driver, &init, &caller)?, GFP_KERNEL)?;
        let number = data.qp_num();
        if number >> NUMBER_BITS != 0 {
            return Err(EIO);
        }
        data.cap().store(&mut attr.cap);
        let sq_sig_all = attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR;
        let state = State {
            tracker: match caller {
                // SAFETY: A kernel QP's state is always dropped before the QP is freed.
                Caller::Kernel => Some(unsafe { WrTracker::new(qp, sq_sig_all) }?),
                Caller::User(_) => None,
            },
            event_guard: event_guard.take(),
            events: QpEvents::new(attr.port_num),
            data,
        };
        // SAFETY: The core has just allocated the QP with our size, and has not published it.
        unsafe {
            (*qp).qp_num = number;
            QpObject::<D>::init(qp, state);
        }
        Ok(())
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*qp).device, Verb::CreateQp, body) })
}

/// # Safety
///
/// `qp` must be a created QP of a `D` device. For all of `'a` it must not be destroyed, and a
/// callback must run on the device.
pub(crate) unsafe fn parts<'a, D: Driver>(qp: *mut bindings::ib_qp) -> (&'a D, &'a State<D>) {
    // SAFETY: Both live for `'a`, by the caller's promise.
    unsafe { (driver((*qp).device), QpObject::<D>::get(qp)) }
}

/// # Safety
///
/// `qp` must be a created QP of a `D` device, and must not be destroyed during the call.
unsafe fn count_fatal<D: Driver>(qp: *mut bindings::ib_qp) {
    // SAFETY: The QP is alive, and unregistering its device destroys it before returning.
    let (counters, state) = unsafe { (Counters::of((*qp).device), QpObject::<D>::get(qp)) };
    counters.port_events.qp_failed(&state.events);
}

/// Runs `body` as a command on a QP, and counts its failure.
///
/// # Safety
///
/// `qp` must be a created QP of a `D` device, on which a callback is running.
unsafe fn run_command<D: Driver>(
    qp: *mut bindings::ib_qp,
    body: impl FnOnce(&D, &State<D>, &Counters) -> Result,
) -> Result {
    // SAFETY: The QP and its device last as long as the callback.
    let ((driver, state), counters) = unsafe { (parts::<D>(qp), Counters::of((*qp).device)) };
    body(driver, state, counters).inspect_err(|_| {
        counters
            .port_events
            .add(&state.events, Event::FailedCommand)
    })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn modify<D: Driver>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let body = |driver: &D, state: &State<D>, counters: &Counters| {
        // SAFETY: The arguments are this callback's, and the mask says which attributes are set.
        let (change, caller) = unsafe {
            let change = QpModify::from_raw(attr, AttrMask::from_raw(mask))?;
            (change, Caller::new(udata)?)
        };
        if let Some(event_guard) = &state.event_guard {
            // Not at creation, which the core may yet undo without discarding queued events.
            // SAFETY: The QP is finished, and the event_guard is dropped before it is freed.
            unsafe { event_guard.activate(qp) };
        }
        state.data.modify(driver, &change, &caller)?;
        counters
            .port_events
            .modified(&state.events, change.port_num, change.qp_state);
        Ok(())
    };
    // SAFETY: The QP is this callback's.
    errno(unsafe { run_command(qp, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn query<D: Driver>(
    qp: *mut bindings::ib_qp,
    attr_out: *mut bindings::ib_qp_attr,
    mask: c_int,
    init_out: *mut bindings::ib_qp_init_attr,
) -> c_int {
    let body = |driver: &D, State { data, .. }: &State<D>, _: &Counters| {
        let mut attr = QpAttr::default();
        data.query(driver, AttrMask::from_raw(mask), &mut attr)?;
        let mut cap = bindings::ib_qp_cap::default();
        data.cap().store(&mut cap);
        // SAFETY: Both outputs are valid for writes, and the fields read are fixed at creation.
        unsafe {
            attr_out.write(attr.to_raw(cap));
            init_out.write(bindings::ib_qp_init_attr {
                qp_type: (*qp).qp_type,
                qp_context: (*qp).qp_context,
                send_cq: (*qp).send_cq,
                recv_cq: (*qp).recv_cq,
                cap,
                ..Default::default()
            });
        }
        Ok(())
    };
    // SAFETY: The QP is this callback's.
    errno(unsafe { run_command(qp, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn destroy<D: Driver>(
    qp: *mut bindings::ib_qp,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The QP is this op's.
    let step =
        |_: &_, _: &D| unsafe { run_command::<D>(qp, |driver, qp, _| qp.data.destroy(driver)) };
    // SAFETY: The arguments are this op's. The core has ended every verb on the QP and unbound it
    // from its counter, so nothing uses the data once the events are revoked.
    errno(unsafe {
        QpObject::<D>::try_destroy(qp, Some(udata), step).map(|()| {
            if let Some(guard) = &QpObject::<D>::get(qp).event_guard {
                guard.revoke();
            }
            QpObject::<D>::drop_data(qp);
        })
    })
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = QpObject::<D>::SIZE;
    ops.create_qp = Some(create::<D>);
    ops.modify_qp = Some(modify::<D>);
    ops.query_qp = Some(query::<D>);
    ops.destroy_qp = Some(destroy::<D>);
}
