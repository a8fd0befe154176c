// SPDX-License-Identifier: GPL-2.0

//! Matching completions to the commands that are in flight.

use efa_wire::admin::{
    Completion,
    COMMAND_ID_MASK, //
};
use hwobj::LateReply;
use kernel::prelude::*;

/// The most commands in flight, which is also the depth of both admin rings.
pub(super) const DEPTH: u16 = 32;

enum Slot {
    Free,
    Waiting {
        id: u16,
        asleep: bool,
    },
    Done(Completion),
    /// The command has timed out. No other may have its id until its completion has come.
    Overdue {
        id: u16,
        late: Option<LateReply>,
    },
}

impl Slot {
    fn is_overdue(&self) -> bool {
        matches!(self, Self::Overdue { .. })
    }
}

/// Who a completion is for.
pub(super) enum Claimant {
    /// A thread that will find it in its slot.
    Polling,
    /// A thread that sleeps on the slot with this index.
    Sleeping(usize),
    /// No thread any more.
    TimedOut(Option<LateReply>),
}

/// The claim on one slot.
pub(super) struct Ticket {
    id: u16,
    /// [`Slots::completed`] at the time of the claim.
    completed: u32,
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

pub(super) struct Slots {
    slots: KBox<[Slot; DEPTH as usize]>,
    /// Counts the completions that have matched a command.
    completed: u32,
}

impl Slots {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            slots: KBox::init(pin_init::init_array_from_fn(|_| Slot::Free), GFP_KERNEL)?,
            completed: 0,
        })
    }

    /// Claims a slot for the `sequence`-th command, if one is free.
    pub(super) fn claim(&mut self, sequence: u32) -> Option<Ticket> {
        let (index, slot) = (0..)
            .zip(&mut *self.slots)
            .find(|(_, slot)| matches!(slot, Slot::Free))?;
        let id = ((sequence as u16).wrapping_mul(DEPTH) | index) & COMMAND_ID_MASK;
        *slot = Slot::Waiting { id, asleep: false };
        Some(Ticket {
            id,
            completed: self.completed,
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, Slot::Free))
    }

    pub(super) fn has_sleeper(&self) -> bool {
        self.slots
            .iter()
            .any(|slot| matches!(slot, Slot::Waiting { asleep: true, .. }))
    }

    /// Notes that a command's thread must be woken, or returns `false` if it has its completion.
    pub(super) fn sleep(&mut self, ticket: &Ticket) -> bool {
        let Slot::Waiting { asleep, .. } = &mut self.slots[ticket.slot()] else {
            return false;
        };
        *asleep = true;
        true
    }

    /// Matches a completion to its command, if there is one. An overdue command's slot is freed.
    pub(super) fn complete(&mut self, completion: Completion) -> Option<Claimant> {
        let index = slot_of(completion.tag.id());
        let slot = &mut self.slots[index];
        let (claimant, next) = match slot {
            Slot::Waiting { id, asleep } if *id == completion.tag.id() => match asleep {
                true => (Claimant::Sleeping(index), Slot::Done(completion)),
                false => (Claimant::Polling, Slot::Done(completion)),
            },
            Slot::Overdue { id, late } if *id == completion.tag.id() => {
                (Claimant::TimedOut(late.take()), Slot::Free)
            }
            _ => return None,
        };
        *slot = next;
        self.completed = self.completed.wrapping_add(1);
        Some(claimant)
    }

    pub(super) fn is_done(&self, ticket: &Ticket) -> bool {
        matches!(self.slots[ticket.slot()], Slot::Done(_))
    }

    /// Returns a command's completion and frees its slot, or else gives the ticket back.
    pub(super) fn take(&mut self, ticket: Ticket) -> Result<Completion, Ticket> {
        let Slot::Done(completion) = self.slots[ticket.slot()] else {
            return Err(ticket);
        };
        self.release(ticket);
        Ok(completion)
    }

    /// Frees the slot of a command that is not in flight.
    pub(super) fn release(&mut self, ticket: Ticket) {
        self.slots[ticket.slot()] = Slot::Free;
    }

    /// Keeps the slot of a command that has timed out until its completion comes.
    pub(super) fn abandon(&mut self, ticket: Ticket, late: Option<LateReply>) {
        self.slots[ticket.slot()] = Slot::Overdue {
            id: ticket.id,
            late,
        };
    }

    /// Returns whether no command has completed since `ticket` was claimed.
    pub(super) fn is_silent_since(&self, ticket: &Ticket) -> bool {
        self.completed == ticket.completed
    }

    pub(super) fn any_is_overdue(&self) -> bool {
        self.slots.iter().any(Slot::is_overdue)
    }

    pub(super) fn all_are_overdue(&self) -> bool {
        self.slots.iter().all(Slot::is_overdue)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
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
            let claimant = slots.complete(completion(ticket.id()));
            assert!(matches!(claimant, Some(Claimant::Polling)));
        }
        for ticket in tickets {
            let id = ticket.id();
            assert_eq!(slots.take(ticket).ok(), Some(completion(id)));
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
        assert!(matches!(slots.complete(repeat), Some(Claimant::Sleeping(woken)) if woken == slot));
        assert!(!slots.sleep(&first) && !slots.has_sleeper());
        assert!(slots.complete(repeat).is_none());
        slots.release(first);
        assert!(slots.complete(repeat).is_none());

        let second = slots.claim(1).ok_or(EBUSY)?;
        assert_eq!(second.slot(), slot);
        assert!(slots.complete(repeat).is_none());
        assert!(slots.take(second).is_err());
        Ok(())
    }

    #[test]
    fn an_overdue_command_keeps_its_slot_until_its_completion() -> Result {
        let mut slots = Slots::new()?;
        let first = slots.claim(0).ok_or(EBUSY)?;
        let (slot, late) = (first.slot(), completion(first.id()));
        slots.abandon(first, None);
        assert!(slots.any_is_overdue() && !slots.all_are_overdue());
        for sequence in 1..DEPTH.into() {
            let ticket = slots.claim(sequence).ok_or(EBUSY)?;
            assert!(ticket.slot() != slot && slots.is_silent_since(&ticket));
            slots.abandon(ticket, None);
        }
        assert!(slots.all_are_overdue() && !slots.has_room());

        assert!(matches!(
            slots.complete(late),
            Some(Claimant::TimedOut(None))
        ));
        assert!(slots.complete(late).is_none());
        assert_eq!(slots.claim(99).map(|ticket| ticket.slot()), Some(slot));
        Ok(())
    }
}
