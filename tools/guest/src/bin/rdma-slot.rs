// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Binds and unbinds an emulated device for the tests' scripts.

use anyhow::{bail, ensure, Result};
use rdma_guest::slot::Slot;

const USAGE: &str = "usage: rdma-slot PCI-ADDRESS RDMA-DEVICE bind|unbind|is-ready|await-ready";

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, device, action] = &arguments[..] else {
        bail!(USAGE);
    };
    let slot = Slot::new(address, device)?;
    match action.as_str() {
        "bind" => slot.bind()?,
        "unbind" => slot.unbind()?,
        "is-ready" => ensure!(slot.is_ready(), "{device} is not ready"),
        "await-ready" => slot.await_ready()?,
        _ => bail!(USAGE),
    }
    Ok(())
}
