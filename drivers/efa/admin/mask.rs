// SPDX-License-Identifier: GPL-2.0

//! When to do without the management interrupt.
//!
//! An interrupt for a completion that polling has found is wasted. Masking it costs two register
//! writes, so that is done only in a run of such commands.

/// How many commands in a row must have been found by polling.
const RUN: u8 = 8;

#[derive(Default)]
pub(super) struct Mask {
    polled: u8,
}

impl Mask {
    /// Notes a command that did not sleep, and returns whether to mask the interrupt now.
    pub(super) fn note_polled(&mut self) -> bool {
        self.polled = self.polled.saturating_add(1);
        self.polled == RUN
    }

    /// Ends the run, and returns whether the interrupt has to be unmasked.
    pub(super) fn lift(&mut self) -> bool {
        core::mem::take(&mut self.polled) >= RUN
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kernel::macros::kunit_tests(efa_rs_interrupt_mask)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_masks_and_only_once() {
        let mut mask = Mask::default();
        for (commands, writes) in [(7, 0), (8, 1), (1000, 1), (7, 0)] {
            assert_eq!((0..commands).filter(|_| mask.note_polled()).count(), writes);
            assert_eq!(mask.lift(), writes == 1);
        }
    }
}
