// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows a MANA device and its drivers, pings its peer, and then moves verified
//! data there with verbs and with rsockets.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv6Addr;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context as _, Result};
use rdma_guest::roce::{Endpoint, Link, Options};
use rdma_guest::sysfs::{self, Counters};

use crate::{print_heading, print_limits, row, show_changes, state};

const LEN: usize = 100_000;

/// The network interface of the device's first port.
fn interface(device: &str) -> Result<String> {
    let path = format!("/sys/class/infiniband/{device}/ports/1/gid_attrs/ndevs/0");
    let name = fs::read_to_string(path).with_context(|| format!("{device} has no interface"))?;
    Ok(name.trim().into())
}

fn address(end: &Endpoint) -> String {
    Ipv6Addr::from(end.gid).to_canonical().to_string()
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// Shows a command line and runs it.
fn run(line: &str) -> Result<()> {
    println!("\n$ {line}");
    let status = command(line)
        .status()
        .with_context(|| format!("cannot run {line}"))?;
    ensure!(status.success(), "{line} failed");
    Ok(())
}

fn describe(name: &str, end: &Endpoint) -> Result<()> {
    let (device, port) = (end.context.attributes()?, end.context.port()?);
    print_heading(name, &device)?;
    row(
        "interface",
        format!("{}, {}", interface(name)?, address(end)),
    );
    row(
        "port",
        format!("{}, RoCE v2, MTU {}", state(&port), 128 << port.active_mtu),
    );
    print_limits(&device);
    row("queue depth", device.max_qp_wr);
    Ok(())
}

fn stream(from: &str, to: &str, flags: &str) -> Result<()> {
    let line = format!("rdma-stream server --bind {to}{flags}");
    let mut server = command(&line).stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(server.stdout.take().context("the server has no output")?);
    // The server prints its first line when it listens.
    output.read_line(&mut String::new())?;
    let result = run(&format!(
        "rdma-stream client {to} --bind {from} --count 16{flags}"
    ));
    if result.is_err() {
        server.kill()?;
    }
    let status = server.wait()?;
    result?;
    ensure!(status.success(), "{line} failed");
    Ok(())
}

pub fn demo(name: &str, peer: &str) -> Result<()> {
    let link = Link::open(name, peer, Options::default())?;
    describe(name, &link.local)?;
    let (from, to) = (address(&link.local), address(&link.remote));

    // Both addresses are this guest's, so only naming the interface makes the
    // requests cross the fabric.
    run(&format!("ping -c 3 -i 0.2 -I {} {to}", interface(name)?))?;

    let counters = Counters::port(peer);
    let before = counters.snapshot()?;
    println!(
        "\nRC from QP {} on {name} to QP {} on {peer}",
        link.local.qp.number(),
        link.remote.qp.number()
    );
    let report = |verb| row(verb, format!("{LEN} bytes arrived intact"));
    link.send(LEN, None).map(|()| report("send"))?;
    link.write(LEN, None).map(|()| report("RDMA write"))?;
    link.read(LEN).map(|()| report("RDMA read"))?;
    show_changes(
        &format!("Counters of {peer}"),
        &before,
        &counters.snapshot()?,
    );

    let flags = if sysfs::has_rust_driver(name) {
        ""
    } else {
        " --inline-size 0"
    };
    stream(&from, &to, flags)
}
