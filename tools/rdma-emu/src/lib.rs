// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Models of RDMA adapters, served to QEMU over vfio-user.
//!
//! From the outside in:
//!
//! - [`transport`] speaks vfio-user, and alone knows of sockets, threads and clocks.
//! - [`fabric`] holds the devices, and carries frames between them.
//! - [`pci`], [`bus`] and [`memory`] are what any PCI function needs.
//! - [`efa`] and [`mana`] are each a [`fabric::Model`].
//! - [`trace`] and [`report`] tell what a driver did.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

#[macro_use]
pub mod options;

pub mod bus;
mod describe;
pub mod efa;
pub mod fabric;
pub mod mana;
pub mod memory;
pub mod pci;
pub mod report;
mod table;
pub mod trace;
pub mod transport;
