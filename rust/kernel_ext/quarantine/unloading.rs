// SPDX-License-Identifier: GPL-2.0

//! The values that a module gives to another module's quarantine while it is being unloaded.
//!
//! Such a module can no longer be kept loaded, so it keeps the values itself, and its unloading
//! waits until they may be dropped. They may own DMA memory, which must be freed before the device
//! is unbound, so the quarantine's release waits for them in turn.

use crate::{
    global::Global,
    late::LateReply, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Relaxed,
            Release, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// How long each side waits for the other. A device that has failed is stopped well within that.
const PATIENCE: Delta = Delta::from_secs(15);
const POLL: Delta = Delta::from_millis(20);

/// The terms of [`Handover::gate`].
const CLOSED: usize = 1;
const DROPPING: usize = 2;

/// What a quarantine shares with the values that an unloading module keeps for it.
///
/// It has no lock, as a lock's class would go away with the module that made it.
pub(super) struct Handover {
    /// How many of the values have been neither dropped nor leaked.
    values: Atomic<usize>,
    stopped: AtomicFlag,
    /// `DROPPING` while a value is being dropped, and `CLOSED` once the device may be unbound.
    gate: Atomic<usize>,
}

impl Handover {
    pub(super) fn new() -> Result<Arc<Self>> {
        let this = Self {
            values: Atomic::new(0),
            stopped: AtomicFlag::new(false),
            gate: Atomic::new(0),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Lets the values be dropped, and waits for that. No value is dropped after the call.
    pub(super) fn release(&self) {
        self.stopped.store(true, Release);
        let values = || Ok(self.values.load(Acquire));
        // What is left then is leaked.
        let _ = read_poll_timeout(values, |values| *values == 0, POLL, PATIENCE);
        self.gate.fetch_add(CLOSED, Full);
        // A drop waits for no command, as the device has stopped.
        while self.gate.load(Acquire) != CLOSED {
            fsleep(POLL);
        }
    }
}

struct Entry {
    value: KBox<dyn Send>,
    handover: Arc<Handover>,
    /// The reply that releases the value before the device is stopped.
    until: Option<LateReply>,
}

impl Entry {
    fn is_due(&self) -> bool {
        self.handover.stopped.load(Acquire) || self.until.as_ref().is_some_and(LateReply::has_come)
    }

    /// Drops the value if that is safe, and otherwise leaks it. Returns whether it was dropped.
    fn end(self) -> bool {
        let is_open = self.handover.gate.fetch_add(DROPPING, Full) & CLOSED == 0;
        let may_drop = is_open && self.is_due();
        match may_drop {
            true => drop(self.value),
            false => core::mem::forget(self.value),
        }
        self.handover.gate.fetch_sub(DROPPING, Release);
        self.handover.values.fetch_sub(1, Release);
        may_drop
    }
}

static WAITING: Global<KVec<Entry>> = Global::new(KVec::new());

/// Keeps `value` until the reply or the device's stop, or leaks it for want of memory.
pub(super) fn keep(value: KBox<dyn Send>, handover: &Arc<Handover>, until: Option<LateReply>) {
    WAITING.with(|waiting| match waiting.reserve(1, GFP_KERNEL) {
        Ok(()) => {
            handover.values.add(1, Relaxed);
            core::mem::forget(waiting.push_within_capacity(Entry {
                value,
                handover: handover.clone(),
                until,
            }));
        }
        Err(_) => core::mem::forget(value),
    });
}

/// Drops each value when it is released, and leaks those that are not released in time.
pub(crate) fn finish() {
    // From the last, so that a long list is not moved for each value.
    let take_due = |waiting: &mut KVec<Entry>| {
        waiting
            .remove(waiting.iter().rposition(Entry::is_due)?)
            .ok()
    };
    let mut leaked = 0;
    // Dropping a value may add its parent, so that happens outside the lock.
    let mut end_all = |take: fn(&mut KVec<Entry>) -> Option<Entry>| {
        while let Some(entry) = WAITING.with(take) {
            leaked += usize::from(!entry.end());
        }
        Ok(WAITING.with(|waiting| waiting.is_empty()))
    };
    if read_poll_timeout(|| end_all(take_due), |done| *done, POLL, PATIENCE).is_err() {
        let _ = end_all(KVec::pop);
    }
    WAITING.with(|waiting| {
        // A value that another thread has added meanwhile must not be dropped with the list.
        if waiting.is_empty() {
            *waiting = KVec::new();
        }
    });
    if leaked != 0 {
        pr_err!(
            "a device may still use the memory of {} objects, which will not be freed\n",
            leaked
        );
    }
}
