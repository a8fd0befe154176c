// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Choosing the values of mutated fields.

use rdma_random::Random;

/// Returns a value near `value`, or a boundary value, for a field of `bits` bits.
pub fn distort(random: &mut Random, value: u64, bits: usize) -> u64 {
    let (bit, small) = (1 << random.below(bits), random.below(16) as u64);
    let (any, flipped, max) = (random.next_u64(), value ^ bit, u64::MAX);
    let (above, below) = (value.wrapping_add(small + 1), value.wrapping_sub(small + 1));
    random.pick(&[0, small, above, below, flipped, bit, bit - 1, max, any])
}
