// SPDX-License-Identifier: GPL-2.0

//! Reading a CQ or EQ. See `mana_gd_read_cqe`.
//!
//! The device has no producer index. Instead it writes the number of its pass over the ring (the
//! lap) into three owner bits of each entry, after the rest of the entry. So the driver reads those
//! bits first, then issues a read barrier, and then reads the entry. The driver must also report
//! its position through the doorbell at least once every eight laps.

use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::barrier::{
        dma_mb,
        Read, //
    }, //
};
use kernel_ext::dma::DmaMemory;
use mana_wire::{
    doorbell::RingDoorbell,
    ring::{
        Cursor,
        Entry,
        LAPS, //
    },
    Wire, //
};

/// The read position in a ring of `E`s. The owner bits are the top bits of an `E`'s last byte.
pub(crate) struct Reader<E> {
    cursor: Cursor,
    /// The position that was last written to the doorbell.
    last_doorbell: u32,
    _entry: PhantomData<E>,
}

impl<E: Wire> Reader<E> {
    /// Starts on a zeroed ring of `size` bytes.
    pub(crate) fn new(size: usize) -> Result<Self> {
        let cursor = Cursor::new((size / size_of::<E>()).try_into()?).ok_or(EINVAL)?;
        Ok(Self {
            cursor,
            last_doorbell: cursor.position(),
            _entry: PhantomData,
        })
    }

    pub(crate) fn entries(&self) -> u32 {
        self.cursor.entries()
    }

    fn offset(&self) -> usize {
        self.cursor.index() * size_of::<E>()
    }

    /// Returns whether there is a new entry. Fails with `EOVERFLOW` if the device has overwritten
    /// unread entries.
    fn is_ready(&self, memory: &impl DmaMemory) -> Result<bool> {
        let last: u8 = memory.load(self.offset() + size_of::<E>() - 1)?;
        match self.cursor.check(last >> 5) {
            Entry::Empty => Ok(false),
            Entry::Ready => Ok(true),
            Entry::Overflow => Err(EOVERFLOW),
        }
    }

    pub(crate) fn pop(&mut self, memory: &impl DmaMemory) -> Result<Option<E>> {
        if !self.is_ready(memory)? {
            return Ok(None);
        }
        // The device writes the owner bits last.
        dma_mb(Read);
        let entry = memory.load(self.offset())?;
        self.cursor.advance();
        Ok(Some(entry))
    }

    /// Returns whether a doorbell is due, which it is after half the laps that the device allows.
    pub(crate) fn needs_doorbell(&self) -> bool {
        self.cursor.since(self.last_doorbell) >= LAPS / 2 * self.entries()
    }

    /// Returns the doorbell value that reports the position of queue `id`. The caller must write
    /// it.
    pub(crate) fn doorbell(&mut self, id: u32, arm: bool) -> RingDoorbell {
        self.last_doorbell = self.cursor.position();
        self.cursor.doorbell(id, arm)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_owner_bits)]
mod tests {
    use super::*;
    use kernel_ext::dma::TestMemory;
    use mana_wire::ring::{
        Cqe,
        Eqe,
        EventKind, //
    };

    const ENTRIES: u32 = 4;
    const SIZE: usize = ENTRIES as usize * size_of::<Eqe>();

    /// Writes the `n`-th event ever, whose detail is `n`.
    fn produce(memory: &impl DmaMemory, n: u32) -> Result {
        let mut event = Eqe::new(EventKind::TEST, n);
        event.info = event.info.with_owner((n / ENTRIES + 1) as u8);
        memory.write((n % ENTRIES) as usize * size_of::<Eqe>(), event.as_bytes())
    }

    #[test]
    fn entries_arrive_once_through_more_laps_than_the_bits_count() -> Result {
        let memory = &TestMemory::new(SIZE)?;
        let mut reader = Reader::<Eqe>::new(SIZE)?;
        let mut next = 0;
        for burst in [1, 4, 3, 2].into_iter().cycle().take(40) {
            assert_eq!(reader.pop(&memory), Ok(None));
            (next..next + burst).try_for_each(|n| produce(&memory, n))?;
            for _ in 0..burst {
                assert_eq!(
                    reader.pop(&memory)?.map(|event| event.detail.get()),
                    Some(next)
                );
                next += 1;
            }
        }
        assert!(next > 2 * LAPS * ENTRIES);
        Ok(())
    }

    #[test]
    fn the_first_lap_of_a_completion_queue_has_owner_one() -> Result {
        let memory = &TestMemory::new(4096)?;
        let mut reader = Reader::<Cqe>::new(4096)?;
        assert_eq!(reader.doorbell(9, true).position(), 64);
        let mut entry = Cqe::new(7, true, &0xabu8);
        memory.write(0, entry.as_bytes())?;
        assert_eq!(reader.pop(&memory), Ok(None));
        entry.info = entry.info.with_owner(1);
        memory.write(0, entry.as_bytes())?;
        assert_eq!(reader.pop(&memory), Ok(Some(entry)));
        Ok(())
    }

    #[test]
    fn an_overwritten_entry_is_not_returned() -> Result {
        let memory = &TestMemory::new(SIZE)?;
        let mut reader = Reader::<Eqe>::new(SIZE)?;
        (0..=ENTRIES).try_for_each(|n| produce(&memory, n))?;
        assert_eq!(reader.pop(&memory), Err(EOVERFLOW));
        Ok(())
    }

    #[test]
    fn a_doorbell_is_due_every_four_laps() -> Result {
        let memory = &TestMemory::new(SIZE)?;
        let mut reader = Reader::<Eqe>::new(SIZE)?;
        for n in 0..20 * ENTRIES {
            produce(&memory, n)?;
            reader.pop(&memory)?;
            assert_eq!(reader.needs_doorbell(), (n + 1) % (4 * ENTRIES) == 0);
            if reader.needs_doorbell() {
                assert_eq!(
                    reader.doorbell(0, false).position(),
                    (n + 1 + ENTRIES) % (LAPS * ENTRIES)
                );
            }
        }
        Ok(())
    }
}
