// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks the DMA address space against a reference table with one entry for each byte.

use proptest::{collection::vec, prelude::*};
use rdma_emu::memory::{Access, GuestMemory, SharedMemory};

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn maps_and_unmaps_may_overlap_in_any_way(
        steps in vec((0..100usize, 1..50usize, prop::option::of((0..200u8, any::<bool>()))), 0..12),
        accesses in vec((0..150usize, 0..30usize), 20),
    ) {
        let file = SharedMemory::new(4096).unwrap();
        file.write(0, &Vec::from_iter(0..=255)).unwrap();
        let mut memory = GuestMemory::default();
        let mut table = [None; 200];
        for (address, size, target) in steps {
            for (index, cell) in (0..).zip(&mut table[address..][..size]) {
                *cell = target.map(|(offset, writable)| (offset + index, writable));
            }
            match target {
                Some((offset, writable)) => {
                    let access = if writable { Access::Write } else { Access::Read };
                    memory.map(address as u64, size as u64, file.file().try_clone().unwrap(), offset.into(), access).unwrap();
                }
                None => memory.unmap(address as u64, size as u64),
            }
        }
        for (address, length) in accesses {
            let cells = &table[address..][..length];
            let expected: Option<Vec<u8>> = cells.iter().map(|cell| cell.map(|(byte, _)| byte)).collect();
            let mut data = vec![0; length];
            prop_assert_eq!(memory.read(address as u64, &mut data).ok().map(|()| data.clone()), expected);
            let writable = cells.iter().all(|cell| matches!(cell, Some((_, true))));
            prop_assert_eq!(memory.check(address as u64, length, Access::Write).is_ok(), writable);
        }
    }
}

#[test]
fn a_mapping_must_lie_within_its_file_and_the_address_space() {
    let file = SharedMemory::new(4096).unwrap();
    for (address, size, offset) in [
        (0, 4097, 0),
        (0, 2, 4095),
        (0, 2, u64::MAX),
        (u64::MAX, 2, 0),
    ] {
        let file = file.file().try_clone().unwrap();
        assert!(GuestMemory::default()
            .map(address, size, file, offset, Access::Read)
            .is_err());
    }
}
