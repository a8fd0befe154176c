// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The read-only registers of a virtual function, in [`BAR`](crate::BAR).
//!
//! They say where in that BAR everything else is.

/// 64 bits: offset of doorbell page 0.
pub const DOORBELL_OFFSET: usize = 0x08;
/// 32 bits, of which [`DOORBELL_PAGE_SIZE_MASK`] counts: bytes between doorbell pages.
pub const DOORBELL_PAGE_SIZE: usize = 0x10;
/// 64 bits: offset of the [mailbox](crate::mailbox).
pub const MAILBOX_OFFSET: usize = 0x18;
/// Bytes that the registers span.
pub const SIZE: usize = 0x20;

/// The bits of [`DOORBELL_PAGE_SIZE`] that hold the size.
pub const DOORBELL_PAGE_SIZE_MASK: u32 = 0xffff;
