// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Wire formats of the Elastic Fabric Adapter (EFA).
//!
//! The kernel driver and the device model both build on this crate. Every
//! layout is little-endian, has an alignment of one and no padding, accepts any
//! bit pattern, and defaults to all zeros. Nothing here allocates or panics.
//!
//! ```
//! use efa_wire::admin::{ControlData, DeallocPd, Protocol};
//!
//! let command = DeallocPd { pd: 7.into(), ..Default::default() };
//! let entry = Protocol::V0_3.encode_command(1, true, ControlData::None, &command);
//! assert_eq!(entry.as_bytes().len(), 128);
//! ```

// Kbuild sets `MODULE` and adds `no_std` itself.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

#[macro_use]
mod macros;

pub mod admin;
pub mod event;
pub mod feature;
#[cfg(feature = "inspect")]
pub mod inspect;
pub mod io;
pub mod page_list;
pub mod regs;
pub mod stats;

pub use zerocopy::little_endian::{U16, U32, U64};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// PCI vendor id of every EFA function.
pub const PCI_VENDOR: u16 = 0x1d0f;
/// PCI device ids, oldest generation first.
pub const PCI_DEVICES: [u16; 5] = [0xefa0, 0xefa1, 0xefa2, 0xefa3, 0xefa4];
/// The BAR that holds the [registers](regs).
pub const REGISTER_BAR: u8 = 0;
/// The BAR that holds the send rings (low-latency queues).
pub const MEMORY_BAR: u8 = 2;

/// A device's address on the fabric, in network byte order.
pub type Gid = [u8; 16];

/// A type that is exactly its bytes on the wire.
pub trait Wire: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned + Copy {}

impl<T: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned + Copy> Wire for T {}

/// `N` bytes that must be zero.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    zerocopy_derive::FromBytes,
    zerocopy_derive::IntoBytes,
    zerocopy_derive::Immutable,
    zerocopy_derive::KnownLayout,
    zerocopy_derive::Unaligned,
)]
#[repr(transparent)]
pub struct Reserved<const N: usize>([u8; N]);

/// Copies as much of `from` as fits to the start of `to`.
#[inline]
fn copy_prefix(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

/// Reads a `T` from the start of a union of `N` bytes.
#[inline]
fn from_union<T: Wire, const N: usize>(bytes: &[u8; N]) -> T {
    const { assert!(size_of::<T>() <= N) };
    let mut value = T::new_zeroed();
    copy_prefix(value.as_mut_bytes(), bytes);
    value
}

/// Makes a union of `N` bytes that holds `value` and then zeros.
#[inline]
fn to_union<T: Wire, const N: usize>(value: &T) -> [u8; N] {
    const { assert!(size_of::<T>() <= N) };
    let mut bytes = [0; N];
    copy_prefix(&mut bytes, value.as_bytes());
    bytes
}
