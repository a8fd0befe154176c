// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Wire formats of the Microsoft Azure Network Adapter (MANA).
//!
//! The kernel drivers and the device model all build on this crate. Every
//! layout is little-endian, has an alignment of one and no padding, accepts any
//! bit pattern, and defaults to all zeros. Nothing here allocates or panics.
//!
//! A driver reads [`regs`], passes four rings through the [`mailbox`] to open
//! the management channel ([`hwc`]), and sends each [`message`] over it: the
//! common ones of [`gdma`], and those of [`eth`] and [`rdma`]. All queues are
//! made of [`wqe`], [`ring`] and [`doorbell`].
//!
//! ```
//! use mana_wire::gdma::DestroyPd;
//! use mana_wire::message::{DeviceId, RequestHeader};
//!
//! let header = RequestHeader::new::<DestroyPd>(DeviceId::NONE, 0);
//! assert_eq!(header.request.size.get(), 48);
//! ```

// Kbuild sets `MODULE` and adds `no_std` itself.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

#[macro_use]
extern crate wire;

#[macro_use]
pub mod message;

pub mod doorbell;
pub mod eth;
pub mod gdma;
pub mod hwc;
pub mod mailbox;
pub mod rdma;
pub mod regs;
pub mod ring;
pub mod wqe;

#[cfg(feature = "inspect")]
pub use wire::inspect;
pub use wire::{Reserved, Wire, U16, U32, U64};

/// PCI vendor id of every MANA function.
pub const PCI_VENDOR: u16 = 0x1414;
/// PCI device id of the virtual function.
pub const PCI_DEVICE_VF: u16 = 0x00ba;
/// PCI device id of the physical function that has the registers of [`regs::pf`].
pub const PCI_DEVICE_PF: u16 = 0x00b9;
/// PCI device id of the physical function that has the registers of a virtual one.
pub const PCI_DEVICE_PF2: u16 = 0x00c1;
/// The BAR that holds the registers, the mailbox and the doorbell pages.
pub const BAR: u8 = 0;

/// Base-two logarithm of [`PAGE_SIZE`].
pub const PAGE_SHIFT: u32 = 12;
/// The device's smallest page, which is also the size of the smallest ring.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;

/// An Ethernet address, in network byte order.
pub type Mac = [u8; 6];
/// An IPv6 or IPv4-mapped address, in network byte order.
pub type Gid = [u8; 16];
