// SPDX-License-Identifier: GPL-2.0

//! A time limit for a whole unbind, suspend or module unload. C has no counterpart.
//!
//! A removal sends one request for each object, so the timeout of a single request does not bound
//! it. All slow requests of a removal therefore share one budget. When the budget is spent the HWC
//! is closed, and the remaining objects are freed at the device's next reset.

use super::Hwc;
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};

/// The budget is the HWC's timeout plus this, so that a few lost replies cause no reset.
const SLACK: Delta = Delta::from_secs(5);

/// The waiting time of the removals in progress.
#[derive(Default)]
pub(super) struct Budget {
    /// How many [`Removal`]s there are.
    removals: u32,
    /// The milliseconds waited since the first of the removals began.
    spent: i64,
}

impl Budget {
    /// Adds `time` to the time waited, if a removal is in progress.
    pub(super) fn charge(&mut self, time: Delta) {
        if self.removals != 0 {
            self.spent = self.spent.saturating_add(time.as_millis());
        }
    }
}

/// A removal in progress. While one exists, the waits for the device share one budget.
pub struct Removal(Arc<Hwc>);

impl Removal {
    pub(crate) fn new(hwc: &Arc<Hwc>) -> Self {
        hwc.state.lock().removal.removals += 1;
        Self(hwc.clone())
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        let budget = &mut self.0.state.lock().removal;
        budget.removals -= 1;
        if budget.removals == 0 {
            budget.spent = 0;
        }
    }
}

impl Hwc {
    /// Returns whether a removal has spent its budget, and logs it if so.
    pub(super) fn removal_is_overdue(&self) -> bool {
        let overdue = self.state.lock().removal.spent > (self.timeout() + SLACK).as_millis();
        if overdue {
            self.registers.log.error(fmt!(
                "the device has delayed a removal for too long; no more requests will be sent\n"
            ));
        }
        overdue
    }
}
