// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does to an interface what Debian's tools cannot without a compiler or the kernel's own scripts.

mod netlink;

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::{ffi::CString, fs::File, io};

use anyhow::{bail, ensure, Result};
use rdma_guest::xdp;

const USAGE: &str = "usage: net-tool xdp INTERFACE pass|drop|abort|reflect|redirect COMMAND...
       net-tool shaper INTERFACE BITS-PER-SECOND|off
       net-tool xdp-features INTERFACE
       net-tool receive TCP-PORT FILE
       net-tool send UDP-PORT ADDRESS:PORT";

fn index_of(interface: &str) -> Result<u32> {
    let name = CString::new(interface)?;
    // SAFETY: The name is a C string.
    let index = unsafe { libc::if_nametoindex(name.as_ptr()) };
    ensure!(index != 0, "there is no interface {interface}");
    Ok(index)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["xdp", interface, action, program, ref rest @ ..] => {
            let _link = xdp::attach(index_of(interface)?, action)?;
            let status = std::process::Command::new(program).args(rest).status()?;
            ensure!(status.success(), "{program} failed: {status}");
            Ok(())
        }
        ["shaper", interface, "off"] => netlink::set_shaper(index_of(interface)?, None),
        ["shaper", interface, rate] => {
            netlink::set_shaper(index_of(interface)?, Some(rate.parse()?))
        }
        ["xdp-features", interface] => {
            netlink::xdp_features(index_of(interface)?).map(|bits| println!("{bits:#x}"))
        }
        ["receive", port, file] => {
            let (mut stream, _) =
                TcpListener::bind((Ipv6Addr::UNSPECIFIED, port.parse()?))?.accept()?;
            io::copy(&mut stream, &mut File::create(file)?)?;
            Ok(())
        }
        ["send", port, to] => {
            UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port.parse()?))?.send_to(b"hello", to)?;
            Ok(())
        }
        _ => bail!(USAGE),
    }
}
