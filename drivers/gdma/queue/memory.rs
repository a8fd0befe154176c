// SPDX-License-Identifier: GPL-2.0

//! The coherent memory of a ring. See `mana_gd_alloc_memory`.
//!
//! The device sees a ring as a list of 4 KiB pages, so the memory need not be contiguous. One
//! allocation is tried first, because it is faster to access. A ring must be zeroed before the
//! device gets it, so that no stale owner bits look like a new entry.

use crate::GdmaDev;
use core::{
    num::NonZeroUsize,
    ops::Range, //
};
use kernel::{
    debugfs::BinaryWriter,
    dma::DmaAddress,
    fs::file::Offset,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    uaccess::UserSliceWriter, //
};
use kernel_ext::{
    debugfs::DebugfsDir,
    dma::{
        gfp_mayfail,
        CoherentBuffer,
        DmaDevice,
        DmaMemory, //
    }, //
};
use mana_wire::wqe::ring_size;

/// Splits an access of `len` bytes at `offset` among chunks of `size` bytes.
///
/// Each item is a chunk's index, the offset in that chunk, and the range within the `len` bytes.
#[doc(alias("mana_gd_ring_contig_avail", "mana_gd_ring_ptr"))]
fn pieces(
    size: NonZeroUsize,
    offset: usize,
    len: usize,
) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let (start, at) = (done, offset.saturating_add(done));
        done += (len - done).min(size.get() - at % size);
        (start < len).then_some((at / size, at % size, start..done))
    })
}

/// The memory of a ring.
#[doc(alias("gdma_mem_info", "mana_gd_free_memory"))]
pub(crate) struct RingMemory {
    /// One allocation for the whole ring, or else one for each page.
    #[doc(alias("pages_va", "pages_dma"))]
    chunks: KVVec<CoherentBuffer>,
    chunk_size: NonZeroUsize,
    /// Copies of the driver's head and tail, for debugfs.
    head: Atomic<u32>,
    tail: Atomic<u32>,
}

impl RingMemory {
    /// Allocates `size` zeroed bytes. `size` must be a power of two.
    #[doc(alias = "mana_gd_alloc_memory")]
    pub(crate) fn new(dma: &DmaDevice, size: usize) -> Result<Arc<Self>> {
        let allocate = |chunk_size| -> Result<_> {
            let chunk_size = NonZeroUsize::new(chunk_size).ok_or(EINVAL)?;
            let mut chunks = KVVec::with_capacity(size / chunk_size, gfp_mayfail())?;
            for _ in 0..size / chunk_size {
                chunks.push(dma.coherent(chunk_size.get())?, GFP_KERNEL)?;
            }
            let (head, tail) = (Atomic::new(0), Atomic::new(0));
            Ok(Arc::new(
                Self {
                    chunks,
                    chunk_size,
                    head,
                    tail,
                },
                GFP_KERNEL,
            )?)
        };
        allocate(size).or_else(|_| allocate(size.min(PAGE_SIZE)))
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.len() * self.chunk_size.get()
    }

    /// Returns the DMA address of `offset`, which must be inside the ring.
    pub(crate) fn address(&self, offset: usize) -> DmaAddress {
        let chunk = self.chunks.get(offset / self.chunk_size);
        chunk.map_or(0, |chunk| {
            chunk.dma_address() + (offset % self.chunk_size) as u64
        })
    }

    pub(crate) fn set_head_tail(&self, head: u32, tail: u32) {
        self.head.store(head, Relaxed);
        self.tail.store(tail, Relaxed);
    }
}

impl DmaMemory for RingMemory {
    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result {
        if let [whole] = &self.chunks[..] {
            return DmaMemory::read(whole, offset, bytes);
        }
        pieces(self.chunk_size, offset, bytes.len()).try_for_each(|(index, at, range)| {
            DmaMemory::read(
                self.chunks.get(index).ok_or(ERANGE)?,
                at,
                bytes.get_mut(range).ok_or(ERANGE)?,
            )
        })
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        if let [whole] = &self.chunks[..] {
            return DmaMemory::write(whole, offset, bytes);
        }
        pieces(self.chunk_size, offset, bytes.len()).try_for_each(|(index, at, range)| {
            DmaMemory::write(
                self.chunks.get(index).ok_or(ERANGE)?,
                at,
                bytes.get(range).ok_or(ERANGE)?,
            )
        })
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
        static ZEROS: [u8; mana_wire::PAGE_SIZE] = [0; mana_wire::PAGE_SIZE];
        let memory: Arc<RingMemory> = Arc::into_unique_or_drop(self.0)?.into();
        for offset in (0..memory.len()).step_by(ZEROS.len()) {
            memory.write(offset, &ZEROS).ok()?;
        }
        memory.set_head_tail(0, 0);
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
        dir.number(head, move || first.head.load(Relaxed));
        dir.number(tail, move || second.tail.load(Relaxed));
        dir.bytes(dump, self);
    }
}

impl BinaryWriter for RingView {
    /// The counterpart of `mana_gd_read_ring`.
    fn write_to_slice(&self, writer: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        let start = usize::try_from(*offset)?;
        let len = self
            .0
            .len()
            .saturating_sub(start)
            .min(writer.len())
            .min(PAGE_SIZE);
        let mut copy = KVec::from_elem(0, len, GFP_KERNEL)?;
        self.0.read(start, &mut copy)?;
        writer.write_slice(&copy)?;
        *offset += len as Offset;
        Ok(len)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_ring_memory)]
mod tests {
    use super::*;

    const SIZE: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

    #[test]
    fn an_access_is_split_where_chunks_end() {
        assert!(pieces(SIZE, 4064, 96).eq([(0, 4064, 0..32), (1, 0, 32..96)]));
        assert!(pieces(SIZE, 8192, 4096).eq([(2, 0, 0..4096)]));
        assert_eq!(pieces(SIZE, usize::MAX, 0).count(), 0);
    }
}
