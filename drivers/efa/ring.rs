// SPDX-License-Identifier: GPL-2.0

//! The ring logic that the AQ, the ACQ, the AENQ and the EQs share. In C each has its own copy.
//!
//! Each entry has a phase bit, which is set on the first lap and flips on each further lap. An
//! entry is new when its phase bit equals the consumer's phase. The consumer must read the phase
//! bit first, and the rest of the entry after a DMA read barrier.

use core::marker::PhantomData;
use efa_wire::Wire;
use kernel::{
    device::{
        Bound,
        Device, //
    },
    prelude::*,
    sync::barrier::{
        dma_mb,
        Read, //
    }, //
};
use kernel_ext::dma::{
    CoherentBuffer,
    DmaMemory, //
};

/// A position in a ring, as the free-running count that doorbells take (`pc` or `cc` in C).
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    count: u32,
    /// A power of two, so that the count wraps after an even number of laps.
    depth: u16,
}

impl Cursor {
    pub(crate) fn new(depth: u16) -> Result<Self> {
        depth
            .is_power_of_two()
            .then_some(Self { count: 0, depth })
            .ok_or(EINVAL)
    }

    pub(crate) fn count(self) -> u32 {
        self.count
    }

    pub(crate) fn index(self) -> usize {
        (self.count as u16 & self.depth.wrapping_sub(1)).into()
    }

    pub(crate) fn phase(self) -> bool {
        self.count & u32::from(self.depth) == 0
    }

    pub(crate) fn advance(&mut self) {
        self.count = self.count.wrapping_add(1);
    }
}

/// An entry that the device produces. Its phase bit is in its first eight bytes.
pub(crate) trait Entry: Wire {
    fn phase(&self) -> bool;
}

/// A ring that the device fills.
pub(crate) struct Consumer<E, M = CoherentBuffer> {
    memory: M,
    cursor: Cursor,
    _entry: PhantomData<E>,
}

impl<E: Entry> Consumer<E> {
    pub(crate) fn new(dev: &Device<Bound>, depth: u16) -> Result<Self> {
        let size = usize::from(depth) * size_of::<E>();
        Ok(Self {
            cursor: Cursor::new(depth)?,
            memory: CoherentBuffer::new(dev, size)?,
            _entry: PhantomData,
        })
    }

    pub(crate) fn address(&self) -> u64 {
        self.memory.dma_address()
    }
}

impl<E: Entry, M: DmaMemory> Consumer<E, M> {
    /// Returns how many entries have been consumed.
    pub(crate) fn count(&self) -> u32 {
        self.cursor.count()
    }

    /// Consumes the new entries, but at most one lap, so that a device cannot hold the CPU.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = E> + '_ {
        let lap = self.cursor.depth.into();
        core::iter::from_fn(|| self.pop()).take(lap)
    }

    /// Returns whether the next entry is new. Reads only its first word.
    #[inline]
    pub(crate) fn has_entry(&self) -> bool {
        self.memory.load(self.offset()).is_ok_and(|word: [u8; 8]| {
            let mut entry = E::new_zeroed();
            wire::copy_prefix(entry.as_mut_bytes(), &word);
            entry.phase() == self.cursor.phase()
        })
    }

    fn offset(&self) -> usize {
        self.cursor.index() * size_of::<E>()
    }

    #[inline]
    fn pop(&mut self) -> Option<E> {
        if !self.has_entry() {
            return None;
        }
        dma_mb(Read);
        let entry = self.memory.load(self.offset()).ok()?;
        self.cursor.advance();
        Some(entry)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(efa_rs_ring)]
mod tests {
    use super::*;
    use efa_wire::event::{
        EqEntry,
        EqHeader, //
    };
    use kernel_ext::dma::TestMemory;

    const DEPTH: u16 = 4;

    /// Stands in for the device that fills a ring.
    struct Device(TestMemory);

    impl Device {
        fn new() -> Result<Self> {
            TestMemory::new(usize::from(DEPTH) * size_of::<EqEntry>()).map(Self)
        }

        /// Writes the `n`-th entry ever, with CQ number `n`.
        fn produce(&self, n: u32) -> Result {
            let entry = EqEntry {
                header: EqHeader::default().with_phase((n / u32::from(DEPTH)) & 1 == 0),
                cq: (n as u16).into(),
                ..Default::default()
            };
            (&self.0).write(
                (n % u32::from(DEPTH)) as usize * size_of::<EqEntry>(),
                entry.as_bytes(),
            )
        }

        fn consumer(&self, count: u32) -> Consumer<EqEntry, &TestMemory> {
            Consumer {
                memory: &self.0,
                cursor: Cursor {
                    count,
                    depth: DEPTH,
                },
                _entry: PhantomData,
            }
        }
    }

    #[test]
    fn depth_is_a_power_of_two() {
        assert!(Cursor::new(0).is_err());
        assert!(Cursor::new(24).is_err());
        assert!(Cursor::new(1).is_ok());
        assert!(Cursor::new(32768).is_ok());
    }

    #[test]
    fn phase_flips_with_each_lap() -> Result {
        let mut cursor = Cursor::new(2)?;
        for expected in [(0, true), (1, true), (0, false), (1, false), (0, true)] {
            assert_eq!((cursor.index(), cursor.phase()), expected);
            cursor.advance();
        }
        Ok(())
    }

    #[test]
    fn entries_arrive_once_and_in_order() -> Result {
        let device = Device::new()?;
        let mut ring = device.consumer(0);
        assert!(ring.drain().next().is_none());
        let mut produced = 0;
        for burst in [1, 4, 3, 2, 4, 4, 1] {
            let first = produced;
            produced += burst;
            (first..produced).try_for_each(|n| device.produce(n))?;
            assert!(ring
                .drain()
                .map(|entry| u32::from(entry.cq.get()))
                .eq(first..produced));
        }
        assert_eq!(ring.count(), produced);
        Ok(())
    }

    #[test]
    fn the_count_wraps() -> Result {
        let device = Device::new()?;
        (-4..2).try_for_each(|n: i32| device.produce(n as u32))?;
        let mut ring = device.consumer(u32::MAX - 1);
        assert!(ring
            .drain()
            .map(|entry| entry.cq.get())
            .eq([0xfffe, 0xffff, 0, 1]));
        assert!(ring.drain().next().is_none());
        assert_eq!(ring.count(), 2);
        Ok(())
    }

    #[test]
    fn a_flood_is_cut_at_one_lap() -> Result {
        let device = Device::new()?;
        let mut ring = device.consumer(0);
        device.produce(0)?;
        let mut seen = 0;
        for _ in ring.drain().take(100) {
            seen += 1;
            device.produce(seen)?;
        }
        assert_eq!(seen, u32::from(DEPTH));
        Ok(())
    }
}
