// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The three forms of a memory region's list of page addresses, which C calls a PBL.
//!
//! - *Inline*: up to [`INLINE_PAGES`] addresses in the command itself.
//! - *Direct* ("continuous" in C): the command points to one contiguous array of addresses.
//! - *Chained* ("indirect" in C): the array is cut into *list pages* of [`LIST_PAGE_SIZE`] bytes.
//!   The command points to the first *chunk*. A chunk holds the addresses of up to
//!   [`CHUNK_ENTRIES`] list pages and then a [`Link`] to the next chunk. The last chunk's link is
//!   all zero, and only the last chunk may be short.

use crate::{admin::ControlBuffer, from_union, to_union, U64};

/// Points to a chunk. Its length is the chunk's [`chunk_size`].
#[doc(alias = "EFA_CHUNK_PTR_SIZE")]
pub type Link = ControlBuffer;

/// Bytes in a listed address.
#[doc(alias = "EFA_CHUNK_PAYLOAD_PTR_SIZE")]
pub const ADDRESS_SIZE: usize = size_of::<U64>();
/// The most addresses in an inline list.
pub const INLINE_PAGES: usize = 4;
/// Bytes in a list page, and the most in a chunk. C also has its logarithm, as
/// `EFA_CHUNK_PAYLOAD_SHIFT` and `EFA_CHUNK_SHIFT`.
#[doc(alias("EFA_CHUNK_PAYLOAD_SIZE", "EFA_CHUNK_SIZE"))]
pub const LIST_PAGE_SIZE: usize = 4096;
/// Addresses in a full list page.
pub const LIST_PAGE_ENTRIES: usize = LIST_PAGE_SIZE / ADDRESS_SIZE;
/// Addresses in a full chunk.
#[doc(alias = "EFA_PTRS_PER_CHUNK")]
pub const CHUNK_ENTRIES: usize = (LIST_PAGE_SIZE - size_of::<Link>()) / ADDRESS_SIZE;

records! {
    /// The list, or the pointer to it, in [`RegMr`](crate::admin::RegMr).
    #[doc(alias = "pbl")]
    struct PageList {
        /// Inline addresses or a [`ControlBuffer`], then zeros.
        bytes: [u8; INLINE_PAGES * ADDRESS_SIZE],
    }
}

impl PageList {
    /// An inline list. Unused addresses are zero.
    #[doc(alias = "inline_pbl_array")]
    pub fn inline(pages: [u64; INLINE_PAGES]) -> Self {
        Self {
            bytes: to_union(&pages.map(U64::new)),
        }
    }

    /// Points to a direct list, or to the first chunk of a chained one.
    pub fn external(buffer: ControlBuffer) -> Self {
        Self {
            bytes: to_union(&buffer),
        }
    }

    /// The inverse of [`Self::inline`].
    pub fn as_inline(&self) -> [u64; INLINE_PAGES] {
        let pages: [U64; INLINE_PAGES] = from_union(&self.bytes);
        pages.map(U64::get)
    }

    /// The inverse of [`Self::external`].
    pub fn as_external(&self) -> ControlBuffer {
        from_union(&self.bytes)
    }
}

/// The number of pages of `1 << page_shift` bytes that a region touches.
///
/// Returns [`None`] if the region is empty or wraps, or the shift is 64 or more.
pub fn page_count(iova: u64, length: u64, page_shift: u8) -> Option<u64> {
    let last = iova.checked_add(length.checked_sub(1)?)?;
    let page = |address: u64| address.checked_shr(page_shift.into());
    page(last)?.checked_sub(page(iova)?)?.checked_add(1)
}

/// The number of list pages in a chained list of `pages` addresses.
pub const fn list_page_count(pages: usize) -> usize {
    pages.div_ceil(LIST_PAGE_ENTRIES)
}

/// The number of chunks in a chained list of `pages` addresses.
pub const fn chunk_count(pages: usize) -> usize {
    list_page_count(pages).div_ceil(CHUNK_ENTRIES)
}

/// The number of list pages that chunk `index` points to, in a chained list of `pages` addresses.
/// The chunk's [`Link`] follows that many addresses.
pub fn chunk_entries(pages: usize, index: usize) -> usize {
    let before = index.saturating_mul(CHUNK_ENTRIES);
    list_page_count(pages)
        .saturating_sub(before)
        .min(CHUNK_ENTRIES)
}

/// Bytes in chunk `index` with its link, or zero if there is no such chunk.
#[doc(alias = "EFA_CHUNK_USED_SIZE")]
pub fn chunk_size(pages: usize, index: usize) -> u32 {
    match chunk_entries(pages, index) {
        0 => 0,
        entries => entries
            .saturating_mul(ADDRESS_SIZE)
            .saturating_add(size_of::<Link>()) as u32,
    }
}
