// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a guest is made of.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use clap::ValueEnum;

use crate::pci_address;

/// Which implementation drives the devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Driver {
    /// The kernel's own drivers.
    C,
    /// This project's drivers.
    #[default]
    Rust,
}

impl Driver {
    /// The name of the module, and of the PCI driver, for a kind of device.
    pub fn module(self, kind: &str) -> String {
        match self {
            Self::C => kind.to_owned(),
            Self::Rust => format!("{kind}_rs"),
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::C => "c",
            Self::Rust => "rust",
        })
    }
}

/// Which kernel the guest boots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kernel {
    /// Without run-time checkers.
    #[default]
    Release,
    /// With KASAN, lockdep, atomic-sleep checks, kmemleak and DMA-API debugging.
    Debug,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Release => "release",
            Self::Debug => "debug",
        })
    }
}

/// The description of a guest.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Config {
    /// The devices, each as `KIND[,key=value...]`.
    #[arg(long = "device")]
    pub devices: Vec<String>,
    /// The drivers to load.
    #[arg(long, default_value_t)]
    pub driver: Driver,
    /// The kernel to boot.
    #[arg(long, default_value_t)]
    pub kernel: Kernel,
    /// A folder that the guest may change, at `/share`.
    #[arg(long)]
    pub share: Option<PathBuf>,
    /// The guest's memory, such as `512M` or `4G`.
    #[arg(long)]
    pub memory: Option<String>,
    /// Where the model writes its trace.
    #[arg(long)]
    pub trace: Option<PathBuf>,
    /// Where to keep the logs. Without it they vanish with the guest.
    #[arg(skip)]
    pub logs: Option<PathBuf>,
}

impl Config {
    fn kinds(&self) -> impl Iterator<Item = &str> {
        self.devices
            .iter()
            .filter_map(|device| device.split(',').next())
    }

    /// The driver modules that the devices need, each once, in loading order.
    pub(crate) fn modules(&self) -> Vec<String> {
        let kinds: BTreeSet<_> = self.kinds().collect();
        let mut modules: Vec<_> = kinds.iter().map(|kind| self.driver.module(kind)).collect();
        if kinds.contains("mana") {
            modules.push(self.driver.module("mana_ib"));
        }
        modules
    }

    /// The PCI addresses of the devices that have network interfaces.
    pub(crate) fn network_adapters(&self) -> Vec<String> {
        self.kinds()
            .enumerate()
            .filter(|&(_, kind)| kind == "mana")
            .map(|(index, _)| pci_address(index))
            .collect()
    }
}
