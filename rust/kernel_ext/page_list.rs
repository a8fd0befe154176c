// SPDX-License-Identifier: GPL-2.0

//! Lists of page addresses, as devices take them in commands.

use kernel::prelude::*;

/// A DMA address in little-endian order.
pub type ListEntry = [u8; 8];

/// The DMA addresses of a buffer's pages, in order.
///
/// A buffer can have millions of pages, so they are taken many at a time. Any iterator of addresses
/// that knows its length is such a source too.
pub trait PageAddresses {
    /// Returns how many addresses have not been taken yet.
    fn remaining(&self) -> usize;

    /// Fills `list` with the next addresses, or fails with `EINVAL` if there are too few.
    fn fill(&mut self, list: &mut [ListEntry]) -> Result;
}

impl<I: ExactSizeIterator<Item = u64>> PageAddresses for I {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn fill(&mut self, list: &mut [ListEntry]) -> Result {
        for entry in list {
            *entry = self.next().ok_or(EINVAL)?.to_le_bytes();
        }
        Ok(())
    }
}
