// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The parser of the fault language, and of the device options that are spellings of it.

use super::{field::FieldValue, network::Impairment, Action, Event, ReplyFormat, Trigger};
use crate::options::Setting;
use std::time::Duration;

const ACTIONS: [(&str, Action); 18] = [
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
    ("link-down", Action::Event(Event::LinkDown)),
    ("link-up", Action::Event(Event::LinkUp)),
    ("rdma-suspend", Action::Event(Event::RdmaSuspend)),
    ("rdma-resume", Action::Event(Event::RdmaResume)),
    ("stall", Action::Event(Event::Stall)),
    ("disable-sq", Action::Event(Event::DisableSq)),
];

fn parse_action(text: &str) -> Result<Action, String> {
    let milliseconds = text.strip_prefix("delay-").and_then(|ms| ms.parse().ok());
    let delay = milliseconds.map(|ms: u16| Action::Delay(Duration::from_millis(ms.into())));
    let named = ACTIONS.iter().find(|(name, _)| *name == text);
    delay.or(named.map(|&(_, action)| action)).ok_or_else(|| {
        let names = ACTIONS.map(|(name, _)| name).join(", ");
        format!(
            "'{text}' is no fault; use delay-MS, loss-PERCENT, reorder-PERCENT, lag-MS, \
            lose-interrupt, seed-N, clear, set@COMMAND:FIELD=VALUE or one of {names}"
        )
    })
}

/// A parsed order.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    Trigger(Trigger),
    /// A trigger that was spelled as an option, such as `refuse=`. It is part of the device's
    /// configuration: `clear` keeps it, and it counts neither as pending nor as a fault, so tests
    /// still check such a device for abandoned objects.
    Preset(Trigger),
    Now(Event),
    Seed(u64),
    Impair(Impairment),
    LoseInterrupt,
    /// Drops the triggers that have not fired, and ends the network's impairments.
    Clear,
}

/// The orders that one model accepts.
pub(crate) struct FaultSupport {
    /// Each command's name and the format of its reply. A command whose reply is a union is listed
    /// once for each member, as `COMMAND:SUBTYPE`.
    pub(crate) commands: fn() -> Vec<(String, ReplyFormat)>,
    /// Steps outside the command queue that an order can wait for, with the actions that each takes.
    pub(crate) steps: &'static [(&'static str, &'static [&'static str])],
    /// The error message for an event that the device does not have.
    pub(crate) lacks: fn(Event) -> Option<&'static str>,
    /// Options and their actions: `KEY=COMMAND:N` is the preset `ACTION@COMMAND:N`.
    pub(crate) spellings: &'static [(&'static str, &'static str)],
}

impl FaultSupport {
    fn command_names(&self) -> Vec<String> {
        let mut names: Vec<_> = (self.commands)()
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        for name in &mut names {
            name.truncate(name.find(':').unwrap_or(name.len()));
        }
        names.dedup();
        names
    }

    pub(crate) fn parse(&self, text: &str) -> Result<Order, String> {
        if let Some(seed) = text.strip_prefix("seed-").and_then(|n| n.parse().ok()) {
            return Ok(Order::Seed(seed));
        }
        if let Some(impairment) = Impairment::parse(text) {
            return impairment.map(Order::Impair);
        }
        let (name, target) = text.split_once('@').unzip();
        let name = name.unwrap_or(text);
        let action = match (name, target) {
            ("clear", None) => return Ok(Order::Clear),
            ("lose-interrupt", None) => return Ok(Order::LoseInterrupt),
            ("set", _) => return self.parse_set(target.unwrap_or_default()),
            _ => parse_action(name)?,
        };
        let (command, skip) = self.parse_target(name, target.unwrap_or("any"))?;
        if let Action::Event(event) = action {
            if let Some(message) = (self.lacks)(event) {
                return Err(message.into());
            } else if target.is_none() {
                return Ok(Order::Now(event));
            }
        }
        Ok(Order::Trigger(Trigger {
            action,
            command: (command != "any").then(|| command.into()),
            skip,
        }))
    }

    /// Parses the `COMMAND[:N]` of `action`. Returns the command, and how many of them to skip.
    fn parse_target<'a>(&self, action: &str, text: &'a str) -> Result<(&'a str, u64), String> {
        let (command, ordinal) = text.split_once(':').unwrap_or((text, "1"));
        let skip = ordinal.parse().ok().and_then(|n: u64| n.checked_sub(1));
        let skip = skip.ok_or_else(|| format!("'{ordinal}' is no ordinal; count from 1"))?;
        let mut names = self.command_names();
        for &(step, actions) in self.steps {
            if step == command && !actions.contains(&action) {
                return Err(format!("{step} has no reply; use {}", actions.join(" or ")));
            }
            names.push(step.into());
        }
        if command != "any" && !names.iter().any(|name| name == command) {
            let names = names.join(", ");
            return Err(format!(
                "'{command}' is no command; use any or one of {names}"
            ));
        }
        Ok((command, skip))
    }

    /// Parses `COMMAND[:N]:FIELD=VALUE`.
    fn parse_set(&self, text: &str) -> Result<Order, String> {
        let parts = text.split_once('=');
        let parts = parts.and_then(|(left, value)| Some((left.rsplit_once(':')?, value)));
        let ((target, field), value) = parts.ok_or("write set@COMMAND[:N]:FIELD=VALUE")?;
        let (command, skip) = self.parse_target("set", target)?;
        let (name, field) = FieldValue::parse((self.commands)(), command, field, value)?;
        Ok(Order::Trigger(Trigger {
            action: Action::Set(field),
            command: Some(name),
            skip,
        }))
    }

    /// Parses `fault=ORDER` or one of the spellings. Returns `None` for any other key.
    pub(crate) fn parse_option(&self, setting: Setting<'_>) -> Option<Result<Order, String>> {
        if setting.key == "fault" {
            return Some(match self.parse(setting.value) {
                // QEMU would follow the all-ones capability list for ever.
                Ok(Order::Now(Event::Vanish)) => Err("QEMU cannot start with a device that has \
                    vanished; name a command, as in vanish@any"
                    .into()),
                order => order,
            });
        }
        let (_, action) = self.spellings.iter().find(|(key, _)| *key == setting.key)?;
        let (names, command) = (self.command_names(), setting.value.split_once(':'));
        let known = command.is_some_and(|(command, _)| names.iter().any(|name| name == command));
        Some(match self.parse(&format!("{action}@{}", setting.value)) {
            Ok(Order::Trigger(trigger)) if known => Ok(Order::Preset(trigger)),
            _ => Err(setting.bad(format_args!(
                "COMMAND:N, with N from 1 and COMMAND one of {}",
                names.join(", ")
            ))),
        })
    }
}
