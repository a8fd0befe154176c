// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Models of RDMA adapters, served to QEMU over vfio-user.
//!
//! From the outside in:
//!
//! - [`transport`] speaks vfio-user, and alone knows of clocks.
//! - [`fabric`] holds the devices, and carries frames between them.
//! - [`pci`], [`bus`] and [`memory`] are what any PCI function needs.
//! - [`efa`] and [`mana`] are each a [`fabric::Model`].
//! - `fault` decides when a device misbehaves on a user's order, and `control` takes orders.
//! - [`trace`], [`pcap`] and [`report`] tell what a driver did.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

#[macro_use]
mod command;
#[macro_use]
pub mod options;

pub mod bus;
mod control;
mod describe;
pub mod efa;
pub mod fabric;
mod fault;
pub mod mana;
pub mod memory;
pub mod pcap;
pub mod pci;
pub mod report;
mod table;
pub mod trace;
pub mod transport;
