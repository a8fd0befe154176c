// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What EFA's admin queue and MANA's HWC have in common: how a command fails, and how it is traced.
//!
//! A command fails in one of two ways. A *violation* is a driver's bug, and fails the run. A
//! *refusal* is an ordinary error status, such as for an exhausted limit.

use crate::{bus::Bus, fault::Action, memory::Unmapped};
use serde_json::Value;
use std::fmt::Display;

/// Fails the command with a violation unless the condition holds. For what a driver must ensure.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        Failure::unless($condition, || Failure::from(format!($($cause)+)))?
    };
}

/// Refuses the command unless the condition holds. For values that come from user space unchecked.
macro_rules! expect {
    ($condition:expr, $($cause:tt)+) => {
        Failure::unless($condition, || Failure::invalid(format!($($cause)+)))?
    };
}

/// A device's completion status, and the values that the common failures get.
pub(crate) trait StatusCode: Copy {
    const INVALID: Self;
    const EXHAUSTED: Self;
    /// The status of a command that `fail` or `refuse=` names.
    const INJECTED: Self;
}

/// Why a command was not executed.
pub(crate) struct Failure<S> {
    status: S,
    cause: String,
    violation: bool,
}

impl<S: StatusCode> Failure<S> {
    pub(crate) fn refusal(status: S, cause: impl Into<String>) -> Self {
        Self {
            status,
            cause: cause.into(),
            violation: false,
        }
    }

    pub(crate) fn violation(status: S, cause: impl Into<String>) -> Self {
        Self {
            violation: true,
            ..Self::refusal(status, cause)
        }
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::refusal(S::INVALID, cause)
    }

    pub(crate) fn exhausted(what: &str) -> Self {
        Self::refusal(S::EXHAUSTED, format!("out of {what}"))
    }

    pub(crate) fn unless(holds: bool, failure: impl FnOnce() -> Self) -> Result<(), Self> {
        holds.then_some(()).ok_or_else(failure)
    }

    /// The refusal of the command in progress, if a fault asks for one.
    pub(crate) fn injected(bus: &Bus) -> Option<Self> {
        let refusal = || Self::refusal(S::INJECTED, "the refuse option names it");
        bus.faults.injects(Action::Fail).then(refusal)
    }
}

impl<S: StatusCode> From<String> for Failure<S> {
    fn from(cause: String) -> Self {
        Self::violation(S::INVALID, cause)
    }
}

impl<S: StatusCode> From<Unmapped> for Failure<S> {
    /// Only a refusal, as the bus has already recorded the stray DMA as a violation.
    fn from(_: Unmapped) -> Self {
        Self::invalid("its buffer cannot be read")
    }
}

/// Traces a command, records its violation under `name` if it has one, and returns its result.
///
/// `event` makes the fields of the trace event. It is called only if there is a trace.
pub(crate) fn finish<T, S: StatusCode>(
    bus: &mut Bus,
    name: impl Display,
    outcome: Result<T, Failure<S>>,
    event: impl FnOnce(&Bus, Result<&T, S>) -> Value,
) -> Result<T, S> {
    bus.trace("command", || {
        let mut event = event(bus, outcome.as_ref().map_err(|failure| failure.status));
        if let Err(failure) = &outcome {
            event["cause"] = failure.cause.as_str().into();
        }
        event
    });
    outcome.map_err(|failure| {
        if failure.violation {
            bus.violation(format_args!("{name}: {}", failure.cause));
        }
        failure.status
    })
}
