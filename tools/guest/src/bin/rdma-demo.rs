// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows an EFA device and its driver, and sends one inline message through it.

use std::ffi::c_char;
use std::net::Ipv6Addr;
use std::process::ExitCode;

use anyhow::{ensure, Context as _, Result};
use rdma_guest::efa::{self, Link, Options};
use rdma_guest::sys;
use rdma_guest::sysfs::{self, Counters};
use rdma_guest::verbs::{device_names, Context, Payload};

const TEXT: &str =
    "These bytes rode inside the send queue entry, from one SRD queue pair to another";

fn text(chars: &[c_char]) -> String {
    chars
        .iter()
        .take_while(|&&c| c != 0)
        .map(|&c| char::from(c as u8))
        .collect()
}

/// Prints what `name` is, and returns its longest inline message.
fn describe(name: &str) -> Result<u32> {
    let context = Context::open(name)?;
    let (device, port) = (context.attributes()?, context.port()?);
    let efa = efa::attributes(&context).with_context(|| format!("{name} is not an EFA device"))?;
    let driver = sysfs::driver(name)?;
    let language = if driver.ends_with("_rs") { "Rust" } else { "C" };
    let state = if port.state == sys::IBV_PORT_ACTIVE {
        "active"
    } else {
        "down"
    };
    let has = |bit| {
        if efa.device_caps & bit != 0 {
            "yes"
        } else {
            "no"
        }
    };

    println!("Device {name}");
    let row = |label, value: String| println!("  {label:<22}{value}");
    row("kernel driver", format!("{driver} ({language})"));
    row(
        "PCI id",
        format!("{:04x}:{:04x}", device.vendor_id, device.vendor_part_id),
    );
    row("firmware", text(&device.fw_ver));
    row("address", Ipv6Addr::from(context.gid()?).to_string());
    row(
        "port",
        format!(
            "{state}, {} Gb/s, MTU {}",
            context.port_speed()? / 10,
            port.max_msg_sz
        ),
    );
    row(
        "limits",
        format!(
            "{} QPs, {} CQs, {} MRs",
            device.max_qp, device.max_cq, device.max_mr
        ),
    );
    row(
        "queue depth",
        format!("{} send, {} receive", efa.max_sq_wr, efa.max_rq_wr),
    );
    row(
        "RDMA read",
        has(sys::EFADV_DEVICE_ATTR_CAPS_RDMA_READ).into(),
    );
    row(
        "RDMA write",
        has(sys::EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE).into(),
    );
    row("inline size", format!("{} bytes", efa.inline_buf_size));
    row(
        "extended inline size",
        format!("{} bytes", efa.inline_buf_size_ex),
    );
    Ok(efa.inline_buf_size_ex.into())
}

fn demo() -> Result<()> {
    ensure!(
        std::env::args().len() == 1,
        "no arguments are taken; run it alone"
    );
    let names = device_names().unwrap_or_default();
    let name = names
        .first()
        .context("no RDMA device; start the lab with --device efa")?;
    let inline = describe(name)?;

    let message: Vec<u8> = TEXT.bytes().cycle().take(inline as usize).collect();
    let link = Link::open(
        name,
        name,
        Options {
            inline,
            ..Options::default()
        },
    )?;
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

    println!("\n{:<24}{:>8}{:>8}", "Port counters", "before", "after");
    for ((counter, then), (_, now)) in before.0.iter().zip(&after.0) {
        if then != now {
            println!("  {counter:<22}{then:>8}{now:>8}");
        }
    }
    let counted = ("recv_bytes", inline.into());
    ensure!(
        after.since(&before).contains(&counted),
        "the device did not count the message"
    );
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = demo() {
        eprintln!("rdma-demo: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
