// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `RDMA_NL_NLDEV` requests about QP counters.
//!
//! Unlike iproute2, this sends invalid values too, returns the errno and starts no process.

use std::io;

use anyhow::{Context, Result};
use rdma_netlink::{SockProtocol, Socket, NLM_F_ACK, NLM_F_DUMP};

use crate::statistic::rdma;
use crate::sys::*;

/// A socket for the requests about one port.
pub struct Nldev {
    socket: Socket,
    device: u32,
    port: u32,
}

impl Nldev {
    /// Opens a socket.
    pub fn open(device: &str, port: u8) -> Result<Self> {
        let objects = rdma(&format!("dev show {device}"))?;
        let index = objects.first().and_then(|found| found["ifindex"].as_u64());
        Ok(Self {
            socket: Socket::open(SockProtocol::NetlinkRDMA)?,
            device: index.context("rdma shows no index")?.try_into()?,
            port: port.into(),
        })
    }

    /// Sends a request whose attributes are all `u32`s, and discards the reply.
    fn request(&self, command: u32, flags: u16, attributes: &[(u32, u32)]) -> io::Result<()> {
        let address = [
            (RDMA_NLDEV_ATTR_DEV_INDEX, self.device),
            (RDMA_NLDEV_ATTR_PORT_INDEX, self.port),
        ];
        self.socket
            .nldev(command, flags, &[&address, attributes].concat())
            .map(drop)
    }

    fn set(&self, mode: u32, attribute: (u32, u32)) -> io::Result<()> {
        let attributes = [
            (RDMA_NLDEV_ATTR_STAT_RES, RDMA_NLDEV_ATTR_RES_QP),
            (RDMA_NLDEV_ATTR_STAT_MODE, mode),
            attribute,
        ];
        self.request(RDMA_NLDEV_CMD_STAT_SET, NLM_F_ACK, &attributes)
    }

    /// Sets auto mode's `RDMA_COUNTER_MASK_*` bits. A mask of 0 turns auto mode off.
    pub fn set_auto(&self, mask: u32) -> io::Result<()> {
        let mask = (RDMA_NLDEV_ATTR_STAT_AUTO_MODE_MASK, mask);
        self.set(RDMA_COUNTER_MODE_AUTO, mask)
    }

    /// Binds a QP to a new counter.
    pub fn bind(&self, qp: u32) -> io::Result<()> {
        self.set(RDMA_COUNTER_MODE_MANUAL, (RDMA_NLDEV_ATTR_RES_LQPN, qp))
    }

    /// Makes the kernel list the counters of the port, and discards them.
    pub fn read_counters(&self) -> io::Result<()> {
        let qps = (RDMA_NLDEV_ATTR_STAT_RES, RDMA_NLDEV_ATTR_RES_QP);
        self.request(RDMA_NLDEV_CMD_STAT_GET, NLM_F_DUMP, &[qps])
    }

    /// Makes the kernel read the totals of the port, and discards them.
    pub fn read_totals(&self) -> io::Result<()> {
        self.request(RDMA_NLDEV_CMD_STAT_GET, NLM_F_ACK, &[])
    }
}
