// SPDX-License-Identifier: GPL-2.0

//! The core's counters, each of which gives the statistics of a group of QPs.
//!
//! A driver gets them by implementing [`Driver::qp_stats`]. The core decides which QP belongs to
//! which counter, and the [`CounterTable`] keeps the sums.
//!
//! # The sum with the port
//!
//! The core takes a port's values to leave out bound QPs, and adds to them those of every counter,
//! live or freed. Ours cover all QPs. Subtracting what the core will add cannot be exact: it caches
//! the port and not the counters, reads them without their locks, and adds a dying counter twice.
//! So the core is given nothing to add:
//!
//! - It leaves a live counter out of the sum if the update fails, and yet lists its values.
//!   [`update`] therefore always reports a failure.
//! - It keeps the last values of a freed counter. A counter with no QP therefore shows zeros.

use crate::{
    bindings,
    device::errno,
    object::Object,
    qp,
    stats::{
        self,
        Stat, //
    },
    Driver, //
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            atomic_load,
            atomic_store,
            Atomic,
            Relaxed,
            Release, //
        },
        new_mutex,
        Mutex, //
    },
    time::Delta, //
};
use table::CounterTable;

mod events;
mod table;

pub(crate) use events::{
    Event,
    PortEvents,
    QpEvents, //
};

/// A QP that is bound to a counter, or that a callback is about to bind.
///
/// # Invariants
///
/// It is a created QP. One in the table stays so, as the core unbinds a QP before destroying it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BoundQp(NonNull<bindings::ib_qp>);

// SAFETY: Only the Rust data of the QP is reached through it, and that is `Sync`.
unsafe impl Send for BoundQp {}

/// Tells a read of a port from a listing of its counters, which look alike to [`update`].
///
/// # Invariants
///
/// `stats` is null, or the port's statistics, which last while the device has counters.
struct PortRead {
    stats: Atomic<*mut bindings::rdma_hw_stats>,
}

impl PortRead {
    /// Returns how old a counter's values may be, or `None` if this thread is reading the port.
    ///
    /// Such a thread has no use for the values, but asks for them once for each name.
    fn lifespan(&self) -> Option<Delta> {
        let stats = self.stats.load(Relaxed);
        if stats.is_null() {
            return Some(Delta::ZERO);
        }
        // SAFETY: The statistics are valid, by the type invariant, and neither needs their lock.
        let (reading, lifespan) = unsafe {
            (
                bindings::hw_stats_held_by_current(stats),
                bindings::hw_stats_lifespan_ms(stats),
            )
        };
        (!reading).then(|| Delta::from_millis(lifespan.into()))
    }
}

/// What is kept about the counters of one device.
#[pin_data]
pub(crate) struct Counters {
    /// The driver's port statistics, and then the [`Event`]s if it has counters or no statistics.
    pub(crate) names: KVec<Stat>,
    pub(crate) port_events: PortEvents,
    reads: KVec<PortRead>,
    /// Also held to change a QP's `counter` or a counter's values. The core's locks do not keep two
    /// binds or unbinds of one QP apart.
    #[pin]
    table: Mutex<CounterTable<BoundQp>>,
}

