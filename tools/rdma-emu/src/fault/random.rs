// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The random numbers behind `corrupt`, `garble`, `junk`, `loss` and `reorder`.
//!
//! The sequence is the same in every release, so that a seed reproduces a run.

/// SplitMix64.
#[derive(Default)]
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number below `limit`, or 0 if `limit` is 0.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit.max(1) as u64) as usize
    }

    /// Overwrites up to three aligned fields with edge values: 0, all ones, a power of two and the
    /// like.
    ///
    /// Early fields are chosen more often, as most messages are short.
    pub(crate) fn corrupt(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(3) {
            let width = 1 << self.below(4);
            let reach = 1 + self.below(bytes.len() / width);
            let Some(field) = bytes.chunks_exact_mut(width).nth(self.below(reach)) else {
                continue;
            };
            let bit = 1 << self.below(8 * width);
            let value = [0, u64::MAX, bit, bit - 1, self.next()][self.below(5)];
            field.copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }

    /// Flips one bit.
    pub(crate) fn garble(&mut self, bytes: &mut [u8]) {
        if let Some(byte) = bytes.get_mut(self.below(bytes.len())) {
            *byte ^= 1 << self.below(8);
        }
    }
}
