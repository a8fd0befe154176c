// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fault injection: the orders that wait in a device, and when each one fires.
//!
//! An order is `ACTION[@COMMAND[:N]]`; `Documentation/faults.rst` lists the actions. It comes from
//! a device option, the control socket or the guest's [`Mailbox`]. This module only decides what
//! is due. Each model applies the faults in its own hardware's terms.

mod corrupt;
mod field;
mod mailbox;
mod network;
mod order;

pub(crate) use corrupt::{corrupt, garble};
pub(crate) use field::ReplyFormat;
pub(crate) use mailbox::Mailbox;
pub(crate) use network::Delivery;
pub(crate) use order::{FaultSupport, Order};
use rdma_random::Random;

use network::Network;
use std::{cell::Cell, mem, time::Duration};

/// The most orders that can wait in one device, so that a guest cannot fill the host's memory.
const MAX_PENDING: usize = 1000;

/// What an order does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Fail,
    Drop,
    Delay(Duration),
    Repeat,
    Corrupt,
    Garble,
    NoInterrupt,
    Set(field::FieldValue),
    Event(Event),
}

/// An action on the whole device, which needs no command.
///
/// If several options name the same command, their events happen in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    LinkDown,
    LinkUp,
    RdmaSuspend,
    RdmaResume,
    Stall,
    DisableSq,
    Fatal,
    Reprogram,
    Silence,
    Junk,
    Vanish,
    Return,
}

/// An action that waits for a command.
#[derive(Clone, Debug)]
pub(crate) struct Trigger {
    action: Action,
    /// The command to wait for, or `None` for `any`.
    command: Option<String>,
    /// How many more such commands pass before the action fires.
    skip: u64,
}

/// Counts the command `name` against `triggers`, and removes and returns the actions that fire.
///
/// A name of the form `COMMAND:SUBTYPE` also matches the triggers that wait for `COMMAND`.
fn fire(triggers: &mut Vec<Trigger>, name: impl FnOnce() -> String, any: bool) -> Vec<Action> {
    if triggers.is_empty() {
        return Vec::new();
    }
    let name = name();
    let matches = |wanted: &str| wanted == name || name.split(':').next() == Some(wanted);
    let fired = triggers.extract_if(.., |trigger| {
        let counts = trigger.command.as_deref().map_or(any, matches);
        let fires = counts && trigger.skip == 0;
        trigger.skip = trigger.skip.saturating_sub(counts.into());
        fires
    });
    fired.map(|trigger| trigger.action).collect()
}

/// The fault state of one device. It survives resets.
#[derive(Default)]
pub(crate) struct Faults {
    triggers: Vec<Trigger>,
    /// The triggers from [`Order::Preset`].
    presets: Vec<Trigger>,
    /// The actions that apply to the command in progress.
    current: Vec<Action>,
    /// Events that are due, for [`Self::take_events`].
    events: Vec<Event>,
    /// Whether to drop the next interrupt on a vector other than the management one.
    loses_interrupt: Cell<bool>,
    pub(crate) network: Network,
    pub(crate) random: Random,
    /// How many orders have fired, presets apart: the report's `faults` counter.
    pub(crate) count: u64,
}

impl Faults {
    pub(crate) fn order(&mut self, order: Order) -> Result<(), String> {
        match order {
            Order::Trigger(_) if self.triggers.len() == MAX_PENDING => {
                return Err(format!("{MAX_PENDING} faults are waiting already"));
            }
            Order::Trigger(trigger) => self.triggers.push(trigger),
            Order::Preset(new) => {
                // Only `refuse` is repeatable. Of any other option, the last value holds.
                let keep = |old: &Trigger| old.action == Action::Fail || old.action != new.action;
                self.presets.retain(keep);
                self.presets.push(new);
            }
            Order::Now(event) => {
                self.count += 1;
                self.events.push(event);
            }
            Order::Seed(seed) => self.random = Random::new(seed),
            Order::Impair(impairment) => self.network.impair(impairment),
            Order::LoseInterrupt => self.loses_interrupt.set(true),
            Order::Clear => {
                (self.triggers, self.network, self.loses_interrupt) = Default::default()
            }
        }
        Ok(())
    }

    /// How many orders have yet to fire, presets apart.
    pub(crate) fn pending(&self) -> usize {
        self.triggers.len() + usize::from(self.loses_interrupt.get())
    }

    /// Whether `lose-interrupt` drops the interrupt that is being raised on `vector`.
    pub(crate) fn drops_interrupt(&self, vector: u8) -> bool {
        vector != 0 && self.loses_interrupt.take()
    }

    /// Starts a command, and fires the triggers that wait for it.
    ///
    /// `any` says whether it counts for `@any`. `name` is called only if a trigger is waiting.
    pub(crate) fn begin_command(&mut self, name: impl FnOnce() -> String, any: bool) {
        self.current.clear();
        for action in fire(&mut self.triggers, name, any) {
            self.count += 1;
            match action {
                Action::Event(event) => self.events.push(event),
                action => self.current.push(action),
            }
        }
    }

    /// Fires the presets that wait for the command in progress, once its header has been decoded.
    pub(crate) fn fire_presets(&mut self, name: impl FnOnce() -> String) {
        self.current.extend(fire(&mut self.presets, name, false));
    }

    /// The events of the presets that the command in progress has fired. They precede its reply.
    pub(crate) fn preset_events(&self) -> Vec<Event> {
        let event = |action: &Action| match *action {
            Action::Event(event) => Some(event),
            _ => None,
        };
        let mut events: Vec<_> = self.current.iter().filter_map(event).collect();
        events.sort();
        events
    }

    /// Whether `action` applies to the command in progress.
    pub(crate) fn injects(&self, action: Action) -> bool {
        self.current.contains(&action)
    }

    /// Applies the `set` orders of the command in progress to the body of its reply.
    pub(crate) fn set_fields(&self, body: &mut [u8]) {
        for action in &self.current {
            if let Action::Set(field) = action {
                field.store(body);
            }
        }
    }

    /// Whether the reply to the command in progress is changed, so that the driver gets wrong data.
    pub(crate) fn alters_reply(&self) -> bool {
        let alters =
            |action| matches!(action, &(Action::Corrupt | Action::Garble | Action::Set(_)));
        self.current.iter().any(alters)
    }

    /// How long the reply to the command in progress is delayed, if it is.
    pub(crate) fn delay(&self) -> Option<Duration> {
        self.current.iter().find_map(|action| match action {
            Action::Delay(delay) => Some(*delay),
            _ => None,
        })
    }

    /// How many times the reply to the command in progress is sent.
    pub(crate) fn copies(&self) -> usize {
        match self.injects(Action::Drop) {
            true => 0,
            false => 1 + usize::from(self.injects(Action::Repeat)),
        }
    }

    /// Removes and returns the events that are due.
    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }
}
