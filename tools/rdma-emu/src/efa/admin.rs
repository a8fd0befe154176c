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

mod features;
mod lifetime;
mod qp;
mod reg_mr;

use super::describe::{code_name, describe};
use super::{objects::Object, Efa};
use crate::memory::Unmapped;
use efa_wire::admin::*;
use efa_wire::feature::{GetFeature, SetFeature};
use efa_wire::{inspect::Inspect, stats::GetStats};
use serde_json::{json, Value};
use std::mem::offset_of;
use zerocopy::{FromBytes, IntoBytes};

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

impl Efa {
    /// Carries out commands until the ring's count reaches `submitted`.
    pub(super) fn run_commands(&mut self, submitted: u16) -> Result<(), String> {
        let (Some(mut commands), Some(mut completions)) =
            (self.registers.commands, self.registers.completions)
        else {
            return Err("the admin rings are not set up".into());
        };
        let new = submitted.wrapping_sub(commands.count());
        if new > commands.depth().min(completions.ring.depth()) {
            return Err(format!("{new} new commands do not fit the rings"));
        }

        let protocol = self.config.protocol;
        for _ in 0..new {
            let entry = &mut [0; MAX_COMMAND_SIZE][..protocol.command_size()];
            let phase = commands.phase();
            if self.bus.read(commands.advance(), entry).is_err() {
                continue;
            }
            let header = CommandHeader::read_from_prefix(entry)
                .map(|(header, _)| header)
                .unwrap_or_default();
            let (status, payload) = match self.execute(header.opcode, entry, phase) {
                Ok(payload) => (Status::SUCCESS, payload),
                Err(status) => (status, Payload::default()),
            };
            let completion = protocol.encode_completion(
                header.tag.id(),
                completions.ring.phase(),
                status,
                payload,
            );
            completions.ring.push(
                &mut self.bus,
                completion.as_bytes(),
                offset_of!(Completion, flags),
            );
        }

        (self.registers.commands, self.registers.completions) = (Some(commands), Some(completions));
        if new > 0 {
            self.management_interrupt(completions.vector);
        }
        Ok(())
    }

    fn execute(&mut self, opcode: Opcode, entry: &[u8], phase: bool) -> Result<Payload, Status> {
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
                    CreateEq DestroyEq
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
        } else if self.config.refusals.contains(&(C::OPCODE, ordinal)) {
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
