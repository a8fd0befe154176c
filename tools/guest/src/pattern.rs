// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Test data that reveals misplaced, repeated or stale bytes.

use anyhow::{bail, ensure, Result};
use rdma_random::Random;

/// Returns `len` pseudo-random bytes that depend only on `seed`.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut random = Random::new(seed as u64);
    (0..len).map(|_| random.next_u64() as u8).collect()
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
