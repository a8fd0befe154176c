// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest's memory and PCI slots, for devices of either kind.

use efa_wire::Wire;
use rdma_emu::fabric::{Fabric, Region};
use rdma_emu::memory::{Access, SharedMemory};
use rdma_emu::report::DeviceReport;
use rdma_emu::trace::Trace;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::Arc;

pub const PAGE: u64 = 4096;
pub const MEMORY_SIZE: u64 = 64 << 20;
pub const PCI_COMMAND: u64 = 4;

/// One device's PCI slot, with the fabric and the guest memory that all devices share.
#[derive(Clone)]
pub struct Slot {
    fabric: Rc<RefCell<Fabric>>,
    pub memory: Rc<SharedMemory>,
    unused: Rc<Cell<u64>>,
    pub index: usize,
    interrupts: [Arc<AtomicU32>; 2],
}

impl Slot {
    /// Makes a fabric, and gives each of its devices memory and interrupts.
    pub fn plug_in<const N: usize>(options: [&str; N], trace: &Trace) -> [Self; N] {
        let options = options.map(|options| options.parse().unwrap());
        let fabric = Rc::new(RefCell::new(Fabric::new(&options, trace).unwrap()));
        let memory = Rc::new(SharedMemory::new(MEMORY_SIZE).unwrap());
        let unused = Rc::new(Cell::new(PAGE));
        std::array::from_fn(|index| {
            let slot = Self {
                fabric: fabric.clone(),
                memory: memory.clone(),
                unused: unused.clone(),
                index,
                interrupts: Default::default(),
            };
            slot.connect();
            slot
        })
    }

    pub fn fabric(&self) -> RefMut<'_, Fabric> {
        self.fabric.borrow_mut()
    }

    fn connect(&self) {
        let mut fabric = self.fabric();
        fabric.write(self.index, Region::Config, PCI_COMMAND, &[6, 0]);
        let bus = fabric.bus(self.index);
        let file = self.memory.file().try_clone().unwrap();
        bus.memory
            .map(0, MEMORY_SIZE, file, 0, Access::Write)
            .unwrap();
        for (vector, count) in (0..).zip(self.interrupts.clone()) {
            let raise = move || {
                count.fetch_add(1, Ordering::Relaxed);
            };
            bus.interrupts.insert(vector, Box::new(raise));
        }
    }

    /// Fresh zeroed pages.
    pub fn allocate(&self, size: u64) -> u64 {
        self.unused
            .replace(self.unused.get() + size.next_multiple_of(PAGE))
    }

    pub fn load<T: Wire>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        self.memory.read(address, value.as_mut_bytes()).unwrap();
        value
    }

    pub fn store(&self, bar: u8, offset: u64, data: &[u8]) {
        self.fabric()
            .write(self.index, Region::Bar(bar), offset, data);
    }

    pub fn inject(&self, order: &str) {
        self.fabric().inject(self.index, order).unwrap();
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.report().counters[name]
    }

    /// Interrupts on `vector` since the last call.
    pub fn interrupts(&self, vector: usize) -> u32 {
        self.interrupts[vector].swap(0, Ordering::Relaxed)
    }

    pub fn report(&self) -> DeviceReport {
        self.fabric().report().devices.remove(self.index)
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.report().violations, [""; 0]);
    }

    /// Checks that there has been one violation, and that it mentions `text`.
    #[track_caller]
    pub fn assert_violation(&self, text: &str) {
        let violations = self.report().violations;
        assert!(
            matches!(&violations[..], [only] if only.contains(text)),
            "wanted '{text}', got {violations:?}"
        );
    }
}
