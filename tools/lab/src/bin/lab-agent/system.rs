// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mounts the guest's file systems, and sets up what commands inherit.

use std::ffi::{OsStr, OsString};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, mem};

use anyhow::{ensure, Context, Result};
use nix::libc;
use nix::sys::resource::{setrlimit, Resource, RLIM_INFINITY};
use rdma_lab::paths::{GUEST_SHARE, GUEST_TOOLS};
use rdma_lab::protocol::Setup;
use rdma_lab::sys::{bind_mount, mount};

const HOSTNAME: &str = "lab";

/// Type, mount point and options of each file system besides the root and `/dev`.
const MOUNTS: &[(&str, &str, &str)] = &[
    ("proc", "/proc", ""),
    ("sysfs", "/sys", ""),
    ("debugfs", "/sys/kernel/debug", ""),
    ("devpts", "/dev/pts", ""),
    ("hugetlbfs", "/dev/hugepages", ""),
    ("tmpfs", "/dev/shm", ""),
    ("tmpfs", "/run", "mode=755"),
    ("tmpfs", "/root", "mode=700"),
    ("tmpfs", "/tmp", ""),
    ("tmpfs", "/var/tmp", ""),
];

/// The environment of a command, apart from `--env`.
pub fn environment() -> [(&'static str, String); 4] {
    [
        ("PATH", format!("{GUEST_TOOLS}:/usr/sbin:/usr/bin")),
        ("HOME", "/root".into()),
        ("USER", "root".into()),
        ("LANG", "C.UTF-8".into()),
    ]
}

/// The part of the set-up that is the same in every guest.
pub fn boot() -> Result<()> {
    for &(kind, place, options) in MOUNTS {
        fs::create_dir_all(place)?;
        mount(kind, place, kind, options).with_context(|| format!("cannot mount {place}"))?;
    }
    // No command can now hide a report from the console by lowering its level.
    fs::write("/sys/module/printk/parameters/ignore_loglevel", "1")?;

    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }

    nix::unistd::sethostname(HOSTNAME)?;
    fs::write(
        "/run/hosts",
        format!("127.0.0.1 localhost {HOSTNAME}\n::1 ip6-localhost\n"),
    )?;
    bind_mount("/run/hosts", "/etc/hosts")?;
    bring_up_loopback().context("cannot bring lo up")?;

    setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY)?;
    Ok(env::set_current_dir("/tmp")?)
}

/// Starting `ip` for this would add a tenth to the time of a boot.
fn bring_up_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: `ifreq` is plain data, for which all zeros are valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: `SIOCSIFFLAGS` reads one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Mounts the share, if there is one, and makes it the commands' folder.
pub fn mount_share(setup: &Setup) -> Result<()> {
    if setup.share {
        let (kind, options) = match setup.virtiofs {
            true => ("virtiofs", ""),
            false => ("9p", "trans=virtio,version=9p2000.L,msize=512000"),
        };
        mount("share", GUEST_SHARE, kind, options).context("cannot mount the shared folder")?;
        env::set_current_dir(GUEST_SHARE)?;
    }
    Ok(())
}

/// From now on the console shows every message as it comes, so a panic need not repeat them.
pub fn end_boot() {
    // A user's kernel may lack the parameter.
    let _ = fs::write("/sys/module/kernel/parameters/panic_print", "0");
}

/// Adds each `NAME=VALUE` to what commands inherit. The agent must have only one thread.
pub fn export(variables: &[OsString]) {
    for variable in variables {
        let mut parts = variable.as_bytes().splitn(2, |&byte| byte == b'=');
        let [name, value] = [(); 2].map(|()| OsStr::from_bytes(parts.next().unwrap_or_default()));
        env::set_var(name, value);
    }
}

/// The entries of a folder, if it exists.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

/// Runs a program, and returns its stdout. The error is its stderr.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
