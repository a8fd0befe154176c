// SPDX-License-Identifier: GPL-2.0

//! Interrupt moderation of one CQ.
//!
//! The device delays a CQ's event until a time or a number of completions is reached. The first
//! values go in `MANA_CREATE_WQ_OBJ`, and later ones through a doorbell. They come from
//! `ethtool -C`, or from DIM if moderation is adaptive.
//!
//! C counterpart: the DIM functions of `mana_en.c`.

use gdma::{
    CompletionQueue,
    Moderator, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use kernel_ext::word::SharedU64;
use netdev::{
    dim::{
        Delay,
        Dim,
        Direction, //
    },
    ethtool::Moderation, //
};

/// Returns a port's initial setting: adaptive if the device supports moderation, and otherwise off.
#[doc(alias("MANA_ADAPTIVE_RX_DEF", "MANA_ADAPTIVE_TX_DEF"))]
#[doc(alias("MANA_INTR_MODR_USEC_DEF", "MANA_INTR_MODR_COMP_DEF"))]
pub(crate) fn default(supported: bool) -> Moderation {
    let least = if supported { Moderator::MIN } else { 0 };
    Moderation {
        delay: Delay {
            usecs: least,
            frames: least,
        },
        adaptive: supported,
    }
}

/// A CQ's moderation, which ethtool and the DIM work item both change.
#[pin_data]
pub(crate) struct CoalesceConfig {
    /// Written under the `moderator` lock, so that a late DIM work item cannot override a fixed
    /// delay.
    #[doc(alias("rx_dim_enabled", "tx_dim_enabled"))]
    adaptive: SharedU64,
    #[pin]
    moderator: Mutex<Moderator>,
}

impl CoalesceConfig {
    /// Applies a setting from ethtool. The device must support moderation.
    #[doc(alias = "mana_dim_change")]
    pub(crate) fn set(&self, setting: Moderation) {
        let moderator = self.moderator.lock();
        self.adaptive.set(setting.adaptive);
        if !setting.adaptive {
            moderator.set(setting.delay.usecs, setting.delay.frames);
        }
    }

    /// Applies a delay from DIM, unless adaptive moderation has been turned off.
    #[doc(alias("mana_rx_dim_work", "mana_tx_dim_work"))]
    fn adapt(&self, delay: Delay) {
        let moderator = self.moderator.lock();
        if self.adaptive.get() != 0 {
            moderator.set(delay.usecs, delay.frames);
        }
    }
}

/// The DIM state that a NAPI poll owns. It must be dropped before the CQ is destroyed.
pub(crate) struct DimState {
    /// Keeps the totals that are `dim_event_ctr`, `tx_dim_pkts` and `tx_dim_bytes` in C.
    dim: Dim,
    pub(crate) coalesce: Arc<CoalesceConfig>,
}

impl DimState {
    pub(crate) fn new(cq: &CompletionQueue, direction: Direction, adaptive: bool) -> Result<Self> {
        let coalesce = pin_init!(CoalesceConfig {
            adaptive: SharedU64::default(),
            moderator <- new_mutex!(cq.moderator()),
        });
        let coalesce = Arc::pin_init(coalesce, GFP_KERNEL)?;
        coalesce.adaptive.set(adaptive);
        let shared = coalesce.clone();
        let dim = Dim::new(direction, move |delay| shared.adapt(delay))?;
        Ok(Self { dim, coalesce })
    }

    /// Counts completed packets.
    #[inline]
    pub(crate) fn count(&mut self, packets: u32, bytes: u32) {
        self.dim.count(packets, bytes);
    }

    /// Gives DIM a sample. Called when the CQ is armed.
    #[doc(alias("mana_update_rx_dim", "mana_update_tx_dim"))]
    #[inline(always)]
    pub(crate) fn sample(&mut self) {
        if self.coalesce.adaptive.get() != 0 {
            self.dim.sample();
        }
    }
}
