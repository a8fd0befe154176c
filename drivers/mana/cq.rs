// SPDX-License-Identifier: GPL-2.0

//! The CQ of an SQ or RQ, as a NAPI poll sees it.
//!
//! An armed CQ gives one EQE, and must then be armed again. One NAPI instance polls both CQs of a
//! channel, so it arms only a CQ that has had an EQE or a CQE.
//!
//! C counterpart: `struct mana_cq` and `mana_cq_handler()` in `mana_en.c`.

use crate::moderation::DimState;
use gdma::CompletionQueue;
use kernel::prelude::*;
use netdev::dim::Direction;

/// A CQ with its interrupt moderation. It must be dropped before the CQ is destroyed.
#[doc(alias = "mana_cq")]
pub(crate) struct PolledCq {
    #[doc(alias = "gdma_cq")]
    pub(crate) queue: CompletionQueue,
    pub(crate) dim: DimState,
    needs_arming: bool,
}

impl PolledCq {
    /// Wraps `queue`, which is new. The caller must arm it.
    pub(crate) fn new(
        queue: CompletionQueue,
        direction: Direction,
        adaptive: bool,
    ) -> Result<Self> {
        let dim = DimState::new(&queue, direction, adaptive)?;
        Ok(Self {
            queue,
            dim,
            needs_arming: false,
        })
    }

    /// Ends a poll, which has seen an EQE or a CQE if `was_active`.
    #[inline(always)]
    pub(crate) fn finish(&mut self, was_active: bool) {
        self.needs_arming |= was_active;
    }

    /// Arms the CQ, unless it is still armed.
    #[doc(alias = "mana_cq_handler")]
    #[inline(always)]
    pub(crate) fn arm(&mut self) {
        if self.needs_arming {
            self.needs_arming = false;
            self.queue.arm();
            self.dim.sample();
        }
    }
}
