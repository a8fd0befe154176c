// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests to generic netlink families.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;

use anyhow::{bail, ensure, Context, Result};

/// The netlink header and the generic one.
const HEADERS: usize = 20;

const NESTED: u16 = libc::NLA_F_NESTED as u16;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let header = [4 + value.len() as u16, kind].map(u16::to_ne_bytes);
    let mut bytes = [header.as_flattened(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn half(bytes: &[u8], offset: usize) -> u16 {
    u16::from_ne_bytes([bytes[offset], bytes[offset + 1]])
}

/// Sends a request from a new socket, and returns the attributes of the first answer.
fn request(family: u16, command: u8, attributes: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: The call takes no pointers.
    let fd = unsafe { libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_GENERIC) };
    ensure!(fd >= 0, io::Error::last_os_error());
    // SAFETY: The descriptor is new, and has no other owner.
    let mut socket = unsafe { File::from_raw_fd(fd) };
    let length = ((HEADERS + attributes.len()) as u32).to_ne_bytes();
    let labels = [family, (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16].map(u16::to_ne_bytes);
    socket.write_all(
        &[
            &length,
            labels.as_flattened(),
            &[0; 8],
            &[command, 1, 0, 0],
            attributes,
        ]
        .concat(),
    )?;

    let mut answer = vec![0; 8192];
    let length = socket.read(&mut answer)?;
    if i32::from(half(&answer, 4)) == libc::NLMSG_ERROR {
        let error = i32::from_ne_bytes(answer[16..HEADERS].try_into()?);
        ensure!(error == 0, io::Error::from_raw_os_error(-error));
    }
    Ok(answer[HEADERS..length].to_vec())
}

fn find(mut attributes: &[u8], kind: u16) -> Result<&[u8]> {
    while attributes.len() >= 4 {
        let length = usize::from(half(attributes, 0));
        if half(attributes, 2) == kind {
            return Ok(&attributes[4..length]);
        }
        attributes = &attributes[length.next_multiple_of(4)..];
    }
    bail!("the answer has no attribute {kind}")
}

fn call(family: &str, command: u8, attributes: &[Vec<u8>]) -> Result<Vec<u8>> {
    let name = attribute(
        libc::CTRL_ATTR_FAMILY_NAME as u16,
        format!("{family}\0").as_bytes(),
    );
    let answer = request(
        libc::GENL_ID_CTRL as u16,
        libc::CTRL_CMD_GETFAMILY as u8,
        &name,
    )
    .with_context(|| format!("the kernel has no family {family}"))?;
    let id = half(find(&answer, libc::CTRL_ATTR_FAMILY_ID as u16)?, 0);
    request(id, command, &attributes.concat())
}

fn word(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

/// Limits an interface to so many bits a second, or lifts the limit.
pub fn set_shaper(interface: u32, rate: Option<u64>) -> Result<()> {
    const SET: u8 = 2;
    const DELETE: u8 = 3;
    const HANDLE: u16 = 1;
    const HANDLE_SCOPE: u16 = 1;
    const SCOPE_NETDEV: u32 = 1;
    const BW_MAX: u16 = 4;
    const IFINDEX: u16 = 8;

    let handle = attribute(HANDLE | NESTED, &word(HANDLE_SCOPE, SCOPE_NETDEV));
    let limit = rate.map(|rate| attribute(BW_MAX, &rate.to_ne_bytes()));
    let attributes = [word(IFINDEX, interface), handle, limit.unwrap_or_default()];
    call("net-shaper", rate.map_or(DELETE, |_| SET), &attributes).map(drop)
}

/// Returns the `NETDEV_XDP_ACT_*` bits of an interface.
pub fn xdp_features(interface: u32) -> Result<u64> {
    const DEV_GET: u8 = 1;
    const IFINDEX: u16 = 1;
    const XDP_FEATURES: u16 = 3;

    let answer = call("netdev", DEV_GET, &[word(IFINDEX, interface)])?;
    Ok(u64::from_ne_bytes(find(&answer, XDP_FEATURES)?.try_into()?))
}
