// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed capacity, which allocates only when it is made.

use kernel::prelude::*;

pub(crate) struct Fifo<T> {
    slots: KVVec<Option<T>>,
    oldest: usize,
    len: usize,
}

impl<T> Fifo<T> {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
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

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends what `make` returns, or gives `ENOSPC` without calling it.
    pub(crate) fn push_with(&mut self, make: impl FnOnce() -> Result<T>) -> Result {
        let index = (self.oldest + self.len).checked_rem(self.slots.len());
        let slot = index.and_then(|index| self.slots.get_mut(index));
        let slot = slot.filter(|slot| slot.is_none()).ok_or(ENOSPC)?;
        *slot = Some(make()?);
        self.len += 1;
        Ok(())
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.oldest)?.take()?;
        self.oldest = (self.oldest + 1) % self.slots.len();
        self.len -= 1;
        Some(value)
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(mana_rs_fifo)]
mod tests {
    use super::*;

    #[test]
    fn values_leave_in_order_and_never_overwrite() -> Result {
        let mut fifo = Fifo::new(3)?;
        assert_eq!(fifo.push_with(|| Err(EINVAL)), Err(EINVAL));
        assert!(fifo.is_empty());
        (0..3).try_for_each(|n| fifo.push_with(|| Ok(n)))?;
        for n in 0..10 {
            assert_eq!(fifo.push_with(|| Ok(99)), Err(ENOSPC));
            assert_eq!(fifo.pop(), Some(n));
            fifo.push_with(|| Ok(n + 3))?;
        }
        assert!(core::iter::from_fn(|| fifo.pop()).eq(10..13));
        assert!(fifo.is_empty());
        Ok(())
    }
}
