// SPDX-License-Identifier: GPL-2.0

//! Matching completions to the commands that are in flight.

use efa_wire::admin::{
    Completion,
    COMMAND_ID_MASK, //
};
use kernel::prelude::*;

/// The most commands in flight, which is also the depth of both admin rings.
pub(super) const DEPTH: u16 = 32;

#[derive(Clone, Copy)]
enum Slot {
    Free,
    Waiting { id: u16, asleep: bool },
    Done(Completion),
}

/// The claim on one slot.
pub(super) struct Ticket {
    id: u16,
}

impl Ticket {
    /// Returns the id to send the command with.
    pub(super) fn id(&self) -> u16 {
        self.id
    }

    /// Returns the slot's index, which is below [`DEPTH`].
    pub(super) fn slot(&self) -> usize {
        slot_of(self.id)
    }
}

/// An id is a slot's index below a sequence number, so a repeated completion does not match the
/// next command in the same slot.
fn slot_of(id: u16) -> usize {
    (id % DEPTH).into()
}

pub(super) struct Slots(KBox<[Slot; DEPTH as usize]>);

impl Slots {
    pub(super) fn new() -> Result<Self> {
        KBox::init(pin_init::init_array_from_fn(|_| Slot::Free), GFP_KERNEL).map(Self)
    }

    /// Claims a slot for the `sequence`-th command, if one is free.
    pub(super) fn claim(&mut self, sequence: u32) -> Option<Ticket> {
        let (index, slot) = (0..)
            .zip(&mut *self.0)
            .find(|(_, slot)| matches!(slot, Slot::Free))?;
        let id = ((sequence as u16).wrapping_mul(DEPTH) | index) & COMMAND_ID_MASK;
        *slot = Slot::Waiting { id, asleep: false };
        Some(Ticket { id })
    }

    pub(super) fn has_room(&self) -> bool {
        self.0.iter().any(|slot| matches!(slot, Slot::Free))
    }

    pub(super) fn has_sleeper(&self) -> bool {
        self.0
            .iter()
            .any(|slot| matches!(slot, Slot::Waiting { asleep: true, .. }))
    }

    /// Notes that a command's thread must be woken, or returns `false` if it has its completion.
    pub(super) fn sleep(&mut self, ticket: &Ticket) -> bool {
        let Slot::Waiting { asleep, .. } = &mut self.0[ticket.slot()] else {
            return false;
        };
        *asleep = true;
        true
    }

    /// Stores a completion, unless no command is waiting for it. Returns its slot, and whether its
    /// thread must be woken.
    pub(super) fn complete(&mut self, completion: Completion) -> Option<(usize, bool)> {
        let index = slot_of(completion.tag.id());
        let slot = &mut self.0[index];
        match *slot {
            Slot::Waiting { id, asleep } if id == completion.tag.id() => {
                *slot = Slot::Done(completion);
                Some((index, asleep))
            }
            _ => None,
        }
    }

    pub(super) fn is_done(&self, ticket: &Ticket) -> bool {
        matches!(self.0[ticket.slot()], Slot::Done(_))
    }

    /// Frees a slot, and returns its completion if that has come.
    pub(super) fn release(&mut self, ticket: Ticket) -> Option<Completion> {
        match core::mem::replace(&mut self.0[ticket.slot()], Slot::Free) {
            Slot::Done(completion) => Some(completion),
            Slot::Free | Slot::Waiting { .. } => None,
        }
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(efa_rs_admin_slots)]
mod tests {
    use super::*;
    use efa_wire::admin::{
        Payload,
        Protocol,
        Status, //
    };

    /// A completion whose payload repeats its id.
    fn completion(id: u16) -> Completion {
        let payload = Payload::new(&efa_wire::U16::new(id));
        Protocol::V0_1.encode_completion(id, true, Status::SUCCESS, payload)
    }

    #[test]
    fn completions_in_any_order_find_their_commands() -> Result {
        let mut slots = Slots::new()?;
        let mut tickets = KVec::new();
        // The sequence numbers cross the point at which ids wrap.
        for sequence in 110..110 + u32::from(DEPTH) {
            tickets.push(slots.claim(sequence).ok_or(EBUSY)?, GFP_KERNEL)?;
        }
        assert!(!slots.has_room() && slots.claim(0).is_none());
        for ticket in tickets.iter().rev() {
            assert!(!slots.is_done(ticket));
            assert_eq!(
                slots.complete(completion(ticket.id())),
                Some((ticket.slot(), false))
            );
        }
        for ticket in tickets {
            let id = ticket.id();
            assert_eq!(slots.release(ticket), Some(completion(id)));
        }
        assert!(slots.claim(0).is_some());
        Ok(())
    }

    #[test]
    fn a_repeated_completion_matches_nothing() -> Result {
        let mut slots = Slots::new()?;
        let first = slots.claim(0).ok_or(EBUSY)?;
        let (slot, repeat) = (first.slot(), completion(first.id()));
        assert!(slots.sleep(&first) && slots.has_sleeper());
        assert_eq!(slots.complete(repeat), Some((slot, true)));
        assert!(!slots.sleep(&first) && !slots.has_sleeper());
        assert_eq!(slots.complete(repeat), None);
        slots.release(first);
        assert_eq!(slots.complete(repeat), None);

        let second = slots.claim(1).ok_or(EBUSY)?;
        assert_eq!(second.slot(), slot);
        assert_eq!(slots.complete(repeat), None);
        assert_eq!(slots.release(second), None);
        Ok(())
    }
}
