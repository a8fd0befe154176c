// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The 32-bit registers in [`REGISTER_BAR`](crate::REGISTER_BAR).
//!
//! C header: `efa_regs_defs.h`.
//!
//! A driver never loads from the BAR. To read a register it writes a [`ReadRequest`], and the
//! device writes a [`ReadResponse`] to host memory.

use crate::{U16, U32};

/// [`Version`] of the admin protocol.
#[doc(alias = "EFA_REGS_VERSION_OFF")]
pub const VERSION: usize = 0x00;
/// [`ControllerVersion`].
#[doc(alias = "EFA_REGS_CONTROLLER_VERSION_OFF")]
pub const CONTROLLER_VERSION: usize = 0x04;
/// [`Caps`].
#[doc(alias = "EFA_REGS_CAPS_OFF")]
pub const CAPS: usize = 0x08;
/// Address of the admin command ring, low half.
#[doc(alias = "EFA_REGS_AQ_BASE_LO_OFF")]
pub const AQ_BASE_LO: usize = 0x10;
/// Address of the admin command ring, high half.
#[doc(alias = "EFA_REGS_AQ_BASE_HI_OFF")]
pub const AQ_BASE_HI: usize = 0x14;
/// [`AqCaps`].
#[doc(alias = "EFA_REGS_AQ_CAPS_OFF")]
pub const AQ_CAPS: usize = 0x18;
/// Address of the admin completion ring, low half.
#[doc(alias = "EFA_REGS_ACQ_BASE_LO_OFF")]
pub const ACQ_BASE_LO: usize = 0x20;
/// Address of the admin completion ring, high half.
#[doc(alias = "EFA_REGS_ACQ_BASE_HI_OFF")]
pub const ACQ_BASE_HI: usize = 0x24;
/// [`RingCaps`] of the admin completion ring.
#[doc(alias = "EFA_REGS_ACQ_CAPS_OFF")]
pub const ACQ_CAPS: usize = 0x28;
/// Free-running 16-bit count of submitted admin commands.
#[doc(alias = "EFA_REGS_AQ_PROD_DB_OFF")]
pub const AQ_DOORBELL: usize = 0x2c;
/// [`RingCaps`] of the asynchronous event ring.
#[doc(alias = "EFA_REGS_AENQ_CAPS_OFF")]
pub const AENQ_CAPS: usize = 0x34;
/// Address of the asynchronous event ring, low half.
#[doc(alias = "EFA_REGS_AENQ_BASE_LO_OFF")]
pub const AENQ_BASE_LO: usize = 0x38;
/// Address of the asynchronous event ring, high half.
#[doc(alias = "EFA_REGS_AENQ_BASE_HI_OFF")]
pub const AENQ_BASE_HI: usize = 0x3c;
/// Free-running count of consumed AENQ entries.
#[doc(alias = "EFA_REGS_AENQ_CONS_DB_OFF")]
pub const AENQ_DOORBELL: usize = 0x40;
/// [`InterruptMask`].
#[doc(alias = "EFA_REGS_INTR_MASK_OFF")]
pub const INTERRUPT_MASK: usize = 0x4c;
/// [`Control`].
#[doc(alias = "EFA_REGS_DEV_CTL_OFF")]
pub const CONTROL: usize = 0x54;
/// [`Status`].
#[doc(alias = "EFA_REGS_DEV_STS_OFF")]
pub const STATUS: usize = 0x58;
/// [`ReadRequest`].
#[doc(alias = "EFA_REGS_MMIO_REG_READ_OFF")]
pub const READ_REQUEST: usize = 0x5c;
/// Address of the [`ReadResponse`], low half. A reset clears it.
#[doc(alias = "EFA_REGS_MMIO_RESP_LO_OFF")]
pub const READ_RESPONSE_LO: usize = 0x60;
/// Address of the [`ReadResponse`], high half. A reset clears it.
#[doc(alias = "EFA_REGS_MMIO_RESP_HI_OFF")]
pub const READ_RESPONSE_HI: usize = 0x64;
/// [`EqDoorbell`].
#[doc(alias = "EFA_REGS_EQ_DB_OFF")]
pub const EQ_DOORBELL: usize = 0x68;
/// Bytes that the registers span.
pub const SIZE: usize = 0x6c;

/// Unit of the timeouts in [`Caps`], in milliseconds.
pub const TIMEOUT_UNIT_MS: u32 = 100;

