// SPDX-License-Identifier: GPL-2.0

//! Choosing a device page size for user memory, and listing its pages.
//!
//! The results are those of `ib_umem_find_best_pgsz()` and `rdma_umem_for_each_dma_block()`, which
//! each walk the whole scatterlist. Here the choice ends as soon as only small pages are left, so
//! scattered memory is walked once.
//!
//! One case differs. If a dma-buf's first segment starts inside a page, the core's list can start
//! with the page before the first byte.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use crate::bindings::{
    ib_umem,
    scatterlist, //
};
use core::{
    marker::PhantomData,
    ptr::with_exposed_provenance, //
};
use kernel::{
    bindings::{
        SG_CHAIN,
        SG_PAGE_LINK_MASK, //
    },
    page::PAGE_SIZE,
    prelude::*, //
};
use kernel_ext::page_list::{
    ListEntry,
    PageAddresses, //
};

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod tests;

/// Returns the entry that `entry` links to, if it is the link at the end of an array of entries.
#[doc(alias("sg_is_chain", "sg_chain_ptr"))]
#[inline]
fn link(entry: &scatterlist) -> Option<*const scatterlist> {
    let target = entry.page_link & !(SG_PAGE_LINK_MASK as usize);
    (entry.page_link & SG_CHAIN as usize != 0).then(|| with_exposed_provenance(target))
}

#[doc(alias = "sg_dma_len")]
#[inline]
fn dma_len(entry: &scatterlist) -> u32 {
    #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
    let len = entry.dma_length;
    #[cfg(not(CONFIG_NEED_SG_DMA_LENGTH))]
    let len = entry.length;
    len
}

/// The DMA address and the length of each mapped entry of a scatterlist.
///
/// # Invariants
///
/// Unless `left` is zero, `next` points to the first of `left` mapped entries, or to the link
/// before it. The scatterlist lives and does not change for `'a`.
#[doc(alias = "for_each_sgtable_dma_sg")]
#[derive(Clone)]
struct Segments<'a> {
    next: *const scatterlist,
    left: usize,
    _list: PhantomData<&'a scatterlist>,
}

impl Segments<'_> {
    /// Takes segments of exactly `size` bytes, up to the next link, and writes their addresses to
    /// `list`. Returns how many it took.
    fn take_of_size(&mut self, size: u32, list: &mut [ListEntry]) -> usize {
        let (first, most) = (self.next, list.len().min(self.left));
        let mut take = |index: usize| {
            // SAFETY: The loops below count up from zero, stay below `left`, and never pass a link.
            // So by the type invariant this is an entry or a link in the array of `first`.
            let entry = unsafe { &*first.add(index) };
            let fits = dma_len(entry) == size && link(entry).is_none();
            if fits {
                list[index] = entry.dma_address.to_le_bytes();
            }
            fits
        };
        let mut taken = 0;
        // Unrolled, because the loop would cost as much as its body.
        while most - taken >= 8 && (taken..taken + 8).all(&mut take) {
            taken += 8;
        }
        while taken < most && take(taken) {
            taken += 1;
        }
        // INVARIANT: This skips `taken` mapped entries, and no link.
        (self.next, self.left) = (self.next.wrapping_add(taken), self.left - taken);
        taken
    }
}

impl Iterator for Segments<'_> {
    type Item = (u64, u64);

    #[inline]
    fn next(&mut self) -> Option<(u64, u64)> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: `left` was not zero, so `next` is valid by the type invariant.
        let at = link(unsafe { &*self.next }).unwrap_or(self.next);
        // INVARIANT: An entry that is not the last is followed by an entry or a link.
        self.next = at.wrapping_add(1);
        // SAFETY: By the type invariant, `next` was a mapped entry or linked to one.
        let entry = unsafe { &*at };
        Some((entry.dma_address, dma_len(entry).into()))
    }
}

/// Returns those of `sizes` that divide `value`.
fn dividing(sizes: u64, value: u64) -> u64 {
    sizes & (value ^ value.wrapping_sub(1))
}

/// The DMA addresses of a [`Umem`](super::Umem)'s pages, in order.
#[doc(alias(
    "ib_block_iter",
    "rdma_umem_for_each_dma_block",
    "ib_umem_num_dma_blocks"
))]
pub struct DevicePages<'a> {
    /// The segments after the current one.
    segments: Segments<'a>,
    shift: u32,
    remaining: usize,
    /// The next page that starts in the current segment.
    page: u64,
    /// The address after the current segment.
    end: u64,
    /// How many pages, from `page` on, start in the current segment.
    in_segment: usize,
}

