// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults that a user orders for a device: `ACTION[@COMMAND[:N]]`.
//!
//! This module decides when a fault is due. A model carries it out.

mod mailbox;
mod network;
mod random;

pub(crate) use mailbox::Mailbox;
pub(crate) use network::Fate;
pub(crate) use random::Random;

use network::{Impairment, Network};
use std::{cell::Cell, mem, time::Duration};

/// Faults that wait in one device, so that a guest cannot fill the host's memory.
const MAX_PENDING: usize = 1000;

/// What goes wrong. `Documentation/faults.rst` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Fail,
    Drop,
    Delay(Duration),
    Repeat,
    Corrupt,
    Garble,
    NoInterrupt,
    Event(Event),
}

/// An action that needs no command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Fatal,
    Reprogram,
    Silence,
    Junk,
    Vanish,
    Return,
    /// The link goes up or down.
    Link(bool),
}

const ACTIONS: [(&str, Action); 14] = [
    ("fail", Action::Fail),
    ("drop", Action::Drop),
    ("repeat", Action::Repeat),
    ("corrupt", Action::Corrupt),
    ("garble", Action::Garble),
    ("no-interrupt", Action::NoInterrupt),
    ("fatal", Action::Event(Event::Fatal)),
    ("reprogram", Action::Event(Event::Reprogram)),
    ("silence", Action::Event(Event::Silence)),
    ("junk", Action::Event(Event::Junk)),
    ("vanish", Action::Event(Event::Vanish)),
    ("return", Action::Event(Event::Return)),
    ("link-down", Action::Event(Event::Link(false))),
    ("link-up", Action::Event(Event::Link(true))),
];

impl Action {
    fn parse(text: &str) -> Result<Self, String> {
        let milliseconds = text.strip_prefix("delay-").and_then(|ms| ms.parse().ok());
        let delay = milliseconds.map(|ms: u16| Self::Delay(Duration::from_millis(ms.into())));
        let named = ACTIONS.iter().find(|(name, _)| *name == text);
        delay.or(named.map(|&(_, action)| action)).ok_or_else(|| {
            let names = ACTIONS.map(|(name, _)| name).join(", ");
            format!(
                "'{text}' is no fault; use delay-MS, loss-PERCENT, reorder-PERCENT, lag-MS, \
                lose-interrupt, seed-N, clear or one of {names}"
            )
        })
    }
}

/// An action that waits for a command.
#[derive(Clone, Debug)]
pub(crate) struct Trap {
    action: Action,
    /// The command that counts, or `None` for all.
    command: Option<String>,
    /// How many such commands pass unharmed first.
    spare: u64,
}

/// One line of a user's.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    Trap(Trap),
    Now(Event),
    Seed(u64),
    Impair(Impairment),
    LoseInterrupt,
    /// Forgets the traps that have not sprung, and mends the network.
    Clear,
}

impl Order {
    /// Parses an order for a device that knows `commands`.
    pub(crate) fn parse(text: &str, commands: &[String]) -> Result<Self, String> {
        if text == "clear" {
            return Ok(Self::Clear);
        }
        if text == "lose-interrupt" {
            return Ok(Self::LoseInterrupt);
        }
        if let Some(seed) = text.strip_prefix("seed-").and_then(|n| n.parse().ok()) {
            return Ok(Self::Seed(seed));
        }
        if let Some(impairment) = Impairment::parse(text) {
            return impairment.map(Self::Impair);
        }
        let (action, occasion) = text.split_once('@').unzip();
        let action = Action::parse(action.unwrap_or(text))?;
        if let (Action::Event(event), None) = (action, occasion) {
            return Ok(Self::Now(event));
        }

        let occasion = occasion.unwrap_or("any");
        let (command, ordinal) = occasion.split_once(':').unwrap_or((occasion, "1"));
        let spare = ordinal.parse().ok().and_then(|n: u64| n.checked_sub(1));
        let spare = spare.ok_or_else(|| format!("'{ordinal}' is no ordinal; count from 1"))?;
        let command = (command != "any").then(|| command.to_owned());
        if let Some(unknown) = command.as_ref().filter(|name| !commands.contains(name)) {
            let names = commands.join(", ");
            return Err(format!(
                "'{unknown}' is no command; use any or one of {names}"
            ));
        }
        Ok(Self::Trap(Trap {
            action,
            command,
            spare,
        }))
    }

