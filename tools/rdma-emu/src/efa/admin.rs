// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The admin queue: takes commands from the ring, checks their form, and completes them.

/// Fails with a violation unless the condition holds: a driver must ensure it.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(Failure::from(format!($($cause)+)));
        }
    };
}

/// Refuses the command unless the condition holds: a driver may pass such a value on from its user.
macro_rules! expect {
    ($condition:expr, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(Failure::refusal(Status::ILLEGAL_PARAMETER, format!($($cause)+)));
        }
    };
}

mod event_counter;
mod features;
mod lifetime;
mod qp;
mod reg_mr;
mod reply;

use super::{objects::Object, Efa};
use crate::describe::{code_name, describe};
use crate::fault::Action;
use crate::memory::Unmapped;
use efa_wire::admin::*;
use efa_wire::feature::{GetFeature, SetFeature};
use efa_wire::{inspect::Inspect, stats::GetStats};
use serde_json::{json, Value};
use std::mem;
use std::time::Duration;
use zerocopy::FromBytes;

/// Why a command was not carried out.
struct Failure {
    status: Status,
    cause: String,
    /// The driver should not have sent it.
    violation: bool,
}

impl Failure {
    fn refusal(status: Status, cause: impl Into<String>) -> Self {
        Self {
            status,
            cause: cause.into(),
            violation: false,
        }
    }

    fn violation(status: Status, cause: impl Into<String>) -> Self {
        Self {
            violation: true,
            ..Self::refusal(status, cause)
        }
    }

    fn exhausted(what: &str) -> Self {
        Self::refusal(
            Status::RESOURCE_ALLOCATION_FAILURE,
            format!("out of {what}"),
        )
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::violation(Status::ILLEGAL_PARAMETER, cause)
    }
}

impl From<Unmapped> for Failure {
    /// The bus has already recorded the violation.
    fn from(_: Unmapped) -> Self {
        Self::refusal(Status::ILLEGAL_PARAMETER, "its buffer cannot be read")
    }
}

type Outcome<T> = Result<T, Failure>;

/// What the device does for one command.
trait Handler: Command<Response: Inspect> + Inspect {
    /// Whether the command may come with control data.
    const TAKES_DATA: bool = false;

    fn run(&self, efa: &mut Efa, control: ControlData) -> Outcome<Self::Response>;

    /// The object that the command destroys.
    fn victim(&self) -> Option<Object> {
        None
    }

    fn describe_request(&self, _: &Efa, _: ControlData) -> Value {
        describe(self)
    }

