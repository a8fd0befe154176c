// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Attaches the XDP programs of `xdp.bpf.c` through a BPF link.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{bail, Context, Result};
use nix::{errno::Errno, libc, net::if_::if_nametoindex};

use crate::sys::{BPF_LINK_CREATE, BPF_PROG_LOAD, BPF_PROG_TYPE_XDP, BPF_XDP};

/// Makes the attachment fail where the kernel would fall back to generic XDP.
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// Runs a `bpf()` command that returns a descriptor. `words` is the start of its `union bpf_attr`.
fn bpf(command: u32, words: &[u32]) -> io::Result<OwnedFd> {
    // SAFETY: The kernel only reads `words`, and the memory that they point to.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) };
    // SAFETY: The descriptor is new, and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(fd)? as i32) })
}

/// A loaded program.
pub struct Program(OwnedFd);

impl Program {
    /// Loads the program for `action`.
    pub fn load(action: &str) -> Result<Self> {
        let code: &[u8] = match action {
            "pass" => include_bytes!(concat!(env!("OUT_DIR"), "/pass.bpf")),
            "drop" => include_bytes!(concat!(env!("OUT_DIR"), "/drop.bpf")),
            "abort" => include_bytes!(concat!(env!("OUT_DIR"), "/abort.bpf")),
            "reflect" => include_bytes!(concat!(env!("OUT_DIR"), "/reflect.bpf")),
            "redirect" => include_bytes!(concat!(env!("OUT_DIR"), "/redirect.bpf")),
            _ => bail!("there is no action {action}"),
        };
        let halves = |address: usize| [address as u32, (address >> 32) as u32];
        let load = [
            [BPF_PROG_TYPE_XDP, (code.len() / size_of::<u64>()) as u32],
            halves(code.as_ptr().expose_provenance()),
            halves(c"GPL".as_ptr().expose_provenance()),
        ];
        let program = bpf(BPF_PROG_LOAD, load.as_flattened()).context("cannot load the program")?;
        Ok(Self(program))
    }

    /// Attaches the program in driver mode, until the result is dropped.
    pub fn attach(&self, interface: &str) -> Result<OwnedFd> {
        let (fd, ifindex) = (self.0.as_raw_fd() as u32, if_nametoindex(interface)?);
        bpf(BPF_LINK_CREATE, &[fd, ifindex, BPF_XDP, XDP_FLAGS_DRV_MODE])
            .context("cannot attach the program")
    }
}

/// Loads and attaches the program for `action`, until the result is dropped.
pub fn attach(interface: &str, action: &str) -> Result<OwnedFd> {
    Program::load(action)?.attach(interface)
}
