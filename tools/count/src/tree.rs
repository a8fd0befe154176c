// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The counts of one window, as a tree of addresses. A node's ancestors are its call stack.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::io::{self, Write};

/// A node's position in the tree. A parent comes before its children.
pub type NodeId = usize;

/// The node above the outermost function of every stack.
pub const ROOT: NodeId = 0;

/// There are lookups for each block that the guest runs, and SipHash would take most of the time.
#[derive(Default)]
pub struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word)
            .wrapping_mul(0xff51_afd7_ed55_8ccd)
            .rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub type WordMap<K, V> = HashMap<K, V, BuildHasherDefault<WordHasher>>;

/// What has run. The code that QEMU generates adds to one of these, so the layout is fixed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Counts {
    pub instructions: u64,
    pub locked: u64,
}

#[derive(Default)]
struct Node {
    parent: NodeId,
    address: u64,
    counts: Counts,
}

pub struct Tree {
    nodes: Vec<Node>,
    children: WordMap<(u64, u64), NodeId>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            children: WordMap::default(),
        }
    }
}

impl Tree {
    /// Finds or adds the node for `address` under `parent`.
    pub fn child(&mut self, parent: NodeId, address: u64) -> NodeId {
        let entry = self.children.entry((parent as u64, address));
        *entry.or_insert_with(|| {
            self.nodes.push(Node {
                parent,
                address,
                counts: Counts::default(),
            });
            self.nodes.len() - 1
        })
    }

    pub fn add(&mut self, node: NodeId, more: Counts) {
        let counts = &mut self.nodes[node].counts;
        counts.instructions += more.instructions;
        counts.locked += more.locked;
    }

    /// Writes little-endian 64-bit words: the number of nodes, and then each node's parent, address,
    /// instructions and locked operations. The first node is the root.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        out.write_all(&(self.nodes.len() as u64).to_le_bytes())?;
        for node in &self.nodes {
            let Counts {
                instructions,
                locked,
            } = node.counts;
            let words = [node.parent as u64, node.address, instructions, locked];
            out.write_all(words.map(u64::to_le_bytes).as_flattened())?;
        }
        out.flush()
    }

    /// The addresses from the outermost caller down to `node`.
    #[cfg(test)]
    pub fn path(&self, node: NodeId) -> Vec<u64> {
        match node {
            ROOT => Vec::new(),
            _ => [
                self.path(self.nodes[node].parent),
                vec![self.nodes[node].address],
            ]
            .concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_node_for_each_caller() {
        let mut tree = Tree::default();
        let caller = tree.child(ROOT, 0x10);
        for (parent, instructions, locked) in [(caller, 5, 1), (ROOT, 7, 0), (caller, 6, 2)] {
            let node = tree.child(parent, 0x20);
            let counts = Counts {
                instructions,
                locked,
            };
            tree.add(node, counts);
        }
        let mut bytes = Vec::new();
        tree.write(&mut bytes).unwrap();
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let nodes = [[0; 4], [0, 0x10, 0, 0], [1, 0x20, 11, 3], [0, 0x20, 7, 0]];
        assert_eq!((words[0], &words[1..]), (4, nodes.as_flattened()));
    }
}