codes! {
    /// Why a driver resets the device.
    #[doc(alias = "efa_regs_reset_reason_types")]
    enum ResetReason(u8) {
        /// Probe or removal.
        #[doc(alias = "EFA_REGS_RESET_NORMAL")]
        NORMAL = 0,
        /// Keep-alive events stopped.
        #[doc(alias = "EFA_REGS_RESET_KEEP_ALIVE_TO")]
        KEEP_ALIVE_TIMEOUT = 1,
        /// An admin command got no completion.
        #[doc(alias = "EFA_REGS_RESET_ADMIN_TO")]
        ADMIN_TIMEOUT = 2,
        /// Probe failed.
        #[doc(alias = "EFA_REGS_RESET_INIT_ERR")]
        INIT_ERROR = 3,
        /// The driver found its own state inconsistent.
        #[doc(alias = "EFA_REGS_RESET_DRIVER_INVALID_STATE")]
        DRIVER_INVALID_STATE = 4,
        /// The operating system asked.
        #[doc(alias = "EFA_REGS_RESET_OS_TRIGGER")]
        OS_TRIGGER = 5,
        /// The machine is shutting down.
        #[doc(alias = "EFA_REGS_RESET_SHUTDOWN")]
        SHUTDOWN = 6,
        /// A user asked.
        #[doc(alias = "EFA_REGS_RESET_USER_TRIGGER")]
        USER_TRIGGER = 7,
        /// Anything else.
        #[doc(alias = "EFA_REGS_RESET_GENERIC")]
        GENERIC = 8,
    }
}

