// SPDX-License-Identifier: GPL-2.0

//! A table in which an interrupt handler finds objects by the number that the device gave them.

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

/// Lockdep wants one address for a class's name, and generic code has a literal in each crate.
static LOCK_NAME: &CStr = c"routes";

/// A shared table. A lookup must not lead to a lookup in another.
pub struct Routes<V>(Arc<SpinLockIrq<RBTree<u32, V>>>);

impl<V> Clone for Routes<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: Unpin> Routes<V> {
    /// Creates an empty table.
    pub fn new() -> Result<Self> {
        Arc::pin_init(
            SpinLockIrq::new(RBTree::new(), LOCK_NAME, kernel::static_lock_class!()),
            GFP_KERNEL,
        )
        .map(Self)
    }

    /// Lists `value` under `number` until the route is dropped, or gives `EEXIST`. May sleep.
    pub fn insert(&self, number: u32, value: V) -> Result<Route<V>> {
        let node = RBTreeNode::new(number, value, GFP_KERNEL)?;
        let mut table = self.0.lock();
        if table.get(&number).is_some() {
            return Err(EEXIST);
        }
        table.insert(node);
        Ok(Route {
            routes: self.clone(),
            number,
            listed: AtomicFlag::new(true),
        })
    }

    /// Calls `visit`, in atomic context, with the value under `number` if there is one.
    pub fn with(&self, number: u32, visit: impl FnOnce(&V)) {
        if let Some(value) = self.0.lock().get(&number) {
            visit(value);
        }
    }
}

/// An entry of a table. Dropping it waits for a visit in progress.
///
/// It must be dropped or paused before the device can give its number to another object.
pub struct Route<V: Unpin> {
    routes: Routes<V>,
    number: u32,
    /// Changes under the table's lock.
    listed: AtomicFlag,
}

impl<V: Unpin> Route<V> {
    /// Takes the entry off the table, unless it is off already. It stays off if the result is
    /// dropped.
    pub fn pause(&self) -> Option<Paused<'_, V>> {
        let mut table = self.routes.0.lock();
        let listed = self.listed.xchg(false, Relaxed);
        let node = listed.then(|| table.remove_node(&self.number))??;
        Some(Paused { route: self, node })
    }
}

impl<V: Unpin> Drop for Route<V> {
    fn drop(&mut self) {
        // The value is dropped after the lock is released.
        self.pause();
    }
}

/// An entry that is off its table.
pub struct Paused<'a, V: Unpin> {
    route: &'a Route<V>,
    node: RBTreeNode<u32, V>,
}

impl<V: Unpin> Paused<'_, V> {
    /// Lists the entry again and visits it once, unless another has taken its number.
    pub fn resume(self, visit: impl FnOnce(&V)) {
        let Route {
            routes,
            number,
            listed,
        } = self.route;
        let mut table = routes.0.lock();
        if table.get(number).is_none() {
            table.insert(self.node);
            listed.store(true, Relaxed);
            drop(table);
            routes.with(*number, visit);
        }
    }
}
