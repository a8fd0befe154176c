// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address translation through a page list, as for an EFA MR or a MANA DMA region.

use crate::bus::Bus;
use crate::memory::{Access, Unmapped};
use std::ops::Range;

/// A range of guest memory, given as a list of equally sized pages.
pub(crate) struct DmaRegion {
    pub(crate) length: u64,
    /// The offset of the first byte in the first page.
    pub(crate) offset: u64,
    pub(crate) page_shift: u32,
    /// The aligned DMA address of each page that the driver has given so far.
    pub(crate) pages: Vec<u64>,
}

impl DmaRegion {
    /// How many pages the driver has yet to give.
    pub(crate) fn missing(&self) -> u64 {
        (self.offset + self.length).div_ceil(1 << self.page_shift) - self.pages.len() as u64
    }

    /// The DMA address of the byte at `at`.
    pub(crate) fn address(&self, at: u64) -> u64 {
        let at = self.offset + at;
        self.pages[(at >> self.page_shift) as usize] + (at & ((1 << self.page_shift) - 1))
    }

    /// Splits an access at page boundaries, into DMA addresses and the byte range that each covers.
    fn pieces(&self, at: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> + '_ {
        let (page_size, mut done) = (1 << self.page_shift, 0);
        std::iter::from_fn(move || {
            let address = (done < length).then(|| self.address(at + done as u64))?;
            let part = done..length.min(done + (page_size - address % page_size) as usize);
            done = part.end;
            Some((address, part))
        })
    }

    /// Checks that all of the region is mapped for DMA.
    pub(crate) fn check(&self, bus: &Bus, access: Access) -> Result<(), String> {
        let mut pieces = self.pieces(0, self.length as usize);
        match pieces.find(|(address, part)| !bus.reaches(*address, part.len(), access)) {
            Some((address, _)) => Err(format!("the page at {address:#x} is not mapped for DMA")),
            None => Ok(()),
        }
    }

    pub(crate) fn read(&self, bus: &mut Bus, at: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        self.pieces(at, data.len())
            .try_for_each(|(address, part)| bus.read(address, &mut data[part]))
    }

    pub(crate) fn write(&self, bus: &mut Bus, at: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.pieces(at, data.len())
            .try_for_each(|(address, part)| bus.write(address, &data[part]))
    }
}
