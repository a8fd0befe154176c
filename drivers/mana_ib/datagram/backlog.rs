// SPDX-License-Identifier: GPL-2.0

//! A bounded first-in, first-out list that never allocates once it is made.

use kernel::prelude::*;

pub(super) struct Backlog<T> {
    slots: KVVec<Option<T>>,
    oldest: usize,
    len: usize,
}

impl<T> Backlog<T> {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        let mut slots = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        for _ in 0..capacity {
            slots.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            oldest: 0,
            len: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the slot that the next entry takes, or `None` if the list is full.
    ///
    /// No two entries that are in the list at once have the same slot.
    pub(super) fn next_slot(&self) -> Option<usize> {
        (self.len < self.slots.len()).then(|| self.wrap(self.oldest + self.len))
    }

    /// Appends an entry, or drops it if the list is full.
    pub(super) fn push(&mut self, entry: T) {
        if let Some(slot) = self.next_slot().and_then(|index| self.slots.get_mut(index)) {
            *slot = Some(entry);
            self.len += 1;
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let entry = self.slots.get_mut(self.oldest)?.take()?;
        self.oldest = self.wrap(self.oldest + 1);
        self.len -= 1;
        Some(entry)
    }

    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(mana_ib_rs_backlog)]
mod tests {
    use super::*;

    #[test]
    fn entries_leave_in_order_over_many_laps() -> Result {
        let mut backlog = Backlog::new(3)?;
        backlog.push(0);
        backlog.push(1);
        for n in 2..20 {
            assert_eq!(backlog.next_slot(), Some(n % 3));
            backlog.push(n);
            assert_eq!(backlog.next_slot(), None);
            assert_eq!(backlog.pop(), Some(n - 2));
        }
        assert_eq!(
            (backlog.pop(), backlog.pop(), backlog.pop()),
            (Some(18), Some(19), None)
        );
        assert!(backlog.is_empty());
        Ok(())
    }

    #[test]
    fn a_capacity_of_zero_holds_nothing() -> Result {
        let mut backlog = Backlog::new(0)?;
        assert_eq!(backlog.next_slot(), None);
        backlog.push(1);
        assert_eq!(backlog.pop(), None);
        Ok(())
    }
}
