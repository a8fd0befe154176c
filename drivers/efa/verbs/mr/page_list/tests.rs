// SPDX-License-Identifier: GPL-2.0

//! Tests of MR page lists (PBLs).
//!
//! Each list is read back as a device reads it. The sizes are literals and not `efa_wire`'s
//! constants, so that a wrong constant fails a test.

use super::*;

/// Fake DMA memory. Buffer `n`, counting from 1, has the DMA address `n << 32`.
struct FakeMemory {
    buffers: KVVec<KVVec<u8>>,
    /// Makes every optional allocation fail, which forces a chained list.
    fragmented: bool,
    allocations_left: usize,
}

impl PblMemory for FakeMemory {
    type Buffer = KVVec<u8>;

    fn allocate(&mut self, size: usize, optional: bool) -> Result<KVVec<u8>> {
        if optional && self.fragmented {
            return Err(ENOMEM);
        }
        self.allocations_left = self.allocations_left.checked_sub(1).ok_or(ENOMEM)?;
        Ok(KVVec::zeroed(size, GFP_KERNEL)?)
    }

    fn bytes(buffer: &mut KVVec<u8>) -> &mut [u8] {
        buffer
    }

    fn map(&mut self, buffer: KVVec<u8>) -> Result<u64> {
        self.buffers.push(buffer, GFP_KERNEL)?;
        Ok((self.buffers.len() as u64) << 32)
    }
}

impl FakeMemory {
    fn new(fragmented: bool) -> Self {
        Self {
            buffers: KVVec::new(),
            fragmented,
            allocations_left: usize::MAX,
        }
    }

    fn read(&self, address: u64, length: usize) -> Result<&[u8]> {
        let buffer = self.buffers.get(((address >> 32) as usize).wrapping_sub(1));
        buffer.and_then(|bytes| bytes.get(..length)).ok_or(EFAULT)
    }

    /// Checks that the chain at `link` lists `pages(count)`, and returns each chunk's size.
    fn check_chain(&self, mut link: Link, count: usize) -> Result<KVec<u32>> {
        let mut expected = pages(count);
        let mut lengths = KVec::new();
        while link != Link::default() {
            lengths.push(link.length.get(), GFP_KERNEL)?;
            let chunk = self.read(link.address.get(), link.length.get() as usize)?;
            let (entries, next) = Link::read_from_suffix(chunk).map_err(|_| EFAULT)?;
            for list_page in parse_addresses(entries) {
                let used = expected.len().min(512);
                let listed = parse_addresses(self.read(list_page, 4096)?).take(used);
                if used == 0 || !listed.eq(expected.by_ref().take(used)) {
                    return Err(EILSEQ);
                }
            }
            link = next;
        }
        (expected.len() == 0).then_some(lengths).ok_or(ENODATA)
    }
}

/// Returns `count` page addresses, no two of them adjacent.
fn pages(count: usize) -> impl ExactSizeIterator<Item = u64> {
    (0..count).map(|n| 0x7654_0000_0000 + n as u64 * 0x3000)
}

fn parse_addresses(bytes: &[u8]) -> impl Iterator<Item = u64> + '_ {
    bytes
        .chunks(8)
        .map(|bytes| u64::from_le_bytes(bytes.try_into().unwrap_or_default()))
}

#[kunit_tests(efa_rs_page_lists)]
mod suite {
    use super::*;

    #[test]
    fn up_to_four_pages_are_inline() -> Result {
        for count in 1..=4 {
            let mut memory = FakeMemory::new(false);
            let (form, list) = build(pages(count), &mut memory)?;
            assert_eq!(form, ControlData::None);
            assert!(Iterator::chain(pages(count), [0; 3])
                .take(4)
                .eq(list.as_inline()));
            assert!(memory.buffers.is_empty());
        }
        Ok(())
    }

    #[test]
    fn more_than_four_pages_get_a_direct_list() -> Result {
        for count in [5, 512, 513, 2000] {
            let mut memory = FakeMemory::new(false);
            let (form, list) = build(pages(count), &mut memory)?;
            assert_eq!(form, ControlData::Direct);
            let buffer = list.as_external();
            assert_eq!(buffer.length.get() as usize, count * 8);
            assert!(
                parse_addresses(memory.read(buffer.address.get(), count * 8)?).eq(pages(count))
            );
        }
        Ok(())
    }

    #[test]
    fn fragmented_memory_gets_a_chain() -> Result {
        let cases: [(usize, &[u32]); 5] = [
            (5, &[20]),
            (512, &[20]),
            (513, &[28]),
            (510 * 512, &[4092]),
            (510 * 512 + 1, &[4092, 20]),
        ];
        for (count, lengths) in cases {
            let mut memory = FakeMemory::new(true);
            let (form, list) = build(pages(count), &mut memory)?;
            assert_eq!(form, ControlData::Indirect);
            assert_eq!(
                memory.check_chain(list.as_external(), count)?.as_slice(),
                lengths
            );
        }
        Ok(())
    }

    #[test]
    fn a_list_above_4_mib_is_always_a_chain() -> Result {
        let count = 1024 * 512 + 1;
        let mut memory = FakeMemory::new(false);
        let (form, list) = build(pages(count), &mut memory)?;
        assert_eq!(form, ControlData::Indirect);
        assert_eq!(
            memory.check_chain(list.as_external(), count)?.as_slice(),
            [4092, 4092, 52]
        );
        Ok(())
    }

    #[test]
    fn running_out_of_memory_is_an_error() {
        // 513 pages need three allocations: two list pages and one chunk.
        for (allocations, error) in [
            (0, Some(ENOMEM)),
            (1, Some(ENOMEM)),
            (2, Some(ENOMEM)),
            (3, None),
        ] {
            let mut memory = FakeMemory::new(true);
            memory.allocations_left = allocations;
            assert_eq!(build(pages(513), &mut memory).err(), error);
        }
    }
}
