// SPDX-License-Identifier: GPL-2.0

//! Completion contexts, which match ACQ entries to the commands in flight.
//!
//! The device echoes a command's 12-bit id in its completion. Each command in flight has one slot
//! in a [`CompCtxPool`], and the low bits of its id are the slot's index. An id must not be reused
//! while the device may still complete it. The admin queue's spinlock covers the pool.

use efa_wire::admin::{
    Completion,
    COMMAND_ID_MASK, //
};
use hwobj::LateReply;
use kernel::prelude::*;

/// The most commands in flight, which is also the depth of both admin rings.
#[doc(alias = "EFA_ADMIN_QUEUE_DEPTH")]
pub(super) const DEPTH: u16 = 32;

/// The state of one slot.
#[doc(alias("efa_comp_ctx", "efa_cmd_status"))]
enum CompCtx {
    #[doc(alias = "EFA_CMD_UNUSED")]
    Free,
    #[doc(alias = "EFA_CMD_SUBMITTED")]
    Waiting { id: u16, asleep: bool },
    #[doc(alias = "EFA_CMD_COMPLETED")]
    Done(Completion),
    /// The command has timed out. Its id stays reserved until its completion arrives.
    #[doc(alias = "EFA_CMD_TIMED_OUT")]
    Overdue { id: u16, late: Option<LateReply> },
}

impl CompCtx {
    fn is_overdue(&self) -> bool {
        matches!(self, Self::Overdue { .. })
    }
}

/// Who waits for a completion.
pub(super) enum Waiter {
    /// A thread that polls its slot, and needs no wake-up.
    Polling,
    /// A thread that sleeps on the slot with this index.
    Sleeping(usize),
    /// Nobody: the command has timed out. The [`LateReply`] takes the result, if there is one.
    TimedOut(Option<LateReply>),
}

/// A command in flight. It owns its slot.
pub(super) struct PendingCmd {
    id: u16,
    /// [`CompCtxPool::completed`] when the slot was allocated.
    completed: u32,
}

impl PendingCmd {
    /// Returns the id to send the command with.
    pub(super) fn id(&self) -> u16 {
        self.id
    }

    /// Returns the slot's index, which is below [`DEPTH`].
    #[doc(alias = "efa_com_get_comp_ctx_id")]
    pub(super) fn slot(&self) -> usize {
        slot_of(self.id)
    }
}

/// Returns the slot index in a command id. The bits above the index are a sequence number, so a
/// duplicate completion does not match the slot's next command.
#[doc(alias = "efa_com_get_comp_ctx_by_cmd_id")]
fn slot_of(id: u16) -> usize {
    (id % DEPTH).into()
}

/// The slots of one admin queue.
#[doc(alias = "comp_ctx_pool")]
pub(super) struct CompCtxPool {
    slots: KBox<[CompCtx; DEPTH as usize]>,
    /// Counts the completions that have matched a command.
    completed: u32,
}

