// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fault mailbox: the last 64 bytes of PCI configuration space, where a guest can inject faults
//! and read activity counts.
//!
//! Real devices have no such thing. No driver uses this range, and Linux lets root access it
//! through sysfs while a driver is bound.

use crate::bus::Bus;

/// The offset of an order's text, which ends with a newline. Reads here return three 32-bit counts.
const TEXT: u64 = 0xc0;
/// A byte that is 1 if the last order was accepted, a zero byte, and the 16-bit count of pending
/// orders.
const STATUS: u64 = 0xfc;

#[derive(Default)]
pub(crate) struct Mailbox {
    text: Vec<u8>,
    pub(crate) accepted: bool,
}

impl Mailbox {
    pub(crate) fn covers(offset: u64) -> bool {
        offset >= TEXT
    }

    /// Handles a store. Returns the order's text once its newline has been written.
    pub(crate) fn write(&mut self, offset: u64, data: &[u8]) -> Option<String> {
        for (at, &byte) in (offset..STATUS).zip(data) {
            self.text.resize((at - TEXT) as usize, b' ');
            self.accepted = false;
            if byte == b'\n' {
                return Some(String::from_utf8_lossy(&self.text).into());
            }
            self.text.push(byte);
        }
        None
    }

    pub(crate) fn read(&self, offset: u64, data: &mut [u8], bus: &Bus) {
        for (at, byte) in (offset..STATUS + 4).zip(data) {
            let word = match (at - TEXT) / 4 {
                0 => bus.activity.commands,
                1 => bus.activity.accesses,
                2 => bus.activity.interrupts.get(),
                _ if at >= STATUS => u32::from(self.accepted) | (bus.faults.pending() as u32) << 16,
                _ => 0,
            };
            *byte = word.to_le_bytes()[at as usize % 4];
        }
    }
}
