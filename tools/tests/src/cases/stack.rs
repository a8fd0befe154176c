// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The modules' stack frames, as objdump shows them.
//!
//! The kernel's `checkstack.pl` also counts each epilogue, and so doubles most frames.

use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rdma_lab::{paths, Kernel};

use super::host::output_of;
use crate::harness::{Case, Lab};

/// The default of `CONFIG_FRAME_WARN` on 64-bit machines, which rustc ignores.
const MAX_FRAME: u32 = 2048;
/// The return address, and the most registers that a function saves.
const SAVED: u32 = 8 + 6 * 8;

/// Returns each function of a module, with all that it subtracts from the stack pointer.
fn subtractions(module: &Path) -> Result<Vec<(String, u32)>> {
    let mut objdump = Command::new("objdump");
    objdump.args(["--disassemble", "--demangle", "--no-show-raw-insn"]);
    let mut functions = Vec::new();
    for line in output_of(objdump.arg(module))?.lines() {
        if let Some(name) = line.strip_suffix(">:") {
            functions.push((name.to_owned(), 0));
        } else if let [_, "sub", operands] = line.split_whitespace().collect::<Vec<_>>()[..] {
            let size = operands.strip_prefix("$0x");
            if let Some(size) = size.and_then(|rest| rest.strip_suffix(",%rsp")) {
                // An epilogue may subtract -128, which has a shorter encoding than 128.
                let size = u32::from_str_radix(size, 16).unwrap_or(0);
                functions.last_mut().context("code without a symbol")?.1 += size;
            }
        }
    }
    Ok(functions)
}

fn frames(lab: &mut Lab) -> Result<()> {
    let mut large = Vec::new();
    for module in ["efa.ko", "mana.ko", "mana_ib.ko"] {
        let functions = subtractions(&paths::modules(lab.kernel).join(module))?;
        ensure!(
            functions.iter().any(|&(_, size)| size > 0),
            "no frame was found in {module}"
        );
        for (name, size) in functions {
            if size + SAVED > MAX_FRAME {
                large.push(format!("{module}: {name}>: {}", size + SAVED));
            }
        }
    }
    ensure!(
        large.is_empty(),
        "these frames have more than {MAX_FRAME} bytes:\n{}",
        large.join("\n")
    );
    Ok(())
}

pub fn cases() -> Vec<Case> {
    // KASAN pads the debug kernel's frames.
    vec![Case::lab("stack::frames", frames).kernel(Kernel::Release)]
}
