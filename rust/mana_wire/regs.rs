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

/// Where [`PCI_DEVICE_PF`](crate::PCI_DEVICE_PF) has them instead.
pub mod pf {
    /// As [`super::DOORBELL_OFFSET`].
    pub const DOORBELL_OFFSET: usize = 0xc8;
    /// As [`super::DOORBELL_PAGE_SIZE`].
    pub const DOORBELL_PAGE_SIZE: usize = 0xd0;
    /// 64 bits: offset of the SR-IOV block.
    pub const SRIOV_OFFSET: usize = 0x108;
    /// 64 bits, in that block: offset of the mailbox from the block's start.
    pub const MAILBOX_OFFSET: usize = 0x70;
}
