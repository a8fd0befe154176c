// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The 32-bit registers in [`REGISTER_BAR`](crate::REGISTER_BAR).
//!
//! A driver only stores to them. To read one, it stores a [`ReadRequest`] and
//! the device answers by DMA with a [`ReadResponse`].

use crate::{U16, U32};

/// [`Version`] of the admin protocol.
pub const VERSION: usize = 0x00;
/// [`ControllerVersion`].
pub const CONTROLLER_VERSION: usize = 0x04;
/// [`Caps`].
pub const CAPS: usize = 0x08;
/// Address of the admin command ring, low half.
pub const AQ_BASE_LO: usize = 0x10;
/// Address of the admin command ring, high half.
pub const AQ_BASE_HI: usize = 0x14;
/// [`AqCaps`].
pub const AQ_CAPS: usize = 0x18;
/// Address of the admin completion ring, low half.
pub const ACQ_BASE_LO: usize = 0x20;
/// Address of the admin completion ring, high half.
pub const ACQ_BASE_HI: usize = 0x24;
/// [`RingCaps`] of the admin completion ring.
pub const ACQ_CAPS: usize = 0x28;
/// Free-running 16-bit count of submitted admin commands.
pub const AQ_DOORBELL: usize = 0x2c;
/// [`RingCaps`] of the asynchronous event ring.
pub const AENQ_CAPS: usize = 0x34;
/// Address of the asynchronous event ring, low half.
pub const AENQ_BASE_LO: usize = 0x38;
/// Address of the asynchronous event ring, high half.
pub const AENQ_BASE_HI: usize = 0x3c;
/// Free-running count of consumed asynchronous events.
pub const AENQ_DOORBELL: usize = 0x40;
/// [`InterruptMask`].
pub const INTERRUPT_MASK: usize = 0x4c;
/// [`Control`].
pub const CONTROL: usize = 0x54;
/// [`Status`].
pub const STATUS: usize = 0x58;
/// [`ReadRequest`].
pub const READ_REQUEST: usize = 0x5c;
/// Address of the [`ReadResponse`], low half. A reset clears it.
pub const READ_RESPONSE_LO: usize = 0x60;
/// Address of the [`ReadResponse`], high half. A reset clears it.
pub const READ_RESPONSE_HI: usize = 0x64;
/// [`EqDoorbell`].
pub const EQ_DOORBELL: usize = 0x68;
/// Bytes that the registers span.
pub const SIZE: usize = 0x6c;

/// Unit of the timeouts in [`Caps`], in milliseconds.
pub const TIMEOUT_UNIT_MS: u32 = 100;

codes! {
    /// Why a driver resets the device.
    enum ResetReason(u8) {
        /// Probe or removal.
        NORMAL = 0,
        /// Keep-alive events stopped.
        KEEP_ALIVE_TIMEOUT = 1,
        /// An admin command got no completion.
        ADMIN_TIMEOUT = 2,
        /// Probe failed.
        INIT_ERROR = 3,
        /// The driver found its own state inconsistent.
        DRIVER_INVALID_STATE = 4,
        /// The operating system asked.
        OS_TRIGGER = 5,
        /// The machine is shutting down.
        SHUTDOWN = 6,
        /// A user asked.
        USER_TRIGGER = 7,
        /// Anything else.
        GENERIC = 8,
    }
}

bit_fields! {
    /// Version of the admin protocol; see [`Protocol`](crate::admin::Protocol).
    struct Version(u32) {
        /// Minor version.
        minor, with_minor: u8 = 0..=7;
        /// Major version.
        major, with_major: u8 = 8..=15;
    }

    /// Version of the controller. 0.0.0 is not usable.
    struct ControllerVersion(u32) {
        /// Third part of the version.
        sub_minor, with_sub_minor: u8 = 0..=7;
        /// Minor version.
        minor, with_minor: u8 = 8..=15;
        /// Major version.
        major, with_major: u8 = 16..=23;
        /// Which implementation this is.
        implementation, with_implementation: u8 = 24..=31;
    }

    /// What a driver must know before the admin queue runs.
    struct Caps(u32) {
        /// Rings must be contiguous in DMA space.
        contiguous_queues, with_contiguous_queues: bool = 0;
        /// Time allowed for each step of a reset, in [`TIMEOUT_UNIT_MS`].
        reset_timeout, with_reset_timeout: u8 = 1..=5;
        /// Bits in a DMA address.
        dma_width, with_dma_width: u8 = 8..=15;
        /// Time allowed for a command, in [`TIMEOUT_UNIT_MS`]; 0 leaves it to the driver.
        admin_timeout, with_admin_timeout: u8 = 16..=19;
    }

    /// Shape of the admin command ring.
    struct AqCaps(u32) {
        /// Entries in the ring.
        depth, with_depth: u16 = 0..=15;
        /// Bytes in an entry.
        entry_size, with_entry_size: u16 = 16..=31;
    }

    /// Shape of a ring that the device fills.
    struct RingCaps(u32) {
        /// Entries in the ring.
        depth, with_depth: u16 = 0..=15;
        /// Bytes in an entry.
        entry_size, with_entry_size: u8 = 16..=23;
        /// MSI-X vector raised for new entries.
        vector, with_vector: u8 = 24..=31;
    }

    /// Masks the interrupt of the admin and asynchronous event rings.
    struct InterruptMask(u32) {
        /// No interrupt is raised.
        masked, with_masked: bool = 0;
    }

    /// Starts and ends a reset.
    struct Control(u32) {
        /// Set to start a reset; clear once [`Status::reset_in_progress`] is seen.
        reset, with_reset: bool = 0;
        /// Restarts the admin queue alone.
        aq_restart, with_aq_restart: bool = 1;
        /// Why the reset is wanted.
        reason, with_reason: ResetReason = 28..=31;
    }

    /// State of the device.
    struct Status(u32) {
        /// The device can be used or reset.
        ready, with_ready: bool = 0;
        /// The admin queue is restarting.
        aq_restart_in_progress, with_aq_restart_in_progress: bool = 1;
        /// The admin queue has restarted.
        aq_restart_finished, with_aq_restart_finished: bool = 2;
        /// The device is held in reset.
        reset_in_progress, with_reset_in_progress: bool = 3;
        /// A reset has ended.
        reset_finished, with_reset_finished: bool = 4;
        /// The device has failed.
        fatal_error, with_fatal_error: bool = 5;
    }

    /// Asks for the value of a register.
    struct ReadRequest(u32) {
        /// Echoed in [`ReadResponse::id`].
        id, with_id: u16 = 0..=15;
        /// The register.
        offset, with_offset: u16 = 16..=31;
    }

    /// Allows one more interrupt from an event queue.
    struct EqDoorbell(u32) {
        /// The event queue.
        eqn, with_eqn: u16 = 0..=15;
        /// Raise the interrupt for the next event.
        arm, with_arm: bool = 31;
    }
}

records! {
    /// The answer to a [`ReadRequest`].
    struct ReadResponse {
        /// Id of the request; the other fields are valid once it matches.
        id: U16,
        /// The register that was read.
        offset: U16,
        /// Its value.
        value: U32,
    }
}
