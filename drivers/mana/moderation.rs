// SPDX-License-Identifier: GPL-2.0

//! The interrupt moderation of one queue, fixed or adaptive.

use gdma::{
    CompletionQueue,
    Moderator, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use netdev::{
    dim::{
        Delay,
        Dim,
        Direction, //
    },
    ethtool::Moderation, //
};

/// Returns what a queue starts with, on a device that has moderation or on one that has none.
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

/// The user's side.
#[pin_data]
pub(crate) struct CoalesceConfig {
    /// Changed under the lock, so that no late adaptation overrides a fixed delay.
    adaptive: AtomicFlag,
    #[pin]
    moderator: Mutex<Moderator>,
}

impl CoalesceConfig {
    /// Applies a setting, on a device that has moderation.
    pub(crate) fn set(&self, setting: Moderation) {
        let moderator = self.moderator.lock();
        self.adaptive.store(setting.adaptive, Relaxed);
        if !setting.adaptive {
            moderator.set(setting.delay.usecs, setting.delay.frames);
        }
    }

    fn adapt(&self, delay: Delay) {
        let moderator = self.moderator.lock();
        if self.adaptive.load(Relaxed) {
            moderator.set(delay.usecs, delay.frames);
        }
    }
}

/// The poller's side. It must be dropped before the queue is destroyed.
pub(crate) struct DimState {
    dim: Dim,
    pub(crate) coalesce: Arc<CoalesceConfig>,
}

impl DimState {
    pub(crate) fn new(cq: &CompletionQueue, direction: Direction, adaptive: bool) -> Result<Self> {
        let coalesce = pin_init!(CoalesceConfig { adaptive: AtomicFlag::new(adaptive), moderator <- new_mutex!(cq.moderator()) });
        let coalesce = Arc::pin_init(coalesce, GFP_KERNEL)?;
        let shared = coalesce.clone();
        let dim = Dim::new(direction, move |delay| shared.adapt(delay))?;
        Ok(Self { dim, coalesce })
    }

    /// Counts a completed packet.
    pub(crate) fn count(&mut self, bytes: u32) {
        self.dim.count(1, bytes);
    }

    /// Notes that the queue has been emptied.
    pub(crate) fn sample(&mut self) {
        if self.coalesce.adaptive.load(Relaxed) {
            self.dim.sample();
        }
    }
}
