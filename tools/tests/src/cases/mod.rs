// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The test cases, one module per subject.

pub mod host;
mod lint;

use anyhow::Result;

use crate::harness::Case;

/// Every case but cargo's own tests, which [`host`] finds on demand.
pub fn all() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    cases.extend(lint::cases()?);
    Ok(cases)
}