impl<'a> DevicePages<'a> {
    /// Splits `umem` into the fewest pages of one of `sizes`, if any lets it be mapped at `iova`.
    ///
    /// # Safety
    ///
    /// The scatterlist of `umem` must be mapped for DMA, and must not change for `'a`.
    pub(super) unsafe fn new(umem: &'a ib_umem, sizes: u64, iova: u64) -> Option<Self> {
        // INVARIANT: By the safety requirements. `nents` counts the mapped entries.
        let mut segments = Segments {
            next: umem.sgt_append.sgt.sgl,
            left: umem.sgt_append.sgt.nents as usize,
            _list: PhantomData,
        };
        let last = iova.checked_add((umem.length as u64).checked_sub(1)?)?;
        // The scatterlist starts at the beginning of the first byte's CPU page.
        let offset = (umem.address % PAGE_SIZE) as u64;
        let (address, len) = segments.next()?;
        let (start, len) = (address.wrapping_add(offset), len.checked_sub(offset)?);

        // Nothing is gained beyond the smallest page that holds everything.
        let holding_all = sizes & !(u64::MAX >> (iova ^ last | 1).leading_zeros());
        // A byte has the same offset in its page as an IOVA and as a DMA address.
        let mut sizes = dividing(dividing(sizes, holding_all), start ^ iova);

        // A process's memory is made of whole CPU pages, so its gaps rule out only larger sizes. A
        // dma-buf's exporter may split the memory anywhere.
        let at_risk = match umem.is_dmabuf() {
            0 => !(2 * PAGE_SIZE as u64 - 1),
            _ => u64::MAX,
        };
        let (mut position, mut end) = (iova.wrapping_add(len), start.checked_add(len));
        for (address, len) in segments.clone() {
            if sizes & at_risk == 0 {
                break;
            }
            // A page cannot span a gap.
            if end != Some(address) {
                sizes = dividing(sizes, address | position);
            }
            (position, end) = (position.wrapping_add(len), address.checked_add(len));
        }

        let shift = sizes.checked_ilog2()?;
        let mut this = Self {
            segments,
            shift,
            remaining: usize::try_from((last >> shift) - (iova >> shift))
                .ok()?
                .checked_add(1)?,
            page: 0,
            end: 0,
            in_segment: 0,
        };
        let lead = start & this.offset_mask();
        this.enter(start - lead, len + lead);
        Some(this)
    }

    /// Returns the base-2 logarithm of the page size.
    #[inline]
    pub fn shift(&self) -> u32 {
        self.shift
    }

    fn offset_mask(&self) -> u64 {
        (1 << self.shift) - 1
    }

    /// Makes `len` bytes at `address` the current segment.
    fn enter(&mut self, address: u64, len: u64) {
        // A segment that continues the previous one may start inside a page that is already listed.
        let listed = address.wrapping_neg() & self.offset_mask();
        let last = len.checked_sub(listed + 1);
        self.in_segment = last.map_or(0, |last| (last >> self.shift) as usize + 1);
        (self.page, self.end) = (address.wrapping_add(listed), address.wrapping_add(len));
    }
}

impl PageAddresses for DevicePages<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, mut list: &mut [ListEntry]) -> Result {
        self.remaining = self.remaining.checked_sub(list.len()).ok_or(EINVAL)?;
        let size = 1 << self.shift;
        loop {
            let count = self.in_segment.min(list.len());
            for entry in &mut list[..count] {
                *entry = self.page.to_le_bytes();
                self.page = self.page.wrapping_add(size);
            }
            self.in_segment -= count;
            list = &mut list[count..];

            // Scattered memory has one page in each segment. After a segment that ends on a page
            // boundary, the next starts on one.
            if let (0, Ok(size)) = (self.end & self.offset_mask(), u32::try_from(size)) {
                let count = self.segments.take_of_size(size, list);
                list = &mut list[count..];
            }
            if list.is_empty() {
                return Ok(());
            }
            let (address, len) = self.segments.next().ok_or(EINVAL)?;
            self.enter(address, len);
        }
    }
}
