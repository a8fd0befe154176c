// SPDX-License-Identifier: GPL-2.0 OR MIT

//! EFA options that model firmware quirks: slow resets, lost reads and lost interrupts.

use crate::guest::{boot, Device};
use crate::slot::Slot;
use crate::verbs::{ALL_ACCESS, IOVA};
use efa_wire::{admin::*, page_list::PageList, regs};
use rdma_emu::trace::Trace;
use std::time::Duration;

/// A device whose first reset has begun.
fn resetting(options: &str) -> Device {
    let [device] = Slot::plug_in([options], &Trace::default()).map(Device::new);
    device.begin_reset(regs::ResetReason::NORMAL);
    device
}

#[test]
fn a_slow_reset_ends_after_its_time() {
    let device = resetting("efa,reset-ms=170");
    device.write(regs::CONTROL, 0);
    for (ms, in_reset) in [(0, true), (169, true), (170, false)] {
        device.fabric().advance(Duration::from_millis(ms));
        assert_eq!(device.in_reset(), Some(in_reset));
    }
    device.assert_clean();
}

#[test]
fn reads_are_lost_at_both_ends_of_a_reset() {
    for (options, during, after) in [
        (
            "efa,lost-reads=2",
            [None, None, Some(true)],
            [None, None, Some(false)],
        ),
        ("efa,mute-in-reset=on", [None; 3], [Some(false); 3]),
    ] {
        let device = resetting(options);
        assert_eq!([(); 3].map(|()| device.in_reset()), during);
        device.write(regs::CONTROL, 0);
        assert_eq!([(); 3].map(|()| device.in_reset()), after);
        device.assert_clean();
    }
}

#[test]
fn a_masked_interrupt_can_be_lost() {
    let mut device = boot("efa,masked-interrupts=lose");
    device.write(regs::INTERRUPT_MASK, 1);
    device.run(AllocPd {});
    device.write(regs::INTERRUPT_MASK, 0);
    assert_eq!(device.interrupts(0), 0);
    device.run(AllocPd {});
    assert_eq!(device.interrupts(0), 1);
}

#[test]
fn relaxed_ordering_can_be_reserved() {
    let register = |options| {
        let mut device = boot(options);
        let mut command = Device::region(device.run(AllocPd {}).pd, 1, ALL_ACCESS);
        command.iova = (IOVA & !0xfff).into();
        command.pages = PageList::inline([device.allocate(4096), 0, 0, 0]);
        command.flags = command.flags.with_relaxed_ordering(true);
        (device.try_run(command).is_ok(), device)
    };
    assert!(register("efa").0);
    register("efa,relaxed-ordering=off")
        .1
        .assert_violation("relaxed ordering");
}
