// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA device: its requests, counters, addresses, and work requests' out-of-band data.

mod address;
mod counters;
mod io;
mod qp;

pub use address::*;
pub use counters::*;
pub use io::*;
pub use qp::*;

use crate::message::Empty;
use crate::wqe::{MAX_RECEIVE_SIZE, MAX_SEND_SIZE};
use crate::{Gid, Mac, U32, U64};

/// Entries in a port's GID table.
pub const GID_TABLE_SIZE: usize = 16;
/// Bytes in the longest message.
pub const MAX_MESSAGE_SIZE: u32 = 16 << 20;
/// The sizes that a DMA region's pages may always have: 4 KiB to 2 MiB.
pub const PAGE_SIZES: u64 = 0x3f_f000;
/// The sizes that [`FunctionCaps::huge_pages`](crate::gdma::FunctionCaps::huge_pages) adds.
pub const HUGE_PAGE_SIZES: u64 = (4 << 20) | (1 << 30) | (2 << 30);

requests! {
    QueryAdapter => AdapterCaps: QUERY_ADAPTER, 1, 4, Rdma;
    CreateAdapter => CreatedAdapter: CREATE_ADAPTER, 2, 1, Rdma;
    DestroyAdapter => Empty: DESTROY_ADAPTER, 1, 1, Rdma;
    ConfigureIp => Empty: CONFIGURE_IP, 1, 1, Rdma;
    ConfigureMac => Empty: CONFIGURE_MAC, 1, 1, Rdma;
    CreateCq => CreatedCq: CREATE_CQ, 1, 1, Rdma;
    DestroyCq => Empty: DESTROY_CQ, 1, 1, Rdma;
}

codes! {
    /// What to do with an address.
    enum AddressOp(u32) {
        /// Start answering to it.
        ADD = 1,
        /// Stop answering to it.
        REMOVE = 2,
    }
}

bit_fields! {
    /// What the RDMA device can do.
    struct Features(u64) {
        /// It can report a queue pair's errors as completions.
        error_cqes, with_error_cqes: bool = 4;
        /// It answers [`QueryDeviceCounters`].
        device_counters, with_device_counters: bool = 5;
        /// Every Ethernet port is an RDMA port, not only the first.
        multi_port, with_multi_port: bool = 6;
    }

    /// What a driver turns on.
    struct AdapterFlags(u64) {
        /// Report a queue pair's errors as completions.
        error_cqes, with_error_cqes: bool = 1;
    }
}

records! {
    /// Asks for the device's limits.
    struct QueryAdapter {}

    /// The response to [`QueryAdapter`].
    struct AdapterCaps {
        /// The bound on send queue ids.
        max_sq_id: U32,
        /// The bound on receive queue ids.
        max_rq_id: U32,
        /// The bound on completion queue ids.
        max_cq_id: U32,
        /// Queue pairs.
        max_qp: U32,
        /// Completion queues.
        max_cq: U32,
        /// Memory regions.
        max_mr: U32,
        /// Protection domains.
        max_pd: U32,
        /// Reads that a queue pair serves at once.
        max_inbound_reads: U32,
        /// Reads that a queue pair has outstanding.
        max_outbound_reads: U32,
        /// Memory windows.
        max_mw: U32,
        /// Shared receive queues.
        max_srq: U32,
        /// Bytes in a requester's send queue.
        max_requester_sq_size: U32,
        /// Bytes in a responder's send queue.
        max_responder_sq_size: U32,
        /// Bytes in a requester's receive queue.
        max_requester_rq_size: U32,
        /// Bytes in a responder's receive queue.
        max_responder_rq_size: U32,
        /// SGEs in a send.
        max_send_sge: U32,
        /// SGEs in a receive.
        max_recv_sge: U32,
        /// Bytes of inline data.
        max_inline_data: U32,
        /// What else it can do.
        features: Features,
    }

    /// Creates the adapter, which all other RDMA objects belong to.
    struct CreateAdapter {
        /// The event queue for failures of queue pairs.
        eq: U32, _ reserved: 4,
        /// What to turn on.
        flags: AdapterFlags,
    }

    /// The response to [`CreateAdapter`].
    struct CreatedAdapter {
        /// The adapter's handle.
        adapter: U64,
    }

    /// Destroys the adapter and forgets its addresses.
    struct DestroyAdapter {
        /// The adapter's handle.
        adapter: U64,
    }

    /// Adds or removes an IP address.
    struct ConfigureIp {
        /// The adapter's handle.
        adapter: U64,
        /// Which of the two.
        op: AddressOp,
        /// The address's family.
        family: IpFamily, _ reserved: 3,
        /// The address as a GID, [`reversed`].
        address: [u8; 16],
    }

    /// Adds or removes an Ethernet address.
    struct ConfigureMac {
        /// The adapter's handle.
        adapter: U64,
        /// Which of the two.
        op: AddressOp,
        /// The address, [`reversed`].
        mac: [u8; 6], _ reserved: 6,
    }

    /// Creates a completion queue, which takes over its DMA region and fills it.
    struct CreateCq {
        /// The adapter's handle.
        adapter: U64,
        /// The DMA region.
        region: U64,
        /// The event queue to notify.
        eq: U32,
        /// The doorbell page.
        doorbell: U32,
    }

    /// The response to [`CreateCq`].
    struct CreatedCq {
        /// The queue's handle.
        cq: U64,
        /// Its id in doorbells and events.
        id: U32, _ reserved: 4,
    }

    /// Destroys a completion queue and its DMA region.
    struct DestroyCq {
        /// The adapter's handle.
        adapter: U64,
        /// The queue's handle.
        cq: U64,
    }
}

impl AdapterCaps {
    /// Work requests of the largest size that fit in a queue of either direction.
    #[inline]
    pub fn max_qp_wr(&self) -> u32 {
        let sends = self.max_requester_sq_size.get() as usize / MAX_SEND_SIZE;
        sends.min(self.max_requester_rq_size.get() as usize / MAX_RECEIVE_SIZE) as u32
    }
}

impl ConfigureIp {
    /// A request about `gid`.
    #[inline]
    pub fn new(adapter: u64, op: AddressOp, gid: Gid) -> Self {
        Self {
            adapter: adapter.into(),
            op,
            family: IpFamily::of(&gid),
            address: reversed(gid),
            ..Self::default()
        }
    }
}

impl ConfigureMac {
    /// A request about `mac`.
    #[inline]
    pub fn new(adapter: u64, op: AddressOp, mac: Mac) -> Self {
        Self {
            adapter: adapter.into(),
            op,
            mac: reversed(mac),
            ..Self::default()
        }
    }
}
