// SPDX-License-Identifier: GPL-2.0

//! Objects that are the parents of others, such as a PD or a CQ.

use super::{
    CommandQueue,
    HwObject, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};

/// A reference-counted [`HwObject`]. Each child keeps it alive with a clone in its own resources.
pub struct Shared<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static = ()>(
    /// The object and the number of clones, which `Arc` does not expose.
    Arc<(HwObject<Q, D, R>, Atomic<usize>)>,
);

impl<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static> Shared<Q, D, R> {
    /// Creates the first reference to `object`.
    pub fn new(object: HwObject<Q, D, R>) -> Result<Self> {
        Ok(Self(Arc::new((object, Atomic::new(1)), GFP_KERNEL)?))
    }

    /// Like [`HwObject::destroy`], if this is the only reference.
    ///
    /// Any other reference belongs to a child in the quarantine, which user space cannot destroy. The
    /// call then succeeds, and the object is destroyed after that child.
    pub fn destroy(&self) -> Result {
        match self.0 .1.load(Acquire) {
            1 => self.0 .0.destroy(),
            _ => Ok(()),
        }
    }
}

impl<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static> Clone for Shared<Q, D, R> {
    fn clone(&self) -> Self {
        self.0 .1.add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static> Deref for Shared<Q, D, R> {
    type Target = HwObject<Q, D, R>;

    fn deref(&self) -> &Self::Target {
        &self.0 .0
    }
}

impl<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static> Drop for Shared<Q, D, R> {
    fn drop(&mut self) {
        self.0 .1.fetch_sub(1, Release);
    }
}
