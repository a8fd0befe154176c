// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The program, through its command line and its sockets.

use efa_wire::regs;
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;
use rdma_emu::{memory::SharedMemory, report::Report};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs, process};
use vfio_user::Client;

const PROGRAM: &str = env!("CARGO_BIN_EXE_rdma-emu");
const CONFIG_REGION: u32 = 7;

struct Emulator {
    child: Child,
    directory: PathBuf,
}

impl Emulator {
    fn start(name: &str) -> Self {
        let directory = env::temp_dir().join(format!("rdma-emu-{name}-{}", process::id()));
        fs::create_dir(&directory).unwrap();
        let child = Command::new(PROGRAM)
            .args(["--socket-dir", ".", "--device", "efa", "--report", "report"])
            .args(["--control", "control"])
            .current_dir(&directory)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut emulator = Self { child, directory };
        let stdout = BufReader::new(emulator.child.stdout.take().unwrap());
        assert_eq!(stdout.lines().next().unwrap().unwrap(), "ready");
        emulator
    }

    fn connect(&self) -> Client {
        Client::new(&self.directory.join("dev0.sock")).unwrap()
    }

    /// The exit status, standard error and report.
    fn finish(mut self) -> (Option<i32>, String, Report) {
        let mut stderr = String::new();
        self.child
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut stderr)
            .unwrap();
        let status = self.child.wait().unwrap();
        assert!(!self.directory.join("dev0.sock").exists());
        let report = fs::read(self.directory.join("report")).unwrap();
        (
            status.code(),
            stderr,
            serde_json::from_slice(&report).unwrap(),
        )
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = fs::remove_dir_all(&self.directory);
    }
}

#[test]
fn the_host_orders_faults_on_the_control_socket() {
    let emulator = Emulator::start("control");
    let mut client = emulator.connect();
    let control = UnixStream::connect(emulator.directory.join("control")).unwrap();
    let mut answers = BufReader::new(&control).lines();
    for (line, answer) in [
        (
            "vanish",
            "error: write a device's number and then the order",
        ),
        ("1 vanish", "error: there is no device 1"),
        ("0 vanish", "ok"),
    ] {
        writeln!(&control, "{line}").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), answer);
    }
    let mut vendor = [0; 2];
    client.region_read(CONFIG_REGION, 0, &mut vendor).unwrap();
    assert_eq!(vendor, [0xff; 2]);
}

#[test]
fn a_register_is_read_by_dma_until_the_memory_is_unmapped() {
    let emulator = Emulator::start("dma");
    let memory = SharedMemory::new(8192).unwrap();
    let mut client = emulator.connect();
    let write = |client: &mut Client, register: usize, value: u32| {
        client
            .region_write(0, register as u64, &value.to_le_bytes())
            .unwrap();
    };
    client
        .dma_map(4096, 0x10_0000, 4096, memory.file().as_raw_fd())
        .unwrap();
    client.region_write(CONFIG_REGION, 4, &[6, 0]).unwrap();
    write(&mut client, regs::READ_RESPONSE_LO, 0x10_0000);
    write(&mut client, regs::READ_RESPONSE_HI, 0);
    write(&mut client, regs::READ_REQUEST, 0x42);
    let mut response = [0; 8];
    memory.read(4096, &mut response).unwrap();
    assert_eq!(response, [0x42, 0, 0, 0, 3, 0, 0, 0]);

    client.dma_unmap(0x10_0000, 4096).unwrap();
    write(&mut client, regs::READ_REQUEST, 0x43);
    drop(client);
    let (status, stderr, report) = emulator.finish();
    assert_eq!((status, report.devices[0].violations.len()), (Some(1), 1));
    assert!(
        stderr.starts_with("rdma-emu: violation: device 0: stray DMA"),
        "{stderr}"
    );
}

#[test]
fn a_signal_ends_it_cleanly() {
    let emulator = Emulator::start("signal");
    kill(Pid::from_raw(emulator.child.id() as i32), Signal::SIGTERM).unwrap();
    let (status, stderr, report) = emulator.finish();
    assert_eq!(
        (status, &*stderr, &*report.devices[0].kind),
        (Some(0), "", "efa")
    );
}

#[test]
fn a_bad_option_gets_one_line_with_the_cure() {
    for (arguments, cure) in [
        ("--device ena", "use efa"),
        ("--device efa,admin-verison=1", "admin-version"),
        ("--device efa,id=efa5", "efa0 to efa4"),
        ("--device efa,inline-size-ex=81", "0 to 80"),
        ("--device efa,rdma-read", "key=value"),
        ("--device efa,queue-attr-2=yes", "on, off, fail"),
        ("--device efa,refuse=destroy_qp:0", "COMMAND:N"),
        ("--trace t", "--device"),
        ("--device efa", "empty directory"),
    ] {
        let mut command = Command::new(PROGRAM);
        let output = command
            .args(["--socket-dir", "/nonexistent"])
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), stderr.lines().count()),
            (Some(2), 1),
            "{stderr}"
        );
        assert!(stderr.contains(cure), "{stderr}");
    }
}
