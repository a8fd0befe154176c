// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The generic netlink family `netdev`: queues, NAPI instances and their statistics.

use anyhow::Result;
use nix::net::if_::if_nametoindex;
use rdma_netlink::{self as netlink, attribute};

use crate::sys::*;

const FAMILY: &str = "netdev";

fn word(kind: u32, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

/// Returns an attribute of 32 or 64 bits.
fn number(reply: &[u8], kind: u32) -> Result<u64> {
    let value = netlink::find(reply, kind)?;
    Ok(match value.try_into() {
        Ok(word) => u32::from_ne_bytes(word).into(),
        Err(_) => netlink::parse_u64(value)?,
    })
}

/// A queue of a netdev that is up.
pub struct Queue {
    pub is_rx: bool,
    pub index: u64,
    /// The id of its NAPI instance, if the driver has linked one.
    pub napi: Option<u64>,
    /// Whether an AF_XDP socket is bound to it.
    pub has_xsk: bool,
}

/// Returns the RX queues of `interface`, and then its TX queues.
pub fn queues(interface: &str) -> Result<Vec<Queue>> {
    let device = word(NETDEV_A_QUEUE_IFINDEX, if_nametoindex(interface)?);
    let replies = netlink::generic_dump(FAMILY, NETDEV_CMD_QUEUE_GET, &[device])?;
    let parse = |reply: &Vec<u8>| {
        Ok(Queue {
            is_rx: number(reply, NETDEV_A_QUEUE_TYPE)? == u64::from(NETDEV_QUEUE_TYPE_RX),
            index: number(reply, NETDEV_A_QUEUE_ID)?,
            napi: number(reply, NETDEV_A_QUEUE_NAPI_ID).ok(),
            has_xsk: netlink::find(reply, NETDEV_A_QUEUE_XSK).is_ok(),
        })
    };
    replies.iter().map(parse).collect()
}

/// Returns the IRQ and the `defer-hard-irqs` of a NAPI instance.
pub fn napi(id: u64) -> Result<[u64; 2]> {
    let id = word(NETDEV_A_NAPI_ID, id.try_into()?);
    let reply = netlink::generic(FAMILY, NETDEV_CMD_NAPI_GET, &[id])?;
    let irq = number(&reply, NETDEV_A_NAPI_IRQ)?;
    Ok([irq, number(&reply, NETDEV_A_NAPI_DEFER_HARD_IRQS)?])
}

/// Sets the `defer-hard-irqs` of a NAPI instance.
pub fn defer_hard_irqs(id: u32, count: u32) -> Result<()> {
    let count = word(NETDEV_A_NAPI_DEFER_HARD_IRQS, count);
    let attributes = [word(NETDEV_A_NAPI_ID, id), count];
    netlink::generic(FAMILY, NETDEV_CMD_NAPI_SET, &attributes).map(drop)
}

/// Returns the RX packets and bytes, and the TX packets and bytes. They are those of the whole
/// netdev, or with `of_queues` the sums over the queues that it has now.
pub fn qstats(interface: &str, of_queues: bool) -> Result<[u64; 4]> {
    let mut request = vec![word(NETDEV_A_QSTATS_IFINDEX, if_nametoindex(interface)?)];
    request.extend(of_queues.then(|| word(NETDEV_A_QSTATS_SCOPE, NETDEV_QSTATS_SCOPE_QUEUE)));
    let replies = netlink::generic_dump(FAMILY, NETDEV_CMD_QSTATS_GET, &request)?;
    let kinds = [
        NETDEV_A_QSTATS_RX_PACKETS,
        NETDEV_A_QSTATS_RX_BYTES,
        NETDEV_A_QSTATS_TX_PACKETS,
        NETDEV_A_QSTATS_TX_BYTES,
    ];
    // A queue's reply has only the counters of its direction.
    Ok(kinds.map(|kind| replies.iter().flat_map(|reply| number(reply, kind)).sum()))
}