    /// What is to happen, and at which command.
    pub(crate) fn action(&self) -> Option<(Action, Option<&str>)> {
        match self {
            Self::Trap(trap) => Some((trap.action, trap.command.as_deref())),
            Self::Now(event) => Some((Action::Event(*event), None)),
            _ => None,
        }
    }
}

/// The faults of one device. They outlast its resets.
#[derive(Default)]
pub(crate) struct Faults {
    traps: Vec<Trap>,
    /// What is to befall the command that is being carried out.
    current: Vec<Action>,
    events: Vec<Event>,
    /// Whether the next interrupt that is not for management is lost.
    loses_interrupt: Cell<bool>,
    pub(crate) network: Network,
    pub(crate) random: Random,
    /// How many faults have come to pass.
    pub(crate) count: u64,
}

impl Faults {
    pub(crate) fn order(&mut self, order: Order) -> Result<(), String> {
        match order {
            Order::Trap(_) if self.traps.len() == MAX_PENDING => {
                return Err(format!("{MAX_PENDING} faults are waiting already"));
            }
            Order::Trap(trap) => self.traps.push(trap),
            Order::Now(event) => {
                self.count += 1;
                self.events.push(event);
            }
            Order::Seed(seed) => self.random = Random::new(seed),
            Order::Impair(impairment) => self.network.impair(impairment),
            Order::LoseInterrupt => self.loses_interrupt.set(true),
            Order::Clear => (self.traps, self.network, self.loses_interrupt) = Default::default(),
        }
        Ok(())
    }

    /// How many faults wait for their occasion.
    pub(crate) fn pending(&self) -> usize {
        self.traps.len() + usize::from(self.loses_interrupt.get())
    }

    /// Whether an interrupt that is being raised on `vector` is lost.
    pub(crate) fn swallows(&self, vector: u8) -> bool {
        vector != 0 && self.loses_interrupt.take()
    }

    /// Notes that a command has come. Its name is asked for only if a fault waits.
    pub(crate) fn begin_command(&mut self, name: impl FnOnce() -> String) {
        self.begin(name, true);
    }

    /// Like [`Self::begin_command`], for a step that only the orders that name it count.
    pub(crate) fn begin_step(&mut self, name: impl FnOnce() -> String) {
        self.begin(name, false);
    }

    fn begin(&mut self, name: impl FnOnce() -> String, counts_as_any: bool) {
        self.current.clear();
        if self.traps.is_empty() {
            return;
        }
        let name = name();
        self.traps.retain_mut(|trap| {
            if !(trap.command.as_ref()).map_or(counts_as_any, |wanted| *wanted == name) {
                return true;
            }
            if let Some(spare) = trap.spare.checked_sub(1) {
                trap.spare = spare;
                return true;
            }
            self.count += 1;
            match trap.action {
                Action::Event(event) => self.events.push(event),
                action => self.current.push(action),
            }
            false
        });
    }

    /// Whether `action` befalls the current command.
    pub(crate) fn befalls(&self, action: Action) -> bool {
        self.current.contains(&action)
    }

    /// How long the reply to the current command is held back, if it is.
    pub(crate) fn delay(&self) -> Option<Duration> {
        self.current.iter().find_map(|action| match action {
            Action::Delay(delay) => Some(*delay),
            _ => None,
        })
    }

    /// How often the reply to the current command is sent.
    pub(crate) fn copies(&self) -> usize {
        match self.befalls(Action::Drop) {
            true => 0,
            false => 1 + usize::from(self.befalls(Action::Repeat)),
        }
    }

    /// Decides what becomes of the next frame that the device sends.
    pub(crate) fn fate(&mut self) -> Fate {
        self.network.fate(&mut self.random)
    }

    /// The events that are due.
    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }
}