bit_fields! {
    /// Version of the admin protocol; see [`Protocol`](crate::admin::Protocol).
    struct Version(u32) {
        /// Minor version.
        #[doc(alias = "EFA_REGS_VERSION_MINOR_VERSION_MASK")]
        minor, with_minor: u8 = 0..=7;
        /// Major version.
        #[doc(alias = "EFA_REGS_VERSION_MAJOR_VERSION_MASK")]
        major, with_major: u8 = 8..=15;
    }

    /// Version of the controller. 0.0.0 is not usable.
    struct ControllerVersion(u32) {
        /// Third part of the version.
        #[doc(alias = "EFA_REGS_CONTROLLER_VERSION_SUBMINOR_VERSION_MASK")]
        sub_minor, with_sub_minor: u8 = 0..=7;
        /// Minor version.
        #[doc(alias = "EFA_REGS_CONTROLLER_VERSION_MINOR_VERSION_MASK")]
        minor, with_minor: u8 = 8..=15;
        /// Major version.
        #[doc(alias = "EFA_REGS_CONTROLLER_VERSION_MAJOR_VERSION_MASK")]
        major, with_major: u8 = 16..=23;
        /// Which implementation this is.
        #[doc(alias = "EFA_REGS_CONTROLLER_VERSION_IMPL_ID_MASK")]
        implementation, with_implementation: u8 = 24..=31;
    }

    /// What a driver must know before the admin queue runs.
    struct Caps(u32) {
        /// Rings must be contiguous in DMA space.
        #[doc(alias = "EFA_REGS_CAPS_CONTIGUOUS_QUEUE_REQUIRED_MASK")]
        contiguous_queues, with_contiguous_queues: bool = 0;
        /// Time allowed for each step of a reset, in [`TIMEOUT_UNIT_MS`].
        #[doc(alias = "EFA_REGS_CAPS_RESET_TIMEOUT_MASK")]
        reset_timeout, with_reset_timeout: u8 = 1..=5;
        /// Bits in a DMA address.
        #[doc(alias = "EFA_REGS_CAPS_DMA_ADDR_WIDTH_MASK")]
        dma_width, with_dma_width: u8 = 8..=15;
        /// Time allowed for a command, in [`TIMEOUT_UNIT_MS`]; 0 leaves it to the driver.
        #[doc(alias = "EFA_REGS_CAPS_ADMIN_CMD_TO_MASK")]
        admin_timeout, with_admin_timeout: u8 = 16..=19;
    }

    /// Depth and entry size of the admin command ring (AQ).
    struct AqCaps(u32) {
        /// Entries in the ring.
        #[doc(alias = "EFA_REGS_AQ_CAPS_AQ_DEPTH_MASK")]
        depth, with_depth: u16 = 0..=15;
        /// Bytes in an entry.
        #[doc(alias = "EFA_REGS_AQ_CAPS_AQ_ENTRY_SIZE_MASK")]
        entry_size, with_entry_size: u16 = 16..=31;
    }

    /// Depth, entry size and vector of the ACQ or the AENQ.
    struct RingCaps(u32) {
        /// Entries in the ring.
        #[doc(alias("EFA_REGS_ACQ_CAPS_ACQ_DEPTH_MASK", "EFA_REGS_AENQ_CAPS_AENQ_DEPTH_MASK"))]
        depth, with_depth: u16 = 0..=15;
        /// Bytes in an entry.
        #[doc(alias(
            "EFA_REGS_ACQ_CAPS_ACQ_ENTRY_SIZE_MASK",
            "EFA_REGS_AENQ_CAPS_AENQ_ENTRY_SIZE_MASK"
        ))]
        entry_size, with_entry_size: u8 = 16..=23;
        /// MSI-X vector raised for new entries.
        #[doc(alias(
            "EFA_REGS_ACQ_CAPS_ACQ_MSIX_VECTOR_MASK",
            "EFA_REGS_AENQ_CAPS_AENQ_MSIX_VECTOR_MASK"
        ))]
        vector, with_vector: u8 = 24..=31;
    }

    /// Masks the interrupt of the admin and asynchronous event rings.
    struct InterruptMask(u32) {
        /// No interrupt is raised.
        #[doc(alias = "EFA_REGS_INTR_MASK_EN_MASK")]
        masked, with_masked: bool = 0;
    }

    /// Starts and ends a reset.
    struct Control(u32) {
        /// Set to start a reset; clear once [`Status::reset_in_progress`] is seen.
        #[doc(alias = "EFA_REGS_DEV_CTL_DEV_RESET_MASK")]
        reset, with_reset: bool = 0;
        /// Restarts the admin queue alone.
        #[doc(alias = "EFA_REGS_DEV_CTL_AQ_RESTART_MASK")]
        aq_restart, with_aq_restart: bool = 1;
        /// Why the reset is wanted.
        #[doc(alias = "EFA_REGS_DEV_CTL_RESET_REASON_MASK")]
        reason, with_reason: ResetReason = 28..=31;
    }

    /// State of the device.
    struct Status(u32) {
        /// The device can be used or reset.
        #[doc(alias = "EFA_REGS_DEV_STS_READY_MASK")]
        ready, with_ready: bool = 0;
        /// The admin queue is restarting.
        #[doc(alias = "EFA_REGS_DEV_STS_AQ_RESTART_IN_PROGRESS_MASK")]
        aq_restart_in_progress, with_aq_restart_in_progress: bool = 1;
        /// The admin queue has restarted.
        #[doc(alias = "EFA_REGS_DEV_STS_AQ_RESTART_FINISHED_MASK")]
        aq_restart_finished, with_aq_restart_finished: bool = 2;
        /// The device is held in reset.
        #[doc(alias = "EFA_REGS_DEV_STS_RESET_IN_PROGRESS_MASK")]
        reset_in_progress, with_reset_in_progress: bool = 3;
        /// A reset has ended.
        #[doc(alias = "EFA_REGS_DEV_STS_RESET_FINISHED_MASK")]
        reset_finished, with_reset_finished: bool = 4;
        /// The device has failed.
        #[doc(alias = "EFA_REGS_DEV_STS_FATAL_ERROR_MASK")]
        fatal_error, with_fatal_error: bool = 5;
    }

    /// Asks for the value of a register.
    struct ReadRequest(u32) {
        /// Echoed in [`ReadResponse::id`].
        #[doc(alias = "EFA_REGS_MMIO_REG_READ_REQ_ID_MASK")]
        id, with_id: u16 = 0..=15;
        /// The register's offset.
        #[doc(alias = "EFA_REGS_MMIO_REG_READ_REG_OFF_MASK")]
        offset, with_offset: u16 = 16..=31;
    }

    /// Arms an EQ for one more interrupt.
    struct EqDoorbell(u32) {
        /// The EQ number.
        #[doc(alias = "EFA_REGS_EQ_DB_EQN_MASK")]
        eqn, with_eqn: u16 = 0..=15;
        /// Raise the interrupt for the next event.
        #[doc(alias = "EFA_REGS_EQ_DB_ARM_MASK")]
        arm, with_arm: bool = 31;
    }
}

records! {
    /// The answer to a [`ReadRequest`].
    #[doc(alias = "efa_admin_mmio_req_read_less_resp")]
    struct ReadResponse {
        /// Id of the request; the other fields are valid once it matches.
        #[doc(alias = "req_id")]
        id: U16,
        /// The register that was read.
        #[doc(alias = "reg_off")]
        offset: U16,
        /// The register's value.
        #[doc(alias = "reg_val")]
        value: U32,
    }
}
