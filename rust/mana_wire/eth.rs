// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet device: its requests, statistics, and packets' out-of-band data.

mod io;
mod physical;
mod stats;

pub use io::*;
pub use physical::*;
pub use stats::*;

use crate::gdma::QueueKind;
use crate::message::{Empty, REQUEST_HEADER_SIZE};
use crate::{Mac, U16, U32, U64};

/// The major, minor and micro version of the Ethernet protocol.
pub const PROTOCOL_VERSION: [u32; 3] = [0, 1, 1];
/// The handle that no port or work queue has.
pub const NO_HANDLE: u64 = u64::MAX;
/// Ports that a device can have.
pub const MAX_PORTS: usize = 256;
/// Bytes in the Toeplitz key.
pub const HASH_KEY_SIZE: usize = 40;
/// Entries in the indirection table unless the port says otherwise.
pub const DEFAULT_TABLE_SIZE: usize = 64;
/// Entries in the largest indirection table.
pub const MAX_TABLE_SIZE: usize = 512;

requests! {
    QueryDevice => DeviceConfig: QUERY_DEVICE, 1, 3, Ethernet;
    QueryPort => PortConfig: QUERY_PORT, 1, 1, Ethernet;
    ConfigureTx => TxConfig: CONFIGURE_TX, 1, 1, Ethernet;
    CreateWq => CreatedWq: CREATE_WQ, 3, 2, Ethernet;
    DestroyWq => Empty: DESTROY_WQ, 1, 1, Ethernet;
    FenceRq => Empty: FENCE_RQ, 1, 1, Ethernet;
    ConfigureRx => RxConfig: CONFIGURE_RX, 5, 2, Ethernet;
    ConfigureRxV2 => RxConfig: CONFIGURE_RX, 2, 1, Ethernet;
    QueryLink => LinkConfig: QUERY_LINK, 1, 2, Ethernet;
    SetBandwidth => Bandwidth: SET_BANDWIDTH, 1, 1, Ethernet;
}

codes! {
    /// A setting that a request may leave alone.
    enum Switch(u32) {
        /// Turn it off.
        OFF = 0,
        /// Turn it on.
        ON = 1,
        /// Leave it.
        KEEP = 0xffff_ffff,
    }
}

impl From<bool> for Switch {
    #[inline]
    fn from(on: bool) -> Self {
        Self::new(on.into())
    }
}

bit_fields! {
    /// What the Ethernet device can do.
    struct DeviceCaps(u64) {
        /// One completion can report eight packets.
        coalesce_8, with_coalesce_8: bool = 5;
    }
}

