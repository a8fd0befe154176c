// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UDP traffic through ordinary sockets.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use rdma_guest::hosts::{self, far, DISCARD, FAR, NEAR};
use rdma_guest::pattern::{pattern, verify};

/// This only has to catch a lost packet.
pub const LIMIT: Duration = Duration::from_secs(20);
/// The datagrams that are sent before they are awaited. Every ring has room for them.
pub const BATCH: usize = 32;
/// The payload of the smallest frame.
pub const SMALL: usize = 18;

/// Payloads that differ from their neighbours.
pub struct Payloads(Vec<u8>);

impl Payloads {
    const KINDS: usize = 1021;

    pub fn new(most_bytes: usize) -> Self {
        Self(pattern(most_bytes, most_bytes + Self::KINDS))
    }

    pub fn get(&self, index: usize, bytes: usize) -> &[u8] {
        &self.0[index % Self::KINDS..][..bytes]
    }
}

/// Returns a socket of `host`, from the namespace of that.
pub fn socket(host: u8, port: u16) -> Result<UdpSocket> {
    let socket = UdpSocket::bind((hosts::address(host), port))?;
    setsockopt(&socket, sockopt::RcvBufForce, &(8 << 20))?;
    socket.set_read_timeout(Some(LIMIT))?;
    Ok(socket)
}

/// Fails unless the next datagram has `payload`.
pub fn expect(socket: &UdpSocket, payload: &[u8]) -> Result<()> {
    let mut buffer = vec![0; payload.len() + 1];
    let len = socket.recv(&mut buffer).context("a datagram is missing")?;
    verify(&buffer[..len], payload)
}

/// What `eth0` must do with a datagram.
pub enum Fate {
    Received,
    Returned,
    /// The caller checks it.
    Unknown,
}

/// Sends datagrams from `eth1` to `eth0`, and compares those that arrive.
pub fn check(fate: Fate, port: u16, bytes: usize, count: usize) -> Result<()> {
    // The XDP programs swap the addresses but not the ports, so both ends have the same port.
    let sender = far(|| socket(FAR, port))?;
    let receiver = match fate {
        Fate::Received => Some(socket(NEAR, port)?),
        Fate::Returned => Some(sender.try_clone()?),
        Fate::Unknown => None,
    };
    let (payloads, to) = (Payloads::new(bytes), (hosts::address(NEAR), port));
    // The first waits for ARP, which holds only a few.
    let indices = Vec::from_iter(0..count);
    let (first, rest) = indices.split_at(count.min(1));
    for batch in [first].into_iter().chain(rest.chunks(BATCH)) {
        for &index in batch {
            sender.send_to(payloads.get(index, bytes), to)?;
        }
        let Some(socket) = &receiver else { continue };
        for &index in batch {
            expect(socket, payloads.get(index, bytes))
                .with_context(|| format!("datagram {index}"))?;
        }
    }
    Ok(())
}

/// Sends small datagrams, of which the driver gets up to 64 at once.
pub fn burst(to: SocketAddr, count: usize) -> Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    setsockopt(&socket, sockopt::UdpGsoSegment, &(SMALL as _))?;
    for message in vec![0; count * SMALL].chunks(64 * SMALL) {
        socket.send_to(message, to)?;
    }
    Ok(())
}

/// Sends from `eth1` to the discard port of `eth0`, until the process is killed.
pub fn flood() -> Result<()> {
    let socket = far(|| socket(FAR, 0))?;
    setsockopt(&socket, sockopt::UdpGsoSegment, &(SMALL as _))?;
    loop {
        socket.send_to(&[0; 16 * SMALL], (hosts::address(NEAR), DISCARD))?;
        thread::sleep(Duration::from_millis(2));
    }
}
