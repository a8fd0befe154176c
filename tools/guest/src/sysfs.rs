// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RDMA device's driver and hardware counters in `/sys/class/infiniband`.

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

/// The RDMA core serves counters from a cache for 10 ms, rounded up to ticks.
pub(crate) const CACHE_EXPIRY: Duration = Duration::from_millis(30);

fn directory(device: &str) -> PathBuf {
    Path::new("/sys/class/infiniband").join(device)
}

fn read_number(path: &Path) -> Result<u64> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let number = text.trim().parse();
    number.with_context(|| format!("{} holds {text:?}", path.display()))
}

/// Whether `device` is registered.
pub fn exists(device: &str) -> bool {
    directory(device).exists()
}

/// The name of the kernel driver that is bound to `device`.
pub fn driver(device: &str) -> Result<String> {
    let link = fs::read_link(directory(device).join("device/driver"))
        .with_context(|| format!("{device} has no driver"))?;
    Ok(link
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into())
}

/// Whether `device` has the Rust driver. Only the module's version tells it from the C driver.
pub fn has_rust_driver(device: &str) -> bool {
    fs::read_to_string(directory(device).join("device/driver/module/version"))
        .is_ok_and(|version| version.ends_with("-rust\n"))
}

/// The PCI address of `device`.
pub fn pci_address(device: &str) -> Result<String> {
    let parent = fs::canonicalize(directory(device).join("device"))?;
    let name = parent.file_name().unwrap_or_default();
    Ok(name.to_string_lossy().into())
}

/// One directory of hardware counters.
pub struct Counters(PathBuf);

impl Counters {
    /// The counters of the device as a whole.
    pub fn device(device: &str) -> Self {
        Self(directory(device).join("hw_counters"))
    }

    /// The counters of the device's first port.
    pub fn port(device: &str) -> Self {
        Self(directory(device).join("ports/1/hw_counters"))
    }

    /// Reads one counter, which makes the kernel ask the driver exactly once.
    pub fn get(&self, name: &str) -> Result<u64> {
        thread::sleep(CACHE_EXPIRY);
        self.peek(name)
    }

    /// Sets for how many milliseconds the core may serve old values.
    pub fn set_lifespan(&self, milliseconds: u32) -> Result<()> {
        let path = self.0.join("lifespan");
        fs::write(&path, milliseconds.to_string())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads one counter at once, from the core's cache if that is fresh.
    pub fn peek(&self, name: &str) -> Result<u64> {
        read_number(&self.0.join(name))
    }

    /// Reads every counter, in the driver's order.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut entries = fs::read_dir(&self.0)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("cannot list {}", self.0.display()))?;
        entries.retain(|entry| entry.file_name() != "lifespan");
        // sysfs lists by hash, but numbers its files as they are created.
        entries.sort_by_key(DirEntryExt::ino);
        thread::sleep(CACHE_EXPIRY);
        let values = entries.iter().map(|entry| {
            let name = entry.file_name().to_string_lossy().into();
            Ok((name, read_number(&entry.path())?))
        });
        values.collect::<Result<_>>().map(Snapshot)
    }
}

/// The names and values of a set of counters at one time.
pub struct Snapshot(pub Vec<(String, u64)>);

impl Snapshot {
    /// How much each counter has grown since `earlier`.
    pub fn since(&self, earlier: &Self) -> Vec<(&str, u64)> {
        let pairs = self.0.iter().zip(&earlier.0);
        pairs
            .map(|((name, now), (_, then))| (name.as_str(), now.wrapping_sub(*then)))
            .collect()
    }
}
