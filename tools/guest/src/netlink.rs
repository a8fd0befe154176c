// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests about QP counters, straight to the RDMA core.
//!
//! Unlike iproute2, this sends any value, gives the errno and starts no process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;

use anyhow::{Context, Result};

use crate::statistic::rdma;
use crate::sys::*;

const HEADER: usize = size_of::<libc::nlmsghdr>();

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

/// A socket for the requests about one port.
pub struct Netlink {
    socket: File,
    device: u32,
    port: u32,
}

impl Netlink {
    /// Opens a socket.
    pub fn open(device: &str, port: u8) -> Result<Self> {
        let objects = rdma(&format!("dev show {device}"))?;
        let index = objects.first().and_then(|found| found["ifindex"].as_u64());
        let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
        // SAFETY: The call takes no pointers.
        let fd = unsafe { libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_RDMA) };
        if fd < 0 {
            return Err(io::Error::last_os_error()).context("cannot open a netlink socket");
        }
        Ok(Self {
            // SAFETY: The descriptor is new, and has no other owner.
            socket: unsafe { File::from_raw_fd(fd) },
            device: index.context("rdma shows no index")?.try_into()?,
            port: port.into(),
        })
    }

    /// Sends a request whose attributes are all words, and returns the length of the answer.
    fn request(&self, command: u32, flags: i32, attributes: &[(u32, u32)]) -> io::Result<usize> {
        let address = [
            (RDMA_NLDEV_ATTR_DEV_INDEX, self.device),
            (RDMA_NLDEV_ATTR_PORT_INDEX, self.port),
        ];
        let mut body = Vec::new();
        for &(kind, value) in address.iter().chain(attributes) {
            body.extend([8, kind as u16].map(u16::to_ne_bytes).as_flattened());
            body.extend(value.to_ne_bytes());
        }
        let kind = (RDMA_NL_NLDEV << 10 | command) as u16;
        let flags = (libc::NLM_F_REQUEST | flags) as u16;
        let length = ((HEADER + body.len()) as u32).to_ne_bytes();
        let labels = [kind, flags].map(u16::to_ne_bytes);
        (&self.socket).write_all(&[&length, labels.as_flattened(), &[0; 8], &body].concat())?;

        let (mut buffer, mut total) = (vec![0; 32 << 10], 0);
        loop {
            let received = (&self.socket).read(&mut buffer)?;
            let mut messages = &buffer[..received];
            total += received;
            while messages.len() > HEADER {
                let kind = u16::from_ne_bytes([messages[4], messages[5]]).into();
                if [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&kind) {
                    let errno = (word(messages, HEADER) as i32).abs();
                    return crate::verbs::status(errno).map(|()| total);
                }
                let length = (word(messages, 0) as usize).next_multiple_of(4);
                messages = messages.get(length.max(HEADER)..).unwrap_or_default();
            }
        }
    }

    fn set(&self, mode: u32, attribute: (u32, u32)) -> io::Result<()> {
        let attributes = [
            (RDMA_NLDEV_ATTR_STAT_RES, RDMA_NLDEV_ATTR_RES_QP),
            (RDMA_NLDEV_ATTR_STAT_MODE, mode),
            attribute,
        ];
        self.request(RDMA_NLDEV_CMD_STAT_SET, libc::NLM_F_ACK, &attributes)
            .map(drop)
    }

    /// Sets auto mode's `RDMA_COUNTER_MASK_*` bits. None turns it off.
    pub fn set_auto(&self, mask: u32) -> io::Result<()> {
        let mask = (RDMA_NLDEV_ATTR_STAT_AUTO_MODE_MASK, mask);
        self.set(RDMA_COUNTER_MODE_AUTO, mask)
    }

    /// Binds a QP to a new counter.
    pub fn bind(&self, qp: u32) -> io::Result<()> {
        self.set(RDMA_COUNTER_MODE_MANUAL, (RDMA_NLDEV_ATTR_RES_LQPN, qp))
    }

    /// Lists the counters of the port, and returns the length of the list in bytes.
    pub fn read_counters(&self) -> io::Result<usize> {
        let qps = (RDMA_NLDEV_ATTR_STAT_RES, RDMA_NLDEV_ATTR_RES_QP);
        self.request(RDMA_NLDEV_CMD_STAT_GET, libc::NLM_F_DUMP, &[qps])
    }

    /// Has the kernel read the totals of the port.
    pub fn read_totals(&self) -> io::Result<()> {
        self.request(RDMA_NLDEV_CMD_STAT_GET, libc::NLM_F_ACK, &[])
            .map(drop)
    }
}
