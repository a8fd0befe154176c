// SPDX-License-Identifier: GPL-2.0

//! A position in a ring, from which the next entry is found without arithmetic.

use crate::word::SharedU64;
use core::ptr::NonNull;
use kernel::sync::Arc;

/// Some memory, and the words of it that come next. It works in any context.
///
/// # Invariants
///
/// `rest` is from a reference that was borrowed from `owner`. Nothing can borrow the `M` mutably or
/// drop it while `owner` exists, so the words stay valid.
///
/// # Examples
///
/// ```
/// use kernel_ext::dma::{CoherentBuffer, Window};
///
/// fn next_entry(ring: &mut Window<CoherentBuffer>) -> Option<u64> {
///     if ring.rest().is_empty() {
///         ring.select(CoherentBuffer::words);
///     }
///     Some(ring.take(1)?[0].get())
/// }
/// ```
pub struct Window<M: 'static> {
    rest: NonNull<[SharedU64]>,
    owner: Arc<M>,
}

// SAFETY: This is an `Arc<M>` and a `&[SharedU64]`.
unsafe impl<M: Send + Sync> Send for Window<M> {}

// SAFETY: As above.
unsafe impl<M: Send + Sync> Sync for Window<M> {}

impl<M> Window<M> {
    /// Returns a window with no words.
    pub fn new(owner: Arc<M>) -> Self {
        let rest: &[SharedU64] = &[];
        // INVARIANT: An empty slice is always valid.
        Self {
            rest: rest.into(),
            owner,
        }
    }

    /// Returns the memory.
    #[inline(always)]
    pub fn owner(&self) -> &M {
        &self.owner
    }

    /// Replaces the words with those that `select` finds in the memory.
    #[inline(always)]
    pub fn select(&mut self, select: impl for<'a> FnOnce(&'a M) -> &'a [SharedU64]) {
        // INVARIANT: `select` works for any lifetime, so its result lasts as long as its argument.
        self.rest = select(&self.owner).into();
    }

    /// Returns the words that are left.
    #[inline(always)]
    pub fn rest(&self) -> &[SharedU64] {
        // SAFETY: By the type invariant.
        unsafe { self.rest.as_ref() }
    }

    /// Consumes and returns the next `count` words, if there are that many.
    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Option<&[SharedU64]> {
        // SAFETY: By the type invariant. The result borrows `self`, and so keeps `owner`.
        let (first, rest) = unsafe { self.rest.as_ref() }.split_at_checked(count)?;
        // INVARIANT: This is a part of the old words.
        self.rest = rest.into();
        Some(first)
    }
}