impl CompCtxPool {
    #[doc(alias = "efa_com_init_comp_ctxt")]
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            slots: KBox::init(pin_init::init_array_from_fn(|_| CompCtx::Free), GFP_KERNEL)?,
            completed: 0,
        })
    }

    /// Allocates a slot for the `sequence`-th command, if one is free.
    #[doc(alias("efa_com_alloc_comp_ctx", "efa_com_alloc_ctx_id"))]
    pub(super) fn alloc(&mut self, sequence: u32) -> Option<PendingCmd> {
        let (index, slot) = (0..)
            .zip(&mut *self.slots)
            .find(|(_, slot)| matches!(slot, CompCtx::Free))?;
        let id = ((sequence as u16).wrapping_mul(DEPTH) | index) & COMMAND_ID_MASK;
        *slot = CompCtx::Waiting { id, asleep: false };
        Some(PendingCmd {
            id,
            completed: self.completed,
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, CompCtx::Free))
    }

    pub(super) fn has_sleeper(&self) -> bool {
        self.slots
            .iter()
            .any(|slot| matches!(slot, CompCtx::Waiting { asleep: true, .. }))
    }

    /// Marks the command's thread as sleeping, or returns `false` if the command has completed.
    pub(super) fn sleep(&mut self, cmd: &PendingCmd) -> bool {
        let CompCtx::Waiting { asleep, .. } = &mut self.slots[cmd.slot()] else {
            return false;
        };
        *asleep = true;
        true
    }

    /// Matches a completion to its command, if there is one. An overdue command's slot is freed.
    pub(super) fn complete(&mut self, completion: &Completion) -> Option<Waiter> {
        let index = slot_of(completion.tag.id());
        let slot = &mut self.slots[index];
        let waiter = match slot {
            &mut CompCtx::Waiting { id, asleep } if id == completion.tag.id() => {
                *slot = CompCtx::Done(*completion);
                match asleep {
                    true => Waiter::Sleeping(index),
                    false => Waiter::Polling,
                }
            }
            CompCtx::Overdue { id, late } if *id == completion.tag.id() => {
                let late = late.take();
                *slot = CompCtx::Free;
                Waiter::TimedOut(late)
            }
            _ => return None,
        };
        self.completed = self.completed.wrapping_add(1);
        Some(waiter)
    }

    pub(super) fn is_done(&self, cmd: &PendingCmd) -> bool {
        matches!(self.slots[cmd.slot()], CompCtx::Done(_))
    }

    /// Moves a command's completion to `done` and frees its slot, or gives `cmd` back if it has
    /// none yet.
    pub(super) fn take(
        &mut self,
        cmd: PendingCmd,
        done: &mut Completion,
    ) -> Result<(), PendingCmd> {
        let CompCtx::Done(completion) = &self.slots[cmd.slot()] else {
            return Err(cmd);
        };
        *done = *completion;
        self.free(cmd);
        Ok(())
    }

    /// Frees the slot of a command that is not in flight.
    #[doc(alias("efa_com_dealloc_comp_ctx", "efa_com_dealloc_ctx_id"))]
    pub(super) fn free(&mut self, cmd: PendingCmd) {
        self.slots[cmd.slot()] = CompCtx::Free;
    }

    /// Keeps the slot of a command that has timed out until its completion comes.
    pub(super) fn abandon(&mut self, cmd: PendingCmd, late: Option<LateReply>) {
        self.slots[cmd.slot()] = CompCtx::Overdue { id: cmd.id, late };
    }

    /// Returns whether no command has completed since `cmd` was submitted.
    pub(super) fn is_silent_since(&self, cmd: &PendingCmd) -> bool {
        self.completed == cmd.completed
    }

    pub(super) fn any_is_overdue(&self) -> bool {
        self.slots.iter().any(CompCtx::is_overdue)
    }

    pub(super) fn all_are_overdue(&self) -> bool {
        self.slots.iter().all(CompCtx::is_overdue)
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
        let mut pool = CompCtxPool::new()?;
        let mut cmds = KVec::new();
        // The sequence numbers cross the point at which ids wrap.
        for sequence in 110..110 + u32::from(DEPTH) {
            cmds.push(pool.alloc(sequence).ok_or(EBUSY)?, GFP_KERNEL)?;
        }
        assert!(!pool.has_room() && pool.alloc(0).is_none());
        for cmd in cmds.iter().rev() {
            assert!(!pool.is_done(cmd));
            let waiter = pool.complete(&completion(cmd.id()));
            assert!(matches!(waiter, Some(Waiter::Polling)));
        }
        for cmd in cmds {
            let (id, mut done) = (cmd.id(), Completion::default());
            assert!(pool.take(cmd, &mut done).is_ok());
            assert_eq!(done, completion(id));
        }
        assert!(pool.alloc(0).is_some());
        Ok(())
    }

    #[test]
    fn a_repeated_completion_matches_nothing() -> Result {
        let mut pool = CompCtxPool::new()?;
        let first = pool.alloc(0).ok_or(EBUSY)?;
        let (slot, repeat) = (first.slot(), completion(first.id()));
        assert!(pool.sleep(&first) && pool.has_sleeper());
        assert!(matches!(pool.complete(&repeat), Some(Waiter::Sleeping(woken)) if woken == slot));
        assert!(!pool.sleep(&first) && !pool.has_sleeper());
        assert!(pool.complete(&repeat).is_none());
        pool.free(first);
        assert!(pool.complete(&repeat).is_none());

        let second = pool.alloc(1).ok_or(EBUSY)?;
        assert_eq!(second.slot(), slot);
        assert!(pool.complete(&repeat).is_none());
        assert!(pool.take(second, &mut Completion::default()).is_err());
        Ok(())
    }

    #[test]
    fn an_overdue_command_keeps_its_slot_until_its_completion() -> Result {
        let mut pool = CompCtxPool::new()?;
        let first = pool.alloc(0).ok_or(EBUSY)?;
        let (slot, late) = (first.slot(), completion(first.id()));
        pool.abandon(first, None);
        assert!(pool.any_is_overdue() && !pool.all_are_overdue());
        for sequence in 1..DEPTH.into() {
            let cmd = pool.alloc(sequence).ok_or(EBUSY)?;
            assert!(cmd.slot() != slot && pool.is_silent_since(&cmd));
            pool.abandon(cmd, None);
        }
        assert!(pool.all_are_overdue() && !pool.has_room());

        assert!(matches!(pool.complete(&late), Some(Waiter::TimedOut(None))));
        assert!(pool.complete(&late).is_none());
        assert_eq!(pool.alloc(99).map(|cmd| cmd.slot()), Some(slot));
        Ok(())
    }
}
