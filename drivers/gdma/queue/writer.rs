// SPDX-License-Identifier: GPL-2.0

//! Writing WQEs to an SQ or RQ. See `mana_gd_post_work_request`.
//!
//! WQEs vary in size and follow each other without gaps, so one may wrap around the end of the
//! ring. The doorbell takes the number of bytes ever posted. The driver counts the bytes in use,
//! so that it never overwrites a WQE that has not completed.

use kernel::prelude::*;
use kernel_ext::dma::DmaMemory;

/// The write position in a ring.
pub(super) struct Writer {
    /// The ring's size in bytes. It is a power of two, so `posted` wraps together with the ring.
    size: u32,
    /// The bytes ever written, modulo 2^32.
    posted: u32,
    /// The bytes that have not been retired. Never more than `size`.
    used: u32,
}

impl Writer {
    pub(super) fn new(size: u32) -> Result<Self> {
        size.is_power_of_two()
            .then_some(Self {
                size,
                posted: 0,
                used: 0,
            })
            .ok_or(EINVAL)
    }

    pub(super) fn posted(&self) -> u32 {
        self.posted
    }

    pub(super) fn space(&self) -> u32 {
        self.size - self.used
    }

    /// Appends a WQE, wrapping around the end of the ring, and returns its size.
    #[doc(alias = "mana_gd_get_wqe_ptr")]
    pub(super) fn write(&mut self, memory: &impl DmaMemory, entry: &[u8]) -> Result<u32> {
        let len = u32::try_from(entry.len())?;
        if len > self.space() {
            return Err(ENOSPC);
        }
        let offset = self.posted & (self.size - 1);
        let (first, rest) = entry.split_at(len.min(self.size - offset) as usize);
        memory.write(offset as usize, first)?;
        if !rest.is_empty() {
            memory.write(0, rest)?;
        }
        self.posted = self.posted.wrapping_add(len);
        self.used += len;
        Ok(len)
    }

    pub(super) fn retire(&mut self, bytes: u32) {
        self.used = self.used.saturating_sub(bytes);
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_work_queue)]
mod tests {
    use super::*;
    use kernel_ext::dma::TestMemory;
    use mana_wire::wqe::*;

    const SIZE: u32 = 4096;

    fn sge(n: usize) -> Sge {
        Sge::new(0x1000 * n as u64, 7, 100 + n as u32)
    }

    fn send(sges: usize) -> Result<SendWqe> {
        let mut wqe = SendWqe::with_oob(WqeHeader::default(), &[0xee_u8; LARGE_OOB]);
        (0..sges)
            .try_for_each(|n| wqe.push(sge(n)))
            .map_err(|_| E2BIG)?;
        Ok(wqe)
    }

    #[test]
    fn a_request_with_no_sge_gets_a_dummy() -> Result {
        let memory = &TestMemory::new(SIZE as usize)?;
        let mut writer = Writer::new(SIZE)?;
        assert_eq!(writer.write(&memory, ReceiveWqe::new().finish()), Ok(32));
        assert_eq!(memory.load::<WqeHeader>(0)?.sges(), 1);
        assert_eq!(memory.load(16), Ok(Sge::new(1, 0, 0)));

        assert_eq!(writer.write(&memory, send(0)?.finish()), Ok(64));
        assert_eq!(memory.load::<WqeHeader>(32)?.sges(), 1);
        assert_eq!(memory.load(64), Ok(Sge::new(1, 0, 0)));
        Ok(())
    }

    #[test]
    fn the_most_sges_fill_the_largest_entries() -> Result {
        assert_eq!(send(30)?.finish().len(), 512);
        assert!(send(31).is_err());
        let mut receive = ReceiveWqe::new();
        assert!((0..15).all(|n| receive.push(sge(n)).is_ok()));
        assert!(receive.push(sge(15)).is_err());
        assert_eq!(receive.finish().len(), 256);
        Ok(())
    }

    #[test]
    fn an_entry_wraps_with_the_ring_and_the_count() -> Result {
        let memory = &TestMemory::new(SIZE as usize)?;
        let mut writer = Writer {
            size: SIZE,
            posted: 0u32.wrapping_sub(64),
            used: 0,
        };
        assert_eq!(writer.write(&memory, send(30)?.finish()), Ok(512));
        assert_eq!(writer.posted(), 448);
        let header: WqeHeader = memory.load(SIZE as usize - 64)?;
        assert_eq!((header.sges(), header.oob_size()), (30, Some(24)));
        for n in 0..30 {
            assert_eq!(
                memory.load((SIZE as usize - 32 + 16 * n) % SIZE as usize),
                Ok(sge(n))
            );
        }
        Ok(())
    }

    #[test]
    fn a_full_ring_takes_nothing_until_entries_retire() -> Result {
        let memory = &TestMemory::new(SIZE as usize)?;
        let mut writer = Writer::new(SIZE)?;
        for _ in 0..8 {
            writer.write(&memory, send(30)?.finish())?;
        }
        assert_eq!(
            writer.write(&memory, ReceiveWqe::new().finish()),
            Err(ENOSPC)
        );
        assert_eq!(memory.load::<WqeHeader>(0)?.sges(), 30);
        writer.retire(512);
        assert_eq!(writer.space(), 512);
        writer.retire(u32::MAX);
        assert_eq!(writer.space(), SIZE);
        Ok(())
    }

    #[test]
    fn rings_are_whole_powers_of_two_with_room_for_one_sge() {
        assert_eq!(ring_size(0, 64), Some(4096));
        assert_eq!(ring_size(1025, 64), Some(128 << 10));
        assert_eq!(ring_size(256, wqe_size(SMALL_OOB, 0)), Some(8192));
        assert_eq!(ring_size(128, wqe_size(LARGE_OOB, 3)), Some(16384));
        assert_eq!(ring_size((1 << 25) + 1, 64), None);
        assert_eq!(ring_size(u32::MAX, 64), None);
        assert!(Writer::new(0).is_err() && Writer::new(12288).is_err());
    }
}
