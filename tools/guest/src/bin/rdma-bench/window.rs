// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Windows, in which the QEMU plugin of `tools/count` counts the kernel's instructions, and the
//! lines that tell the host what they were.

use std::arch::asm;
use std::fs;

use anyhow::{Context, Result};
use serde_json::json;

/// The displacements that make a `nop` a marker. `tools/count` has the same two.
const OPEN: u32 = u32::from_le_bytes(*b"cnt(");
const CLOSE: u32 = u32::from_le_bytes(*b"cnt)");

fn mark<const DISPLACEMENT: u32>() {
    // SAFETY: A `nop` does nothing, and does not access its operand.
    unsafe {
        asm!("nop dword ptr [rax + {}]", const DISPLACEMENT, options(nostack, preserves_flags))
    };
}

/// Runs `work` in a window. Each window needs one call of [`describe`].
pub fn around<T>(work: impl FnOnce() -> T) -> T {
    mark::<OPEN>();
    let result = work();
    mark::<CLOSE>();
    result
}

/// Says what the first window without a description has run, and gives the devices' commands,
/// accesses and interrupts in it. A window without a workload is discarded.
pub fn describe(workload: Option<&str>, operations: usize, [_, accesses, interrupts]: [u64; 3]) {
    let window = json!({
        "workload": workload,
        "operations": operations,
        "accesses": accesses,
        "interrupts": interrupts,
    });
    println!("{}", json!({ "window": window }));
}

/// Defines a row as the cost of `workload`, less that of `baseline`.
pub fn define_row(name: &str, workload: &str, baseline: Option<&str>) {
    let row = json!({ "name": name, "workload": workload, "baseline": baseline });
    println!("{}", json!({ "row": row }));
}

/// Gives the host the kernel's symbols. The modules and BPF programs of all windows must still be
/// loaded.
pub fn save_symbols() -> Result<()> {
    fs::write("/share/symbols", fs::read("/proc/kallsyms")?).context("cannot save the symbols")
}
