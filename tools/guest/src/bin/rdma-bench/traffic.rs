// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sends checked batches of packets from `eth0`, on the network of `tools/bench/prepare`.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, iter};

use anyhow::{ensure, Context, Result};
use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};
use rdma_guest::hosts::{self, far, DISCARD, FAR, NEAR, NOBODY, UDP_HEADERS};
use rdma_guest::xdp::Program;
use rdma_guest::xsk;

use crate::lockstep::Lockstep;
use crate::meter::Meter;
use crate::network::xdp_drops;

const ETHERNET_HEADER: usize = 14;
/// With the timestamp option.
const TCP_HEADERS: usize = ETHERNET_HEADER + 20 + 32;
const STANDARD_MTU: usize = 1500;

/// A window has at least this many batches and packets, so that it includes its share of what
/// happens only now and then, such as refilling a cache.
const LEAST_BATCHES: usize = 8;
const LEAST_PACKETS: usize = 64;

/// More packets than a receive ring has buffers by default. The C driver fills a new ring with
/// pages from outside its pool, which cost more to free.
const RUN_IN: usize = 1280;

/// The chunks of an AF_XDP socket, which are more than a receive ring takes.
const CHUNKS: u32 = 2048;

/// This only has to catch a lost packet.
const LIMIT: Duration = Duration::from_secs(10);

