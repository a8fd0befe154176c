// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mounts the guest's file systems and loads its drivers.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io, mem};

use anyhow::{ensure, Context, Result};
use nix::libc;
use nix::sys::resource::{setrlimit, Resource, RLIM_INFINITY};
use rdma_lab::paths::{GUEST_SHARE, GUEST_TOOLS};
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

/// The whole environment of a command.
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

/// The part of the set-up that the host chooses.
pub fn prepare(share: bool, modules: &[String], rust: bool) -> Result<()> {
    if share {
        let options = "trans=virtio,version=9p2000.L,msize=512000";
        mount("share", GUEST_SHARE, "9p", options).context("cannot mount the shared folder")?;
        env::set_current_dir(GUEST_SHARE)?;
    }
    let output = Command::new("modprobe")
        .args(["--all", "ib_uverbs", "rdma_ucm"])
        .args(modules)
        .output()?;
    // With --all, modprobe only warns of a module that it cannot find.
    let loaded = |module: &String| Path::new("/sys/module").join(module).exists();
    ensure!(
        output.status.success() && modules.iter().all(loaded),
        "cannot load the drivers: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    // modprobe takes the C driver if the Rust one of that name has not been built.
    for module in modules.iter().filter(|_| rust) {
        let version = fs::read_to_string(format!("/sys/module/{module}/version"));
        ensure!(
            version.is_ok_and(|version| version.ends_with("-rust\n")),
            "the Rust {module} was not built for this kernel"
        );
    }
    Ok(())
}
