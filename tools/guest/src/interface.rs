// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Configuring a netdev through ioctls. Starting `ip` or `ethtool` is slow under emulation.

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem};

use nix::libc;

use crate::verbs::status;

/// An interface, by its name.
pub struct Interface {
    socket: UdpSocket,
    /// A template with only `ifr_name` set.
    request: libc::ifreq,
}

impl Interface {
    /// The netdev `name` need not exist yet.
    pub fn new(name: &str) -> io::Result<Self> {
        // SAFETY: `ifreq` is plain data, for which all zeros are valid.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
        (room.iter_mut().zip(name.bytes())).for_each(|(place, byte)| *place = byte as _);
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        Ok(Self { socket, request })
    }

    /// Sets the lengths of the receive and the transmit rings.
    pub fn set_rings(&self, rx: u32, tx: u32) -> io::Result<()> {
        const ETHTOOL_SRINGPARAM: u32 = 0x11;
        let mut rings = [ETHTOOL_SRINGPARAM, 0, 0, 0, 0, rx, 0, 0, tx];
        let mut request = self.request;
        request.ifr_ifru.ifru_data = rings.as_mut_ptr().cast();
        // SAFETY: The request points to an `ethtool_ringparam`, which is nine words.
        status(unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL, &mut request) })
    }

    /// Sets `ipv4` with its classful netmask, brings the netdev up, and then adds `ipv6`/64.
    pub fn bring_up(&self, ipv4: Ipv4Addr, ipv6: Ipv6Addr) -> io::Result<()> {
        let mut request = self.request;
        let control = |code, request: &mut libc::ifreq| {
            // SAFETY: Each code below takes one `ifreq`, and follows no pointer in it.
            status(unsafe { libc::ioctl(self.socket.as_raw_fd(), code, request) })
        };
        let mut sa_data = [0; 14];
        // `sin_addr` follows `sin_port`.
        sa_data[2..6].copy_from_slice(&ipv4.octets().map(|byte| byte as _));
        request.ifr_ifru.ifru_addr = libc::sockaddr {
            sa_family: libc::AF_INET as _,
            sa_data,
        };
        control(libc::SIOCSIFADDR, &mut request)?;
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_MULTICAST) as _;
        control(libc::SIOCSIFFLAGS, &mut request)?;
        control(libc::SIOCGIFINDEX, &mut request)?;

        let address = libc::in6_ifreq {
            ifr6_addr: libc::in6_addr {
                s6_addr: ipv6.octets(),
            },
            ifr6_prefixlen: 64,
            // SAFETY: `SIOCGIFINDEX` has set this field.
            ifr6_ifindex: unsafe { request.ifr_ifru.ifru_ifindex },
        };
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
        // SAFETY: On an IPv6 socket the code reads one `in6_ifreq`.
        status(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR, &address) })
    }
}
