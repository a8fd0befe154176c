// SPDX-License-Identifier: GPL-2.0

//! Compares page sizes and page lists with those of the RDMA core, on made-up scatterlists.

use super::*;
use crate::bindings;

const PAGE: u64 = PAGE_SIZE as u64;
const HUGE: u64 = 512 * PAGE;
/// Somewhere above 4 GiB, and aligned to 1 TiB.
const BASE: u64 = 1 << 40;

/// A umem that points to no real memory.
struct FakeUmem {
    raw: ib_umem,
    _entries: KVec<scatterlist>,
}

impl FakeUmem {
    /// Covers `segments`, except for `offset` bytes at the start and `trim` bytes at the end.
    fn new(segments: &[(u64, u64)], offset: u64, trim: u64, dma_buf: bool) -> Result<Self> {
        let entry = |page_link, (dma_address, len): (u64, u64)| scatterlist {
            page_link,
            dma_address,
            length: len as u32,
            #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
            dma_length: len as u32,
            ..Default::default()
        };
        // A link follows every fifth entry. It looks like a page, and so does the slot that it
        // skips. The capacity keeps the entries from moving.
        let mut entries: KVec<scatterlist> = KVec::with_capacity(3 * segments.len(), GFP_KERNEL)?;
        for five in segments.chunks(5) {
            for &segment in five {
                entries.push(entry(0, segment), GFP_KERNEL)?;
            }
            let target = entries.as_ptr().wrapping_add(entries.len() + 2);
            let link = target.expose_provenance() | SG_CHAIN as usize;
            entries.push(entry(link, (0, PAGE)), GFP_KERNEL)?;
            entries.push(entry(0, (0, PAGE)), GFP_KERNEL)?;
        }
        let last = entries.len() - 3;
        entries[last].page_link = kernel::bindings::SG_END as usize;

        let total: u64 = segments.iter().map(|(_, len)| len).sum();
        let mut raw = ib_umem {
            address: (7 * PAGE + offset) as usize,
            length: (total - offset - trim) as usize,
            ..Default::default()
        };
        raw.set_is_dmabuf(dma_buf.into());
        raw.sgt_append.sgt.sgl = entries.as_mut_ptr();
        raw.sgt_append.sgt.nents = segments.len() as u32;
        Ok(Self {
            raw,
            _entries: entries,
        })
    }

    /// Returns the page size, or 0 if none fits. Fails if the core has another size or other pages.
    /// The pages are taken `step` at a time.
    fn page_size(&mut self, sizes: u64, iova: u64, step: usize) -> Result<u64> {
        // SAFETY: The umem is valid, and so is its scatterlist.
        let size = unsafe { bindings::ib_umem_find_best_pgsz(&mut self.raw, sizes as usize, iova) };
        // SAFETY: The entries have DMA addresses, and `self` stays borrowed.
        let Some(mut pages) = (unsafe { DevicePages::new(&self.raw, sizes, iova) }) else {
            return (size == 0).then_some(0).ok_or(EDOM);
        };
        let count = (iova as usize % size.max(1) + self.raw.length).div_ceil(size.max(1));
        if (1 << pages.shift(), pages.remaining()) != (size, count) {
            return Err(EDOM);
        }
        let mut list = KVVec::from_elem([0; 8], count, GFP_KERNEL)?;
        list.chunks_mut(step)
            .try_for_each(|part| pages.fill(part))?;

        let (table, mut iter) = (&self.raw.sgt_append.sgt, Default::default());
        // SAFETY: The scatterlist is valid, and `size` is a power of two.
        unsafe { bindings::__rdma_block_iter_start(&mut iter, table.sgl, table.nents, size) };
        iter.__sg_advance = ((self.raw.address % PAGE_SIZE) & !(size - 1)) as u32;
        let same = list.iter().all(|&entry| {
            // SAFETY: The iterator was started on the scatterlist, which is still alive.
            let found = unsafe { bindings::__rdma_block_iter_next(&mut iter) };
            found && u64::from_le_bytes(entry) == iter.__dma_addr & !(size as u64 - 1)
        });
        let ends = pages.fill(&mut [[0; 8]]) == Err(EINVAL);
        (same && ends).then_some(size as u64).ok_or(EDOM)
    }
}

/// Returns the page size for a device that has small and huge pages.
fn size_for(segments: &[(u64, u64)], offset: u64, iova: u64, dma_buf: bool) -> Result<u64> {
    FakeUmem::new(segments, offset, 0, dma_buf)?.page_size(PAGE | HUGE, iova, 3)
}

