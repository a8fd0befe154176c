// SPDX-License-Identifier: GPL-2.0

//! QP counters (`rdma statistic qp`): each sums the statistics of the QPs that are bound to it.
//!
//! C header: [`include/rdma/rdma_counter.h`](srctree/include/rdma/rdma_counter.h)
//!
//! A driver gets them by implementing [`Driver::qp_stats`]. The core and [`group`] decide which QP
//! is bound to which counter, and a [`CounterTable`] keeps the sums. All ops may sleep. The table's
//! mutex nests inside a counter's lock and outside a port's, and is held while `qp_stats` runs.
//!
//! # Port statistics
//!
//! The core assumes that a port's statistics exclude bound QPs, so it adds the values of every
//! counter, live or freed. Our port statistics already include all QPs. We cannot subtract exactly
//! what the core will add: it caches the port's values but not the counters', reads the counters
//! without their locks, and adds a counter twice while it is being freed. So we make the core add
//! nothing:
//!
//! - The core leaves a live counter out of the sum if `counter_update_stats` fails, but still lists
//!   its values. [`update`] therefore always returns an error.
//! - The core keeps the last values of a freed counter. A counter with no QP therefore shows zeros.

use crate::{
    bindings,
    device::errno,
    object::Object,
    qp,
    stats::{
        self,
        Stat,
        StatSet, //
    },
    Driver, //
};
use core::ptr::{
    self,
    NonNull, //
};
use group::{
    Counted,
    Group,
    Info, //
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
mod group;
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
/// The pointer is to a created QP. A QP in the table stays valid, as the core unbinds a QP before
/// destroying it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BoundQp(NonNull<bindings::ib_qp>);

// SAFETY: The pointer is used only to reach the QP's Rust data, which is `Sync`.
unsafe impl Send for BoundQp {}

type Table = CounterTable<BoundQp, Info>;

/// Lets [`update`] tell a read of the port's statistics from a dump of its counters. The core calls
/// the same op for both.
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
    /// To read a port, the core updates every counter once for each statistic, and then ignores
    /// their values.
    fn lifespan(&self) -> Option<Delta> {
        let stats = self.stats.load(Relaxed);
        if stats.is_null() {
            return Some(Delta::ZERO);
        }
        // SAFETY: `stats` is valid by the type invariant, and neither helper needs its lock.
        let (reading, lifespan) = unsafe {
            (
                bindings::hw_stats_held_by_current(stats),
                bindings::hw_stats_lifespan_ms(stats),
            )
        };
        (!reading).then(|| Delta::from_millis(lifespan.into()))
    }
}

