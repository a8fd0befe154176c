// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sending fault orders to an emulated device, through a mailbox at the end of its PCI
//! configuration space. Documentation/faults.rst lists the orders.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{ensure, Context, Result};

const TEXT: u64 = 0xc0;
const STATUS: u64 = 0xfc;

/// The fault mailbox of one device.
pub struct Mailbox(File);

impl Mailbox {
    /// Opens the mailbox of `device`, which is the name of an RDMA device or a PCI address.
    pub fn open(device: &str) -> Result<Self> {
        let path = match device.contains(':') {
            true => format!("/sys/bus/pci/devices/{device}/config"),
            false => format!("/sys/class/infiniband/{device}/device/config"),
        };
        let file = File::options().read(true).write(true).open(&path);
        file.map(Self)
            .with_context(|| format!("cannot open {path}"))
    }

    fn status(&self) -> Result<[u8; 4]> {
        let mut status = [0; 4];
        self.0.read_exact_at(&mut status, STATUS)?;
        Ok(status)
    }

    /// Sends one order, and fails if the model rejects it.
    pub fn order(&self, text: &str) -> Result<()> {
        let line = format!("{text}\n");
        ensure!(
            line.len() as u64 <= STATUS - TEXT,
            "'{text}' is too long for an order"
        );
        self.0.write_all_at(line.as_bytes(), TEXT)?;
        ensure!(
            self.status()?[0] == 1,
            "the device has refused '{text}'; Documentation/faults.rst lists the orders"
        );
        Ok(())
    }

    /// The device's counts of commands, register accesses and interrupts. Each count wraps.
    pub fn activity(&self) -> Result<[u32; 3]> {
        let mut words = [[0; 4]; 3];
        self.0.read_exact_at(words.as_flattened_mut(), TEXT)?;
        Ok(words.map(u32::from_le_bytes))
    }

    /// The number of orders that have not fired yet.
    pub fn pending(&self) -> Result<u16> {
        let [_, _, low, high] = self.status()?;
        Ok(u16::from_le_bytes([low, high]))
    }
}