/// The MTU, and the XDP program of the far end.
type Settings = (usize, Option<&'static str>);

/// Where the packets go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    /// Datagrams that no device receives.
    Send,
    /// The same, from one send that the stack cuts into packets with page fragments.
    Segment,
    /// Datagrams to a socket at the far end.
    Receive,
    /// A TCP connection to the far end, and its acknowledgements.
    Stream,
    /// Datagrams that XDP drops at the far end.
    Drop,
    /// Datagrams that `XDP_TX` returns to their socket.
    Reflect,
    /// Datagrams that `XDP_REDIRECT` returns to their socket.
    Redirect,
    /// Datagrams from an AF_XDP socket, which no device receives.
    XskSend,
    /// Datagrams to an AF_XDP socket at the far end.
    XskReceive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traffic {
    pub path: Path,
    /// Bytes in a frame, without a VLAN tag.
    pub frame: usize,
    /// The packets that are sent before the devices may interrupt.
    pub batch: usize,
    pub vlan: bool,
}

fn sent_packets() -> Result<usize> {
    let text = fs::read_to_string("/sys/class/net/eth0/statistics/tx_packets")?;
    Ok(text.trim().parse()?)
}

fn set_mtu(interface: &str, mtu: usize) -> Result<()> {
    let arguments = ["link", "set", interface, "mtu", &mtu.to_string()];
    let status = Command::new("ip").args(arguments).status()?;
    ensure!(status.success(), "cannot set the MTU of {interface}");
    Ok(())
}

impl Traffic {
    pub fn name(&self) -> String {
        format!("{self:?}")
    }

    pub fn settings(&self) -> Settings {
        let program = match self.path {
            Path::Drop => Some("drop"),
            Path::Reflect => Some("reflect"),
            Path::Redirect => Some("redirect"),
            Path::XskReceive => Some("socket"),
            _ => None,
        };
        (STANDARD_MTU.max(self.frame - ETHERNET_HEADER), program)
    }

    fn address(&self, host: u8) -> Ipv4Addr {
        match self.vlan {
            true => Ipv4Addr::new(198, 51, 100, host),
            false => hosts::address(host),
        }
    }

    /// The payloads of a batch, one after the other. Neighbours differ.
    fn payloads(&self, headers: usize) -> Vec<u8> {
        let len = self.batch * (self.frame - headers);
        (0..len).map(|index| (index % 251) as u8).collect()
    }

    /// Repeats `batch` in lockstep, and returns the number of packets. Without a meter it sends
    /// [`RUN_IN`] packets that are not counted.
    fn count(
        &self,
        meter: Option<&Meter>,
        mut batch: impl FnMut(&mut Lockstep) -> Result<()>,
    ) -> Result<usize> {
        let (mut lockstep, mut total) = (Lockstep::new()?, 0);
        let Some(meter) = meter else {
            let batches = RUN_IN / self.batch;
            (0..batches).try_for_each(|_| batch(&mut lockstep))?;
            return Ok(batches * self.batch);
        };
        let batches = LEAST_BATCHES.max(LEAST_PACKETS / self.batch);
        meter.windows(&self.name(), |cost| {
            total += batches * self.batch;
            meter.measure(cost, || {
                (0..batches).try_for_each(|_| batch(&mut lockstep))?;
                Ok(batches * self.batch)
            })
        })?;
        Ok(total)
    }

    fn datagrams(&self, meter: Option<&Meter>) -> Result<()> {
        // The XDP programs swap the addresses but not the ports, so both ends have the same port.
        let sender = UdpSocket::bind((self.address(NEAR), DISCARD))?;
        let peer = far(|| Ok(UdpSocket::bind((self.address(FAR), DISCARD))?))?;
        let (host, receiver) = match self.path {
            Path::Drop => (FAR, None),
            Path::Reflect | Path::Redirect => (FAR, Some(&sender)),
            Path::Receive => (FAR, Some(&peer)),
            _ => (NOBODY, None),
        };
        sender.connect((self.address(host), DISCARD))?;
        if let Some(socket) = receiver {
            socket.set_read_timeout(Some(LIMIT))?;
        }
        let (data, size) = (self.payloads(UDP_HEADERS), self.frame - UDP_HEADERS);
        let mut send_size = size;
        if self.path == Path::Segment {
            setsockopt(&sender, UdpGsoSegment, &size.try_into()?)?;
            send_size = data.len();
        }

        let drops = || (self.path == Path::Drop).then(xdp_drops).transpose();
        let (sent_before, drops_before) = (sent_packets()?, drops()?);
        let mut buffer = vec![0; size + 1];
        let total = self.count(meter, |lockstep| {
            for message in data.chunks(send_size) {
                sender.send(message)?;
            }
            lockstep.settle()?;
            if let Some(socket) = receiver {
                for payload in data.chunks(size) {
                    let len = socket.recv(&mut buffer).context("a datagram is missing")?;
                    ensure!(buffer[..len] == *payload, "a datagram has changed");
                }
            }
            Ok(())
        })?;
        let sent = sent_packets()? - sent_before;
        ensure!(sent == total, "eth0 has sent {sent} of {total} packets");
        if let Some((before, after)) = drops_before.zip(drops()?) {
            let dropped = after - before;
            ensure!(
                dropped == total,
                "XDP has dropped {dropped} of {total} packets"
            );
        }
        Ok(())
    }

    fn stream(&self, meter: Option<&Meter>) -> Result<()> {
        let listener = far(|| Ok(TcpListener::bind((self.address(FAR), 0))?))?;
        let mut sender = TcpStream::connect(listener.local_addr()?)?;
        let (mut receiver, _) = listener.accept()?;
        sender.set_nodelay(true)?;
        receiver.set_nonblocking(true)?;
        let data = self.payloads(TCP_HEADERS);
        let mut buffer = vec![0; data.len()];
        self.count(meter, |lockstep| {
            sender.write_all(&data)?;
            let (start, mut received) = (Instant::now(), 0);
            while received < data.len() {
                ensure!(start.elapsed() < LIMIT, "the stream has stalled");
                lockstep.settle()?;
                match receiver.read(&mut buffer[received..]) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    len => received += len?,
                }
            }
            ensure!(buffer == data, "the stream has changed");
            // Reading may have sent a window update.
            lockstep.settle()
        })?;
        Ok(())
    }

    fn xsk_send(&self, meter: Option<&Meter>) -> Result<()> {
        let mut socket = xsk::Socket::new(CHUNKS)?;
        socket.bind("eth0", 0, true)?;
        let data = self.payloads(UDP_HEADERS);
        let payloads = data.chunks(self.frame - UDP_HEADERS);
        let frames = Vec::from_iter(payloads.map(|data| hosts::frame(NEAR, NOBODY, data)));
        let before = sent_packets()?;
        let total = self.count(meter, |lockstep| {
            for (chunk, frame) in (0..).zip(&frames) {
                socket.send(chunk, frame)?;
            }
            socket.wake_tx()?;
            lockstep.settle()?;
            let completed = iter::from_fn(|| socket.completed());
            ensure!(
                completed.eq(0..self.batch as u32),
                "a send has not completed"
            );
            Ok(())
        })?;
        let sent = sent_packets()? - before;
        ensure!(sent == total, "eth0 has sent {sent} of {total} packets");
        socket.close()
    }

    fn xsk_receive(&self, meter: Option<&Meter>, program: &Program) -> Result<()> {
        let sender = UdpSocket::bind((self.address(NEAR), DISCARD))?;
        sender.connect((self.address(FAR), DISCARD))?;
        let mut socket = far(|| {
            let mut socket = xsk::Socket::new(CHUNKS)?;
            (0..CHUNKS).try_for_each(|chunk| socket.fill(chunk))?;
            socket.bind("eth1", 0, true)?;
            Ok(socket)
        })?;
        program.add_socket(0, &socket)?;
        let (data, size) = (self.payloads(UDP_HEADERS), self.frame - UDP_HEADERS);
        self.count(meter, |lockstep| {
            for payload in data.chunks(size) {
                sender.send(payload)?;
            }
            lockstep.settle()?;
            for payload in data.chunks(size) {
                let (chunk, frame) = socket.receive().context("a datagram is missing")?;
                ensure!(frame[UDP_HEADERS..] == *payload, "a datagram has changed");
                socket.fill(chunk)?;
            }
            Ok(socket.wake_rx()?)
        })?;
        far(|| socket.close())
    }

    /// `program` is the one that the far end has.
    fn run(&self, meter: Option<&Meter>, program: Option<&Program>) -> Result<()> {
        let outcome = match self.path {
            Path::XskSend => self.xsk_send(meter),
            Path::XskReceive => self.xsk_receive(meter, program.context("there is no program")?),
            Path::Stream => self.stream(meter),
            _ => self.datagrams(meter),
        };
        outcome.with_context(|| self.name())
    }
}

