// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Wire formats of the Elastic Fabric Adapter (EFA).
//!
//! The kernel driver and the device model both build on this crate. Every
//! layout is little-endian, has an alignment of one and no padding, accepts any
//! bit pattern, and defaults to all zeros. Nothing here allocates or panics.
//!
//! The C counterparts are the `*_defs.h` headers in `drivers/infiniband/hw/efa`. An item has its C
//! name as a `doc(alias)`, unless the two names are the same. Emulator traces print the Rust names.
//!
//! # Examples
//!
//! ```
//! use efa_wire::admin::{ControlData, DeallocPd, Protocol};
//!
//! let command = DeallocPd { pd: 7.into(), ..Default::default() };
//! let entry = Protocol::V0_3.encode_command(1, true, ControlData::None, &command);
//! assert_eq!(entry.as_bytes().len(), 128);
//! ```

// Kbuild adds `no_std` itself.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(CONFIG_RUST), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

#[macro_use]
extern crate wire;

pub mod admin;
pub mod event;
pub mod feature;
pub mod io;
pub mod page_list;
pub mod regs;
pub mod stats;

#[cfg(feature = "inspect")]
pub use wire::inspect;
pub use wire::{Reserved, Wire, U16, U32, U64};

use wire::{copy_prefix, from_union, to_union};

/// PCI vendor id of every EFA function.
#[doc(alias = "PCI_VENDOR_ID_AMAZON")]
pub const PCI_VENDOR: u16 = 0x1d0f;
/// PCI device ids, oldest generation first.
#[doc(alias(
    "PCI_DEV_ID_EFA0_VF",
    "PCI_DEV_ID_EFA1_VF",
    "PCI_DEV_ID_EFA2_VF",
    "PCI_DEV_ID_EFA3_VF",
    "PCI_DEV_ID_EFA4_VF"
))]
pub const PCI_DEVICES: [u16; 5] = [0xefa0, 0xefa1, 0xefa2, 0xefa3, 0xefa4];
/// The BAR that holds the [registers](regs).
#[doc(alias = "EFA_REG_BAR")]
pub const REGISTER_BAR: u8 = 0;
/// The BAR that holds the SQ rings, which are called low-latency queues (LLQs).
#[doc(alias = "EFA_MEM_BAR")]
pub const MEMORY_BAR: u8 = 2;

/// A device's address on the fabric, in network byte order.
#[doc(alias = "EFA_GID_SIZE")]
pub type Gid = [u8; 16];
