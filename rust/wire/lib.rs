// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Macros and types for declaring the structures that a driver exchanges with a device.
//!
//! [`records!`] stands for a packed C struct, [`bit_fields!`] for an integer with `GENMASK()`
//! fields, and [`codes!`] for a C enum. Each defines types that are little-endian, have an
//! alignment of one and no padding, accept any bit pattern, and default to all zeros. So bytes from
//! a device can be read as such a type without `unsafe`. Nothing here allocates or sleeps.
//!
//! The macros forward every attribute on a type, field, bit field or enum value. Give each its C
//! name with `#[doc(alias = "...")]`.
//!
//! A crate that uses the macros depends on `zerocopy` and `zerocopy_derive`, and has a feature
//! `inspect` that turns on this crate's feature of the same name.

// Kbuild adds `no_std` itself.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(CONFIG_RUST), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

#[cfg(feature = "inspect")]
pub mod inspect;
#[doc(hidden)]
pub mod macros;

pub use zerocopy::little_endian::{U16, U32, U64};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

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
pub fn copy_prefix(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

/// Reads a `T` from the start of a union of `N` bytes.
#[inline]
pub fn from_union<T: Wire, const N: usize>(bytes: &[u8; N]) -> T {
    const { assert!(size_of::<T>() <= N) };
    let mut value = T::new_zeroed();
    copy_prefix(value.as_mut_bytes(), bytes);
    value
}

/// Makes a union of `N` bytes that holds `value` and then zeros.
///
/// # Examples
///
/// ```
/// use wire::{from_union, to_union, U16};
///
/// let union: [u8; 4] = to_union(&U16::new(0x1234));
/// assert_eq!(union, [0x34, 0x12, 0, 0]);
/// assert_eq!(from_union::<U16, 4>(&union), 0x1234);
/// ```
#[inline]
pub fn to_union<T: Wire, const N: usize>(value: &T) -> [u8; N] {
    const { assert!(size_of::<T>() <= N) };
    let mut bytes = [0; N];
    copy_prefix(&mut bytes, value.as_bytes());
    bytes
}
