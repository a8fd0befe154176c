// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Binding and unbinding one of the lab's devices, for the checks that do so hundreds of times.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{ensure, Context, Result};
use rdma_guest::any::is_efa;
use rdma_guest::interface::Interface;
use rdma_guest::orders::Mailbox;
use rdma_guest::sysfs;
use rdma_guest::verbs::{device_names, Context as Device};

/// The least that MANA takes. Mapping the usual 1,024 buffers is most of the cost of a bind.
const RING: u32 = 128;

/// Waits without a limit of its own. The test that runs the check has one.
pub fn wait_until(mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    while !holds()? {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// A PCI function. If it is a MANA, each MANA of the guest must have one port.
pub struct Slot {
    pub mailbox: Mailbox,
    device: String,
    address: String,
    folder: PathBuf,
    driver: PathBuf,
    /// MANA's interface, and the last byte of its addresses.
    network: Option<(Interface, u8)>,
}

impl Slot {
    /// Takes the name of an RDMA device that is registered.
    pub fn open(device: &str) -> Result<Self> {
        // This loads the providers, so that forked attempts need not.
        device_names()?;
        let folder = fs::canonicalize(format!("/sys/class/infiniband/{device}/device"))?;
        let address = folder.file_name().unwrap_or_default().to_string_lossy();
        let network = match is_efa(device)? {
            true => None,
            false => {
                let index: u8 = device.trim_start_matches("mana_").parse()?;
                Some((Interface::new(&format!("eth{index}"))?, index + 1))
            }
        };
        Ok(Self {
            mailbox: Mailbox::open(&address)?,
            device: device.into(),
            address: address.into(),
            driver: fs::canonicalize(folder.join("driver"))?,
            folder,
            network,
        })
    }

    pub fn is_efa(&self) -> bool {
        self.network.is_none()
    }

    /// What differs each time that the device is registered, or an EFA is restarted in place,
    /// which gives it new interrupts.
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
        // An open waits for the restart to end.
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

    /// Probes the device and raises its interface, but waits for neither.
    pub fn try_to_bind(&self) -> io::Result<()> {
        fs::write(self.driver.join("bind"), &self.address)?;
        let Some((interface, number)) = &self.network else {
            return Ok(());
        };
        let (ipv4, ipv6) = Self::addresses(*number);
        interface.set_rings(RING, RING)?;
        interface.raise(ipv4, ipv6)
    }

    pub fn bind(&self) -> Result<()> {
        self.try_to_bind().context("cannot bind the device")?;
        wait_until(|| Ok(self.is_ready()))
    }

    /// Unbinds the device, and fails if it keeps a huge page.
    pub fn unbind(&self) -> Result<()> {
        if self.folder.join("driver").exists() {
            fs::write(self.driver.join("unbind"), &self.address)
                .context("cannot unbind the device")?;
        }
        let pages = fs::read("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")?;
        ensure!(pages == b"0\n", "a huge page is still pinned");
        Ok(())
    }
}
