// SPDX-License-Identifier: GPL-2.0

//! Polling and arming a kernel CQ.
//!
//! A CQE has the ID of its work queue and says whether that is an SQ. Together they identify the
//! shadow queue whose oldest request the CQE completes. The CQ raises one event each time that it
//! is armed.
//!
//! C counterpart: `cq.c`.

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

/// Identifies a work queue as a CQE does: whether it is an SQ, and its ID without the subtype bits.
/// C puts the flag in the ID, as `MANA_SENDQ_MASK`.
type Key = (bool, u32);

fn key(is_send: bool, id: u32) -> Key {
    (is_send, id & !QUEUE_ROLE_MASK)
}

struct State {
    ring: CompletionQueue,
    /// The work queues that complete on this CQ.
    #[doc(alias("list_send_qp", "list_recv_qp"))]
    queues: RBTree<Key, SharedQueue>,
    /// Whether a queue may have requests to flush. Only then are all the queues walked.
    flushing: bool,
}

/// The ring of a kernel CQ, and the queues that complete on it.
#[pin_data]
pub(crate) struct KernelCq {
    notifier: CqNotifier,
    depth: usize,
    #[doc(alias = "cq_lock")]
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

    #[doc(alias = "mana_ib_arm_cq")]
    pub(super) fn arm(&self) {
        self.state.lock().ring.arm();
    }

    /// Reports the CQEs in the ring, and then flushes the queues that were drained.
    #[doc(alias("mana_ib_poll_cq", "mana_handle_cqe", "mana_process_completions"))]
    pub(super) fn poll(&self, out: &mut Completions<'_>) -> Result {
        let state = &mut *self.state.lock();
        // A CQE need not yield a work completion, so the size of `out` does not bound the loop.
        for _ in 0..self.depth {
            if out.is_full() {
                return Ok(());
            }
            let Some(cqe) = state.ring.pop() else {
                break;
            };
            // The QP may have been destroyed since the CQE was written.
            let Some(queue) = state.queues.get(&key(cqe.info.is_send(), cqe.info.queue())) else {
                continue;
            };
            let done = queue.lock().complete(cqe);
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

/// A shadow queue that is listed in its CQ, until this value is dropped.
#[doc(alias("mana_remove_qp_from_cqs", "cq_send_list", "cq_recv_list"))]
pub(super) struct AttachedQueue {
    pub(super) queue: SharedQueue,
    kernel_cq: Arc<KernelCq>,
    key: Key,
}

impl AttachedQueue {
    /// Lists `queue` in the CQ. Fails with `EEXIST` if the device has given the same ID to another
    /// of the CQ's queues.
    #[doc(alias = "mana_add_qp_to_cqs")]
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

    /// Stops waiting for the device: raises a completion event, and has the next poll flush the
    /// queue's requests.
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
