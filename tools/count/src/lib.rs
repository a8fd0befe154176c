// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A TCG plugin that counts the instructions of an x86-64 guest's kernel, by call stack.
//!
//! Load it with `-smp 1 -plugin librdma_count.so,out=FILE`. A program in the guest opens and closes
//! a *window* with the two markers of [`decode`]. At each close, the window's call tree is appended
//! to the file, in the format of [`tree::Tree::write`]. The plugin knows no symbols: `tools/bench`
//! decides what each address belongs to.

mod decode;
mod stacks;
mod tree;

// These link only inside QEMU.
#[cfg(not(test))]
mod plugin;
#[cfg(not(test))]
mod qemu;
