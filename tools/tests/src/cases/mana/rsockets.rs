// SPDX-License-Identifier: GPL-2.0 OR MIT

//! rsockets' queue sizes, inline size and address formats, through `rdma-stream`.

use anyhow::{ensure, Context, Result};
use rdma_lab::Driver;

use super::{case, expect, FAR, NEAR};
use crate::harness::{Case, Session};

/// librdmacm raises a smaller queue to this.
const FLOOR: u32 = 16;

/// Streams to the far device with these flags, checks that all was verified, and
/// returns the client's output followed by the server's.
pub fn stream(guest: &mut Session, both: &str, server: &str, client: &str) -> Result<String> {
    let workaround = match guest.driver() {
        Driver::C => "--inline-size 0",
        Driver::Rust => "",
    };
    let server = format!("rdma-stream server {workaround} {both} {server}");
    let client = format!("rdma-stream client {workaround} {both} {client}");
    let output = FAR.run(guest, &FAR.pair("cm", &server, &client))?;
    expect(&output, "bytes verified each way", 4)?;
    Ok(output)
}

fn device_limit(guest: &mut Session) -> Result<u32> {
    let output = guest.run("ibv_devinfo -v -d mana_0")?;
    let mut words = output
        .split_whitespace()
        .skip_while(|&word| word != "max_qp_wr:");
    Ok(words.nth(1).context("no max_qp_wr")?.parse()?)
}

/// The client asks for `sq` and `rq` as its send and receive queue sizes, and the
/// server for the reverse. Enough small messages follow to wrap the smaller queue.
fn sizes(guest: &mut Session, [sq, rq]: [u32; 2], granted: [u32; 2]) -> Result<()> {
    let server = format!("--sq-size {rq} --rq-size {sq}");
    let client = format!(
        "--sq-size {sq} --rq-size {rq} --size 48 --count 120 {}",
        FAR.ipv4
    );
    let output = stream(guest, "", &server, &client)?;
    let reported: Vec<_> = output
        .lines()
        .filter(|line| line.starts_with("connected"))
        .collect();
    let line = |sq, rq| format!("connected: sq-size {sq}, rq-size {rq}, inline-size 0");
    let [sq, rq] = granted;
    ensure!(
        reported == [line(sq, rq), line(rq, sq)],
        "expected {granted:?}:\n{output}"
    );
    Ok(())
}

fn above_the_limit(guest: &mut Session) -> Result<()> {
    let limit = device_limit(guest)?;
    ensure!(
        limit < 0xfffe,
        "librdmacm's own limit hides the device's {limit}"
    );
    sizes(guest, [limit + 1, 50], [limit, 50])
}

/// Streams to `address`, at which the server is bound.
fn addressed(guest: &mut Session, format: &str, address: &str) -> Result<()> {
    let (server, client) = (
        format!("--bind {address}"),
        format!("--size 5000 --count 3 {address}"),
    );
    stream(
        guest,
        &format!("--format {format} --rq-size {FLOOR}"),
        &server,
        &client,
    )
    .map(drop)
}

fn by_name(guest: &mut Session) -> Result<()> {
    guest.run(&format!("echo {} far >>/etc/hosts", FAR.ipv4))?;
    addressed(guest, "name", "far")
}

/// The far port's link-local, IPv4 or IPv6 GID, as sysfs writes it.
fn far_gid(guest: &mut Session, index: u32) -> Result<String> {
    let script = format!("echo $(</sys/class/infiniband/mana_1/ports/1/gids/{index})");
    Ok(FAR.run(guest, &script)?.trim().into())
}

fn by_gid(guest: &mut Session) -> Result<()> {
    (0..3).try_for_each(|index| {
        let gid = far_gid(guest, index)?;
        addressed(guest, "gid", &gid)
    })
}

/// rdma_cm takes a GID as an InfiniBand address, and finds no netdev for it.
fn riostream_by_gid(guest: &mut Session) -> Result<()> {
    let gid = far_gid(guest, 2)?;
    let script = format!(
        "fails riostream -T blocking -f gid -s {gid} 2>&1
        fails $FAR riostream -f gid -b {gid} 2>&1"
    );
    let output = FAR.run(guest, &script)?;
    expect(&output, "connect: No such device", 1)?;
    expect(&output, "rbind: No such device", 1)?;

    // The same GID is a good address.
    let command = "riostream -f ip -T verify -S 100 -C 1";
    let pair = FAR.pair(
        "cm",
        &format!("{command} -b {gid}"),
        &format!("{command} -s {gid}"),
    );
    expect(
        &FAR.run(guest, &format!("no_inline_rsockets; {pair}"))?,
        "custom 100 1 1",
        2,
    )
}

fn errors(guest: &mut Session) -> Result<()> {
    FAR.run(guest, "")?;
    for (arguments, status, message) in [
        (
            "client -f guid 192.0.2.2",
            2,
            "possible values: name, ip, ipv6, gid",
        ),
        ("client -f ipv6 192.0.2.2", 1, "is not an IPv6 address"),
        ("client -f gid far", 1, "is not a GID"),
        (
            "client -f gid 2001:db8::1",
            1,
            "no RDMA port can reach GID 2001:db8::1",
        ),
        (
            "server -f gid -b fd00::99",
            1,
            "no RDMA port has GID fd00::99",
        ),
        ("client 192.0.2.2", 1, "refused the connection"),
    ] {
        let output = guest.try_run(&format!("rdma-stream {arguments}"))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status == Some(status) && stderr.contains(message),
            "rdma-stream {arguments} ended with {:?}: {stderr}",
            output.status
        );
    }
    Ok(())
}

/// The C driver grants an inline size that the provider does not honour.
fn c_needs_the_workaround(guest: &mut Session) -> Result<()> {
    let pair = NEAR.pair("cm", "rdma-stream server", "rdma-stream client 192.0.2.1");
    let output = NEAR.run(guest, &format!("fails {pair}"))?;
    ensure!(
        output.contains("inline-size 64") && output.contains("give both ends --inline-size 0"),
        "it failed in another way:\n{output}"
    );
    Ok(())
}

pub fn cases() -> Vec<Case> {
    vec![
        case("rsockets::sizes::below_the_floor", |guest| {
            sizes(guest, [1, FLOOR - 1], [FLOOR; 2])
        }),
        case("rsockets::sizes::within_range", |guest| {
            sizes(guest, [24, 100], [24, 100])
        }),
        case("rsockets::sizes::above_the_limit", above_the_limit),
        case("rsockets::format::name", by_name),
        case("rsockets::format::ip", |guest| {
            addressed(guest, "ip", FAR.ipv4)
        }),
        case("rsockets::format::ipv6", |guest| {
            addressed(guest, "ipv6", FAR.ipv6)
        }),
        case("rsockets::format::gid", by_gid),
        case("rsockets::riostream_by_gid_gets_enodev", riostream_by_gid),
        case("rsockets::errors", errors),
        case(
            "rsockets::default_inline_size_fails",
            c_needs_the_workaround,
        )
        .driver(Driver::C),
    ]
}
