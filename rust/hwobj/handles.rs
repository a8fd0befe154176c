// SPDX-License-Identifier: GPL-2.0

//! The handles of a device's live objects, which are kept to detect a duplicate.
//!
//! If two live objects have one handle, a confirmed destroy command does not tell which of them is
//! gone. A device that hands out a duplicate has therefore failed: no memory is freed until it is
//! reset.
//!
//! A handle is out of the table while its destroy command runs, because the device may reuse it
//! before the reply arrives. A duplicate in that window goes undetected.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        Mutex, //
    }, //
};

/// An object's type and handle, in the form of the opcode and payload of its destroy command.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, packed)]
pub struct HandleKey {
    opcode: u32,
    payload: [u64; 2],
}

impl HandleKey {
    /// Returns the key of a destroy command, or `None` if `payload` is longer than 16 bytes.
    #[inline]
    pub fn new(opcode: u32, payload: &[u8]) -> Option<Self> {
        let mut words = [[0; 8]; 2];
        let bytes = words.as_flattened_mut().get_mut(..payload.len())?;
        bytes.copy_from_slice(payload);
        Some(Self {
            opcode,
            payload: words.map(u64::from_le_bytes),
        })
    }
}

/// The state of a handle that is in use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    /// An [`HwObject`](crate::HwObject) owns it.
    Live,
    /// The device refused the last destroy command, and the driver has dropped the object.
    ///
    /// The device may still destroy the object along with a parent, and then reuse the handle.
    Abandoned,
}

/// The bytes of the smallest table.
const SMALLEST_TABLE: usize = 1024;

/// Free if it has no state. Packed, because each object in the device costs up to three.
#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
struct Slot {
    key: HandleKey,
    state: Option<State>,
}

/// A hash table with linear probing, which needs no allocation for each handle.
///
/// At most three quarters of the slots are in use, so every search ends at a free one.
struct Table {
    slots: KVVec<Slot>,
    used: usize,
    /// The size that was allocated, a power of two.
    bytes: usize,
}

impl Table {
    fn new(bytes: usize) -> Result<Self> {
        let slots = KVVec::from_elem(Slot::default(), bytes / size_of::<Slot>(), GFP_KERNEL)?;
        Ok(Self {
            slots,
            used: 0,
            bytes,
        })
    }

    fn after(&self, index: usize) -> usize {
        Some(index + 1)
            .filter(|&next| next < self.slots.len())
            .unwrap_or(0)
    }

    /// Returns the index of the slot that has `key`, or else of the free slot that would get it.
    #[inline]
    fn find(&self, key: &HandleKey) -> usize {
        let mix = |value: u64| value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let [first, second] = key.payload;
        let hash = mix(mix(first ^ u64::from(key.opcode)) ^ second);
        // The high bits of a product are the well mixed ones. This scales them to the length.
        let mut index = ((hash >> 32).wrapping_mul(self.slots.len() as u64) >> 32) as usize;
        while self.slots[index].state.is_some() && self.slots[index].key != *key {
            index = self.after(index);
        }
        index
    }

    /// Stores a slot whose key is not in the table.
    fn place(&mut self, slot: Slot) {
        let index = self.find(&slot.key);
        self.slots[index] = slot;
    }

    #[cold]
    fn resize(&mut self, bytes: usize) -> Result {
        let mut new = Self::new(bytes)?;
        for slot in self.slots.iter().filter(|slot| slot.state.is_some()) {
            new.place(*slot);
        }
        new.used = self.used;
        *self = new;
        Ok(())
    }

    fn insert(&mut self, key: &HandleKey) -> Result<Option<State>> {
        let index = self.find(key);
        let slot = Slot {
            key: *key,
            state: Some(State::Live),
        };
        if self.slots[index].state.is_some() {
            return Ok(self.slots[index].state.replace(State::Live));
        }
        if self.used < self.slots.len() / 4 * 3 {
            self.slots[index] = slot;
        } else {
            self.resize(self.bytes.checked_mul(2).ok_or(ENOMEM)?)?;
            self.place(slot);
        }
        self.used += 1;
        Ok(None)
    }

    fn remove(&mut self, key: &HandleKey) {
        let mut index = self.find(key);
        if self.slots[index].state.take().is_none() {
            return;
        }
        self.used -= 1;
        // A search for one of the following keys could now stop too early.
        loop {
            index = self.after(index);
            let slot = self.slots[index];
            if self.slots[index].state.take().is_none() {
                break;
            }
            self.place(slot);
        }
        if self.bytes > SMALLEST_TABLE && self.used < self.slots.len() / 8 {
            // Without memory, the larger table stays.
            let _ = self.resize(self.bytes / 2);
        }
    }
}

/// The table of handles. All methods but [`Self::saw_duplicate`] may sleep.
#[pin_data]
pub(crate) struct Handles {
    #[pin]
    table: Mutex<Table>,
    duplicate: AtomicFlag,
}

impl Handles {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            table <- new_mutex!(Table::new(SMALLEST_TABLE)?),
            duplicate: AtomicFlag::new(false),
        })
    }

    /// Marks a handle as live, and returns its previous state. [`State::Live`] means a duplicate.
    pub(crate) fn insert(&self, key: &HandleKey) -> Result<Option<State>> {
        let mut table = self.table.lock();
        let previous = table.insert(key)?;
        if previous == Some(State::Live) {
            self.duplicate.store(true, Relaxed);
        }
        Ok(previous)
    }

    pub(crate) fn remove(&self, key: &HandleKey) {
        self.table.lock().remove(key);
    }

    pub(crate) fn abandon(&self, key: &HandleKey) {
        let mut table = self.table.lock();
        let index = table.find(key);
        if let Some(state) = &mut table.slots[index].state {
            *state = State::Abandoned;
        }
    }

    /// Returns whether the device has ever given one handle to two live objects.
    #[inline]
    pub(crate) fn saw_duplicate(&self) -> bool {
        self.duplicate.load(Relaxed)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_handles)]
mod tests {
    use super::*;

    /// Squares give collisions. Each is used with two opcodes, and in either word.
    fn key(number: u64) -> HandleKey {
        let handle = (number / 4 + 1).pow(2);
        HandleKey {
            opcode: number as u32 & 1,
            payload: [[handle, 0], [0, handle]][number as usize >> 1 & 1],
        }
    }

    #[test]
    fn handles_survive_removals_and_resizing() -> Result {
        let mut table = Table::new(SMALLEST_TABLE)?;
        for number in 0..3000 {
            assert!(table.insert(&key(number))?.is_none());
        }
        for kept_one_in in [2, 6, 60, 600] {
            let is_kept = |number| number % kept_one_in == 0;
            for number in (0..3000).filter(|&number| !is_kept(number)) {
                table.remove(&key(number));
            }
            let is_found = |number| table.slots[table.find(&key(number))].state.is_some();
            assert!((0..3000).all(|number| is_found(number) == is_kept(number)));
        }
        assert_eq!((table.used, table.bytes), (5, SMALLEST_TABLE));
        assert!(table.insert(&key(600))? == Some(State::Live));
        Ok(())
    }
}
