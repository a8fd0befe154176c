// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The seeded corruption behind `corrupt`, `garble` and `junk`.

use rdma_random::Random;

/// Overwrites up to three aligned fields with edge values: 0, all ones, a power of two and the
/// like.
///
/// Early fields are chosen more often, as most messages are short.
pub(crate) fn corrupt(random: &mut Random, bytes: &mut [u8]) {
    for _ in 0..=random.below(3) {
        let width = 1 << random.below(4);
        let reach = 1 + random.below(bytes.len() / width);
        let Some(field) = bytes.chunks_exact_mut(width).nth(random.below(reach)) else {
            continue;
        };
        let bit = 1 << random.below(8 * width);
        let value = [0, u64::MAX, bit, bit - 1, random.next_u64()][random.below(5)];
        field.copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Flips one bit.
pub(crate) fn garble(random: &mut Random, bytes: &mut [u8]) {
    if let Some(byte) = bytes.get_mut(random.below(bytes.len())) {
        *byte ^= 1 << random.below(8);
    }
}
