// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where things are, inside the root and inside the guest.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::Kernel;

/// The checkout, both in the root and (read-only) in the guest.
pub const CHECKOUT: &str = "/src";
/// The programs of `tools/`, in the guest.
pub const GUEST_TOOLS: &str = "/opt/lab/bin";
/// This project's modules, in the guest.
pub const GUEST_MODULES: &str = "/opt/lab/modules";
/// The shared folder, in the guest.
pub const GUEST_SHARE: &str = "/share";

/// The checkout's folder for build output and logs.
pub fn build() -> PathBuf {
    Path::new(CHECKOUT).join("build")
}

/// The kernel's build tree.
pub fn kernel(kernel: Kernel) -> PathBuf {
    build().join(format!("{kernel}/kernel"))
}

/// This project's modules, as built for `kernel`.
pub fn modules(kernel: Kernel) -> PathBuf {
    build().join(format!("{kernel}/modules"))
}

/// The programs of `tools/`.
pub fn tools() -> Result<PathBuf> {
    Ok(from_enter("CARGO_TARGET_DIR")?.join("release"))
}

/// The Debian root without the mounts that `scripts/enter` adds.
pub(crate) fn root() -> Result<PathBuf> {
    from_enter("LAB_ROOT")
}

/// Turns a path inside the root into the one that the user knows.
pub fn on_host(path: &Path) -> PathBuf {
    if let Ok(rest) = path.strip_prefix("/host") {
        return Path::new("/").join(rest);
    }
    match (path.strip_prefix(CHECKOUT), from_enter("LAB_HOST_TOP")) {
        (Ok(rest), Ok(top)) => top.join(rest),
        _ => path.to_owned(),
    }
}

fn from_enter(variable: &str) -> Result<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .with_context(|| format!("{variable} is not set; start this program with scripts/enter"))
}
