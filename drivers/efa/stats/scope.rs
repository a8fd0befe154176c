// SPDX-License-Identifier: GPL-2.0

//! Finding out whether the firmware counts traffic for each QP.
//!
//! The statistics command has a scope for one queue, but no capability bit for it and no known
//! user. Firmware may refuse it or, which is worse, overlook it and answer for the whole port.

use crate::{
    admin::AdminQueue,
    device::Efa, //
};
use efa_wire::stats::{
    BasicStats,
    GetStats,
    MessageStats,
    NetworkStats,
    RdmaReadStats,
    RdmaWriteStats, //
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

/// Whether the scope can be trusted, once that is known.
pub(crate) struct QueueScope(Pin<KBox<Mutex<Option<bool>>>>);

impl QueueScope {
    pub(crate) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }

    /// Says whether the scope can be trusted. The first call tries it on the QP numbered `qp`.
    pub(crate) fn is_supported(&self, efa: &Efa, admin: &AdminQueue, qp: u16) -> Result<bool> {
        let mut cached = self.0.lock();
        if let Some(supported) = *cached {
            return Ok(supported);
        }
        let problem = test_scope(efa, admin, qp)?;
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

/// Tries each group that the driver reads, as nothing says that they behave alike.
fn test_scope(efa: &Efa, admin: &AdminQueue, qp: u16) -> Result<Option<&'static str>> {
    let always: [Query; 4] = [
        GetStats::of_queue::<BasicStats>,
        GetStats::of_queue::<MessageStats>,
        GetStats::of_queue::<RdmaReadStats>,
        GetStats::of_queue::<NetworkStats>,
    ];
    let writes: Query = GetStats::of_queue::<RdmaWriteStats>;
    let can_write = efa.features.device.caps.rdma_write();
    for query in Iterator::chain(always.into_iter(), can_write.then_some(writes)) {
        let accepts = |number| admin.accepts(&query(number));
        if !accepts(qp)? {
            return Ok(Some("rejects"));
        }
        // Firmware that looks at the number refuses one that no QP has. Should both of these be in
        // use, the mistake is on the safe side.
        if accepts(u16::MAX)? && accepts(qp ^ 0x8000)? {
            return Ok(Some("ignores"));
        }
    }
    Ok(None)
}
