// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands for every object but queue pairs.

use crate::{event::EventMask, page_list::PageList, Gid, U16, U32, U64};

bit_fields! {
    /// How a memory region is translated.
    struct MrFlags(u8) {
        /// Log2 of the size of the listed pages.
        page_shift, with_page_shift: u8 = 0..=5;
        /// The device may use PCIe relaxed ordering for the region. It needs no capability.
        relaxed_ordering, with_relaxed_ordering: bool = 6;
        /// The region is physical and not translated; privileged clients only.
        physical, with_physical: bool = 7;
    }

    /// What may be done to a memory region besides reading it locally.
    struct Permissions(u8) {
        /// Receives and RDMA reads may land in it.
        local_write, with_local_write: bool = 0;
        /// Peers may write it.
        remote_write, with_remote_write: bool = 1;
        /// Peers may read it.
        remote_read, with_remote_read: bool = 2;
    }

    /// The interconnect ids of [`RegMrResponse`] that are valid.
    struct InterconnectValidity(u8) {
        /// [`RegMrResponse::recv_interconnect`].
        recv, with_recv: bool = 0;
        /// [`RegMrResponse::rdma_read_interconnect`].
        rdma_read, with_rdma_read: bool = 1;
        /// [`RegMrResponse::rdma_recv_interconnect`].
        rdma_recv, with_rdma_recv: bool = 2;
    }

    /// Options of [`CreateCq`].
    struct CqFlags(u16) {
        /// The CQ can be armed to post events to [`CreateCq::eqn`].
        interrupts, with_interrupts: bool = 5;
        /// The ring's address is within a memory region.
        virtual_address, with_virtual_address: bool = 6;
        /// 32-bit words in an entry: 4 or 8.
        entry_words, with_entry_words: u8 = 8..=12;
        /// Receives from unknown senders carry their GID. Needs 8-word entries.
        source_gid, with_source_gid: bool = 13;
        /// Send completions carry 64-bit request ids.
        wide_request_ids, with_wide_request_ids: bool = 14;
    }

    /// Flags of [`CreateCqResponse`].
    struct CqResponseFlags(u32) {
        /// The CQ has a doorbell. Always so with [`CqFlags::interrupts`].
        doorbell_valid, with_doorbell_valid: bool = 0;
    }

    /// Options of [`CreateEq`].
    struct EqFlags(u8) {
        /// 32-bit words in an entry.
        entry_words, with_entry_words: u8 = 0..=4;
    }
}

records! {
    /// Creates an address handle. Newer devices allow one per PD and GID.
    struct CreateAh {
        /// The peer.
        gid: Gid,
        /// Its protection domain.
        pd: U16,
        _ reserved: 2,
    }

    /// The reply to [`CreateAh`].
    struct CreateAhResponse {
        /// The handle.
        ah: U16,
        _ reserved: 2,
    }

    /// Destroys an address handle.
    struct DestroyAh {
        /// The handle.
        ah: U16,
        /// Its protection domain.
        pd: U16,
    }

    /// Registers a memory region.
    struct RegMr {
        /// Its protection domain.
        pd: U16,
        _ reserved0: 2,
        /// Its pages. The entry's [`ControlData`](super::ControlData) gives the form.
        pages: PageList,
        /// Bytes in the region.
        length: U64,
        /// Its page size.
        flags: MrFlags,
        /// What may be done to it.
        permissions: Permissions,
        _ reserved1: 2,
        /// The number of pages, or zero: the device can work it out.
        page_count: U32,
        /// The address of its first byte in work requests.
        iova: U64,
    }

    /// The reply to [`RegMr`].
    struct RegMrResponse {
        /// The key for local use, which also names the region in [`DeregMr`].
        lkey: U32,
        /// The key for peers.
        rkey: U32,
        /// Which of the next three fields are valid.
        validity: InterconnectValidity,
        /// The interconnect that receives go through.
        recv_interconnect: u8,
        /// The interconnect that RDMA reads go through.
        rdma_read_interconnect: u8,
        /// The interconnect that incoming RDMA writes go through.
        rdma_recv_interconnect: u8,
    }

    /// Deregisters a memory region.
    struct DeregMr {
        /// The region.
        lkey: U32,
    }

    /// Creates a completion queue: `sub_cq_count` rings laid end to end.
    struct CreateCq {
        /// Its options and entry size.
        flags: CqFlags,
        /// Entries in each ring; a power of two.
        sub_cq_depth: U16,
        /// Its event queue, with [`CqFlags::interrupts`].
        eqn: U16,
        _ reserved: 2,
        /// Address of the first ring.
        address: U64,
        /// Key of the rings, with [`CqFlags::virtual_address`].
        lkey: U32,
        /// Must equal [`QueueAttr1::sub_cqs_per_cq`](crate::feature::QueueAttr1::sub_cqs_per_cq).
        sub_cq_count: U16,
        /// The user access region that gets its doorbell.
        uar: U16,
    }

    /// The reply to [`CreateCq`].
    struct CreateCqResponse {
        /// Names the CQ in commands and events.
        cq: U16,
        /// Entries in each ring.
        sub_cq_depth: U16,
        /// Offset of its doorbell in the doorbell BAR.
        doorbell_offset: U32,
        /// Whether it has a doorbell.
        flags: CqResponseFlags,
    }

    /// Destroys a completion queue.
    struct DestroyCq {
        /// The CQ.
        cq: U16,
        _ reserved: 2,
    }

    /// Allocates a protection domain.
    struct AllocPd {}

    /// The reply to [`AllocPd`].
    struct AllocPdResponse {
        /// The protection domain.
        pd: U16,
        _ reserved: 2,
    }

    /// Frees a protection domain.
    struct DeallocPd {
        /// The protection domain.
        pd: U16,
        _ reserved: 2,
    }

    /// Allocates a user access region: the doorbell pages of one process.
    struct AllocUar {}

    /// The reply to [`AllocUar`].
    struct AllocUarResponse {
        /// The region.
        uar: U16,
        _ reserved: 2,
    }

    /// Frees a user access region.
    struct DeallocUar {
        /// The region.
        uar: U16,
        _ reserved: 2,
    }

    /// Creates an event queue of [`EqEntry`](crate::event::EqEntry).
    struct CreateEq {
        /// Entries in the ring; a power of two.
        depth: U16,
        /// Its MSI-X vector.
        vector: u8,
        /// Its entry size.
        flags: EqFlags,
        /// DMA address of the ring.
        address: U64,
        /// The events wanted.
        events: EventMask,
        _ reserved: 4,
    }

    /// The reply to [`CreateEq`].
    struct CreateEqResponse {
        /// The event queue.
        eqn: U16,
        _ reserved: 2,
    }

    /// Destroys an event queue.
    struct DestroyEq {
        /// The event queue.
        eqn: U16,
        _ reserved: 2,
    }
}
