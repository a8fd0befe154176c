// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Interface operations for which Debian has no stock tool.

mod af_xdp;
mod datagrams;

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::{fs::File, io};

use anyhow::{bail, ensure, Context, Result};
use nix::net::if_::if_nametoindex;
use rdma_guest::sys::*;
use rdma_guest::{netdev, xdp};
use rdma_netlink::{self as netlink, attribute, parse_u64, NLA_F_NESTED};

const USAGE: &str =
    "usage: net-tool xdp INTERFACE pass|drop|abort|reflect|redirect[.frags] COMMAND...
       net-tool shaper INTERFACE BITS-PER-SECOND|off
       net-tool xdp-features INTERFACE
       net-tool queues INTERFACE
       net-tool defer-hard-irqs NAPI-ID COUNT
       net-tool qstats INTERFACE device|queues
       net-tool receive TCP-PORT FILE
       net-tool send UDP-PORT ADDRESS:PORT
       net-tool burst ADDRESS:PORT COUNT
With eth1 in the namespace far:
       net-tool datagrams received|returned|sent PORT BYTES COUNT
       net-tool flood
       net-tool af-xdp CHECK need-wakeup|no-wakeup";

fn ifindex(kind: u32, interface: &str) -> Result<Vec<u8>> {
    Ok(attribute(kind, &if_nametoindex(interface)?.to_ne_bytes()))
}

/// Sends a command about the netdev-scope shaper of `interface`.
fn shaper(command: u32, interface: &str, more: Vec<u8>) -> Result<()> {
    let scope = NET_SHAPER_SCOPE_NETDEV.to_ne_bytes();
    let scope = attribute(NET_SHAPER_A_HANDLE_SCOPE, &scope);
    let handle = attribute(NET_SHAPER_A_HANDLE | u32::from(NLA_F_NESTED), &scope);
    let attributes = [ifindex(NET_SHAPER_A_IFINDEX, interface)?, handle, more];
    netlink::generic("net-shaper", command, &attributes).map(drop)
}

/// Prints each queue's name, and its NAPI instance's id, IRQ and `defer-hard-irqs`. A line ends in
/// `xsk` if the queue has an AF_XDP socket.
fn print_queues(interface: &str) -> Result<()> {
    for queue in netdev::queues(interface)? {
        let id = queue.napi.context("a queue has no NAPI instance")?;
        let [irq, defer] = netdev::napi(id)?;
        let kind = if queue.is_rx { "rx" } else { "tx" };
        let xsk = if queue.has_xsk { " xsk" } else { "" };
        println!("{kind}-{} {id} {irq} {defer}{xsk}", queue.index);
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["xdp", interface, action, program, ref rest @ ..] => {
            let _link = xdp::attach(interface, action)?;
            let status = std::process::Command::new(program).args(rest).status()?;
            ensure!(status.success(), "{program} failed: {status}");
        }
        ["shaper", interface, "off"] => shaper(NET_SHAPER_CMD_DELETE, interface, Vec::new())?,
        ["shaper", interface, rate] => {
            let limit = attribute(NET_SHAPER_A_BW_MAX, &rate.parse::<u64>()?.to_ne_bytes());
            shaper(NET_SHAPER_CMD_SET, interface, limit)?;
        }
        ["xdp-features", interface] => {
            let device = ifindex(NETDEV_A_DEV_IFINDEX, interface)?;
            let reply = netlink::generic("netdev", NETDEV_CMD_DEV_GET, &[device])?;
            let features = netlink::find(&reply, NETDEV_A_DEV_XDP_FEATURES)?;
            println!("{:#x}", parse_u64(features)?);
        }
        ["queues", interface] => print_queues(interface)?,
        ["defer-hard-irqs", id, count] => netdev::defer_hard_irqs(id.parse()?, count.parse()?)?,
        ["qstats", interface, scope @ ("device" | "queues")] => {
            for count in netdev::qstats(interface, scope == "queues")? {
                println!("{count}");
            }
        }
        ["receive", port, file] => {
            let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port.parse()?))?;
            io::copy(&mut listener.accept()?.0, &mut File::create(file)?)?;
        }
        ["send", port, to] => {
            UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port.parse()?))?.send_to(b"hello", to)?;
        }
        ["burst", to, count] => datagrams::burst(to.parse()?, count.parse()?)?,
        ["datagrams", fate, port, bytes, count] => {
            let fate = match fate {
                "received" => datagrams::Fate::Received,
                "returned" => datagrams::Fate::Returned,
                "sent" => datagrams::Fate::Unknown,
                _ => bail!(USAGE),
            };
            datagrams::check(fate, port.parse()?, bytes.parse()?, count.parse()?)?;
        }
        ["flood"] => datagrams::flood()?,
        ["af-xdp", check, mode @ ("need-wakeup" | "no-wakeup")] => {
            af_xdp::run(check, mode == "need-wakeup")?;
        }
        _ => bail!(USAGE),
    }
    Ok(())
}
