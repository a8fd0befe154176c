// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Wire formats of the Microsoft Azure Network Adapter (MANA).
//!
//! C headers: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h),
//! [`include/net/mana/mana.h`](srctree/include/net/mana/mana.h)
//!
//! The kernel drivers and the device model share this crate. Every layout is little-endian, has an
//! alignment of one and no padding, accepts any bit pattern, and defaults to all zeros. Nothing
//! here allocates, sleeps or panics.
//!
//! A driver uses the modules in this order:
//!
//! 1. [`regs`] says where the doorbell pages and the shared memory channel (SMC) are.
//! 2. The SMC, in [`mailbox`], establishes the hardware channel (HWC), which is in [`hwc`].
//! 3. The HWC carries each [`message`]: those of [`gdma`], [`eth`] and [`rdma`].
//! 4. The queues that those create use [`wqe`], [`ring`] and [`doorbell`].
//!
//! An item's name in the C drivers is its doc alias. A request or response here is only the body:
//! the C struct's `hdr` is sent separately. An item without an alias has the same name in C, or
//! has no name in Linux 7.3.
//!
//! # Examples
//!
//! ```
//! use mana_wire::gdma::DestroyPd;
//! use mana_wire::message::{DeviceId, RequestHeader};
//!
//! let header = RequestHeader::new::<DestroyPd>(DeviceId::NONE, 0);
//! assert_eq!(header.request.size.get(), 48);
//! ```

// Kbuild adds `no_std` itself.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(CONFIG_RUST), no_std)]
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
#[doc(alias = "PCI_VENDOR_ID_MICROSOFT")]
pub const PCI_VENDOR: u16 = 0x1414;
/// PCI device id of the virtual function.
#[doc(alias = "MANA_VF_DEVICE_ID")]
pub const PCI_DEVICE_VF: u16 = 0x00ba;
/// PCI device id of the physical function that has the registers of [`regs::pf`].
#[doc(alias = "MANA_PF_DEVICE_ID")]
pub const PCI_DEVICE_PF: u16 = 0x00b9;
/// PCI device id of the physical function whose registers are laid out like a virtual function's.
#[doc(alias = "MANA_PF2_DEVICE_ID")]
pub const PCI_DEVICE_PF2: u16 = 0x00c1;
/// The BAR that holds the registers, the SMC and the doorbell pages.
pub const BAR: u8 = 0;

/// Base-two logarithm of [`PAGE_SIZE`].
#[doc(alias = "MANA_PAGE_SHIFT")]
pub const PAGE_SHIFT: u32 = 12;
/// The device's smallest page, which is also the size of the smallest ring.
#[doc(alias("MANA_PAGE_SIZE", "MANA_MIN_QSIZE"))]
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;

/// An Ethernet address, in network byte order.
pub type Mac = [u8; 6];
/// An IPv6 or IPv4-mapped address, in network byte order.
pub type Gid = [u8; 16];
