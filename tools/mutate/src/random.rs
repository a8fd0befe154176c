// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Seeded choices.

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Something near `value` or at an edge, for a field of so many `bits`.
    pub fn distort(&mut self, value: u64, bits: usize) -> u64 {
        let (bit, small, any) = (1 << self.below(bits), self.below(16) as u64, self.next());
        let (above, below) = (value.wrapping_add(small + 1), value.wrapping_sub(small + 1));
        self.pick(&[
            0,
            small,
            above,
            below,
            value ^ bit,
            bit,
            bit - 1,
            u64::MAX,
            any,
        ])
    }
}
