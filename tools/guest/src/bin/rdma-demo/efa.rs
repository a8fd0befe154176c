// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows an EFA device and its driver, and sends one inline message through it.

use std::ffi::c_char;
use std::net::Ipv6Addr;

use anyhow::{ensure, Context as _, Result};
use rdma_guest::efa::{self, Link, Options};
use rdma_guest::sys;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Context, Payload};

use crate::{print_heading, print_limits, row, show_changes, state};

const TEXT: &str =
    "These bytes rode inside the send queue entry, from one SRD queue pair to another";

fn text(chars: &[c_char]) -> String {
    chars
        .iter()
        .take_while(|&&c| c != 0)
        .map(|&c| char::from(c as u8))
        .collect()
}

/// Prints the attributes of the device `name`, and returns its extended inline size.
fn describe(name: &str) -> Result<u32> {
    let context = Context::open(name)?;
    let (device, port) = (context.attributes()?, context.port()?);
    let efa = efa::attributes(&context).with_context(|| format!("{name} is not an EFA device"))?;
    let has = |bit| match efa.device_caps & bit {
        0 => "no",
        _ => "yes",
    };

    print_heading(name, &device)?;
    row("firmware", text(&device.fw_ver));
    row("address", Ipv6Addr::from(context.gid()?));
    let (state, gbps, mtu) = (state(&port), context.port_speed()? / 10, port.max_msg_sz);
    row("port", format!("{state}, {gbps} Gb/s, MTU {mtu}"));
    print_limits(&device);
    row(
        "queue depth",
        format!("{} send, {} receive", efa.max_sq_wr, efa.max_rq_wr),
    );
    row("RDMA read", has(sys::EFADV_DEVICE_ATTR_CAPS_RDMA_READ));
    row("RDMA write", has(sys::EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE));
    row("inline size", format!("{} bytes", efa.inline_buf_size));
    row(
        "extended inline size",
        format!("{} bytes", efa.inline_buf_size_ex),
    );
    Ok(efa.inline_buf_size_ex.into())
}

pub fn demo(name: &str) -> Result<()> {
    let inline = describe(name)?;

    let message: Vec<u8> = TEXT.bytes().cycle().take(inline as usize).collect();
    let options = Options {
        inline,
        ..Options::default()
    };
    let link = Link::open(name, name, options)?;
    let counters = Counters::port(name);
    let before = counters.snapshot()?;
    let arrived = link.deliver(Payload::Inline(&message), &message, None)?;
    let after = counters.snapshot()?;

    println!(
        "\nInline SRD message from QP {} to QP {}",
        arrived.source_qp,
        link.remote.qp.number()
    );
    println!(
        "  {:?}",
        String::from_utf8_lossy(&link.remote.mr.read(0, arrived.len))
    );
    println!("  {} bytes arrived intact", arrived.len);

    show_changes("Port counters", &before, &after);
    let counted = ("recv_bytes", inline.into());
    ensure!(
        after.since(&before).contains(&counted),
        "the device did not count the message"
    );
    Ok(())
}