impl Counters {
    pub(crate) fn new(port_stats: &[Stat], per_qp: bool, ports: u8) -> Result<Pin<KBox<Self>>> {
        let mut names = KVec::new();
        names.extend_from_slice(port_stats, GFP_KERNEL)?;
        if per_qp || port_stats.is_empty() {
            names.extend_from_slice(&Event::STATS, GFP_KERNEL)?;
        }
        let mut reads = KVec::new();
        for _ in 0..ports {
            // INVARIANT: The pointer is null.
            let read = PortRead {
                stats: Atomic::new(ptr::null_mut()),
            };
            reads.push(read, GFP_KERNEL)?;
        }
        let (port_events, table) = (PortEvents::new(ports)?, CounterTable::new(names.len())?);
        let init = pin_init!(Self {
            names,
            port_events,
            reads,
            table <- new_mutex!(table),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// Returns those of a device.
    ///
    /// # Safety
    ///
    /// `ibdev` must be a device of this crate whose registration lasts for all of `'a`.
    pub(crate) unsafe fn of<'a>(ibdev: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: The registration keeps a `Counters` here for as long as the driver's data.
        unsafe { &*(*ibdev.cast::<bindings::rdma_rs_device>()).counters.cast() }
    }

    fn read_of(&self, port: u32) -> Option<&PortRead> {
        self.reads.get(port.checked_sub(1)? as usize)
    }

    /// Notes where the statistics of a port are, on a read of them.
    ///
    /// # Safety
    ///
    /// `stats` must be that port's, and the read must succeed: if the first one fails, the core may
    /// free them and carry on.
    pub(crate) unsafe fn port_read(&self, port: u32, stats: *mut bindings::rdma_hw_stats) {
        if let Some(read) = self.read_of(port) {
            // INVARIANT: The core frees them with the port, after the last QP and its counter.
            read.stats.store(stats, Relaxed);
        }
    }
}

/// The data is how often the device had failed before the counter was made.
type CounterObject = Object<bindings::rdma_counter, u64>;

/// Reads all the statistics of a QP. Those that the driver fails to read are zero.
///
/// # Safety
///
/// `qp` must belong to a `D` device on which a callback is running.
unsafe fn read<D: Driver>(qp: BoundQp, values: &mut [u64]) -> Result {
    // SAFETY: The QP is alive, by the type invariant, and the caller vouches for the rest.
    let (driver, state) = unsafe { qp::parts::<D>(qp.0.as_ptr()) };
    let (traffic, events) = values.split_last_chunk_mut().ok_or(EINVAL)?;
    *events = state.events.counts();
    if !D::HAS_QP_STATS {
        return Ok(());
    }
    driver
        .qp_stats(&state.data, traffic)
        .inspect_err(|_| traffic.fill(0))
}

/// Copies a counter's values from the table to where the core reads them.
///
/// # Safety
///
/// `counter` must be a live counter with statistics, of the device that `counters` and `table`
/// belong to.
unsafe fn publish(
    counters: &Counters,
    table: &CounterTable<BoundQp>,
    counter: *mut bindings::rdma_counter,
) {
    // SAFETY: The counter is alive, `init` has run, and its id changes only under the table's lock.
    let (id, stats, &earlier_failures) =
        unsafe { ((*counter).id, (*counter).stats, CounterObject::get(counter)) };
    let totals = table.totals(id);
    let count = counters.names.len();
    let fatal = count - Event::STATS.len() + Event::Fatal as usize;
    let failures = counters.port_events.device_failures();
    for index in 0..count {
        let value = match totals.and_then(|totals| totals.get(index)) {
            None => 0,
            Some(own) if index == fatal => {
                own.wrapping_add(failures.wrapping_sub(earlier_failures))
            }
            Some(&own) => own,
        };
        // SAFETY: `allocate` made room for `count` aligned values. The core only reads them, and
        // without our lock, hence the atomic store.
        unsafe {
            let first = (&raw mut (*stats).value).cast::<u64>();
            atomic_store(first.add(index), value, Relaxed);
        }
    }
}

/// Makes nothing that needs undoing, as the core frees a counter silently if its first bind fails.
///
/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn init(counter: *mut bindings::rdma_counter) {
    // SAFETY: The core has just allocated the counter with our size, and set its device.
    unsafe {
        let failures = Counters::of((*counter).device)
            .port_events
            .device_failures();
        CounterObject::init(counter, failures);
    }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn allocate(
    counter: *mut bindings::rdma_counter,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The device is this callback's. The core needs a counter to have its port's layout.
    unsafe { stats::allocate_port((*counter).device, (*counter).port) }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn bind<D: Driver>(
    counter: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    // SAFETY: The arguments are this callback's, and the counter's port is fixed.
    let (counters, (_, state), port) = unsafe {
        (
            Counters::of((*counter).device),
            qp::parts::<D>(qp),
            (*counter).port,
        )
    };
    let body = || {
        let mut table = counters.table.lock();
        // SAFETY: Both are alive, and both fields change only under the lock.
        let (id, bound) = unsafe { ((*counter).id, !(*qp).counter.is_null()) };
        if bound {
            return Err(EINVAL);
        }
        // INVARIANT: The QP is this callback's. If it gets into the table its `counter` is set
        // below, which makes the core unbind it.
        let bound_qp = BoundQp(NonNull::new(qp).ok_or(EINVAL)?);
        // SAFETY: The QP is on this callback's device.
        let new_id = table.bind(id, bound_qp, |qp, values| unsafe { read::<D>(qp, values) })?;
        // SAFETY: Both are alive. The core does not publish a counter before it has an id, and it
        // reads a QP's counter and then that id without our lock, hence the release.
        unsafe {
            if id == table::NEW {
                (*counter).id = new_id;
            }
            atomic_store(&raw mut (*qp).counter, counter, Release);
            publish(counters, &table, counter);
        }
        counters.port_events.bound(&state.events, port);
        Ok(())
    };
    errno(body())
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn unbind<D: Driver>(qp: *mut bindings::ib_qp, _port: u32) -> c_int {
    // SAFETY: The QP is this callback's.
    let counters = unsafe { Counters::of((*qp).device) };
    let mut table = counters.table.lock();
    // SAFETY: The QP is alive, and the field changes only under the lock.
    let counter = unsafe { atomic_load(&raw mut (*qp).counter, Relaxed) };
    // A success costs a reference to the counter that the core has locked. The loser of a race must
    // fail, even if the QP has since been bound to another.
    // SAFETY: The QP has a reference to its counter.
    let meant = !counter.is_null() && unsafe { bindings::counter_held_by_current(counter) };
    let Some(qp_ptr) = NonNull::new(qp).filter(|_| meant) else {
        return EINVAL.to_errno();
    };
    // INVARIANT: The QP is this callback's.
    let bound_qp = BoundQp(qp_ptr);
    // SAFETY: The QP is on this callback's device, and has a reference to the counter until we
    // return. The core reads its `counter` without our lock, hence the atomic store.
    unsafe {
        // Before the slow read: until this, the core lets a second unbind wait on the counter's
        // lock with no reference.
        atomic_store(&raw mut (*qp).counter, ptr::null_mut(), Relaxed);
        table.unbind((*counter).id, bound_qp, |qp, values| read::<D>(qp, values));
        publish(counters, &table, counter);
    }
    0
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn update<D: Driver>(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: The counter is this callback's, and has been bound, so these fields are fixed.
    let (counters, id, port) = unsafe {
        (
            Counters::of((*counter).device),
            (*counter).id,
            (*counter).port,
        )
    };
    if let Some(lifespan) = counters.read_of(port).and_then(PortRead::lifespan) {
        let mut table = counters.table.lock();
        // SAFETY: The counter and all of the table's QPs are on this callback's device.
        unsafe {
            table.refresh(id, lifespan, |qp, values| read::<D>(qp, values));
            publish(counters, &table, counter);
        }
    }
    // The port's values include these already.
    EEXIST.to_errno()
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn dealloc(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: The counter is this callback's, and nobody else can reach it any more.
    let (counters, id) = unsafe { (Counters::of((*counter).device), (*counter).id) };
    counters.table.lock().close(id);
    0
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    const {
        assert!(
            D::HAS_PORT_STATS || !D::HAS_QP_STATS,
            "a driver with `qp_stats` needs `port_stats`"
        );
    }
    if D::HAS_QP_STATS {
        ops.size_rdma_counter = CounterObject::SIZE;
        ops.counter_init = Some(init);
        ops.counter_alloc_stats = Some(allocate);
        ops.counter_bind_qp = Some(bind::<D>);
        ops.counter_unbind_qp = Some(unbind::<D>);
        ops.counter_update_stats = Some(update::<D>);
        ops.counter_dealloc = Some(dealloc);
    }
}