/// The settings that the two netdevs have.
pub struct Network {
    mtu: usize,
    /// The settings with which the far end's receive ring has last been run in.
    run_in: Option<Settings>,
    attached: Option<(&'static str, OwnedFd)>,
    /// A program has its symbol only while it is loaded.
    programs: Vec<Program>,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            mtu: STANDARD_MTU,
            run_in: None,
            attached: None,
            programs: Vec::new(),
        }
    }
}

impl Network {
    fn configure(&mut self, (mtu, action): Settings) -> Result<()> {
        self.attached.take_if(|(old, _)| Some(*old) != action);
        if mtu != self.mtu {
            set_mtu("eth0", mtu)?;
            far(|| set_mtu("eth1", mtu))?;
            self.mtu = mtu;
        }
        if let (Some(action), None) = (action, &self.attached) {
            let program = Program::load(action)?;
            self.attached = Some((action, far(|| program.attach("eth1"))?));
            self.programs.push(program);
        }
        Ok(())
    }

    /// Counts `traffic`, as the workload of its name.
    pub fn run(&mut self, meter: &Meter, traffic: Traffic) -> Result<()> {
        self.configure(traffic.settings())?;
        let program = self.attached.as_ref().and(self.programs.last());
        let arrives = !matches!(traffic.path, Path::Send | Path::Segment | Path::XskSend);
        if arrives && self.run_in != Some(traffic.settings()) {
            Traffic {
                batch: 32,
                ..traffic
            }
            .run(None, program)?;
            self.run_in = Some(traffic.settings());
        }
        traffic.run(Some(meter), program)
    }
}
