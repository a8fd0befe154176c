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
    rbtree::RBTree,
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
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HandleKey {
    opcode: u32,
    payload: [u64; 2],
}

impl HandleKey {
    /// Returns the key of a destroy command, or `None` if `payload` is longer than 16 bytes.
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

/// The table of handles. All methods but [`Self::saw_duplicate`] may sleep.
#[pin_data]
pub(crate) struct Handles {
    #[pin]
    table: Mutex<RBTree<HandleKey, State>>,
    duplicate: AtomicFlag,
}

impl Handles {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            table <- new_mutex!(RBTree::new()),
            duplicate: AtomicFlag::new(false),
        })
    }

    /// Marks a handle as live, and returns its previous state. [`State::Live`] means a duplicate.
    pub(crate) fn insert(&self, key: HandleKey) -> Result<Option<State>> {
        let mut table = self.table.lock();
        let Some(state) = table.get_mut(&key) else {
            table.try_create_and_insert(key, State::Live, GFP_KERNEL)?;
            return Ok(None);
        };
        if *state == State::Live {
            self.duplicate.store(true, Relaxed);
        }
        Ok(Some(core::mem::replace(state, State::Live)))
    }

    pub(crate) fn remove(&self, key: HandleKey) {
        self.table.lock().remove(&key);
    }

    pub(crate) fn abandon(&self, key: HandleKey) {
        if let Some(state) = self.table.lock().get_mut(&key) {
            *state = State::Abandoned;
        }
    }

    /// Returns whether the device has ever given one handle to two live objects.
    pub(crate) fn saw_duplicate(&self) -> bool {
        self.duplicate.load(Relaxed)
    }
}
