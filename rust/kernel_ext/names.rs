// SPDX-License-Identifier: GPL-2.0

//! Noticing that a device has given one name to two objects.
//!
//! Destroying either would be confirmed, although the other may be the one that goes. The memory
//! that is then freed would still be in use.
//!
//! A name that is entered again while its destroy command is under way looks like honest reuse, and
//! is not noticed. Nor is a name that has had twins remembered after one of them is destroyed.

use crate::late::Failure;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
    }, //
};

/// Lockdep wants one address for a class's name, and an initialiser has a literal in each crate.
static LOCK_NAME: &CStr = c"object_names";

/// What tells an object from all others of its device: the command that destroys it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    opcode: u32,
    payload: [u64; 2],
}

impl Name {
    /// Returns the name in a destroy command, unless its `payload` is longer than 16 bytes.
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

/// Tells an object's entry from a later one under the same name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ticket(u32);

#[derive(Clone, Copy, PartialEq)]
enum Bearers {
    One(Ticket),
    Several,
    /// One of them could not be destroyed, and the device will not be asked again.
    Abandoned,
}

/// The names that a device must not give again.
#[pin_data]
pub(crate) struct Names {
    #[pin]
    table: Mutex<RBTree<Name, Bearers>>,
    tickets: Atomic<u32>,
}

impl Names {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            table <- Mutex::new(RBTree::new(), LOCK_NAME, kernel::static_lock_class!()),
            tickets: Atomic::new(0),
        })
    }

    fn insert(&self, name: Name, node: Result<RBTreeNode<Name, Bearers>>) -> Result {
        let mut table = self.table.lock();
        if let Some(bearers) = table.get_mut(&name) {
            // A device may forget an object that we have given up on, so that is no error.
            return match core::mem::replace(bearers, Bearers::Several) {
                Bearers::Abandoned => Ok(()),
                Bearers::One(_) | Bearers::Several => Err(EEXIST),
            };
        }
        table.insert(node?);
        Ok(())
    }

    /// Returns the ticket for a new object.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.tickets.fetch_add(1, Relaxed))
    }

    /// Lists the name of an object. Gives `EEXIST` if another has it, or else `ENOMEM`.
    pub(crate) fn enter(&self, name: Name, ticket: Ticket) -> Result {
        let node = RBTreeNode::new(name, Bearers::One(ticket), GFP_KERNEL);
        self.insert(name, node)
    }

    /// Runs `destroy` for an object that was entered. Also returns whether the name was its alone.
    ///
    /// The name is free meanwhile, as the device may give it away before we have the reply. It is
    /// listed again unless the command has been, or may have been, carried out.
    pub(crate) fn retire(
        &self,
        name: Name,
        ticket: Ticket,
        destroy: impl FnOnce() -> Result<(), Failure>,
    ) -> (Result<(), Failure>, bool) {
        let mut table = self.table.lock();
        let mut unique = table.get(&name) == Some(&Bearers::One(ticket));
        let node = table.remove_node(&name);
        drop(table);

        let outcome = destroy();
        if let (Some(node), Err(Failure::NotDone(_))) = (node, &outcome) {
            unique &= self.insert(name, Ok(node)).is_ok();
        }
        (outcome, unique)
    }

    /// Notes that no more destroy commands will be sent for an object that was entered.
    pub(crate) fn abandon(&self, name: Name) {
        if let Some(bearers) = self.table.lock().get_mut(&name) {
            *bearers = Bearers::Abandoned;
        }
    }
}
