// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs commands for `lab-rsh`. Only the other guests can connect, as there is
//! no network beyond the fabric.

use std::io::{self, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread;

use rdma_lab::protocol::{self, Request, RSH_PORT};

use crate::{job::Job, Host};

pub fn listen() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, RSH_PORT))?;
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            // The client reports a connection that breaks.
            thread::spawn(move || serve(connection));
        }
    });
    Ok(())
}

/// Runs one command, which does not outlive the connection.
fn serve(connection: TcpStream) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let client = Arc::new(Host {
        port: Mutex::new(OwnedFd::from(connection.try_clone()?).into()),
        requests_done: None,
    });
    let mut requests = BufReader::new(connection);
    let Request::Run(command) = protocol::receive(&mut requests)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut job = Job::start(&command, &client);
    loop {
        match protocol::receive(&mut requests) {
            Ok(Request::Input(data)) => job.input(data.into_vec()),
            Ok(Request::EndOfInput) => job.end_input(),
            _ => break,
        }
    }
    job.kill();
    Ok(())
}
