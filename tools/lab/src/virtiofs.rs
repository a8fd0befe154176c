// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves folders to a guest whose kernel has no 9p.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

/// Returns the command that serves `folder` on `socket`, which QEMU can connect to at once.
pub(crate) fn server(folder: &Path, writable: bool, socket: &Path, log: File) -> Result<Command> {
    let mut command = Command::new("/usr/libexec/virtiofsd");
    command
        .args([
            "--fd=0",
            "--sandbox=none",
            "--seccomp=none",
            "--log-level=error",
        ])
        .args(["--announce-submounts", "--inode-file-handles=never"])
        .args(match writable {
            true => &["--cache=never", "--allow-mmap"],
            false => &["--cache=always", "--readonly"],
        })
        .arg("--shared-dir")
        .arg(folder)
        .stdin(OwnedFd::from(UnixListener::bind(socket)?))
        .stdout(Stdio::null())
        .stderr(log);
    Ok(command)
}
