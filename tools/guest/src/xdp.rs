// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Attaches the XDP programs of `xdp.bpf.c` through a BPF link.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{bail, Context, Result};
use nix::{errno::Errno, libc, net::if_::if_nametoindex};

use crate::sys::*;

/// Makes the attachment fail where the kernel would fall back to generic XDP.
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// `SOCKETS` in `xdp.bpf.c`.
const MAP_PLACEHOLDER: u64 = 0x0123_4567_89ab_cdef;
/// The entries of an XSKMAP.
const MAX_QUEUES: u32 = 64;

/// Runs a `bpf()` command. `words` is the start of its `union bpf_attr`.
fn call(command: u32, words: &[u32]) -> io::Result<i32> {
    // SAFETY: For the commands of this module the kernel only reads `words`, and the memory that
    // they point to.
    let code = unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) };
    Ok(Errno::result(code)? as i32)
}

/// Like [`call`], for a command that returns a descriptor.
fn bpf(command: u32, words: &[u32]) -> io::Result<OwnedFd> {
    let fd = call(command, words)?;
    // SAFETY: The descriptor is new, and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn halves<T>(pointer: *const T) -> [u32; 2] {
    let address = pointer.expose_provenance();
    [address as u32, (address >> 32) as u32]
}

/// If `code` loads [`MAP_PLACEHOLDER`], creates an XSKMAP and makes it load that instead.
fn link_map(code: &mut [u8]) -> Result<Option<OwnedFd>> {
    // A 64-bit constant is in the immediates of two instructions.
    let placeholder = MAP_PLACEHOLDER.to_le_bytes();
    let loads_it = |pair: &[u8]| pair[4..8] == placeholder[..4] && pair[12..] == placeholder[4..];
    let Some(index) = code.windows(16).step_by(8).position(loads_it) else {
        return Ok(None);
    };
    let map = bpf(BPF_MAP_CREATE, &[BPF_MAP_TYPE_XSKMAP, 4, 4, MAX_QUEUES])
        .context("cannot create an XSKMAP")?;
    let pair = &mut code[index * 8..][..16];
    // This is the source register.
    pair[1] |= (BPF_PSEUDO_MAP_FD as u8) << 4;
    pair[4..8].copy_from_slice(&map.as_raw_fd().to_le_bytes());
    pair[12..].fill(0);
    Ok(Some(map))
}

/// A loaded program.
pub struct Program {
    fd: OwnedFd,
    /// The XSKMAP of the action `socket`.
    sockets: Option<OwnedFd>,
}

impl Program {
    /// Loads the program for `action`. With `.frags` after it, the program supports fragments.
    pub fn load(action: &str) -> Result<Self> {
        let (action, flags) = match action.strip_suffix(".frags") {
            Some(action) => (action, BPF_F_XDP_HAS_FRAGS),
            None => (action, 0),
        };
        let code: &[u8] = match action {
            "pass" => include_bytes!(concat!(env!("OUT_DIR"), "/pass.bpf")),
            "drop" => include_bytes!(concat!(env!("OUT_DIR"), "/drop.bpf")),
            "abort" => include_bytes!(concat!(env!("OUT_DIR"), "/abort.bpf")),
            "reflect" => include_bytes!(concat!(env!("OUT_DIR"), "/reflect.bpf")),
            "redirect" => include_bytes!(concat!(env!("OUT_DIR"), "/redirect.bpf")),
            "socket" => include_bytes!(concat!(env!("OUT_DIR"), "/socket.bpf")),
            _ => bail!("there is no action {action}"),
        };
        let mut code = code.to_vec();
        let sockets = link_map(&mut code)?;
        let load = [
            [BPF_PROG_TYPE_XDP, (code.len() / size_of::<u64>()) as u32],
            halves(code.as_ptr()),
            halves(c"GPL".as_ptr()),
            // There is no log.
            [0; 2],
            [0; 2],
            [0, flags],
        ];
        let fd = bpf(BPF_PROG_LOAD, load.as_flattened()).context("cannot load the program")?;
        Ok(Self { fd, sockets })
    }

    /// Makes the action `socket` redirect the frames of `queue` to `socket`, until that is closed.
    pub fn add_socket(&self, queue: u32, socket: impl AsFd) -> Result<()> {
        let map = self.sockets.as_ref().context("the program has no map")?;
        let fd = socket.as_fd().as_raw_fd();
        let update = [[map.as_raw_fd() as u32, 0], halves(&queue), halves(&fd)];
        call(BPF_MAP_UPDATE_ELEM, update.as_flattened()).context("cannot add the socket")?;
        Ok(())
    }

    /// Attaches the program in driver mode, until the result is dropped.
    pub fn attach(&self, interface: &str) -> Result<OwnedFd> {
        let (fd, ifindex) = (self.fd.as_raw_fd() as u32, if_nametoindex(interface)?);
        bpf(BPF_LINK_CREATE, &[fd, ifindex, BPF_XDP, XDP_FLAGS_DRV_MODE])
            .context("cannot attach the program")
    }
}

/// Loads and attaches the program for `action`, until the result is dropped.
pub fn attach(interface: &str, action: &str) -> Result<OwnedFd> {
    Program::load(action)?.attach(interface)
}
