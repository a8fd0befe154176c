// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Test data in which a misplaced, repeated or stale byte range shows.

use anyhow::{bail, ensure, Result};

/// Returns `len` pseudo-random bytes that depend only on `seed`.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut state = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let next = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as u8
    };
    std::iter::repeat_with(next).take(len).collect()
}

/// Fails, naming the first difference, unless `got` equals `want`.
pub fn verify(got: &[u8], want: &[u8]) -> Result<()> {
    ensure!(
        got.len() == want.len(),
        "got {} bytes, expected {}",
        got.len(),
        want.len()
    );
    if let Some(at) = got.iter().zip(want).position(|(a, b)| a != b) {
        bail!(
            "byte {at} of {} is {:#04x}, expected {:#04x}",
            got.len(),
            got[at],
            want[at]
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verify_names_the_first_difference() {
        assert!(verify(&pattern(1, 64), &pattern(1, 64)).is_ok());
        assert!(verify(&pattern(1, 64), &pattern(2, 64)).is_err());
        assert!(verify(&pattern(1, 63), &pattern(1, 64)).is_err());
        let error = verify(&[1, 2, 3], &[1, 5, 6]).unwrap_err();
        assert_eq!(error.to_string(), "byte 1 of 3 is 0x02, expected 0x05");
    }
}
