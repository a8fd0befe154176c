// SPDX-License-Identifier: GPL-2.0

//! A table in which an IRQ handler finds a CQ or a QP by the number in an event.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SpinLockIrq, //
    }, //
};

/// Lockdep needs one address for a class's name. A literal in generic code would have one per crate.
static LOCK_NAME: &CStr = c"irq_table";

/// A table under an IRQ-safe spinlock. Clones share the table.
///
/// All tables have one lock class, so a lookup must not nest inside another.
///
/// # Examples
///
/// ```
/// use hwobj::{IrqEntry, IrqTable};
/// use kernel::{prelude::*, sync::Arc};
/// use kernel_ext::completion::TimedCompletion;
///
/// type Cqs = IrqTable<Arc<TimedCompletion>>;
///
/// /// The CQ gets events until the result is dropped.
/// fn add(cqs: &Cqs, cqn: u32, done: Arc<TimedCompletion>) -> Result<IrqEntry<Arc<TimedCompletion>>> {
///     cqs.insert(cqn, done)
/// }
///
/// fn handle_event(cqs: &Cqs, cqn: u32) {
///     cqs.with(cqn, |done| done.complete());
/// }
/// ```
pub struct IrqTable<V>(Arc<SpinLockIrq<RBTree<u32, V>>>);

impl<V> Clone for IrqTable<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: Unpin> IrqTable<V> {
    /// Creates an empty table.
    pub fn new() -> Result<Self> {
        Arc::pin_init(
            SpinLockIrq::new(RBTree::new(), LOCK_NAME, kernel::static_lock_class!()),
            GFP_KERNEL,
        )
        .map(Self)
    }

    /// Adds `value` under `number` until the entry is dropped, or fails with `EEXIST`. May sleep.
    pub fn insert(&self, number: u32, value: V) -> Result<IrqEntry<V>> {
        let node = RBTreeNode::new(number, value, GFP_KERNEL)?;
        let mut tree = self.0.lock();
        if tree.get(&number).is_some() {
            return Err(EEXIST);
        }
        tree.insert(node);
        Ok(IrqEntry {
            table: self.clone(),
            number,
            in_table: AtomicFlag::new(true),
        })
    }

    /// Calls `visit`, in atomic context, with the value under `number` if there is one.
    pub fn with(&self, number: u32, visit: impl FnOnce(&V)) {
        if let Some(value) = self.0.lock().get(&number) {
            visit(value);
        }
    }

    /// Calls `visit`, in atomic context, with each value.
    pub fn for_each(&self, visit: impl FnMut(&V)) {
        self.0.lock().values().for_each(visit);
    }
}

/// Owns an entry of an [`IrqTable`]. Dropping this removes the entry, after any lookup in progress.
///
/// It must be dropped or removed before the destroy command, after which the device may reuse the
/// number.
pub struct IrqEntry<V: Unpin> {
    table: IrqTable<V>,
    number: u32,
    /// Changes under the table's lock.
    in_table: AtomicFlag,
}

impl<V: Unpin> IrqEntry<V> {
    /// Takes the entry out of the table, unless it is out already.
    ///
    /// If the device refuses the destroy command, [`RemovedEntry::restore`] puts it back.
    pub fn remove(&self) -> Option<RemovedEntry<'_, V>> {
        let mut tree = self.table.0.lock();
        let in_table = self.in_table.xchg(false, Relaxed);
        let node = in_table.then(|| tree.remove_node(&self.number))??;
        Some(RemovedEntry { entry: self, node })
    }
}

impl<V: Unpin> Drop for IrqEntry<V> {
    fn drop(&mut self) {
        // The value is dropped after the lock is released.
        self.remove();
    }
}

/// An entry that has been taken out of its table.
pub struct RemovedEntry<'a, V: Unpin> {
    entry: &'a IrqEntry<V>,
    node: RBTreeNode<u32, V>,
}

impl<V: Unpin> RemovedEntry<'_, V> {
    /// Puts the entry back, unless its number is in use. `visit` is then called once, in place of any
    /// event that was missed.
    pub fn restore(self, visit: impl FnOnce(&V)) {
        let IrqEntry {
            table,
            number,
            in_table,
        } = self.entry;
        let mut tree = table.0.lock();
        if tree.get(number).is_none() {
            tree.insert(self.node);
            in_table.store(true, Relaxed);
            drop(tree);
            table.with(*number, visit);
        }
    }
}
