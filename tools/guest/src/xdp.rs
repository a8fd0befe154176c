// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Small XDP programs that act on UDP over IPv4 to the discard port, and pass all else.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{bail, Context, Result};

const PROG_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
/// Fails where the kernel would fall back to its generic XDP.
const DRIVER_MODE: u32 = 1 << 2;
const HELPER_REDIRECT: i32 = 23;

const ABORTED: i32 = 0;
const DROP: i32 = 1;
const PASS: i32 = 2;
const TX: i32 = 3;

// Opcodes.
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const STORE_16: u8 = 0x6b;
const STORE_32: u8 = 0x63;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const SKIP_IF_EQUAL: u8 = 0x15;
const SKIP_IF_AT_MOST: u8 = 0xbd;
const CALL: u8 = 0x85;
const EXIT: u64 = 0x95;

/// The register that points to the frame.
const FRAME: u8 = 6;

fn op(code: u8, to: u8, from: u8, offset: i16, value: i32) -> u64 {
    u64::from(code)
        | u64::from(to | from << 4) << 8
        | u64::from(offset as u16) << 16
        | u64::from(value as u32) << 32
}

fn verdict(action: i32) -> Vec<u64> {
    vec![op(SET, 0, 0, 0, action), EXIT]
}

/// Passes frames that are not for the discard port.
fn filter() -> Vec<u64> {
    let mut code = vec![
        op(LOAD_32, FRAME, 1, 0, 0),
        op(LOAD_32, 2, 1, 4, 0),
        op(COPY, 3, FRAME, 0, 0),
        op(ADD, 3, 0, 0, 42),
        op(SKIP_IF_AT_MOST, 3, 2, 2, 0),
    ];
    code.extend(verdict(PASS));
    // The EtherType and the destination port.
    for (offset, value) in [(12, 0x0800u16), (36, 9)] {
        code.push(op(LOAD_16, 2, FRAME, offset, 0));
        code.push(op(SKIP_IF_EQUAL, 2, 0, 2, value.to_be().into()));
        code.extend(verdict(PASS));
    }
    code
}

/// Swaps the Ethernet and the IP addresses, which leaves the checksums right.
fn turn_around() -> Vec<u64> {
    let swap = |(load, store, a, b)| {
        [
            op(load, 2, FRAME, a, 0),
            op(load, 3, FRAME, b, 0),
            op(store, FRAME, 3, a, 0),
            op(store, FRAME, 2, b, 0),
        ]
    };
    [
        (LOAD_32, STORE_32, 0, 6),
        (LOAD_16, STORE_16, 4, 10),
        (LOAD_32, STORE_32, 26, 30),
    ]
    .map(swap)
    .concat()
}

/// Runs a command whose attributes are `words`, and which returns a descriptor.
fn bpf(command: i32, words: &[u32]) -> io::Result<OwnedFd> {
    // SAFETY: The kernel only reads the words, and what the callers have them point to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) } {
        // SAFETY: The descriptor is new, and has no other owner.
        fd @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Attaches a program to the driver, until the result is dropped.
pub fn attach(interface: u32, action: &str) -> Result<OwnedFd> {
    let redirect = vec![
        op(SET, 1, 0, 0, interface as i32),
        op(SET, 2, 0, 0, 0),
        op(CALL, 0, 0, 0, HELPER_REDIRECT),
        EXIT,
    ];
    let rest = match action {
        "pass" => verdict(PASS),
        "drop" => verdict(DROP),
        "abort" => verdict(ABORTED),
        "reflect" => [turn_around(), verdict(TX)].concat(),
        "redirect" => [turn_around(), redirect].concat(),
        _ => bail!("there is no action {action}"),
    };
    let code = [filter(), rest].concat();
    let halves = |address: usize| [address as u32, (address >> 32) as u32];
    let load = [
        [PROG_TYPE_XDP, code.len() as u32],
        halves(code.as_ptr().expose_provenance()),
        halves(c"GPL".as_ptr().expose_provenance()),
    ];
    let program = bpf(PROG_LOAD, load.as_flattened()).context("cannot load the program")?;
    let link = [
        program.as_raw_fd() as u32,
        interface,
        ATTACH_XDP,
        DRIVER_MODE,
    ];
    bpf(LINK_CREATE, &link).context("cannot attach the program")
}
