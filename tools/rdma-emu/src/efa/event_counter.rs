// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event counters, which count a QP's completions in a word of guest memory.
//!
//! The device writes the word before it writes the completion that it counts.

use super::config::MAX_EVENT_COUNT;
use super::Efa;
use crate::bus::Bus;
use efa_wire::admin::QpEvents;
use efa_wire::io::{CompletionStatus, Operation};

pub(super) struct EventCounter {
    pub(super) uar: u32,
    /// The DMA address of the count. The device never reads it back.
    address: u64,
    count: u64,
}

impl EventCounter {
    pub(super) fn new(bus: &mut Bus, uar: u32, address: u64) -> Self {
        let mut this = Self {
            uar,
            address,
            count: 0,
        };
        this.set(bus, 0);
        this
    }

    pub(super) fn set(&mut self, bus: &mut Bus, count: u64) {
        self.count = count % (MAX_EVENT_COUNT + 1);
        // The bus records a failure as a violation.
        let _ = bus.write(self.address, &self.count.to_le_bytes());
    }

    /// `amount` is at most [`MAX_EVENT_COUNT`].
    pub(super) fn add(&mut self, bus: &mut Bus, amount: u64) {
        self.set(bus, self.count + amount);
    }
}

/// The event for a send WR that completes with `status`.
pub(super) fn send_event(operation: Operation, status: CompletionStatus) -> QpEvents {
    let (none, ok) = (QpEvents::default(), status == CompletionStatus::OK);
    match operation {
        Operation::RDMA_READ => none.with_read(ok).with_read_error(!ok),
        Operation::RDMA_WRITE => none.with_write(ok).with_write_error(!ok),
        _ => none.with_send(ok).with_send_error(!ok),
    }
}

/// The event for a receive WR that completes with `status`.
pub(super) fn receive_event(status: CompletionStatus) -> QpEvents {
    let ok = status == CompletionStatus::OK;
    QpEvents::default().with_recv(ok).with_recv_error(!ok)
}

/// The event for a peer's RDMA read or write that has finished.
pub(super) fn remote_event(operation: Operation) -> QpEvents {
    let read = operation == Operation::RDMA_READ;
    QpEvents::default()
        .with_remote_read(read)
        .with_remote_write(!read)
}

impl Efa {
    /// Counts one event of the QP in `slot`, if a counter is attached for it.
    pub(super) fn count_event(&mut self, slot: u32, event: QpEvents) {
        let mut attached = self.objects.qps[&slot].event_counters.iter();
        let found = attached.find(|(_, events)| events.contains(event));
        if let Some(counter) = found.and_then(|(id, _)| self.objects.event_counters.get_mut(id)) {
            counter.add(&mut self.bus, 1);
        }
    }
}