/// A fixed sequence of pseudo-random numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 33) % limit
    }
}

#[kunit_tests(rdma_rs_device_pages)]
mod suite {
    use super::*;

    #[test]
    fn a_gap_inside_a_huge_page_rules_it_out() {
        let (first, second) = ((BASE, HUGE), (BASE + 4 * HUGE, HUGE));
        assert_eq!(size_for(&[first, second], 0, 0, false), Ok(HUGE));
        let late_gap = [first, second, (2 * BASE, PAGE), (3 * BASE, PAGE)];
        assert_eq!(size_for(&late_gap, 0, 0, false), Ok(PAGE));
    }

    #[test]
    fn adjacent_segments_share_a_page() {
        let segments = [
            (BASE, PAGE),
            (BASE + PAGE, HUGE),
            (BASE + PAGE + HUGE, HUGE - PAGE),
            (2 * BASE, HUGE),
        ];
        assert_eq!(size_for(&segments, 0, 0, false), Ok(HUGE));
    }

    #[test]
    fn the_iova_must_agree_with_the_offset() {
        let segments = [(BASE + PAGE, 2 * HUGE)];
        assert_eq!(size_for(&segments, 9, PAGE + 9, false), Ok(HUGE));
        assert_eq!(size_for(&segments, 9, 9, false), Ok(PAGE));
        assert_eq!(size_for(&segments, 9, 0, false), Ok(0));
        assert_eq!(size_for(&segments, 9, 9 | !(PAGE - 1), false), Ok(0));
    }

    #[test]
    fn one_small_page_is_preferred_to_one_huge_page() {
        assert_eq!(size_for(&[(BASE, PAGE)], 0, 0, false), Ok(PAGE));
        assert_eq!(size_for(&[(BASE, 2 * PAGE)], 0, 0, false), Ok(HUGE));
    }

    #[test]
    fn a_dma_buf_is_checked_to_its_end() {
        let mut segments = [(BASE, PAGE), (2 * BASE, PAGE), (3 * BASE, PAGE)];
        assert_eq!(size_for(&segments, 0, 0, true), Ok(PAGE));
        segments[2].0 += 512;
        assert_eq!(size_for(&segments, 0, 0, true), Ok(0));
    }

    /// The core's list starts a page early here.
    #[test]
    fn the_first_page_has_the_first_byte() -> Result {
        let umem = FakeUmem::new(&[(BASE + PAGE / 2, PAGE)], PAGE / 2 + 9, 0, true)?;
        // SAFETY: The entries have DMA addresses, and `umem` stays borrowed.
        let mut pages = unsafe { DevicePages::new(&umem.raw, PAGE, 9) }.ok_or(EDOM)?;
        let mut list = [[0; 8]];
        pages.fill(&mut list)?;
        assert_eq!(
            (list, pages.remaining()),
            ([(BASE + PAGE).to_le_bytes()], 0)
        );
        Ok(())
    }

    #[test]
    fn random_memory_is_split_as_by_the_core() -> Result {
        let mut random = Random(1);
        // How often no size, a small size and a larger size was chosen.
        let mut outcomes = [0; 3];
        for _ in 0..3000 {
            let dma_buf = random.below(2) == 0;
            let grain = if dma_buf { PAGE / 4 } else { PAGE };
            let unit = PAGE << random.below(4);
            let (mut segments, mut address) = (KVec::new(), BASE + PAGE * random.below(2));
            for _ in 0..=random.below(16) {
                let len = match random.below(8) {
                    0 => PAGE + grain * random.below(8),
                    1 => 3 * unit,
                    _ => unit,
                };
                segments.push((address, len), GFP_KERNEL)?;
                address += len;
                address = match random.below(16) {
                    0 => address + grain,
                    1..8 => address.next_multiple_of(unit) + unit * random.below(4),
                    _ => address,
                };
            }
            let offset = random.below(2) * random.below(PAGE);
            let trim = random.below(2) * random.below(PAGE - offset);
            let iova = match random.below(8) {
                0 => random.below(4 * PAGE),
                _ => segments[0].0 - BASE + offset + unit * random.below(4),
            };
            let sizes = match random.below(3) {
                0 => random.below(128) * (PAGE / 4),
                _ => !(PAGE - 1),
            };
            let mut umem = FakeUmem::new(&segments, offset, trim, dma_buf)?;
            let size = umem.page_size(sizes, iova, 1 + random.below(12) as usize);
            assert!(size.is_ok());
            outcomes[usize::from(size? != 0) + usize::from(size? > PAGE)] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 300));
        Ok(())
    }
}
