// SPDX-License-Identifier: GPL-2.0 OR MIT

//! EFA options that model firmware quirks: slow resets, lost reads and lost interrupts.

use crate::guest::{boot, Device};
use crate::slot::Slot;
use crate::verbs::{ALL_ACCESS, IOVA};
use efa_wire::{admin::*, page_list::PageList, regs};
use rdma_emu::trace::Trace;
use std::time::Duration;

/// A device that no driver has initialised, and the address for its register read responses.
struct Uninitialised(Slot, u64);

impl Uninitialised {
    /// Creates the device, and starts a reset.
    fn new(options: &str) -> Self {
        let [slot] = Slot::plug_in([options], &Trace::default());
        let response = slot.allocate(8);
        let this = Self(slot, response);
        this.write(
            regs::CONTROL,
            regs::Control::default().with_reset(true).get(),
        );
        this.write(regs::READ_RESPONSE_HI, 0);
        this.write(regs::READ_RESPONSE_LO, response as u32);
        this
    }

    fn write(&self, register: usize, value: u32) {
        self.0.store(0, register as u64, &value.to_le_bytes());
    }

    /// The status register's reset bit, or `None` if the read gets no response.
    fn in_reset(&self) -> Option<bool> {
        let response = || self.0.load::<regs::ReadResponse>(self.1);
        let id = response().id.get() + 1;
        let request = regs::ReadRequest::default().with_id(id);
        self.write(
            regs::READ_REQUEST,
            request.with_offset(regs::STATUS as u16).get(),
        );
        (response().id == id).then(|| regs::Status::new(response().value.get()).reset_in_progress())
    }
}

#[test]
fn a_slow_reset_ends_after_its_time() {
    let device = Uninitialised::new("efa,reset-ms=170");
    device.write(regs::CONTROL, 0);
    for (ms, in_reset) in [(0, true), (169, true), (170, false)] {
        device.0.fabric().advance(Duration::from_millis(ms));
        assert_eq!(device.in_reset(), Some(in_reset));
    }
    device.0.assert_clean();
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
        let device = Uninitialised::new(options);
        assert_eq!([(); 3].map(|()| device.in_reset()), during);
        device.write(regs::CONTROL, 0);
        assert_eq!([(); 3].map(|()| device.in_reset()), after);
        device.0.assert_clean();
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
