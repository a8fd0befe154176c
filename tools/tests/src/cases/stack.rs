// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The modules' stack frames, as the kernel's `checkstack.pl` finds them.

use std::process::Command;

use anyhow::{ensure, Context, Result};
use rdma_lab::{paths, Kernel};

use super::host::output_of;
use crate::harness::{Case, Lab};

/// The default of `CONFIG_FRAME_WARN` on 64-bit machines, which rustc does not heed.
const MAX_FRAME: u32 = 2048;

const CHECK: &str = r#"set -e -o pipefail
    for module in "$2"/*.ko; do
        echo "module ${module##*/}"
        objdump --disassemble "$module" | perl "$1/source/scripts/checkstack.pl" x86_64 100
    done"#;

fn frames(lab: &mut Lab) -> Result<()> {
    let mut check = Command::new("bash");
    check.args(["-c", CHECK, "-"]);
    let report = output_of(check.args([paths::kernel(lab.kernel), paths::modules(lab.kernel)]))?;
    let modules: Vec<_> = report.split("module ").skip(1).collect();
    ensure!(modules.len() == 3, "there are not three modules:\n{report}");
    let mut large = Vec::new();
    for module in modules {
        let frames: Vec<_> = module.lines().skip(1).collect();
        ensure!(!frames.is_empty(), "no frame was found in {module}");
        for frame in frames {
            let size = frame
                .rsplit(':')
                .next()
                .and_then(|size| size.trim().parse().ok());
            let size: u32 = size.with_context(|| format!("there is no size in {frame:?}"))?;
            large.extend((size > MAX_FRAME).then_some(frame));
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
