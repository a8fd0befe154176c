// SPDX-License-Identifier: GPL-2.0

//! Finding out whether the firmware counts traffic for each QP.
//!
//! `GET_STATS` has a scope for one queue, but no capability bit for it, and the C driver does not
//! use it. Firmware may reject the scope or, worse, ignore it and answer for the whole port.

use crate::{
    admin::AdminQueue,
    device::Efa, //
};
use efa_wire::{
    admin::Status,
    stats::{
        BasicStats,
        GetStats,
        MessageStats,
        NetworkStats,
        RdmaReadStats,
        RdmaWriteStats, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};

/// Makes the command that reads one group of statistics for a QP.
type Query = fn(u16) -> GetStats;

/// Whether the firmware supports the queue scope, once that has been tested.
pub(crate) struct QueueScope(Pin<KBox<Mutex<Option<bool>>>>);

impl QueueScope {
    pub(crate) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }

    /// Returns whether the scope works. The first call tests it on the QP numbered `qp`.
    pub(crate) fn is_supported(&self, efa: &Efa, admin: &AdminQueue, qp: u16) -> Result<bool> {
        let mut cached = self.0.lock();
        if let Some(supported) = *cached {
            return Ok(supported);
        }
        let mut busy = false;
        let problem = test_scope(efa, qp, |query| {
            let status = admin.status_of(&query)?;
            busy |= status == Status::RESOURCE_ALLOCATION_FAILURE;
            Ok(status == Status::SUCCESS)
        })?;
        // A passing shortage says nothing about the firmware, so the next call tests again.
        if busy {
            return Ok(false);
        }
        if let Some(problem) = problem {
            dev_warn!(
                efa.pdev,
                "traffic is not counted per QP: the firmware {} the queue scope of its statistics\n",
                problem
            );
        }
        Ok(*cached.insert(problem.is_none()))
    }
}

/// Tests each set of counters that the driver reads, as the sets may behave differently. Returns
/// what the firmware does wrong, if anything.
fn test_scope(
    efa: &Efa,
    qp: u16,
    mut run: impl FnMut(GetStats) -> Result<bool>,
) -> Result<Option<&'static str>> {
    let always: [Query; 4] = [
        GetStats::of_queue::<BasicStats>,
        GetStats::of_queue::<MessageStats>,
        GetStats::of_queue::<RdmaReadStats>,
        GetStats::of_queue::<NetworkStats>,
    ];
    let writes: Query = GetStats::of_queue::<RdmaWriteStats>;
    let can_write = efa.features.device.caps.rdma_write();
    for query in Iterator::chain(always.into_iter(), can_write.then_some(writes)) {
        let mut accepts = |number| run(query(number));
        if !accepts(qp)? {
            return Ok(Some("rejects"));
        }
        // Firmware that checks the QP number rejects an unused number. If both of these happen to
        // be in use, per-QP counting stays off, which is the safe mistake.
        if accepts(u16::MAX)? && accepts(qp ^ 0x8000)? {
            return Ok(Some("ignores"));
        }
    }
    Ok(None)
}