/// The counter state of one device.
#[pin_data]
pub(crate) struct Counters {
    /// The driver's port statistics, followed by [`Event::STATS`] if the driver has QP counters or
    /// has no port statistics.
    pub(crate) names: KVec<Stat>,
    pub(crate) port_events: PortEvents,
    /// The most QPs in one counter.
    capacity: usize,
    reads: KVec<PortRead>,
    /// This lock also protects `ib_qp::counter` and a counter's values. The core's locks do not
    /// serialise two binds or unbinds of one QP.
    #[pin]
    table: Mutex<Table>,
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
        let capacity = if per_qp { group::capacity(&names)? } else { 0 };
        let init = pin_init!(Self {
            names,
            port_events,
            capacity,
            reads,
            table <- new_mutex!(table),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// Returns the counter state of `ibdev`.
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

    /// Records the address of a port's `struct rdma_hw_stats`, when the port is read.
    ///
    /// # Safety
    ///
    /// `stats` must be the port's, and the read must succeed: if the first read fails, the core may
    /// free `stats` and carry on.
    pub(crate) unsafe fn port_read(&self, port: u32, stats: *mut bindings::rdma_hw_stats) {
        if let Some(read) = self.read_of(port) {
            // INVARIANT: The core frees `stats` with the port, after the last QP and its counter.
            read.stats.store(stats, Relaxed);
        }
    }
}

/// A counter, with the number of device failures that happened before it was created.
#[doc(alias = "rdma_counter")]
type CounterObject = Object<bindings::rdma_counter, u64>;

/// Reads all the statistics of a QP, and narrows `counted` to those that the driver counts for it.
/// Those that the driver fails to read are zero.
///
/// # Safety
///
/// `qp` must belong to a `D` device on which a callback is running.
unsafe fn read<D: Driver>(qp: BoundQp, values: &mut [u64], counted: &mut Counted) -> Result {
    // SAFETY: The QP is valid by the type invariant, and is on a `D` device with a running callback
    // by the safety requirements.
    let (driver, state) = unsafe { qp::parts::<D>(qp.0.as_ptr()) };
    let (traffic, events) = values.split_last_chunk_mut().ok_or(EINVAL)?;
    *events = state.events.counts();
    if D::HAS_QP_STATS {
        let set = driver.qp_stats(&state.data, traffic);
        counted.narrow(Some(set.inspect_err(|_| traffic.fill(0))?));
    }
    Ok(())
}

/// Copies a counter's values from the table to where the core reads them, and hides those that are
/// not counted. `seen` has what the latest reads of its QPs have found. A counter with no QP shows
/// zeros, unless it is `ending`.
///
/// # Safety
///
/// `counter` must be a live counter with statistics, of the device that `counters` and `table`
/// belong to.
unsafe fn publish(
    counters: &Counters,
    table: &mut Table,
    counter: *mut bindings::rdma_counter,
    seen: Counted,
    ending: bool,
) {
    // SAFETY: The counter is alive, `init` has run, and its ID changes only under the table's lock.
    let (id, stats, &earlier_failures) =
        unsafe { ((*counter).id, (*counter).stats, CounterObject::get(counter)) };
    let Some((qps, info)) = table.get(id) else {
        return;
    };
    info.counted.narrow(seen.0);
    let count = counters.names.len();
    let first_event = count - Event::STATS.len();
    let hidden = !info.counted.0.unwrap_or(StatSet::NONE).0 as usize & ((1 << first_event) - 1);
    let totals = table.totals(id).filter(|_| qps > 0 || ending);
    let fatal = first_event + Event::Fatal as usize;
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
    // SAFETY: The bitmap has at least one word. The core only reads a counter's, without our lock.
    unsafe { atomic_store((*stats).is_disabled, hidden, Release) };
}

/// Allocates nothing, as the core frees a counter without `counter_dealloc` if its first bind
/// fails.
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
    // SAFETY: The device is this callback's. The core requires a counter to have the same
    // statistics as its port.
    unsafe { stats::allocate_port((*counter).device, (*counter).port) }
}

/// Returns the group that auto mode has put a QP of `process` in, or [`None`] for a bind by hand.
///
/// # Safety
///
/// `counter` must be the argument of the running bind op.
unsafe fn group_of(
    counter: *mut bindings::rdma_counter,
    process: &bindings::rdma_rs_process,
) -> Option<Group> {
    // SAFETY: The core has set the counter's port and mode, which then stay as they are.
    let (port, mode, auto) = unsafe {
        (
            (*counter).port,
            (*counter).mode,
            bindings::counter_port_is_auto(counter),
        )
    };
    let by = |criterion| mode.mask & criterion != 0;
    (auto && mode.mode == bindings::RDMA_COUNTER_MODE_AUTO).then(|| Group {
        port,
        qp_type: by(bindings::RDMA_COUNTER_MASK_QP_TYPE).then_some(mode.param.qp_type),
        thread: by(bindings::RDMA_COUNTER_MASK_PID).then_some([process.pid, process.tgid]),
    })
}

/// Binds `qp` to `offered`, or in auto mode to another counter of its group. In that case the op
/// fails all the same: the core then drops its reference to `offered`, and ignores the error.
///
/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn bind<D: Driver>(
    offered: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    let mut process = bindings::rdma_rs_process::default();
    // SAFETY: The arguments are this callback's, and the counter's port is fixed.
    let (counters, (_, state), port, group) = unsafe {
        bindings::qp_process(qp, &mut process);
        (
            Counters::of((*offered).device),
            qp::parts::<D>(qp),
            (*offered).port,
            group_of(offered, &process),
        )
    };
    let body = || {
        let mut table = counters.table.lock();
        // SAFETY: The counter and the QP are valid, and both fields change only under the table's
        // lock.
        let (offered_id, bound) = unsafe { ((*offered).id, !(*qp).counter.is_null()) };
        if bound {
            return Err(EINVAL);
        }
        let has_room = |qps| qps < counters.capacity;
        let (id, existing) = match table.get(offered_id) {
            Some((qps, info)) if has_room(qps) && (group.is_none() || info.group == group) => {
                (offered_id, NonNull::new(offered))
            }
            Some(_) if group.is_none() => return Err(ENOSPC),
            _ => table
                .iter()
                .find(|&(_, qps, info)| {
                    group.is_some() && info.group == group && qps > 0 && has_room(qps)
                })
                .map_or((table::NEW, None), |(id, _, info)| (id, info.counter)),
        };

        // INVARIANT: The QP is this callback's. If it stays in the table its `counter` is set
        // below, which makes the core unbind it.
        let bound_qp = BoundQp(NonNull::new(qp).ok_or(EINVAL)?);
        let mut seen = Counted::default();
        let id = table.bind(id, bound_qp, |qp, values| {
            if state.events.was_active() {
                // SAFETY: The QP is on this callback's device.
                return unsafe { read::<D>(qp, values, &mut seen) };
            }
            *values.last_chunk_mut().ok_or(EINVAL)? = state.events.counts();
            Ok(())
        })?;

        // SAFETY: `offered` and the QP are valid, and the core does not publish a counter before it
        // has an ID. Another existing counter has a QP, whose reference cannot be dropped until we
        // release the table's lock.
        let counter = unsafe {
            match existing.map(NonNull::as_ptr) {
                Some(counter) if counter == offered => offered,
                Some(counter) => {
                    bindings::counter_get(counter);
                    counter
                }
                None if offered_id == table::NEW => {
                    (*offered).id = id;
                    offered
                }
                None => bindings::counter_add_sibling(offered, qp, id),
            }
        };
        let Some((_, info)) = table.get(id).filter(|_| !counter.is_null()) else {
            table.close(id);
            return Err(ENOMEM);
        };
        if existing.is_none() {
            (info.counter, info.port, info.group) = (NonNull::new(counter), port, group);
            info.owner = process;
        } else if info.owner.tgid != process.tgid {
            info.owner = Default::default();
        }
        // SAFETY: The QP is valid, and now has a reference to the counter. The core reads
        // `qp->counter` and then its ID without our lock, hence the release.
        unsafe {
            atomic_store(&raw mut (*qp).counter, counter, Release);
            publish(counters, &mut table, counter, seen, false);
        }
        counters.port_events.bound(&state.events, port);
        (counter == offered).then_some(()).ok_or(EEXIST)
    };
    errno(body())
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn unbind<D: Driver>(qp: *mut bindings::ib_qp, _port: u32) -> c_int {
    // SAFETY: The QP is valid, by the callback contract.
    let counters = unsafe { Counters::of((*qp).device) };
    let mut table = counters.table.lock();
    // SAFETY: The QP is alive, and the field changes only under the lock.
    let counter = unsafe { atomic_load(&raw mut (*qp).counter, Relaxed) };
    // On success the core drops a reference to the counter that it has locked. So the loser of two
    // racing unbinds must fail, even if the QP has since been bound to another counter.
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
        // Clear this before the slow read of the statistics. While it is set, a second unbind can
        // wait on the counter's lock without holding a reference.
        atomic_store(&raw mut (*qp).counter, ptr::null_mut(), Relaxed);
        let mut seen = Counted::default();
        table.unbind((*counter).id, bound_qp, |qp, values| {
            read::<D>(qp, values, &mut seen)
        });
        publish(counters, &mut table, counter, seen, false);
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
            let mut seen = Counted::default();
            table.refresh(id, lifespan, |qp, values| read::<D>(qp, values, &mut seen));
            publish(counters, &mut table, counter, seen, false);
        }
    }
    // The error keeps the core from adding these values to the port's, which include them already.
    EEXIST.to_errno()
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn dealloc<D: Driver>(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: The counter is this callback's, and nobody else can reach it any more.
    let (counters, id) = unsafe { (Counters::of((*counter).device), (*counter).id) };
    let mut table = counters.table.lock();
    if let (Some(tracepoints), Some((_, &mut Info { port, owner, .. }))) =
        (D::tracepoints(), table.get(id))
    {
        let is_another = |(other, _, info): (u32, usize, &Info)| {
            other != id && info.port == port && info.owner.tgid == owner.tgid
        };
        let last = !table.iter().any(is_another);
        // SAFETY: The counter and its statistics are valid until we return, and the core has
        // already added them to the port's history. The tracepoints are valid by their invariant.
        unsafe {
            publish(counters, &mut table, counter, Counted::default(), true);
            bindings::trace_counter_end(&tracepoints.0, counter, &owner, last);
        }
    }
    table.close(id);
    0
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    const {
        assert!(
            D::HAS_PORT_STATS || !D::HAS_QP_STATS,
            "a driver with `qp_stats` needs `port_stats`"
        );
        assert!(
            !D::HAS_QP_STATS || D::PORT_STATS.len() + Event::STATS.len() <= usize::BITS as usize,
            "a counter's `is_disabled` must be one word"
        );
    }
    if D::HAS_QP_STATS {
        ops.size_rdma_counter = CounterObject::SIZE;
        ops.counter_init = Some(init);
        ops.counter_alloc_stats = Some(allocate);
        ops.counter_bind_qp = Some(bind::<D>);
        ops.counter_unbind_qp = Some(unbind::<D>);
        ops.counter_update_stats = Some(update::<D>);
        ops.counter_dealloc = Some(dealloc::<D>);
    }
}
