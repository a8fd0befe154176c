// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet device: its requests, its statistics, and the out-of-band data of packets.
//!
//! C header: [`include/net/mana/mana.h`](srctree/include/net/mana/mana.h)
//!
//! A "port" here is what the C driver calls a vPort. Each has one netdev.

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
#[doc(alias("MANA_MAJOR_VERSION", "MANA_MINOR_VERSION"))]
#[doc(alias = "MANA_MICRO_VERSION")]
pub const PROTOCOL_VERSION: [u32; 3] = [0, 1, 1];
/// The handle that no port or work queue has.
#[doc(alias = "INVALID_MANA_HANDLE")]
pub const NO_HANDLE: u64 = u64::MAX;
/// Ports that a device can have.
#[doc(alias = "MAX_PORTS_IN_MANA_DEV")]
pub const MAX_PORTS: usize = 256;
/// Bytes in the Toeplitz key.
#[doc(alias = "MANA_HASH_KEY_SIZE")]
pub const HASH_KEY_SIZE: usize = 40;
/// Entries in the indirection table unless the port says otherwise.
#[doc(alias = "MANA_INDIRECT_TABLE_DEF_SIZE")]
pub const DEFAULT_TABLE_SIZE: usize = 64;
/// Entries in the largest indirection table.
#[doc(alias = "MANA_INDIRECT_TABLE_MAX_SIZE")]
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
    /// A setting that a request can turn on, turn off or leave unchanged.
    #[doc(alias = "TRI_STATE")]
    enum Switch(u32) {
        /// Turn it off.
        #[doc(alias = "TRI_STATE_FALSE")]
        OFF = 0,
        /// Turn it on.
        #[doc(alias = "TRI_STATE_TRUE")]
        ON = 1,
        /// Leave it.
        #[doc(alias = "TRI_STATE_UNKNOWN")]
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
    /// The capabilities of the Ethernet device.
    struct DeviceCaps(u64) {
        /// One completion can report eight packets.
        #[doc(alias = "MANA_PF_FLAG_1_CQE_8_COALESCING_SUPPORTED")]
        coalesce_8, with_coalesce_8: bool = 5;
    }
}

