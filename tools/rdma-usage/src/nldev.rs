// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads devices, port statistics and QP counters from the RDMA core, over `RDMA_NL_NLDEV`.

use std::collections::BTreeMap;
use std::ffi::CStr;

use anyhow::{Context, Result};
use rdma_netlink::{entries, find, SockProtocol, Socket, NLM_F_ACK, NLM_F_DUMP};

// From <rdma/rdma_netlink.h>.
const CMD_GET: u32 = 1;
const CMD_STAT_GET: u32 = 17;
const ATTR_DEV_INDEX: u32 = 1;
const ATTR_DEV_NAME: u32 = 2;
const ATTR_PORT_INDEX: u32 = 3;
const ATTR_RES_QP: u32 = 19;
const ATTR_RES_PID: u32 = 28;
const ATTR_STAT_MODE: u32 = 74;
const ATTR_STAT_RES: u32 = 75;
const ATTR_STAT_AUTO_MODE_MASK: u32 = 76;
const ATTR_STAT_COUNTER: u32 = 77;
const ATTR_STAT_COUNTER_ID: u32 = 79;
const ATTR_STAT_HWCOUNTERS: u32 = 80;
const ATTR_STAT_HWCOUNTER_ENTRY_NAME: u32 = 82;
const ATTR_STAT_HWCOUNTER_ENTRY_VALUE: u32 = 83;
const COUNTER_MASK_PID: u32 = 2;

/// Statistics by name.
pub type Values = BTreeMap<String, u64>;

pub struct Device {
    index: u32,
    pub name: String,
    pub ports: u32,
}

/// A QP counter.
#[derive(Default)]
pub struct Counter {
    pub port: u32,
    /// The thread that has made its QPs, if auto mode groups by that and the thread still runs.
    pub thread: Option<u32>,
    pub values: Values,
}

fn number(attributes: &[u8], kind: u32) -> Result<u32> {
    Ok(u32::from_ne_bytes(find(attributes, kind)?.try_into()?))
}

fn text(attributes: &[u8], kind: u32) -> Result<String> {
    Ok(CStr::from_bytes_until_nul(find(attributes, kind)?)?
        .to_string_lossy()
        .into())
}

fn values(attributes: &[u8]) -> Result<Values> {
    let value = |entry| {
        let bytes = find(entry, ATTR_STAT_HWCOUNTER_ENTRY_VALUE)?.try_into()?;
        Ok((
            text(entry, ATTR_STAT_HWCOUNTER_ENTRY_NAME)?,
            u64::from_ne_bytes(bytes),
        ))
    };
    entries(find(attributes, ATTR_STAT_HWCOUNTERS)?)?
        .into_iter()
        .map(value)
        .collect()
}

pub struct Nldev(Socket);

impl Nldev {
    pub fn open() -> Result<Self> {
        let socket = Socket::open(SockProtocol::NetlinkRDMA);
        socket
            .map(Self)
            .context("cannot reach the RDMA core; is ib_core loaded?")
    }

    pub fn devices(&self) -> Result<Vec<Device>> {
        let device = |reply: &Vec<u8>| {
            Ok(Device {
                index: number(reply, ATTR_DEV_INDEX)?,
                name: text(reply, ATTR_DEV_NAME)?,
                ports: number(reply, ATTR_PORT_INDEX)?,
            })
        };
        self.0
            .nldev(CMD_GET, NLM_F_DUMP, &[])?
            .iter()
            .map(device)
            .collect()
    }

    fn ask_port(&self, device: &Device, port: u32, more: &[(u32, u32)]) -> Result<Vec<u8>> {
        let address = [(ATTR_DEV_INDEX, device.index), (ATTR_PORT_INDEX, port)];
        Ok(self
            .0
            .nldev(CMD_STAT_GET, NLM_F_ACK, &[&address, more].concat())?
            .concat())
    }

    pub fn port_values(&self, device: &Device, port: u32) -> Result<Values> {
        values(&self.ask_port(device, port, &[])?)
    }

    /// Whether the port is in an auto mode that groups by pid.
    pub fn groups_by_pid(&self, device: &Device, port: u32) -> Result<bool> {
        let reply = self.ask_port(
            device,
            port,
            &[(ATTR_STAT_RES, ATTR_RES_QP), (ATTR_STAT_MODE, 0)],
        )?;
        Ok(number(&reply, ATTR_STAT_AUTO_MODE_MASK).is_ok_and(|mask| mask & COUNTER_MASK_PID != 0))
    }

    pub fn counters(&self, device: &Device) -> Result<Vec<Counter>> {
        let request = [(ATTR_DEV_INDEX, device.index), (ATTR_STAT_RES, ATTR_RES_QP)];
        let mut counters = BTreeMap::<u32, Counter>::new();
        for reply in self.0.nldev(CMD_STAT_GET, NLM_F_DUMP, &request)? {
            for entry in entries(find(&reply, ATTR_STAT_COUNTER)?)? {
                // A dump can list a counter twice, if others come or go meanwhile.
                let counter = counters
                    .entry(number(entry, ATTR_STAT_COUNTER_ID)?)
                    .or_default();
                counter.port = number(entry, ATTR_PORT_INDEX)?;
                counter.thread = number(entry, ATTR_RES_PID).ok();
                counter.values.extend(values(entry)?);
            }
        }
        Ok(counters.into_values().collect())
    }
}
