// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks of an AF_XDP socket on the second queue of `eth0`, whose peer is a UDP socket on `eth1`.
//!
//! `eth0` must steer all IP packets to that queue, and have rings of 128 entries.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{bail, ensure, Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use rdma_guest::hosts::{self, far, DISCARD, FAR, NEAR, UDP_HEADERS};
use rdma_guest::interface::Interface;
use rdma_guest::orders::Mailbox;
use rdma_guest::pattern::verify;
use rdma_guest::xdp::{self, Program};
use rdma_guest::xsk::Socket;

use crate::datagrams::{self, Fate, Payloads, BATCH, LIMIT, SMALL};

const INTERFACE: &str = "eth0";
const QUEUE: u32 = 1;
const RING: u32 = 128;
/// Each direction has more chunks than the driver's ring takes.
const RX_CHUNKS: Range<u32> = 0..2 * RING;
const TX_CHUNKS: Range<u32> = 2 * RING..4 * RING;
/// A port whose datagrams the programs pass.
const OTHER_PORT: u16 = 7;
/// The largest payload at an MTU of 1500.
const FULL: usize = 1472;

/// Polls until `attempt` gives a value.
fn poll<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < LIMIT, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs a command line without quotes, and returns its output.
fn output_of(line: &str) -> Result<String> {
    let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let output = Command::new(program).args(arguments.split(' ')).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{line}: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns a counter of `ethtool -S`.
fn counter(name: &str) -> Result<usize> {
    let text = output_of(&format!("ethtool -S {INTERFACE}"))?;
    let value = |line: &str| {
        line.trim()
            .strip_prefix(name)?
            .strip_prefix(": ")?
            .parse()
            .ok()
    };
    let found = text.lines().find_map(value);
    found.with_context(|| format!("there is no counter {name}"))
}

/// Runs `work`, after which a counter must have grown by at least `least`.
fn counts(name: &str, least: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = counter(name)?;
    work()?;
    poll(
        name,
        || Ok((counter(name)? - before >= least).then_some(())),
    )
}

fn mailbox() -> Result<Mailbox> {
    let device = fs::read_link(format!("/sys/class/net/{INTERFACE}/device"))?;
    Mailbox::open(&device.file_name().unwrap_or_default().to_string_lossy())
}

fn set_rings(entries: u32) -> Result<()> {
    Ok(Interface::new(INTERFACE)?.set_rings(entries, entries)?)
}

fn set_mtu(mtu: usize) -> Result<()> {
    output_of(&format!("ip link set {INTERFACE} mtu {mtu}")).map(drop)
}

/// The stack must get datagrams through the socket's queue.
fn stack_receives(count: usize) -> Result<()> {
    datagrams::check(Fate::Received, OTHER_PORT, FULL, count)
}

/// The socket, its program and its peer.
struct Rig {
    socket: Socket,
    need_wakeup: bool,
    program: Program,
    link: Option<OwnedFd>,
    peer: UdpSocket,
    /// The RX chunks that the kernel has.
    given: BTreeSet<u32>,
    payloads: Payloads,
    /// The number of payloads so far.
    serial: usize,
}

impl Rig {
    /// The socket is not bound yet.
    fn new(need_wakeup: bool) -> Result<Self> {
        let program = Program::load("socket")?;
        Ok(Self {
            socket: Socket::new(TX_CHUNKS.end)?,
            need_wakeup,
            link: Some(program.attach(INTERFACE)?),
            program,
            peer: far(|| datagrams::socket(FAR, DISCARD))?,
            given: BTreeSet::new(),
            payloads: Payloads::new(rdma_guest::xsk::CHUNK),
            serial: 0,
        })
    }

    fn bind(&mut self) -> Result<()> {
        self.socket.bind(INTERFACE, QUEUE, self.need_wakeup)?;
        self.program.add_socket(QUEUE, &self.socket)
    }

    /// Gives the kernel all RX chunks, and binds.
    fn start(&mut self) -> Result<()> {
        self.give(RX_CHUNKS)?;
        self.bind()?;
        self.await_reception()
    }

    /// Puts those of `chunks` on the fill ring that the kernel does not have.
    fn give(&mut self, chunks: Range<u32>) -> Result<()> {
        for chunk in chunks.filter(|&chunk| self.given.insert(chunk)) {
            self.socket.fill(chunk)?;
        }
        Ok(self.socket.wake_rx()?)
    }

    /// Returns a new payload. The lengths are spread from the smallest to the largest.
    fn payload(&mut self) -> Vec<u8> {
        self.serial += 1;
        let bytes = [SMALL, FULL, SMALL + self.serial * 37 % 512, 63][self.serial % 4];
        self.payloads.get(self.serial, bytes).to_vec()
    }

    fn peer_sends(&self, payload: &[u8]) -> Result<()> {
        self.peer
            .send_to(payload, (hosts::address(NEAR), DISCARD))?;
        Ok(())
    }

    /// Takes a payload from the RX ring, and keeps its chunk.
    fn take(&mut self) -> Result<Option<Vec<u8>>> {
        let Some((chunk, mut frame)) = self.socket.receive() else {
            return Ok(None);
        };
        ensure!(self.given.remove(&chunk), "chunk {chunk} was not given");
        ensure!(frame.len() >= UDP_HEADERS, "a frame is too short");
        Ok(Some(frame.split_off(UDP_HEADERS)))
    }

    /// Waits until the driver has posted buffers, for which the device drops frames until then.
    fn await_reception(&mut self) -> Result<()> {
        let mut last = Vec::new();
        let mut arrived = poll("any frame", || {
            last = self.payload();
            self.peer_sends(&last)?;
            thread::sleep(Duration::from_millis(10));
            self.take()
        })?;
        while arrived != last {
            self.give(RX_CHUNKS)?;
            arrived = poll("the last probe", || self.take())?;
        }
        self.give(RX_CHUNKS)
    }

    /// Receives `count` datagrams, and keeps their chunks.
    fn receive(&mut self, count: usize) -> Result<()> {
        for first in (0..count).step_by(BATCH) {
            let batch = Vec::from_iter((first..count).take(BATCH).map(|_| self.payload()));
            batch.iter().try_for_each(|data| self.peer_sends(data))?;
            for (index, payload) in (first..).zip(batch) {
                let what = format!("frame {index} of {count}");
                verify(&poll(&what, || self.take())?, &payload).context(what)?;
            }
        }
        Ok(())
    }

    /// Each RX chunk must come back with a frame, once. Then the kernel gets them again.
    fn receive_in_every_chunk(&mut self) -> Result<()> {
        self.receive(self.given.len())?;
        self.give(RX_CHUNKS)?;
        self.await_reception()
    }

    /// Puts a frame in each TX chunk on the TX ring, without a wakeup. Returns their payloads.
    fn queue_frames(&mut self) -> Result<Vec<Vec<u8>>> {
        let payloads = Vec::from_iter(TX_CHUNKS.map(|_| self.payload()));
        for (chunk, payload) in TX_CHUNKS.zip(&payloads) {
            self.socket.send(chunk, &hosts::frame(NEAR, FAR, payload))?;
        }
        Ok(payloads)
    }

    /// Each TX chunk must complete, once.
    fn await_completions(&mut self) -> Result<()> {
        for chunk in TX_CHUNKS {
            let what = format!("the completion of chunk {chunk}");
            let found = poll(&what, || Ok(self.socket.completed()))?;
            ensure!(found == chunk, "chunk {found} is in the place of {chunk}");
        }
        ensure!(self.socket.completed().is_none(), "there is one too many");
        Ok(())
    }

    /// Queues more frames than the driver's ring takes, and runs `trigger`. All must then be sent.
    fn send_after(&mut self, trigger: impl FnOnce(&Socket) -> Result<()>) -> Result<()> {
        let payloads = self.queue_frames()?;
        trigger(&self.socket)?;
        self.await_completions()?;
        (payloads.iter()).try_for_each(|payload| datagrams::expect(&self.peer, payload))
    }

    fn send(&mut self) -> Result<()> {
        self.send_after(|socket| Ok(socket.wake_tx()?))
    }
}

fn traffic(rig: &mut Rig) -> Result<()> {
    rig.start()?;
    rig.receive(BATCH)?;
    ensure!(!rig.socket.rx_needs_wakeup(), "a full ring needs a wakeup");
    rig.send()?;
    // Each chunk is used a second time.
    for _ in 0..RX_CHUNKS.len() / BATCH {
        rig.give(RX_CHUNKS)?;
        rig.receive(BATCH)?;
    }
    rig.send()
}

/// The fill ring is empty at the bind, and again later.
fn empty_fill_ring(rig: &mut Rig) -> Result<()> {
    rig.bind()?;
    for _ in 0..2 {
        let flag = || Ok((rig.socket.rx_needs_wakeup() == rig.need_wakeup).then_some(()));
        poll("the flag of the fill ring", flag)?;
        counts("hc_rx_discards_no_wqe", 4, || {
            (0..4).try_for_each(|_| rig.peer_sends(&[0; SMALL]))
        })?;
        ensure!(rig.take()?.is_none(), "a frame has come without a buffer");
        rig.give(RX_CHUNKS)?;
        rig.await_reception()?;
        rig.receive(RX_CHUNKS.len())?;
    }
    Ok(())
}

/// Without `need_wakeup`, an empty fill ring is polled until it has chunks. That poll must move to a NAPI
/// thread and back, and must then go on.
fn threaded(rig: &mut Rig) -> Result<()> {
    let path = format!("/sys/class/net/{INTERFACE}/threaded");
    rig.bind()?;
    fs::write(&path, "1")?;
    let stop = thread::spawn(move || fs::write(path, "0"));
    let stopped = poll("the thread's end", || Ok(stop.is_finished().then_some(())));
    // This ends a poll that hangs, and with it the write.
    rig.give(RX_CHUNKS)?;
    stopped?;
    stop.join().expect("writing a file cannot panic")?;
    rig.await_reception()
}

/// Frames for the stack pass through the socket's chunks, and must not use them up.
fn pass(rig: &mut Rig) -> Result<()> {
    rig.start()?;
    counts("rx_1_packets", RING as usize + 3, || {
        output_of("ping -q -c 3 -A -w 20 192.0.2.2")?;
        stack_receives(RING as usize)
    })?;
    rig.receive_in_every_chunk()
}

/// The same for frames that a program drops or sends back, and for a queue without a program.
fn other_actions(rig: &mut Rig) -> Result<()> {
    rig.start()?;
    rig.link = None;
    stack_receives(BATCH)?;
    for action in ["reflect", "redirect"] {
        let _link = xdp::attach(INTERFACE, action)?;
        for _ in 0..RING {
            let payload = rig.payload();
            rig.peer_sends(&payload)?;
            datagrams::expect(&rig.peer, &payload).context(action)?;
        }
    }
    let link = xdp::attach(INTERFACE, "drop")?;
    counts("rx_1_xdp_drop", BATCH, || {
        (0..BATCH).try_for_each(|_| rig.peer_sends(&[0; SMALL]))
    })?;
    drop(link);
    rig.link = Some(rig.program.attach(INTERFACE)?);
    rig.await_reception()?;
    rig.receive_in_every_chunk()
}

fn ring_size(rig: &mut Rig) -> Result<()> {
    rig.start()?;
    // The new queue sends what waits, without a wakeup.
    rig.send_after(|_| set_rings(4 * RING))?;
    rig.receive_in_every_chunk()?;
    rig.send_after(|socket| {
        socket.wake_tx()?;
        set_rings(RING)
    })?;
    rig.receive_in_every_chunk()
}

/// The device completes nothing after the first frame, and the driver restarts the port.
fn disabled_queue(rig: &mut Rig) -> Result<()> {
    rig.start()?;
    let payloads = rig.queue_frames()?;
    counts("tx_cq_err", 1, || {
        mailbox()?.order("disable-sq")?;
        rig.socket.wake_tx()?;
        rig.await_completions()
    })?;
    // Those that did not fit in the old ring are sent on the new one.
    let (mut buffer, last) = ([0; FULL], payloads.last().context("there is none")?);
    loop {
        let len = rig.peer.recv(&mut buffer).context("the last is missing")?;
        if buffer[..len] == **last {
            break;
        }
    }
    rig.send()?;
    rig.receive_in_every_chunk()
}

/// A chunk has room for 1792 bytes.
fn mtu(rig: &mut Rig) -> Result<()> {
    rig.start()?;
    let refusal = set_mtu(1779).err().context("an MTU of 1779 is accepted")?;
    ensure!(refusal.to_string().contains("Invalid argument"), refusal);
    rig.receive(BATCH)?;
    set_mtu(1778)?;
    far(|| output_of("ip link set eth1 mtu 1778"))?;
    rig.await_reception()?;
    let payload = rig.payloads.get(0, 1792 - UDP_HEADERS).to_vec();
    rig.peer_sends(&payload)?;
    verify(&poll("the largest frame", || rig.take())?, &payload)?;
    far(|| output_of("ip link set eth1 mtu 1500"))?;
    set_mtu(1500)
}

/// The device refuses to stop the old queues, to create the socket's RQ, and to steer to that.
fn refused_bind(rig: &mut Rig) -> Result<()> {
    let mailbox = mailbox()?;
    for request in ["configure_rx:1", "create_wq:4", "configure_rx:2"] {
        let mut socket = Socket::new(RX_CHUNKS.end)?;
        RX_CHUNKS
            .into_iter()
            .try_for_each(|chunk| socket.fill(chunk))?;
        mailbox.order(&format!("fail@{request}"))?;
        let outcome = socket.bind(INTERFACE, QUEUE, rig.need_wakeup);
        let errno = outcome.err().and_then(|error| error.raw_os_error());
        ensure!(errno == Some(Errno::EPROTO as i32), "{request}: {errno:?}");
        stack_receives(BATCH).context(request)?;
    }
    rig.start()?;
    rig.receive(BATCH)
}

/// Answers each frame until the process is killed. Prints `busy` once there is traffic, and `gone`
/// once the netdev is.
fn echo(rig: &mut Rig) -> Result<()> {
    let socket = &mut rig.socket;
    let (reply, mut completions) = (hosts::frame(NEAR, FAR, &[0; SMALL]), 0);
    RX_CHUNKS
        .into_iter()
        .try_for_each(|chunk| socket.fill(chunk))?;
    socket.bind(INTERFACE, QUEUE, rig.need_wakeup)?;
    rig.program.add_socket(QUEUE, &*socket)?;
    while getsockopt(socket, sockopt::SocketError)? != Errno::ENETDOWN as i32 {
        while let Some((chunk, _)) = socket.receive() {
            socket.send(chunk, &reply)?;
        }
        while let Some(chunk) = socket.completed() {
            socket.fill(chunk)?;
            completions += 1;
            if completions == RING {
                println!("busy");
            }
        }
        match socket.wake_tx().and_then(|()| socket.wake_rx()) {
            Ok(()) | Err(Errno::ENETDOWN | Errno::ENXIO) => {}
            Err(error) => return Err(error.into()),
        }
        thread::sleep(Duration::from_millis(1));
    }
    println!("gone");
    loop {
        thread::park();
    }
}

/// Runs the check of this name. The stack must have the queue back after it.
pub fn run(name: &str, need_wakeup: bool) -> Result<()> {
    let check = match name {
        "traffic" => traffic,
        "empty_fill_ring" => empty_fill_ring,
        "threaded" => threaded,
        "pass" => pass,
        "other_actions" => other_actions,
        "ring_size" => ring_size,
        "disabled_queue" => disabled_queue,
        "mtu" => mtu,
        "refused_bind" => refused_bind,
        "echo" => echo,
        _ => bail!("there is no check {name}"),
    };
    let mut rig = Rig::new(need_wakeup)?;
    check(&mut rig)?;
    rig.socket.close()?;
    stack_receives(BATCH).context("after the socket was closed")
}
