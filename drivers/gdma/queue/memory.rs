// SPDX-License-Identifier: GPL-2.0

//! The coherent memory of a ring. See `mana_gd_alloc_memory`.
//!
//! The device sees a ring as a list of 4 KiB pages, so the memory need not be contiguous. One
//! allocation is tried first, because it is faster to access. A ring must be zeroed before the
//! device gets it, so that no stale owner bits look like a new entry.

use crate::GdmaDev;
use kernel::{
    debugfs::BinaryWriter,
    dma::DmaAddress,
    fs::file::Offset,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    uaccess::UserSliceWriter, //
};
use kernel_ext::{
    debugfs::DebugfsDir,
    dma::{
        gfp_mayfail,
        CoherentBuffer,
        DmaDevice,
        DmaMemory, //
    },
    word::SharedU64, //
};
use mana_wire::wqe::ring_size;

/// Memory that holds the entries of a ring.
pub(crate) trait Entries: 'static {
    /// Returns the size in bytes.
    fn len(&self) -> usize;

    /// Returns the words from byte `offset` on that are contiguous. No entry is split between two
    /// such runs, except a WQE between its units.
    #[doc(alias("mana_gd_ring_contig_avail", "mana_gd_ring_ptr"))]
    fn words_from(&self, offset: usize) -> &[SharedU64];
}

/// The memory of a ring.
#[doc(alias("gdma_mem_info", "mana_gd_free_memory"))]
pub(crate) struct RingMemory {
    /// One allocation for the whole ring, or else one for each page.
    #[doc(alias("pages_va", "pages_dma"))]
    chunks: KVVec<CoherentBuffer>,
    log2_chunk_size: u32,
    /// The size of a chunk, less 1.
    chunk_mask: usize,
    /// Copies of the driver's head and tail, for debugfs.
    head: SharedU64,
    tail: SharedU64,
}

impl RingMemory {
    /// Allocates `size` zeroed bytes. `size` must be a power of two.
    #[doc(alias = "mana_gd_alloc_memory")]
    pub(crate) fn new(dma: &DmaDevice, size: usize) -> Result<Arc<Self>> {
        let allocate = |chunk_size: usize| -> Result<_> {
            let log2_chunk_size = chunk_size.checked_ilog2().ok_or(EINVAL)?;
            let mut chunks = KVVec::with_capacity(size >> log2_chunk_size, gfp_mayfail())?;
            for _ in 0..size >> log2_chunk_size {
                chunks.push(dma.coherent(chunk_size)?, GFP_KERNEL)?;
            }
            let this = Self {
                chunks,
                log2_chunk_size,
                chunk_mask: chunk_size - 1,
                head: SharedU64::default(),
                tail: SharedU64::default(),
            };
            Ok(Arc::new(this, GFP_KERNEL)?)
        };
        allocate(size).or_else(|_| allocate(size.min(PAGE_SIZE)))
    }

    /// Returns the chunk that `offset` is in, and the offset within it.
    #[inline(always)]
    fn locate(&self, offset: usize) -> Option<(&CoherentBuffer, usize)> {
        let chunk = self.chunks.get(offset.wrapping_shr(self.log2_chunk_size))?;
        Some((chunk, offset & self.chunk_mask))
    }

    /// Returns the DMA address of `offset`, which must be inside the ring.
    pub(crate) fn address(&self, offset: usize) -> DmaAddress {
        self.locate(offset)
            .map_or(0, |(chunk, at)| chunk.dma_address() + at as u64)
    }

    /// Zeroes the ring.
    pub(crate) fn clear(&self) {
        let words = self.chunks.iter().flat_map(CoherentBuffer::words);
        words.for_each(|word| word.set(0u64));
        self.set_head_tail(0, 0);
    }

    #[inline]
    pub(crate) fn set_head_tail(&self, head: u32, tail: u32) {
        self.head.set(head);
        self.tail.set(tail);
    }
}

impl Entries for RingMemory {
    fn len(&self) -> usize {
        self.chunks.len() << self.log2_chunk_size
    }

    #[inline(always)]
    fn words_from(&self, offset: usize) -> &[SharedU64] {
        let words = self
            .locate(offset)
            .and_then(|(chunk, at)| chunk.words().get(at / 8..));
        words.unwrap_or_default()
    }
}

/// Zeroed memory for a ring. It can be allocated ahead of the [`Ring`](crate::Ring).
pub struct RingPages(pub(crate) Arc<RingMemory>);

impl RingPages {
    /// Allocates memory for `entries` entries of `entry_size` bytes, rounded up. May sleep.
    pub fn new(gd: &GdmaDev, entries: u32, entry_size: usize) -> Result<Self> {
        let size = ring_size(entries, entry_size).ok_or(EINVAL)?;
        RingMemory::new(gd.dma(), size as usize).map(Self)
    }

    /// Zeroes the memory for reuse by another ring.
    ///
    /// Returns `None` if the previous ring still holds the memory, as it does while the device has
    /// not confirmed its destruction.
    pub fn reclaim(self) -> Option<Self> {
        let memory: Arc<RingMemory> = Arc::into_unique_or_drop(self.0)?.into();
        memory.clear();
        Some(Self(memory))
    }
}

/// A reference to a ring's memory, which keeps it allocated.
#[derive(Clone)]
pub struct RingView(pub(crate) Arc<RingMemory>);

impl RingView {
    /// Adds files with the given names for the head, the tail and the ring's contents.
    pub fn add_debugfs(self, dir: &mut DebugfsDir, [head, tail, dump]: [&CStr; 3]) {
        let (first, second) = (self.0.clone(), self.0.clone());
        dir.number(head, move || first.head.get());
        dir.number(tail, move || second.tail.get());
        dir.bytes(dump, self);
    }
}

impl BinaryWriter for RingView {
    /// The counterpart of `mana_gd_read_ring`.
    fn write_to_slice(&self, writer: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        let Some((chunk, at)) = self.0.locate(usize::try_from(*offset)?) else {
            return Ok(0);
        };
        let len = (chunk.size() - at).min(writer.len()).min(PAGE_SIZE);
        let mut copy = KVec::from_elem(0, len, GFP_KERNEL)?;
        chunk.read(at, &mut copy)?;
        writer.write_slice(&copy)?;
        *offset += len as Offset;
        Ok(len)
    }
}

/// Ordinary memory in two chunks, for tests that have no device.
#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
pub(super) struct TestRing(pub(super) KVec<SharedU64>);

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
impl TestRing {
    pub(super) fn new(size: usize) -> Result<Arc<Self>> {
        let mut words = KVec::with_capacity(size / 8, GFP_KERNEL)?;
        (0..size / 8).try_for_each(|_| words.push_within_capacity(SharedU64::default()))?;
        Ok(Arc::new(Self(words), GFP_KERNEL)?)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
impl Entries for TestRing {
    fn len(&self) -> usize {
        self.0.len() * 8
    }

    fn words_from(&self, offset: usize) -> &[SharedU64] {
        let end = (offset / 8 + 1).next_multiple_of(self.0.len() / 2);
        self.0.get(offset / 8..end).unwrap_or_default()
    }
}
