// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The read-only registers in [`BAR`](crate::BAR). They give the offsets of the doorbell pages and
//! of the SMC in the same BAR.
//!
//! C header: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h)

/// 64 bits: offset of doorbell page 0.
#[doc(alias = "GDMA_REG_DB_PAGE_OFFSET")]
pub const DOORBELL_OFFSET: usize = 0x08;
/// 32 bits: the distance between doorbell pages, in the bits of [`DOORBELL_PAGE_SIZE_MASK`].
#[doc(alias = "GDMA_REG_DB_PAGE_SIZE")]
pub const DOORBELL_PAGE_SIZE: usize = 0x10;
/// 64 bits: offset of the [SMC](crate::mailbox).
#[doc(alias = "GDMA_REG_SHM_OFFSET")]
pub const MAILBOX_OFFSET: usize = 0x18;
/// Bytes that the registers span.
pub const SIZE: usize = 0x20;

/// The bits of [`DOORBELL_PAGE_SIZE`] that hold the size.
pub const DOORBELL_PAGE_SIZE_MASK: u32 = 0xffff;

/// The registers of [`PCI_DEVICE_PF`](crate::PCI_DEVICE_PF), which replace those above.
pub mod pf {
    /// As [`super::DOORBELL_OFFSET`].
    #[doc(alias = "GDMA_PF_REG_DB_PAGE_OFF")]
    pub const DOORBELL_OFFSET: usize = 0xc8;
    /// As [`super::DOORBELL_PAGE_SIZE`].
    #[doc(alias = "GDMA_PF_REG_DB_PAGE_SIZE")]
    pub const DOORBELL_PAGE_SIZE: usize = 0xd0;
    /// 64 bits: offset of the SR-IOV block.
    #[doc(alias = "GDMA_SRIOV_REG_CFG_BASE_OFF")]
    pub const SRIOV_OFFSET: usize = 0x108;
    /// 64 bits, inside the SR-IOV block: offset of the SMC from the start of the block.
    #[doc(alias = "GDMA_PF_REG_SHM_OFF")]
    pub const MAILBOX_OFFSET: usize = 0x70;
}
