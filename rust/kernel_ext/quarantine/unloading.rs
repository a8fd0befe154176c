// SPDX-License-Identifier: GPL-2.0

//! The values that a module gives to another module's quarantine while it is being unloaded.
//!
//! Such a module can no longer be kept loaded, so it keeps the values itself, and its unloading
//! waits until they may be dropped.

use crate::{
    global::Global,
    late::LateReply,
    thread, //
};
use kernel::prelude::*;

/// How many seconds the unloading waits. A device that has failed is stopped well within that.
const PATIENCE: u32 = 15;

/// A value, and the events of which any one releases it.
type Entry = (KBox<dyn Send>, [Option<LateReply>; 2]);

static WAITING: Global<KVec<Entry>> = Global::new(KVec::new());

/// Keeps `value` until one of `events` has been delivered, or leaks it for want of memory.
pub(super) fn keep(value: KBox<dyn Send>, events: [Option<LateReply>; 2]) {
    WAITING.with(|waiting| match waiting.reserve(1, GFP_KERNEL) {
        Ok(()) => core::mem::forget(waiting.push_within_capacity((value, events))),
        Err(_) => core::mem::forget(value),
    });
}

/// Drops each value when it is released, and leaks those that are not released in time.
pub(crate) fn finish() {
    // From the last, so that a long list is not moved for each value.
    let take = |waiting: &mut KVec<Entry>| {
        let is_due = |(_, events): &Entry| events.iter().flatten().any(|it| it.get().is_some());
        waiting.remove(waiting.iter().rposition(is_due)?).ok()
    };
    for _ in 0..PATIENCE {
        // Dropping a value may add its parent, so that happens outside the lock.
        while WAITING.with(take).is_some() {}
        if WAITING.with(|waiting| waiting.is_empty()) {
            break;
        }
        thread::pause(1);
    }
    let left = WAITING.with(core::mem::take);
    if !left.is_empty() {
        pr_err!(
            "a device may still use the memory of {} objects, which will not be freed\n",
            left.len()
        );
        core::mem::forget(left);
    }
}
