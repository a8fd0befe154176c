// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Binding and unbinding one of the lab's PCI devices. Scripts reach this through `rdma-slot`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::interface::Interface;
use crate::sysfs;
use crate::verbs::Context as Device;
use crate::wait::wait_until;

/// A PCI function. If it is a MANA, each MANA of the guest must have one port.
pub struct Slot {
    /// The ring size to set on MANA's netdev at each bind, in place of the driver's default.
    pub ring_size: Option<u32>,
    device: String,
    address: String,
    folder: PathBuf,
    driver: PathBuf,
    /// MANA's netdev, and the last byte of its IP addresses.
    network: Option<(Interface, u8)>,
}

impl Slot {
    /// Takes a PCI address, and the `efa_N` or `mana_N` that it has while it is bound.
    pub fn new(address: &str, device: &str) -> Result<Self> {
        let (driver, number) = device.split_once('_').context("not efa_N or mana_N")?;
        let network = match (driver, number.parse::<u8>()?) {
            ("mana", number) => Some((Interface::new(&format!("eth{number}"))?, number + 1)),
            _ => None,
        };
        Ok(Self {
            ring_size: None,
            device: device.into(),
            address: address.into(),
            folder: format!("/sys/bus/pci/devices/{address}").into(),
            driver: format!("/sys/bus/pci/drivers/{driver}").into(),
            network,
        })
    }

    /// Whether the device is an EFA.
    pub fn is_efa(&self) -> bool {
        self.network.is_none()
    }

    /// A number that changes each time that the driver restarts the device. It is the sysfs inode
    /// of an MSI-X vector for EFA, which stays registered, and of the RDMA device for MANA.
    pub fn generation(&self) -> Option<u64> {
        let path = match self.is_efa() {
            true => fs::read_dir(self.folder.join("msi_irqs"))
                .ok()?
                .next()?
                .ok()?
                .path(),
            false => format!("/sys/class/infiniband/{}", self.device).into(),
        };
        fs::metadata(path).ok().map(|file| file.ino())
    }

    /// Waits until the driver has restarted the device since the generation `before`.
    pub fn await_recovery(&self, before: Option<u64>) -> Result<()> {
        wait_until(|| Ok(![None, before].contains(&self.generation())))?;
        // MANA's uverbs device appears after its sysfs entry. EFA's stays, and an open waits for the
        // restart to end.
        wait_until(|| Ok(self.is_efa() || Device::open(&self.device).is_ok()))?;
        Device::open(&self.device).context("after the restart")?;
        Ok(())
    }

    fn addresses(number: u8) -> (Ipv4Addr, Ipv6Addr) {
        let ipv6 = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, number.into());
        (Ipv4Addr::new(192, 0, 2, number), ipv6)
    }

    /// Whether the device is registered and, on MANA, has an active port with both addresses.
    pub fn is_ready(&self) -> bool {
        let Some((_, number)) = self.network else {
            return sysfs::exists(&self.device);
        };
        let read = |name| {
            let path = format!("/sys/class/infiniband/{}/ports/1/{name}", self.device);
            fs::read_to_string(path).unwrap_or_default()
        };
        let (ipv4, ipv6) = Self::addresses(number);
        read("state").contains("ACTIVE")
            && read("gids/1").trim().parse() == Ok(ipv4.to_ipv6_mapped())
            && read("gids/2").trim().parse() == Ok(ipv6)
    }

    /// Probes the device and brings its netdev up, without waiting for the port.
    pub fn try_to_bind(&self) -> io::Result<()> {
        fs::write(self.driver.join("bind"), &self.address)?;
        let Some((interface, number)) = &self.network else {
            return Ok(());
        };
        let (ipv4, ipv6) = Self::addresses(*number);
        if let Some(size) = self.ring_size {
            interface.set_rings(size, size)?;
        }
        interface.bring_up(ipv4, ipv6)
    }

    /// Waits until [`Slot::is_ready`].
    pub fn await_ready(&self) -> Result<()> {
        wait_until(|| Ok(self.is_ready()))
    }

    /// Probes the device, and waits until it is ready.
    pub fn bind(&self) -> Result<()> {
        self.try_to_bind().context("cannot bind the device")?;
        self.await_ready()
    }

    /// Unbinds the device, if it has a driver.
    pub fn unbind(&self) -> Result<()> {
        if self.folder.join("driver").exists() {
            fs::write(self.driver.join("unbind"), &self.address)
                .context("cannot unbind the device")?;
        }
        Ok(())
    }
}