    fn describe_response(&self, response: &Self::Response) -> Value {
        describe(response)
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Commands taken from the ring and not yet completed.
#[derive(Default)]
pub(super) struct Backlog {
    /// Each entry, with the phase that it should have.
    entries: Vec<(Vec<u8>, bool)>,
    /// When they are carried out.
    due: Option<Duration>,
    replies: Vec<reply::Reply>,
}

impl Backlog {
    pub(super) fn deadline(&self) -> Option<Duration> {
        let replies = self.replies.iter().map(|reply| reply.due);
        replies.chain(self.due).min()
    }
}

fn header(entry: &[u8]) -> CommandHeader {
    CommandHeader::read_from_prefix(entry).unwrap_or_default().0
}

impl Efa {
    /// Takes commands from the ring until its count reaches `submitted`.
    pub(super) fn take_commands(&mut self, submitted: u16) -> Result<(), String> {
        let registers = &mut self.registers;
        let (Some(commands), Some(completions)) = (&mut registers.commands, &registers.completions)
        else {
            return Err("the admin rings are not set up".into());
        };
        let Backlog { entries, due, .. } = &mut registers.backlog;
        let in_flight = entries.len() + usize::from(submitted.wrapping_sub(commands.count()));
        if in_flight > commands.depth().min(completions.ring.depth()).into() {
            return Err(format!(
                "{in_flight} commands in flight do not fit the rings"
            ));
        }
        self.counters.max_commands_in_flight =
            self.counters.max_commands_in_flight.max(in_flight as u64);

        while commands.count() != submitted {
            let (mut entry, phase) = (
                vec![0; self.config.protocol.command_size()],
                commands.phase(),
            );
            if self.bus.read(commands.advance(), &mut entry).is_err() {
                continue;
            }
            let id = header(&entry).tag.id();
            if entries
                .iter()
                .any(|(other, _)| header(other).tag.id() == id)
            {
                self.bus
                    .violation(format_args!("two commands in flight have the id {id}"));
            }
            entries.push((entry, phase));
            due.get_or_insert(self.bus.now + self.config.admin_delay);
        }
        self.run_commands();
        Ok(())
    }

    /// Carries out the commands, and sends the replies, that are due.
    pub(super) fn run_commands(&mut self) {
        let due = self
            .registers
            .backlog
            .due
            .take_if(|time| *time <= self.bus.now);
        if due.is_some() {
            let mut replies = Vec::new();
            for (entry, phase) in mem::take(&mut self.registers.backlog.entries) {
                let CommandHeader { opcode, tag, .. } = header(&entry);
                self.bus
                    .faults
                    .begin_command(|| code_name(opcode.name(), opcode));
                self.bus.count_command();
                let outcome = self.execute(&entry, phase);
                replies.extend(self.make_replies(tag.id(), outcome));
            }
            // A slow device is also one that completes out of order.
            if !self.config.admin_delay.is_zero() {
                replies.reverse();
            }
            self.registers.backlog.replies.extend(replies);
        }
        self.raise_faults();
        self.send_replies();
    }

    fn execute(&mut self, entry: &[u8], phase: bool) -> Result<Payload, Status> {
        let opcode = header(entry).opcode;
        let malformed = |cause| Failure::violation(Status::MALFORMED_REQUEST, cause);
        let failure = match self.config.protocol.decode_command(entry) {
            Ok(request) if request.phase == phase => {
                macro_rules! dispatch {
                    ($($command:ident)*) => {$(
                        if opcode == $command::OPCODE {
                            return self.handle::<$command>(&request);
                        }
                    )*};
                }
                dispatch! {
                    CreateQp ModifyQp QueryQp DestroyQp CreateAh DestroyAh RegMr DeregMr CreateCq
                    DestroyCq GetFeature SetFeature GetStats AllocPd DeallocPd AllocUar DeallocUar
                    CreateEq DestroyEq CreateEventCounter DestroyEventCounter AttachEventCounter
                    ModifyEventCounter DetachEventCounter
                }
                Failure::violation(Status::BAD_OPCODE, "the device has no such command")
            }
            Ok(_) => malformed("the phase bit is wrong"),
            Err(FrameError::Checksum) => malformed("the checksum is wrong"),
            Err(FrameError::PayloadVersion) => malformed("the payload version is not 0"),
            Err(FrameError::Reserved | FrameError::Length) => {
                malformed("the header sets reserved bits")
            }
        };
        Err(self.fail(opcode, failure, |_| json!({})))
    }

    fn handle<C: Handler>(&mut self, request: &Request<'_>) -> Result<Payload, Status> {
        let (command, rest) =
            C::read_from_prefix(request.payload).map_err(|_| Status::MALFORMED_REQUEST)?;
        let ordinal = self.counters.command(C::OPCODE);
        let outcome = if command.has_reserved_bits() || !is_zero(rest) {
            Err(Failure::violation(
                Status::MALFORMED_REQUEST,
                "reserved bits are set",
            ))
        } else if request.control != ControlData::None && !C::TAKES_DATA {
            Err(Failure::violation(
                Status::MALFORMED_REQUEST,
                "it takes no control data",
            ))
        } else if self.config.refusals.contains(&(C::OPCODE, ordinal))
            || self.bus.faults.befalls(Action::Fail)
        {
            self.objects.spared.extend(command.victim());
            Err(Failure::refusal(
                Status::UNKNOWN_ERROR,
                "the refuse option names it",
            ))
        } else {
            command.run(self, request.control)
        };

        let describe_request = |efa: &Efa| command.describe_request(efa, request.control);
        match outcome {
            Ok(response) => {
                self.bus.trace("command", || {
                    event(
                        C::OPCODE,
                        Status::SUCCESS,
                        describe_request(self),
                        command.describe_response(&response),
                    )
                });
                Ok(Payload::new(&response))
            }
            Err(failure) => Err(self.fail(C::OPCODE, failure, describe_request)),
        }
    }

    /// Records a failed command, and returns its status.
    fn fail(
        &mut self,
        opcode: Opcode,
        failure: Failure,
        request: impl FnOnce(&Efa) -> Value,
    ) -> Status {
        self.bus.trace("command", || {
            let mut event = event(opcode, failure.status, request(self), json!({}));
            event["cause"] = failure.cause.as_str().into();
            event
        });
        if failure.violation {
            let name = code_name(opcode.name(), format_args!("command {opcode}"));
            self.bus
                .violation(format_args!("{name}: {}", failure.cause));
        }
        failure.status
    }

    /// Passes on the id of an object that a command names, if it exists.
    fn existing(&self, kind: fn(u32) -> Object, id: impl Into<u32>) -> Outcome<u32> {
        let id = id.into();
        require!(self.objects.exists(kind(id)), "there is no {}", kind(id));
        Ok(id)
    }
}

fn event(opcode: Opcode, status: Status, request: Value, response: Value) -> Value {
    json!({
        "name": code_name(opcode.name(), opcode.get()),
        "request": request,
        "response": response,
        "status": code_name(status.name(), status.get()),
    })
}
