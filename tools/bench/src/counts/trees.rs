// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the call trees that the plugin of `tools/count` writes, one for each window.

use anyhow::{ensure, Context, Result};

/// A block of code or a call, under the call stack that led to it.
pub struct Node {
    /// The index of an earlier node. The first node is the root, and has no code.
    pub parent: usize,
    pub address: u64,
    pub instructions: u64,
    pub locked: u64,
}

pub fn parse(mut bytes: &[u8]) -> Result<Vec<Vec<Node>>> {
    let mut trees = Vec::new();
    while !bytes.is_empty() {
        let mut word = || -> Result<u64> {
            let (word, rest) = bytes.split_first_chunk().context("the counts end early")?;
            bytes = rest;
            Ok(u64::from_le_bytes(*word))
        };
        let mut nodes = Vec::new();
        for index in 0..word()? {
            let parent = word()?;
            ensure!(parent < index.max(1), "a node comes before its parent");
            nodes.push(Node {
                parent: parent as usize,
                address: word()?,
                instructions: word()?,
                locked: word()?,
            });
        }
        trees.push(nodes);
    }
    Ok(trees)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_refused() {
        let read = |words: &[u64]| {
            parse(&Vec::from_iter(
                words.iter().flat_map(|word| word.to_le_bytes()),
            ))
        };
        let trees = read(&[1, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0x20, 7, 1]).unwrap();
        let node = &trees[1][1];
        assert_eq!((node.address, node.instructions, node.locked), (0x20, 7, 1));
        assert!(read(&[2, 0, 0, 0, 0, 0, 0x20, 7]).is_err());
        assert!(read(&[2, 0, 0, 0, 0, 1, 0x20, 7, 1]).is_err());
    }
}
