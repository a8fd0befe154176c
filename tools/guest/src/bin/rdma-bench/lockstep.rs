// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Holds the devices' interrupts back, so that the guest decides how many packets a poll finds.
//! Otherwise the host's load would.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{str, thread};

use anyhow::{ensure, Result};
use rdma_guest::orders::Mailbox;

use crate::meter::ADDRESSES;

const CAPABILITY_LIST: u64 = 0x34;
const MSIX_CAPABILITY: u8 = 0x11;
const FUNCTION_MASK: u16 = 1 << 14;

/// How long an interrupt may take to arrive. After that it has merged with another one on its vector.
const PATIENCE: Duration = Duration::from_millis(100);

struct Device {
    config: File,
    /// The offset of the MSI-X message control register, and its value without the mask.
    control: (u64, u16),
    mailbox: Mailbox,
    /// The kernel's count for each vector.
    vectors: Vec<File>,
    /// What [`Device::gap`] gives when no interrupt is pending.
    settled: u32,
}

fn read_pair(config: &File, offset: u64) -> Result<[u8; 2]> {
    let mut bytes = [0; 2];
    config.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn find_control(config: &File) -> Result<(u64, u16)> {
    let [mut offset, _] = read_pair(config, CAPABILITY_LIST)?;
    loop {
        ensure!(offset != 0, "the device has no MSI-X");
        match read_pair(config, offset.into())? {
            [MSIX_CAPABILITY, _] => break,
            [_, next] => offset = next,
        }
    }
    let offset = u64::from(offset) + 2;
    Ok((offset, u16::from_le_bytes(read_pair(config, offset)?)))
}

impl Device {
    fn hold(address: &str) -> Result<Self> {
        let folder = Path::new("/sys/bus/pci/devices").join(address);
        let mut vectors = Vec::new();
        for entry in fs::read_dir(folder.join("msi_irqs"))? {
            let irq = Path::new("/sys/kernel/irq").join(entry?.file_name());
            vectors.push(File::open(irq.join("per_cpu_count"))?);
        }
        let path = folder.join("config");
        let config = File::options().read(true).write(true).open(path)?;
        let mut device = Self {
            control: find_control(&config)?,
            config,
            mailbox: Mailbox::open(address)?,
            vectors,
            settled: 0,
        };
        // An interrupt may be on its way, so wait for two readings that agree.
        loop {
            device.settled = device.gap()?;
            thread::sleep(Duration::from_millis(5));
            if device.gap()? == device.settled {
                break;
            }
        }
        device.set_mask(FUNCTION_MASK)?;
        Ok(device)
    }

    fn set_mask(&self, mask: u16) -> Result<()> {
        let (offset, value) = self.control;
        Ok((self.config).write_all_at(&(value | mask).to_le_bytes(), offset)?)
    }

    /// The interrupts that the model has raised, less those that the kernel has handled. It wraps.
    fn gap(&self) -> Result<u32> {
        let mut handled = 0u32;
        for vector in &self.vectors {
            let mut text = [0; 16];
            let len = vector.read_at(&mut text, 0)?;
            handled = handled.wrapping_add(str::from_utf8(&text[..len])?.trim().parse()?);
        }
        let [_, _, raised] = self.mailbox.activity()?;
        Ok(raised.wrapping_sub(handled))
    }

    fn is_pending(&mut self) -> Result<bool> {
        let gap = self.gap()?;
        // An interrupt that was given up on may have come after all.
        if (gap.wrapping_sub(self.settled) as i32) < 0 {
            self.settled = gap;
        }
        Ok(gap != self.settled)
    }

    /// Lets the kernel handle what is pending, and says whether anything was.
    fn release(&mut self) -> Result<bool> {
        if !self.is_pending()? {
            return Ok(false);
        }
        self.set_mask(0)?;
        let start = Instant::now();
        while self.is_pending()? {
            thread::sleep(Duration::from_micros(100));
            if start.elapsed() > PATIENCE {
                self.settled = self.gap()?;
            }
        }
        self.set_mask(FUNCTION_MASK)?;
        Ok(true)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // The same write has succeeded before.
        let _ = self.set_mask(0);
    }
}

/// Both MANA devices, which interrupt only in [`Lockstep::settle`] while this exists.
pub struct Lockstep {
    near: Device,
    far: Device,
}

impl Lockstep {
    pub fn new() -> Result<Self> {
        let [near, far] = ADDRESSES.map(Device::hold);
        Ok(Self {
            near: near?,
            far: far?,
        })
    }

    /// Lets the devices interrupt one at a time, until neither has more to report.
    pub fn settle(&mut self) -> Result<()> {
        while self.far.release()? | self.near.release()? {}
        Ok(())
    }
}
