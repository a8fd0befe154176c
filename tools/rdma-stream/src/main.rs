// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Streams verified data between two rsockets, and reports how fast.

mod address;
mod rsocket;
mod transfer;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure, Context, Result};
use clap::{value_parser, Args, Parser};
use nix::libc;

use address::Format;
use rsocket::{Setting, Socket};
use transfer::{Method, Plan, Session, MAX_SIZE};

/// librdmacm gives a neighbour one second to answer, which a busy host can miss.
const CONNECT_ATTEMPTS: usize = 3;

/// Streams verified data over rsockets, with rsend and then with riowrite.
#[derive(Parser)]
enum Role {
    /// Serve one client, then exit
    Server {
        #[command(flatten)]
        options: Options,
    },
    /// Connect to a server, and choose what both ends send
    Client {
        /// The server's address
        address: String,
        /// The length of a message
        #[arg(long, value_name = "BYTES", default_value_t = 65536)]
        #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_SIZE)))]
        size: u32,
        /// The messages in each direction, for each of the two calls
        #[arg(long, value_name = "N", default_value_t = 100)]
        #[arg(value_parser = value_parser!(u32).range(1..))]
        count: u32,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
struct Options {
    /// How addresses are written
    #[arg(short, long, default_value = "name")]
    format: Format,
    /// The local address [default: any]
    #[arg(short, long, value_name = "ADDRESS")]
    bind: Option<String>,
    /// The server's port
    #[arg(short, long, default_value_t = 7471, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// Ask for this many send queue entries (RDMA_SQSIZE)
    #[arg(long, value_name = "N")]
    sq_size: Option<u32>,
    /// Ask for this many receive queue entries (RDMA_RQSIZE)
    #[arg(long, value_name = "N")]
    rq_size: Option<u32>,
    /// Ask to send this much inline (RDMA_INLINE); the C mana_ib driver needs 0
    #[arg(long, value_name = "BYTES")]
    inline_size: Option<u32>,
}

impl Options {
    fn resolve(&self, text: &str, port: u16) -> Result<Vec<SocketAddr>> {
        self.format.resolve(text, port, &address::local_gids())
    }

    /// What to call an address in a message.
    fn describe(&self, text: &str) -> String {
        match self.format {
            Format::Gid => format!("GID {text}"),
            _ => text.into(),
        }
    }

    /// Creates a socket for the family of `address`, with the sizes asked for.
    fn socket(&self, address: SocketAddr) -> Result<Socket> {
        ensure!(
            address::ports().next().is_some(),
            "this host has no RDMA port; load a driver"
        );
        let socket = Socket::new(address)
            .map_err(|error| anyhow!("cannot create an rsocket ({error}); load rdma_ucm"))?;
        for (setting, value) in [
            (Setting::SqSize, self.sq_size),
            (Setting::RqSize, self.rq_size),
            (Setting::Inline, self.inline_size),
            (Setting::IomapSize, Some(1)),
        ] {
            if let Some(value) = value {
                socket.set(setting, value).context("cannot set a size")?;
            }
        }
        Ok(socket)
    }

    /// Creates a socket that is bound to the first usable address that `text` resolves to.
    fn bound(&self, text: &str, port: u16) -> Result<Socket> {
        for address in self.resolve(text, port)? {
            let socket = self.socket(address)?;
            match socket.bind(address) {
                Ok(()) => return Ok(socket),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    bail!("port {port} is in use; choose another with --port")
                }
                Err(error) if is_unreachable(&error) => {}
                Err(error) => return Err(error).context(format!("cannot bind to {address}")),
            }
        }
        bail!(
            "no RDMA port has {}; ibv_devinfo -v lists the ports' addresses",
            self.describe(text)
        )
    }

    fn accept(&self) -> Result<Socket> {
        let listener = self.bound(self.bind.as_deref().unwrap_or("::"), self.port)?;
        listener.listen().context("cannot listen")?;
        println!("listening on port {}", self.port);
        listener.accept().context("cannot accept a client")
    }

    fn connect_to(&self, address: SocketAddr) -> Result<io::Result<Socket>> {
        let mut attempts = 1;
        loop {
            let socket = match &self.bind {
                Some(text) => self.bound(text, 0)?,
                None => self.socket(address)?,
            };
            match socket.connect(address) {
                Err(e) if e.kind() == ErrorKind::TimedOut && attempts < CONNECT_ATTEMPTS => {}
                result => return Ok(result.map(|()| socket)),
            }
            attempts += 1;
        }
    }

    fn connect(&self, text: &str) -> Result<Socket> {
        let mut failure = io::Error::from_raw_os_error(libc::ENODEV);
        for address in self.resolve(text, self.port)? {
            match self.connect_to(address)? {
                Ok(socket) => return Ok(socket),
                // Prefer the error of a reachable address, which is more specific.
                Err(error) if is_unreachable(&failure) => failure = error,
                Err(_) => {}
            }
        }
        let (server, port) = (self.describe(text), self.port);
        if is_unreachable(&failure) {
            bail!("no RDMA port can reach {server} ({failure}); check the address and `rdma link`");
        } else if failure.kind() == ErrorKind::ConnectionRefused {
            bail!(
                "{server} refused the connection; start rdma-stream server on its port {port}, \
                 with queues that its device can create"
            );
        }
        Err(failure).context(format!("cannot connect to {server}"))
    }
}

/// Whether `error` means that an address has no port, route or neighbour.
fn is_unreachable(error: &io::Error) -> bool {
    use libc::{EADDRNOTAVAIL, EHOSTUNREACH, ENETUNREACH, ENODATA, ENODEV, ENXIO, ETIMEDOUT};
    matches!(
        error.raw_os_error(),
        Some(EADDRNOTAVAIL | EHOSTUNREACH | ENETUNREACH | ENODATA | ENODEV | ENXIO | ETIMEDOUT)
    )
}

/// Carries out `plan`, or without one the peer's.
fn stream(mut socket: Socket, plan: Option<Plan>) -> Result<()> {
    let is_client = plan.is_some();
    let plan = match plan {
        Some(plan) => plan.send(&mut socket).map(|()| plan)?,
        None => Plan::receive(&mut socket)?,
    };
    let mut session = Session::new(socket, plan, is_client)?;
    let Plan { size, count } = plan;
    for method in [Method::Rsend, Method::Riowrite] {
        let seconds = session.exchange(method)?.as_secs_f64();
        let megabytes = 2.0 * f64::from(size) * f64::from(count) / 1e6;
        println!(
            "{}: {count} messages of {size} bytes verified each way in {seconds:.3} s, {:.2} MB/s",
            method.name(),
            megabytes / seconds
        );
    }
    session.close();
    Ok(())
}

fn run(role: Role) -> Result<()> {
    let (socket, plan) = match role {
        Role::Server { options } => (options.accept()?, None),
        Role::Client {
            address,
            size,
            count,
            options,
        } => (options.connect(&address)?, Some(Plan { size, count })),
    };
    let inline = socket.get(Setting::Inline)?;
    println!(
        "connected: sq-size {}, rq-size {}, inline-size {inline}",
        socket.get(Setting::SqSize)?,
        socket.get(Setting::RqSize)?
    );
    stream(socket, plan).map_err(|error| {
        let cause = match error.downcast_ref::<io::Error>() {
            None => return error,
            Some(error) if error.kind() == ErrorKind::UnexpectedEof => "it ended early".into(),
            Some(error) => error.to_string(),
        };
        let cure = match inline {
            0 => "see what the peer says",
            _ => "if the device cannot send inline, give both ends --inline-size 0",
        };
        anyhow!("the connection failed ({cause}); {cure}")
    })
}

fn main() -> ExitCode {
    if let Err(error) = run(Role::parse()) {
        eprintln!("rdma-stream: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
