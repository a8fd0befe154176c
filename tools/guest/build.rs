// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates bindings from the installed rdma-core and kernel headers, and compiles the XDP
//! programs.
//!
//! This runs the `bindgen` program, which the kernel build needs anyway,
//! because the crate of that name takes minutes to compile.

use std::{env, fs, path::PathBuf, process::Command};

const ITEMS: &str =
    "_*(ibv|IBV|efa|EFA|manadv|MANADV|ib_uverbs|IB_USER_VERBS|uverbs|UVERBS|rdma_driver_id|\
    rdma_nl|RDMA_NL|udmabuf|UDMABUF|RAI_|NET_SHAPER_|NETDEV_).*|\
    net_shaper_scope|netdev_(queue_type|qstats_scope)|\
    bpf_(cmd|prog_type|attach_type|map_type)|BPF_(F_XDP_HAS_FRAGS|PSEUDO_MAP_FD)|\
    rdma_((get|free)addrinfo|(create|destroy)_ep|listen|get_request|accept|(dis)?connect)";

fn run(command: &mut Command) {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.status() {
        Ok(status) => assert!(status.success(), "{program} failed: {status}"),
        Err(error) => panic!("cannot run {program} ({error}); build through scripts/enter"),
    }
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let header = fs::canonicalize("headers.h").expect("headers.h is in the package");

    // Much of libibverbs is inline functions, which need a compiled wrapper.
    run(Command::new("bindgen")
        .current_dir(&out)
        .arg(&header)
        .args(["--output", "bindings.rs", "--depfile", "bindings.d"])
        .args(["--allowlist-item", ITEMS])
        .args(["--wrap-static-fns", "--wrap-static-fns-path", "inline"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .arg("--no-doc-comments"));
    run(Command::new("cc")
        .current_dir(&out)
        .args(["-O1", "-fPIC", "-w", "-c", "inline.c"]));
    run(Command::new("ar")
        .current_dir(&out)
        .args(["crs", "libverbs_inline.a", "inline.o"]));

    let multiarch = format!("-I/usr/include/{}-linux-gnu", env::consts::ARCH);
    run(Command::new("clang")
        .args(["--target=bpfel", "-O2", "-Werror", "-c", "xdp.bpf.c"])
        .args([&multiarch, "-o"])
        .arg(out.join("xdp.o")));
    let sections = ["pass", "drop", "abort", "reflect", "redirect", "socket"];
    run(Command::new("objcopy")
        .current_dir(&out)
        .arg("--input-target=elf64-little")
        .args(sections.map(|name| format!("--dump-section={name}={name}.bpf")))
        .arg("xdp.o"));
    println!("cargo::rerun-if-changed=xdp.bpf.c");

    let depfile = fs::read_to_string(out.join("bindings.d")).expect("bindgen wrote it");
    for input in depfile.split_whitespace().skip(1) {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-lib=static=verbs_inline");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-lib=rdmacm");
    println!("cargo::rustc-link-lib=efa");
    println!("cargo::rustc-link-lib=mana");
}
