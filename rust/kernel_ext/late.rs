// SPDX-License-Identifier: GPL-2.0

//! The ways in which a device command fails, and replies that come after their timeout.

use kernel::{
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    }, //
};

/// The most bytes of a late reply that are kept. The reply to a create command must fit.
pub const MAX_REPLY: usize = 64;

/// Why a command has no response, which decides when the memory that it named may be freed.
pub enum Failure {
    /// The command was refused or never sent. Its memory may be freed now.
    NotDone(Error),
    /// The command may have been carried out, and no reply will tell. Its memory must be kept until
    /// the device stops.
    Unknown(Error),
    /// The command has timed out. Its memory must be kept until the reply comes.
    Overdue(LateReply),
}

impl Failure {
    /// Returns the errno for the caller. A timeout is `ETIME`.
    pub fn error(&self) -> Error {
        match self {
            Self::NotDone(error) | Self::Unknown(error) => *error,
            Self::Overdue(_) => ETIME,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error()
    }
}

/// The place for the reply to a command that has timed out.
///
/// The command queue keeps one clone, and the [`Quarantine`](crate::quarantine::Quarantine) another.
#[derive(Clone)]
pub struct LateReply(Arc<SetOnce<Option<[u8; MAX_REPLY]>>>);

impl LateReply {
    /// Makes a place that has no reply yet. May sleep.
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(SetOnce::new(), GFP_KERNEL)?))
    }

    /// Stores the `response`, or `None` if the device has refused the command.
    ///
    /// Only the first call counts. May be called in any context.
    pub fn deliver(&self, response: Option<&[u8]>) {
        let pad = |bytes: &[u8]| core::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        self.0.populate(response.map(pad));
    }

    pub(crate) fn has_come(&self) -> bool {
        self.get().is_some()
    }

    /// Returns what was delivered, if anything. A short response is padded with zeros.
    pub(crate) fn get(&self) -> Option<Option<&[u8; MAX_REPLY]>> {
        SetOnce::as_ref(&self.0).map(Option::as_ref)
    }
}