records! {
    /// Asks for the Ethernet device's properties. The device need not be registered.
    #[doc(alias = "mana_query_device_cfg_req")]
    struct QueryDevice {
        /// 0, like `mn_drv_cap_flags2` to `mn_drv_cap_flags4`, which follow. No flag is known.
        #[doc(alias = "mn_drv_cap_flags1")]
        driver_caps: U64, _ reserved: 24,
        /// See [`PROTOCOL_VERSION`].
        #[doc(alias = "proto_major_ver")]
        major: U32,
        /// See [`PROTOCOL_VERSION`].
        #[doc(alias = "proto_minor_ver")]
        minor: U32,
        /// See [`PROTOCOL_VERSION`].
        #[doc(alias = "proto_micro_ver")]
        micro: U32, _ reserved2: 4,
    }

    /// The response to [`QueryDevice`].
    #[doc(alias = "mana_query_device_cfg_resp")]
    struct DeviceConfig {
        /// The device's capabilities.
        #[doc(alias = "pf_cap_flags1")]
        caps: DeviceCaps, _ reserved: 24,
        /// The number of ports.
        #[doc(alias = "max_num_vports")]
        ports: U16,
        /// From version 3: whether this is a bare-metal host.
        #[doc(alias = "bm_hostmode")]
        bare_metal: u8, _ reserved2: 1,
        /// The most EQs.
        #[doc(alias = "max_num_eqs")]
        max_eq: U32,
        /// From version 2: bytes in the largest frame, header included. 0 means 1514.
        #[doc(alias = "adapter_mtu")]
        max_frame: U16, _ reserved3: 6,
    }

    /// Asks for a port's properties.
    #[doc(alias = "mana_query_vport_cfg_req")]
    struct QueryPort {
        /// Which port, from 0.
        #[doc(alias = "vport_index")]
        index: U32,
    }

    /// The response to [`QueryPort`].
    #[doc(alias = "mana_query_vport_cfg_resp")]
    struct PortConfig {
        /// The most SQs.
        #[doc(alias = "max_num_sq")]
        max_sq: U32,
        /// The most RQs.
        #[doc(alias = "max_num_rq")]
        max_rq: U32,
        /// Entries in the indirection table.
        #[doc(alias = "num_indirection_ent")]
        table_size: U32, _ reserved: 4,
        /// The port's address.
        #[doc(alias = "mac_addr")]
        mac: Mac, _ reserved2: 2,
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
    }

    /// Sets the PD and the doorbell page of a port's queues.
    #[doc(alias = "mana_config_vport_req")]
    struct ConfigureTx {
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
        /// The PD's number.
        #[doc(alias = "pdid")]
        pd: U32,
        /// The doorbell page.
        #[doc(alias = "doorbell_pageid")]
        doorbell: U32,
    }

    /// The response to [`ConfigureTx`].
    #[doc(alias = "mana_config_vport_resp")]
    struct TxConfig {
        /// Identifies the port in the out-of-band data of each send.
        #[doc(alias = "tx_vport_offset")]
        port_offset: U16,
        /// Whether sends may use [`TxShortOob`] alone.
        short_form_allowed: u8, _ reserved: 1,
    }

    /// Creates a work queue and its CQ, which take over their DMA regions.
    #[doc(alias("mana_create_wqobj_req", "mana_obj_spec"))]
    struct CreateWq {
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
        /// [`QueueKind::SQ`] or [`QueueKind::RQ`].
        #[doc(alias = "wq_type")]
        kind: QueueKind, _ reserved: 4,
        /// The DMA region of the work queue.
        #[doc(alias = "wq_gdma_region")]
        wq_region: U64,
        /// The DMA region of the CQ.
        #[doc(alias = "cq_gdma_region")]
        cq_region: U64,
        /// Bytes in the work queue.
        wq_size: U32,
        /// Bytes in the CQ.
        cq_size: U32,
        /// 0.
        #[doc(alias("cq_moderation_ctx_id", "modr_ctx_id"))]
        moderation_context: U32,
        /// The EQ to notify, or [`NO_EQ`](crate::ring::NO_EQ).
        #[doc(alias("cq_parent_qid", "attached_eq"))]
        eq: U32,
        /// Whether a packet may span receives.
        #[doc(alias = "allow_rqwqe_chain")]
        chain_receives: u8,
        /// Whether the CQ is moderated.
        #[doc(alias = "req_cq_moderation")]
        moderate: u8,
        /// Completions that end a delay.
        #[doc(alias = "cq_moderation_comp")]
        moderation_completions: U16,
        /// Longest delay of a notification.
        #[doc(alias = "cq_moderation_usec")]
        moderation_microseconds: U16, _ reserved2: 2,
    }

    /// The response to [`CreateWq`].
    #[doc(alias = "mana_create_wqobj_resp")]
    struct CreatedWq {
        /// The work queue's id.
        wq_id: U32,
        /// The CQ's id.
        cq_id: U32,
        /// The handle of the WQ object, which owns both queues.
        #[doc(alias = "wq_obj")]
        wq: U64,
        /// The count in force.
        #[doc(alias = "cq_moderation_comp")]
        moderation_completions: U16,
        /// The delay in force.
        #[doc(alias = "cq_moderation_usec")]
        moderation_microseconds: U16,
        /// Whether the CQ is moderated.
        #[doc(alias = "cq_moderation_enabled")]
        moderated: u8, _ reserved: 3,
    }

    /// Destroys a work queue, its CQ and their DMA regions.
    #[doc(alias = "mana_destroy_wqobj_req")]
    struct DestroyWq {
        /// As at creation.
        #[doc(alias = "wq_type")]
        kind: QueueKind, _ reserved: 4,
        /// The handle.
        #[doc(alias = "wq_obj_handle")]
        wq: U64,
    }

    /// Makes the device post [`CqeKind::RX_FENCE`] after the CQEs of all packets so far.
    #[doc(alias = "mana_fence_rq_req")]
    struct FenceRq {
        /// The RQ's handle.
        #[doc(alias = "wq_obj_handle")]
        wq: U64,
    }

    /// Steers a port's received packets. `table_size` handles of RQs follow.
    #[doc(alias = "mana_cfg_rx_steer_req_v2")]
    struct ConfigureRx {
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
        /// Entries in the indirection table.
        #[doc(alias("num_indir_entries", "indir_tab"))]
        table_size: U16,
        /// [`Self::TABLE_OFFSET`].
        #[doc(alias = "indir_tab_offset")]
        table_offset: U16,
        /// Whether the port receives.
        #[doc(alias = "rx_enable")]
        receive: Switch,
        /// Whether packets are spread by their hash.
        #[doc(alias = "rss_enable")]
        rss: Switch,
        /// Whether `default_wq` is to be applied.
        #[doc(alias = "update_default_rxobj")]
        update_default: u8,
        /// Whether `key` is to be applied.
        #[doc(alias = "update_hashkey")]
        update_key: u8,
        /// Whether the table is to be applied.
        #[doc(alias = "update_indir_tab")]
        update_table: u8, _ reserved: 1,
        /// The handle of the RQ for packets that RSS does not steer.
        #[doc(alias = "default_rxobj")]
        default_wq: U64,
        /// The Toeplitz key.
        #[doc(alias = "hashkey")]
        key: [u8; HASH_KEY_SIZE],
        /// Whether a completion may report four packets.
        #[doc(alias = "cqe_coalescing_enable")]
        coalesce: u8, _ reserved2: 3,
        /// From version 5: what is hashed.
        #[doc(alias = "rss_hash_types")]
        hash_types: HashTypes,
        /// From version 5: whether a completion may report eight packets.
        #[doc(alias = "cqe8_coalescing_enable")]
        coalesce_8: u8, _ reserved3: 1,
    }

    /// Version 2 of [`ConfigureRx`], which leaves what is hashed to the device.
    #[doc(alias = "mana_cfg_rx_steer_req_v2")]
    struct ConfigureRxV2 {
        /// The same layout, with the later fields zero.
        fields: ConfigureRx,
    }

    /// The response to [`ConfigureRx`].
    #[doc(alias = "mana_cfg_rx_steer_resp")]
    struct RxConfig {
        /// How long a completion waits for more packets.
        #[doc(alias = "cqe_coalescing_timeout_ns")]
        coalescing_timeout_ns: U32, _ reserved: 4,
    }

    /// Asks for a port's speed.
    #[doc(alias = "mana_query_link_config_req")]
    struct QueryLink {
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
    }

    /// The response to [`QueryLink`].
    #[doc(alias = "mana_query_link_config_resp")]
    struct LinkConfig {
        /// The most that [`SetBandwidth`] can allow.
        #[doc(alias = "qos_speed_mbps")]
        max_mbps: U32,
        /// Nonzero if neither speed is known.
        #[doc(alias = "qos_unconfigured")]
        unconfigured: u8, _ reserved: 3,
        /// The present speed.
        #[doc(alias = "link_speed_mbps")]
        mbps: U32, _ reserved2: 4,
    }

    /// Limits a port's speed.
    #[doc(alias = "mana_set_bw_clamp_req")]
    struct SetBandwidth {
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
        /// Whether there is a limit.
        #[doc(alias = "enable_clamping")]
        clamp: Switch,
        /// The limit, a multiple of 100.
        #[doc(alias = "link_speed_mbps")]
        mbps: U32,
    }

    /// The response to [`SetBandwidth`].
    #[doc(alias = "mana_set_bw_clamp_resp")]
    struct Bandwidth {
        /// Nonzero if the port has no speed to limit.
        #[doc(alias = "qos_unconfigured")]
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
    /// Entries in the indirection table: `table_size` if that is valid, or else the default.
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
