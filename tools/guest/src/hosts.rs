// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The hosts of a guest whose second MANA netdev is in the namespace `far`. A host is the last byte
//! of its IPv4 address.

use std::fs::File;
use std::net::Ipv4Addr;
use std::thread;

use anyhow::{anyhow, Result};
use nix::sched::{setns, CloneFlags};

/// `eth0`.
pub const NEAR: u8 = 1;
/// `eth1`.
pub const FAR: u8 = 2;
/// No device has this host's MAC address.
pub const NOBODY: u8 = 3;

/// The port whose datagrams the XDP programs act on.
pub const DISCARD: u16 = 9;
/// The bytes of a frame before a datagram's payload.
pub const UDP_HEADERS: usize = 14 + 20 + 8;

/// The IPv4 address of `host`.
pub fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
}

/// Moves this thread to the namespace `far`.
pub fn enter_far() -> Result<()> {
    let namespace = File::open("/run/netns/far")?;
    Ok(setns(namespace, CloneFlags::CLONE_NEWNET)?)
}

/// Runs `work` in the namespace `far`.
pub fn far<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let joined = thread::scope(|scope| scope.spawn(|| enter_far().and_then(|()| work())).join());
    joined.map_err(|_| anyhow!("a thread panicked"))?
}

/// Returns the frame of a datagram between the discard ports of two hosts. It has no UDP checksum.
pub fn frame(from: u8, to: u8, payload: &[u8]) -> Vec<u8> {
    const IPV4: u16 = 0x0800;
    const TTL_AND_UDP: u16 = 0x4011;
    const CHECKSUM: usize = 6;
    let mac = |host: u8| [0x0214, 0x1400, u16::from_be_bytes([host, 1])];
    let ip = |host: u8| [16, 0].map(|shift| (address(host).to_bits() >> shift) as u16);
    let udp_len = payload.len() as u16 + 8;

    let fixed = [IPV4, 0x4500, udp_len + 20, 0, 0, TTL_AND_UDP, 0];
    let mut header = [&fixed[..], &ip(from), &ip(to)].concat();
    let sum: u32 = header[1..].iter().copied().map(u32::from).sum();
    header[CHECKSUM] = !((sum % 0xffff) as u16);

    let udp = [DISCARD, DISCARD, udp_len, 0];
    let words = [&mac(to)[..], &mac(from), &header, &udp].concat();
    let headers = words.into_iter().flat_map(u16::to_be_bytes);
    headers.chain(payload.iter().copied()).collect()
}
