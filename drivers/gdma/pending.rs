// SPDX-License-Identifier: GPL-2.0

//! The device's events that cannot be handled in an interrupt.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Full,
            Release, //
        },
        Arc,
        SetOnce, //
    }, //
};
use kernel_ext::pci::WorkHandle;

/// Something that the device has announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It has stopped working, and must be started anew.
    Reset,
    /// The link is back.
    LinkUp,
    /// The RDMA function goes away. This cancels an earlier [`Self::RdmaResume`].
    RdmaSuspend,
    /// The RDMA function is back.
    RdmaResume,
    /// The reason for a [`Self::Reset`] is that its FPGA is being reprogrammed.
    FpgaReconfig,
}

/// The notices that have not been handled yet.
pub struct PendingEvents {
    pending: [AtomicFlag; 5],
    trigger: SetOnce<WorkHandle>,
}

impl PendingEvents {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = Self {
            pending: [const { AtomicFlag::new(false) }; 5],
            trigger: SetOnce::new(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Pulls `trigger` now, and for each later notice. Only the first trigger is kept.
    pub fn subscribe(&self, trigger: &WorkHandle) {
        self.trigger.populate(trigger.clone());
        trigger.schedule();
    }

    pub(crate) fn post(&self, event: Event) {
        if event == Event::RdmaSuspend {
            self.take(Event::RdmaResume);
        }
        self.pending[event as usize].store(true, Release);
        if let Some(trigger) = self.trigger.as_ref() {
            trigger.schedule();
        }
    }

    /// Returns whether `notice` has come since it was last taken.
    pub fn take(&self, event: Event) -> bool {
        self.pending[event as usize].xchg(false, Full)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_notices)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_on_rdma_holds() -> Result {
        let events = PendingEvents::new()?;
        let take = || [Event::RdmaSuspend, Event::RdmaResume].map(|event| events.take(event));
        events.post(Event::RdmaSuspend);
        events.post(Event::RdmaResume);
        assert_eq!(take(), [true, true]);
        events.post(Event::RdmaResume);
        events.post(Event::RdmaSuspend);
        assert_eq!(take(), [true, false]);
        assert_eq!(take(), [false, false]);
        Ok(())
    }
}
