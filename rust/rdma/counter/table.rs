// SPDX-License-Identifier: GPL-2.0

//! The sums of a device's QP counters. Each covers what its QPs did while they were bound to it.
//!
//! A QP's statistics come from a `read` closure, which is given zeros to fill in. A value below the
//! previous one is ignored, so a sum never falls, and a later read makes up for a failed one.
//! Counts are lost only if the read at unbind fails.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod tests;

/// The ID of a counter before its first bind.
pub(super) const NEW: u32 = 0;

/// Tools print and parse IDs as `int`.
const MAX_ID: u32 = i32::MAX as u32;

struct Counter<Q, I> {
    info: I,
    /// The number of entries in `qps`.
    len: usize,
    totals: KVec<u64>,
    /// Each bound QP, with its values as last added to `totals`.
    qps: RBTree<Q, KVec<u64>>,
    /// When all QPs were last read, or [`None`] if a QP has been bound since.
    read_at: Option<Instant<Monotonic>>,
}

/// The counters of a device, by ID. `Q` identifies a QP, and `I` is what the caller keeps for each
/// counter.
pub(super) struct CounterTable<Q, I> {
    counters: RBTree<u32, Counter<Q, I>>,
    last_id: u32,
    /// A scratch buffer for one QP's values, so that an unbind never allocates.
    reading: KVec<u64>,
}

/// Reads a QP's values, adds their growth since `last` to `totals`, and updates `last`.
fn accumulate(
    totals: &mut [u64],
    last: &mut [u64],
    reading: &mut [u64],
    read: impl FnOnce(&mut [u64]) -> Result,
) {
    reading.fill(0);
    // A failed read leaves zeros, which add nothing.
    let _ = read(reading);
    for ((total, last), &now) in totals.iter_mut().zip(last).zip(&*reading) {
        *total = total.wrapping_add(now.saturating_sub(*last));
        *last = now.max(*last);
    }
}

impl<Q: Copy + Ord, I: Default> CounterTable<Q, I> {
    /// Creates a table for QPs that have `width` statistics.
    pub(super) fn new(width: usize) -> Result<Self> {
        Ok(Self {
            counters: RBTree::new(),
            last_id: NEW,
            reading: KVec::from_elem(0, width, GFP_KERNEL)?,
        })
    }

    /// Returns an unused ID. IDs are allocated cyclically, so that a monitor does not mistake a new
    /// counter for an old one.
    fn free_id(&self) -> Result<u32> {
        (0..MAX_ID)
            .map(|step| (self.last_id + step) % MAX_ID + 1)
            .find(|id| self.counters.get(id).is_none())
            .ok_or(ENOSPC)
    }

    /// Binds a QP to the counter `id`, or to a new counter if `id` is [`NEW`]. Returns the
    /// counter's ID.
    ///
    /// A failure changes nothing.
    pub(super) fn bind(
        &mut self,
        id: u32,
        qp: Q,
        read: impl FnOnce(Q, &mut [u64]) -> Result,
    ) -> Result<u32> {
        let width = self.reading.len();
        let mut baseline = KVec::from_elem(0, width, GFP_KERNEL)?;
        read(qp, &mut baseline)?;
        if id != NEW {
            let counter = self.counters.get_mut(&id).ok_or(ENOENT)?;
            counter
                .qps
                .try_create_and_insert(qp, baseline, GFP_KERNEL)?;
            counter.len += 1;
            counter.read_at = None;
            return Ok(id);
        }

        let mut qps = RBTree::new();
        qps.try_create_and_insert(qp, baseline, GFP_KERNEL)?;
        let counter = Counter {
            info: I::default(),
            len: 1,
            totals: KVec::from_elem(0, width, GFP_KERNEL)?,
            qps,
            read_at: None,
        };
        let id = self.free_id()?;
        self.counters
            .try_create_and_insert(id, counter, GFP_KERNEL)?;
        self.last_id = id;
        Ok(id)
    }

    /// Reads a QP for the last time, and unbinds it from its counter.
    pub(super) fn unbind(&mut self, id: u32, qp: Q, read: impl FnOnce(Q, &mut [u64]) -> Result) {
        let Some(counter) = self.counters.get_mut(&id) else {
            return;
        };
        if let Some(mut last) = counter.qps.remove(&qp) {
            counter.len -= 1;
            accumulate(
                &mut counter.totals,
                &mut last,
                &mut self.reading,
                |values| read(qp, values),
            );
        }
    }

    /// Reads each QP of a counter once, unless that was done less than `lifespan` ago.
    pub(super) fn refresh(
        &mut self,
        id: u32,
        lifespan: Delta,
        mut read: impl FnMut(Q, &mut [u64]) -> Result,
    ) {
        let Some(counter) = self.counters.get_mut(&id) else {
            return;
        };
        if counter.read_at.is_some_and(|at| at.elapsed() < lifespan) {
            return;
        }
        for (&qp, last) in counter.qps.iter_mut() {
            accumulate(&mut counter.totals, last, &mut self.reading, |values| {
                read(qp, values)
            });
        }
        counter.read_at = Some(Instant::now());
    }

    /// Returns a counter's sums.
    pub(super) fn totals(&self, id: u32) -> Option<&[u64]> {
        Some(&self.counters.get(&id)?.totals)
    }

    /// Returns a counter's number of QPs, and the caller's data for it.
    pub(super) fn get(&mut self, id: u32) -> Option<(usize, &mut I)> {
        let counter = self.counters.get_mut(&id)?;
        Some((counter.len, &mut counter.info))
    }

    /// Returns each counter's ID, its number of QPs, and the caller's data for it.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, usize, &I)> {
        let counters = self.counters.iter();
        counters.map(|(&id, counter)| (id, counter.len, &counter.info))
    }

    /// Frees a counter.
    pub(super) fn close(&mut self, id: u32) {
        self.counters.remove(&id);
    }
}