records! {
    /// Asks for the device's properties. It may precede registration.
    struct QueryDevice {
        /// None is known.
        driver_caps: U64, _ reserved: 24,
        /// See [`PROTOCOL_VERSION`].
        major: U32,
        /// See [`PROTOCOL_VERSION`].
        minor: U32,
        /// See [`PROTOCOL_VERSION`].
        micro: U32, _ reserved2: 4,
    }

    /// The response to [`QueryDevice`].
    struct DeviceConfig {
        /// What it can do.
        caps: DeviceCaps, _ reserved: 24,
        /// Ports.
        ports: U16,
        /// From version 3: whether this is a bare-metal host.
        bare_metal: u8, _ reserved2: 1,
        /// Event queues.
        max_eq: U32,
        /// From version 2: bytes in the largest frame, header included. 0 means 1514.
        max_frame: U16, _ reserved3: 6,
    }

    /// Asks for a port's properties.
    struct QueryPort {
        /// Which port, from 0.
        index: U32,
    }

    /// The response to [`QueryPort`].
    struct PortConfig {
        /// Send queues.
        max_sq: U32,
        /// Receive queues.
        max_rq: U32,
        /// Entries in the indirection table.
        table_size: U32, _ reserved: 4,
        /// The port's address.
        mac: Mac, _ reserved2: 2,
        /// The port's handle.
        port: U64,
    }

    /// Gives a port to a protection domain and a doorbell page.
    struct ConfigureTx {
        /// The port's handle.
        port: U64,
        /// The number of the domain of its queues.
        pd: U32,
        /// The doorbell page of its queues.
        doorbell: U32,
    }

    /// The response to [`ConfigureTx`].
    struct TxConfig {
        /// Names the port in each send.
        port_offset: U16,
        /// Whether sends may use [`TxShortOob`] alone.
        short_form_allowed: u8, _ reserved: 1,
    }

    /// Creates a work queue and its completion queue, which take over their DMA regions.
    struct CreateWq {
        /// The port's handle.
        port: U64,
        /// [`QueueKind::SQ`] or [`QueueKind::RQ`].
        kind: QueueKind, _ reserved: 4,
        /// The DMA region of the work queue.
        wq_region: U64,
        /// The DMA region of the completion queue.
        cq_region: U64,
        /// Bytes in the work queue.
        wq_size: U32,
        /// Bytes in the completion queue.
        cq_size: U32,
        /// 0.
        moderation_context: U32,
        /// The event queue to notify, or [`NO_EQ`](crate::ring::NO_EQ).
        eq: U32,
        /// Whether a packet may span receives.
        chain_receives: u8,
        /// Whether the completion queue is moderated.
        moderate: u8,
        /// Completions that end a delay.
        moderation_completions: U16,
        /// Longest delay of a notification.
        moderation_microseconds: U16, _ reserved2: 2,
    }

    /// The response to [`CreateWq`].
    struct CreatedWq {
        /// The work queue's id.
        wq_id: U32,
        /// The completion queue's id.
        cq_id: U32,
        /// The handle of both.
        wq: U64,
        /// The count in force.
        moderation_completions: U16,
        /// The delay in force.
        moderation_microseconds: U16,
        /// Whether the completion queue is moderated.
        moderated: u8, _ reserved: 3,
    }

    /// Destroys a work queue, its completion queue and their DMA regions.
    struct DestroyWq {
        /// As at creation.
        kind: QueueKind, _ reserved: 4,
        /// The handle.
        wq: U64,
    }

    /// Has [`CqeKind::RX_FENCE`] posted after all packets so far.
    struct FenceRq {
        /// The receive queue's handle.
        wq: U64,
    }

    /// Steers a port's received packets. `table_size` handles of receive queues follow.
    struct ConfigureRx {
        /// The port's handle.
        port: U64,
        /// Entries in the indirection table.
        table_size: U16,
        /// [`Self::TABLE_OFFSET`].
        table_offset: U16,
        /// Whether the port receives.
        receive: Switch,
        /// Whether packets are spread by their hash.
        rss: Switch,
        /// Whether `default_wq` is to be applied.
        update_default: u8,
        /// Whether `key` is to be applied.
        update_key: u8,
        /// Whether the table is to be applied.
        update_table: u8, _ reserved: 1,
        /// The handle of the queue for packets that are not spread.
        default_wq: U64,
        /// The Toeplitz key.
        key: [u8; HASH_KEY_SIZE],
        /// Whether a completion may report four packets.
        coalesce: u8, _ reserved2: 3,
        /// From version 5: what is hashed.
        hash_types: HashTypes,
        /// From version 5: whether a completion may report eight packets.
        coalesce_8: u8, _ reserved3: 1,
    }

    /// Version 2 of [`ConfigureRx`], which leaves what is hashed to the device.
    struct ConfigureRxV2 {
        /// The same layout, with the later fields zero.
        fields: ConfigureRx,
    }

    /// The response to [`ConfigureRx`].
    struct RxConfig {
        /// How long a completion waits for more packets.
        coalescing_timeout_ns: U32, _ reserved: 4,
    }

    /// Asks for a port's speed.
    struct QueryLink {
        /// The port's handle.
        port: U64,
    }

    /// The response to [`QueryLink`].
    struct LinkConfig {
        /// The most that [`SetBandwidth`] can allow.
        max_mbps: U32,
        /// Nonzero if neither speed is known.
        unconfigured: u8, _ reserved: 3,
        /// The present speed.
        mbps: U32, _ reserved2: 4,
    }

    /// Limits a port's speed.
    struct SetBandwidth {
        /// The port's handle.
        port: U64,
        /// Whether there is a limit.
        clamp: Switch,
        /// The limit, a multiple of 100.
        mbps: U32,
    }

    /// The response to [`SetBandwidth`].
    struct Bandwidth {
        /// Nonzero if the port has no speed to limit.
        unconfigured: u8, _ reserved: 7,
    }
}

impl QueryDevice {
    /// The request for [`PROTOCOL_VERSION`].
    #[inline]
    pub fn current() -> Self {
        let [major, minor, micro] = PROTOCOL_VERSION.map(U32::new);
        Self {
            major,
            minor,
            micro,
            ..Self::default()
        }
    }
}

impl PortConfig {
    /// Entries in the indirection table, or the default if the port's answer makes no sense.
    #[inline]
    pub fn table_entries(&self) -> usize {
        match self.table_size.get() as usize {
            size @ ..=MAX_TABLE_SIZE if size.is_power_of_two() => size,
            _ => DEFAULT_TABLE_SIZE,
        }
    }
}

impl ConfigureRx {
    /// Where the table starts, from the start of the request's header.
    pub const TABLE_OFFSET: u16 = (REQUEST_HEADER_SIZE + size_of::<Self>()) as u16;
}
