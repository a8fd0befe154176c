// SPDX-License-Identifier: GPL-2.0

//! Building an MR's page list (PBL), in the forms that [`efa_wire::page_list`] describes.
//!
//! The device reads the list by DMA while it runs `REG_MR`, so each buffer is filled before it is
//! mapped, and stays mapped until the command completes. The C counterpart is in `efa_verbs.c`.

use efa_wire::{
    admin::{
        ControlBuffer,
        ControlData, //
    },
    page_list::{
        chunk_size,
        Link,
        PageList,
        ADDRESS_SIZE,
        CHUNK_ENTRIES,
        INLINE_PAGES,
        LIST_PAGE_ENTRIES, //
    }, //
};
use kernel::{
    dma::DataDirection,
    prelude::*,
    sizes::SZ_4M, //
};
use kernel_ext::{
    dma::{
        gfp_mayfail,
        DmaDevice,
        DmaPages,
        Pages, //
    },
    page_list::{
        ListEntry,
        PageAddresses, //
    }, //
};

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod tests;

/// The longest direct list, in bytes: the page allocator's largest block with 4 KiB pages.
const MAX_DIRECT_SIZE: usize = SZ_4M;

/// Provides the buffers of a list: DMA memory, or fake memory in tests.
pub(super) trait PblMemory {
    type Buffer;

    /// Allocates at least `size` zeroed bytes. With `optional`, fails early if memory is
    /// fragmented.
    fn allocate(&mut self, size: usize, optional: bool) -> Result<Self::Buffer>;

    fn bytes(buffer: &mut Self::Buffer) -> &mut [u8];

    /// Maps a filled buffer for the device and keeps it. Returns its DMA address.
    fn map(&mut self, buffer: Self::Buffer) -> Result<u64>;
}

/// The DMA-mapped buffers of one list.
#[doc(alias("pbl_context", "pbl_destroy", "pbl_indirect_terminate"))]
pub(super) struct MappedPbl<'a> {
    dev: &'a DmaDevice,
    #[doc(alias("pbl_chunk_list", "pbl_chunk_list_destroy"))]
    buffers: KVVec<DmaPages>,
}

impl<'a> MappedPbl<'a> {
    pub(super) fn new(dev: &'a DmaDevice) -> Self {
        Self {
            dev,
            buffers: KVVec::new(),
        }
    }

    pub(super) fn into_buffers(self) -> KVVec<DmaPages> {
        self.buffers
    }
}

impl PblMemory for MappedPbl<'_> {
    type Buffer = Pages;

    fn allocate(&mut self, size: usize, optional: bool) -> Result<Pages> {
        if optional {
            Pages::zeroed_if_cheap(size)
        } else {
            Pages::zeroed(size)
        }
    }

    fn bytes(buffer: &mut Pages) -> &mut [u8] {
        buffer.as_mut_slice()
    }

    fn map(&mut self, buffer: Pages) -> Result<u64> {
        let mapped = buffer.map(self.dev, DataDirection::ToDevice)?;
        let address = mapped.address();
        self.buffers.push(mapped, gfp_mayfail())?;
        Ok(address)
    }
}

/// Writes the next `count` of `addresses` to the start of `bytes`, and returns the unused bytes.
#[doc(alias = "umem_to_page_list")]
fn fill<'a>(
    bytes: &'a mut [u8],
    count: usize,
    addresses: &mut impl PageAddresses,
) -> Result<&'a mut [u8]> {
    let (list, rest) =
        <[ListEntry]>::mut_from_prefix_with_elems(bytes, count).map_err(|_| ERANGE)?;
    addresses.fill(list)?;
    Ok(rest)
}

/// Lists `pages` in the simplest form that holds them and for which there is memory.
#[doc(alias(
    "efa_create_pbl",
    "efa_create_inline_pbl",
    "pbl_create",
    "pbl_continuous_initialize"
))]
pub(super) fn build<S: PblMemory>(
    mut pages: impl PageAddresses,
    memory: &mut S,
) -> Result<(ControlData, PageList)> {
    let count = pages.remaining();
    if count <= INLINE_PAGES {
        let mut list = PageList::default();
        fill(&mut list.bytes, count, &mut pages)?;
        return Ok((ControlData::None, list));
    }

    let size = count.checked_mul(ADDRESS_SIZE).ok_or(EINVAL)?;
    let contiguous = (size <= MAX_DIRECT_SIZE)
        .then(|| memory.allocate(size, true).ok())
        .flatten();
    let Some(mut buffer) = contiguous else {
        return Ok((
            ControlData::Indirect,
            PageList::external(chain(pages, memory)?),
        ));
    };
    fill(S::bytes(&mut buffer), count, &mut pages)?;
    let list = ControlBuffer {
        length: u32::try_from(size)?.into(),
        address: memory.map(buffer)?.into(),
    };
    Ok((ControlData::Direct, PageList::external(list)))
}

/// Builds a chained list, which needs no contiguous pages. Returns the link to its first chunk.
#[doc(alias("pbl_indirect_initialize", "pbl_chunk_list_create"))]
fn chain<S: PblMemory>(mut pages: impl PageAddresses, memory: &mut S) -> Result<Link> {
    let count = pages.remaining();
    let mut list_pages = KVVec::new();
    for done in (0..count).step_by(LIST_PAGE_ENTRIES) {
        let mut buffer = memory.allocate(LIST_PAGE_ENTRIES * ADDRESS_SIZE, false)?;
        fill(
            S::bytes(&mut buffer),
            LIST_PAGE_ENTRIES.min(count - done),
            &mut pages,
        )?;
        list_pages.push(memory.map(buffer)?, gfp_mayfail())?;
    }

    // Each chunk holds the DMA address of the next, so build them from last to first.
    let mut next = Link::default();
    for (index, entries) in list_pages.chunks(CHUNK_ENTRIES).enumerate().rev() {
        let length = chunk_size(count, index);
        let mut buffer = memory.allocate(length as usize, false)?;
        let rest = fill(
            S::bytes(&mut buffer),
            entries.len(),
            &mut entries.iter().copied(),
        )?;
        next.write_to_prefix(rest).map_err(|_| ERANGE)?;
        next = Link {
            length: length.into(),
            address: memory.map(buffer)?.into(),
        };
    }
    Ok(next)
}
