// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rings in guest memory whose entries carry a phase bit.

use crate::bus::Bus;
use crate::memory::Access;

/// A ring, and the device's place in it.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    base: u64,
    depth: u16,
    entry_size: usize,
    /// Entries passed so far.
    count: u32,
}

impl Ring {
    /// Checks that the depth is a power of two and that the device can reach the ring.
    pub(super) fn new(
        bus: &Bus,
        base: u64,
        depth: u16,
        entry_size: usize,
        access: Access,
    ) -> Result<Self, String> {
        if !depth.is_power_of_two() {
            return Err(format!("ring depth {depth} is not a power of two"));
        }
        if base == 0 || !bus.reaches(base, usize::from(depth) * entry_size, access) {
            return Err(format!("the ring at {base:#x} is not mapped for DMA"));
        }
        Ok(Self {
            base,
            depth,
            entry_size,
            count: 0,
        })
    }

    pub(super) fn depth(&self) -> u16 {
        self.depth
    }

    /// Entries passed so far, as a doorbell counts them.
    pub(super) fn count(&self) -> u16 {
        self.count as u16
    }

    /// The phase of the next entry.
    pub(super) fn phase(&self) -> bool {
        self.count & u32::from(self.depth) == 0
    }

    /// The address of the next entry.
    pub(super) fn address(&self) -> u64 {
        self.base + u64::from(self.count % u32::from(self.depth)) * self.entry_size as u64
    }

    /// Passes the next entry, and returns its address.
    pub(super) fn advance(&mut self) -> u64 {
        let address = self.address();
        self.count = self.count.wrapping_add(1);
        address
    }

    /// Goes back to the first entry and the first phase.
    pub(super) fn rewind(&mut self) {
        self.count = 0;
    }

    /// Writes as much of `entry` as fits the next entry, the byte at `phase_offset` last.
    pub(super) fn push(&mut self, bus: &mut Bus, entry: &[u8], phase_offset: usize) {
        let entry = &entry[..entry.len().min(self.entry_size)];
        bus.publish(self.advance(), entry, phase_offset..phase_offset + 1);
    }
}
