// SPDX-License-Identifier: GPL-2.0

//! Turning the entries of a kernel CQ into completions.

use super::shadow_queue::SharedQueue;
use gdma::{
    CompletionQueue,
    Ring, //
};
use kernel::{
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use mana_wire::{
    rdma::QUEUE_ROLE_MASK,
    ring::CQE_SIZE, //
};
use rdma::{
    event::CqNotifier,
    kverbs::Completions, //
};

/// A work queue as a CQ entry names it: whether it sends, and its id without the role bits.
type Key = (bool, u32);

fn key(is_send: bool, id: u32) -> Key {
    (is_send, id & !QUEUE_ROLE_MASK)
}

struct State {
    ring: CompletionQueue,
    queues: RBTree<Key, SharedQueue>,
    /// Whether a queue may have requests to flush. Only then are all the queues walked.
    flushing: bool,
}

#[pin_data]
pub(crate) struct KernelCq {
    notifier: CqNotifier,
    depth: usize,
    #[pin]
    state: SpinLockIrq<State>,
}

impl KernelCq {
    pub(crate) fn new(ring: &Ring, id: u32, notifier: CqNotifier) -> Result<Arc<Self>> {
        let state = State {
            ring: CompletionQueue::new(ring, id)?,
            queues: RBTree::new(),
            flushing: false,
        };
        let init = pin_init!(Self {
            notifier,
            depth: ring.size() as usize / CQE_SIZE,
            state <- new_spinlock_irq!(state),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(super) fn arm(&self) {
        self.state.lock().ring.arm();
    }

    pub(super) fn poll(&self, out: &mut Completions<'_>) -> Result {
        let mut state = self.state.lock();
        // An entry need not give a completion, so the room alone does not bound the loop.
        for _ in 0..self.depth {
            if out.is_full() {
                return Ok(());
            }
            let Some(cqe) = state.ring.pop() else {
                break;
            };
            // The entries of a QP that has been destroyed have no queue.
            let Some(queue) = state.queues.get(&key(cqe.info.is_send(), cqe.info.queue())) else {
                continue;
            };
            let done = queue.lock().complete(&cqe);
            done.map_or(Ok(()), |(request, wc)| out.push(request, wc))?;
        }

        if state.flushing {
            for queue in state.queues.values() {
                let mut queue = queue.lock();
                while !out.is_full() {
                    let Some((request, wc)) = queue.flush() else {
                        break;
                    };
                    out.push(request, wc)?;
                }
            }
            state.flushing = out.is_full();
        }
        Ok(())
    }
}

/// A queue that completes on a CQ, until this is dropped.
pub(super) struct AttachedQueue {
    pub(super) queue: SharedQueue,
    kernel_cq: Arc<KernelCq>,
    key: Key,
}

impl AttachedQueue {
    /// Gives `EEXIST` if the device has given the id to another of the CQ's queues.
    pub(super) fn new(
        kernel_cq: &Arc<KernelCq>,
        is_send: bool,
        id: u32,
        queue: SharedQueue,
    ) -> Result<Self> {
        let key = key(is_send, id);
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match kernel_cq.state.lock().queues.entry(key) {
            Entry::Vacant(entry) => entry.insert(queue.clone(), node),
            Entry::Occupied(_) => return Err(EEXIST),
        };
        Ok(Self {
            queue,
            kernel_cq: kernel_cq.clone(),
            key,
        })
    }

    /// Gives up on the device, and has the queue's requests flushed.
    pub(super) fn drain(&self) {
        self.queue.lock().fail();
        self.kernel_cq.state.lock().flushing = true;
        self.kernel_cq.notifier.notify();
    }
}

impl Drop for AttachedQueue {
    fn drop(&mut self) {
        // This is not the queue's last reference, so nothing that may sleep happens under the lock.
        self.kernel_cq.state.lock().queues.remove(&self.key);
    }
}
