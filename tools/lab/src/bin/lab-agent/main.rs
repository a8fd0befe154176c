// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's init: sets the system up and serves the host's requests.

mod drivers;
mod job;
mod network;
mod rsh;
mod system;

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, process, thread};

use anyhow::{bail, Context, Result};
use nix::sys::reboot::{reboot, RebootMode};
use nix::sys::wait::wait;
use nix::unistd::{sync, Pid};
use rdma_lab::protocol::{self, Event, Request, Setup};

use job::Job;

/// The sending side of the port to the host, or of a connection from `lab-rsh`.
struct Host {
    port: Mutex<File>,
    /// `None` for `lab-rsh`, which does not read the kernel log.
    requests_done: Option<AtomicU64>,
}

impl Host {
    /// Ignores a failure, which means that the host side has exited and QEMU is being killed.
    fn send(&self, event: &Event) {
        if let Ok(port) = self.port.lock() {
            let _ = protocol::send(&*port, event);
        }
    }

    /// Ends the current request.
    fn done(&self, status: u8) {
        let mut mark = String::new();
        if let Some(count) = &self.requests_done {
            mark = format!(
                "lab: step {} is done",
                count.fetch_add(1, Ordering::Relaxed)
            );
            let _ = fs::write("/dev/kmsg", format!("<6>{mark}\n"));
        }
        self.send(&Event::Done { status, mark });
    }

    /// Ends the current request, which could not be carried out.
    fn refuse(&self, status: u8, message: String) {
        self.send(&Event::Stderr((message + "\n").into_bytes().into()));
        self.done(status);
    }
}

/// Opens the only virtio serial port, which the kernel adds asynchronously.
fn open_port() -> Result<File> {
    loop {
        if let Some(entry) = fs::read_dir("/sys/class/virtio-ports")?.next() {
            let path = Path::new("/dev").join(entry?.file_name());
            if let Ok(port) = File::options().read(true).write(true).open(path) {
                return Ok(port);
            }
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// Returns a line for each device that has failed to probe.
fn prepare(setup: &Setup) -> Result<String> {
    system::mount_share(setup)?;
    drivers::load(setup)?;
    let failed = drivers::check_probes(&setup.devices)?;
    let interfaces = network::bring_up(&setup.devices, setup.place)?;
    // Only now, as a user's PATH or LD_PRELOAD is not meant for the programs above.
    system::export(&setup.environment);
    if setup.place.count > 1 {
        network::name_guests(setup.place, interfaces)?;
        rsh::listen()?;
    }
    system::end_boot();
    Ok(failed)
}

fn serve() -> Result<()> {
    let port = open_port()?;
    let host = Arc::new(Host {
        port: Mutex::new(port.try_clone()?),
        requests_done: Some(AtomicU64::new(0)),
    });
    // A write waits for the host's side to open, whereas a read would see an
    // end of file. So the agent sends first.
    host.send(&Event::Hello);

    let mut requests = BufReader::new(port);
    let mut job = Job::default();
    loop {
        match protocol::receive(&mut requests).context("cannot read from the host")? {
            Request::Prepare(setup) => match prepare(&setup) {
                Ok(failed) => {
                    host.send(&Event::Stdout(failed.into_bytes().into()));
                    host.done(0);
                }
                Err(error) => host.refuse(1, format!("{error:#}")),
            },
            Request::Run(command) => job = Job::start(&command, &host),
            Request::Input(data) => job.input(data.into_vec()),
            Request::EndOfInput => job.end_input(),
            Request::Resize(size) => job.resize(size),
            Request::Shutdown => {
                sync();
                reboot(RebootMode::RB_AUTOBOOT)?;
            }
        }
    }
}

/// Process 1 only reaps orphans, so that it never takes a status that the
/// server is waiting for.
fn init() -> Result<()> {
    system::boot()?;
    let server = process::Command::new(env::current_exe()?)
        .arg("--serve")
        .env_clear()
        .envs(system::environment())
        .process_group(0)
        .spawn()?;
    let server = Pid::from_raw(server.id().try_into()?);
    while !wait().is_ok_and(|status| status.pid() == Some(server)) {}
    bail!("the lab's agent ended")
}

fn main() -> Result<()> {
    if process::id() == 1 {
        init()
    } else if env::args().nth(1).as_deref() == Some("--serve") {
        serve()
    } else {
        bail!("this is the init of the lab's guests; use scripts/lab")
    }
}
