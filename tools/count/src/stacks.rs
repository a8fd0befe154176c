// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows the calls on each of the kernel's stacks.
//!
//! Returns are not watched. A call has returned once the stack pointer is above its return address.
//! A task switch or a switch to the IRQ stack needs no care either, because the stack pointer says
//! which stack is in use.

use crate::tree::{NodeId, Tree, WordMap, ROOT};

/// The size and the alignment of a kernel stack, without KASAN.
const STACK_SIZE: u64 = 16 << 10;

/// A call that has not returned.
struct Frame {
    /// Where the return address is.
    slot: u64,
    node: NodeId,
    /// Whether `node` is the callee's first instruction, and no longer the call.
    entered: bool,
}

#[derive(Default)]
pub struct Stacks(WordMap<u64, Vec<Frame>>);

impl Stacks {
    fn live_frames(&mut self, sp: u64) -> &mut Vec<Frame> {
        let frames = self.0.entry(sp / STACK_SIZE).or_default();
        while frames.pop_if(|frame| frame.slot < sp).is_some() {}
        frames
    }

    /// Takes note of the call instruction at `address`, before it runs.
    pub fn call(&mut self, tree: &mut Tree, address: u64, sp: u64) {
        let frames = self.live_frames(sp);
        let caller = frames.last().map_or(ROOT, |frame| frame.node);
        frames.push(Frame {
            slot: sp.wrapping_sub(8),
            node: tree.child(caller, address),
            entered: false,
        });
    }

    /// Returns the node of the block at `address`, which is about to run.
    pub fn block(&mut self, tree: &mut Tree, address: u64, sp: u64) -> NodeId {
        let Some(frame) = self.live_frames(sp).last_mut() else {
            return tree.child(ROOT, address);
        };
        let node = tree.child(frame.node, address);
        // The callee stays on the stack, so that it also answers for what it reaches by a tail call.
        // An interrupt that comes first has a lower stack pointer.
        if !frame.entered && frame.slot == sp {
            (frame.node, frame.entered) = (node, true);
        }
        node
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u64 = 10 * STACK_SIZE - 0x100;

    #[derive(Default)]
    struct Cpu(Stacks, Tree);

    impl Cpu {
        fn call(&mut self, address: u64, sp: u64) {
            self.0.call(&mut self.1, address, sp);
        }

        fn run(&mut self, address: u64, sp: u64) -> Vec<u64> {
            let node = self.0.block(&mut self.1, address, sp);
            self.1.path(node)
        }
    }

    #[test]
    fn a_frame_lasts_through_a_tail_call_and_ends_with_the_return() {
        let mut cpu = Cpu::default();
        cpu.call(1, SP);
        assert_eq!(cpu.run(20, SP - 8), [1, 20]);
        cpu.call(21, SP - 32);
        assert_eq!(cpu.run(30, SP - 40), [1, 20, 21, 30]);
        assert_eq!(cpu.run(22, SP - 32), [1, 20, 22]);
        assert_eq!(cpu.run(40, SP - 8), [1, 20, 40]);
        assert_eq!(cpu.run(2, SP), [2]);
    }

    #[test]
    fn an_interrupt_is_not_taken_for_the_callee() {
        let mut cpu = Cpu::default();
        cpu.call(1, SP);
        assert_eq!(cpu.run(90, SP - 56), [1, 90]);
        assert_eq!(cpu.run(20, SP - 8), [1, 20]);
        assert_eq!(cpu.run(21, SP - 16), [1, 20, 21]);
    }

    #[test]
    fn each_stack_keeps_its_frames() {
        let mut cpu = Cpu::default();
        cpu.call(1, SP);
        cpu.run(20, SP - 8);
        assert_eq!(cpu.run(50, SP + STACK_SIZE), [50]);
        assert_eq!(cpu.run(60, SP - STACK_SIZE), [60]);
        assert_eq!(cpu.run(21, SP - 16), [1, 20, 21]);
    }
}
