// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests about memory: DMA regions, protection domains, memory regions and device memory.

use crate::message::Empty;
use crate::{U32, U64};
use wire::{from_union, to_union};

/// The handle that no DMA region has.
pub const NO_REGION: u64 = 0;

requests! {
    CreateRegion => CreatedRegion: CREATE_REGION, 1, 1, Function;
    AddPages => Empty: ADD_PAGES, 1, 1, Function;
    DestroyRegion => Empty: DESTROY_REGION, 1, 1, Function;
    CreatePd => CreatedPd: CREATE_PD, 1, 1, Function;
    DestroyPd => Empty: DESTROY_PD, 1, 1, Function;
    CreateMr => CreatedMr: CREATE_MR, 2, 1, Function;
    DestroyMr => Empty: DESTROY_MR, 1, 1, Function;
    AllocDm => AllocatedDm: ALLOC_DM, 1, 1, Function;
    DestroyDm => Empty: DESTROY_DM, 1, 1, Function;
}

codes! {
    /// What a memory region's addresses mean.
    enum MrKind(u32) {
        /// Bus addresses, for local access only.
        PHYSICAL = 1,
        /// Virtual addresses: [`VirtualMr`].
        VIRTUAL = 2,
        /// Offsets: [`ZeroBasedMr`].
        ZERO_BASED = 4,
        /// Offsets in device memory: [`DeviceMr`].
        DEVICE = 5,
        /// A memory window of type 1.
        WINDOW_1 = 6,
        /// A memory window of type 2.
        WINDOW_2 = 7,
    }
}

bit_fields! {
    /// Properties of a protection domain.
    struct PdFlags(u32) {
        /// It may hold [`MrKind::PHYSICAL`] regions.
        allow_physical, with_allow_physical: bool = 0;
        /// Its number fits in 16 bits.
        short_number, with_short_number: bool = 2;
    }

    /// What a memory region allows.
    struct Access(u32) {
        /// Sending from it. Always set.
        local_read, with_local_read: bool = 0;
        /// Receiving into it.
        local_write, with_local_write: bool = 1;
        /// RDMA reads.
        remote_read, with_remote_read: bool = 2;
        /// RDMA writes.
        remote_write, with_remote_write: bool = 3;
        /// Atomic operations.
        remote_atomic, with_remote_atomic: bool = 4;
        /// Binding windows to it.
        bind_window, with_bind_window: bool = 5;
    }
}

records! {
    /// Creates a DMA region. `list_length` page addresses follow.
    ///
    /// Until the region has all its pages, this and [`AddPages`] end in
    /// [`Status::MORE_ENTRIES`](crate::message::Status::MORE_ENTRIES).
    struct CreateRegion {
        /// Bytes in the region.
        length: U64,
        /// Where in the first page it starts.
        offset: U32,
        /// Base-two logarithm of the page size, less [`PAGE_SHIFT`](crate::PAGE_SHIFT).
        page_order: U32,
        /// Pages in the region.
        page_count: U32,
        /// Pages in this request.
        list_length: U32,
    }

    /// The response to [`CreateRegion`].
    struct CreatedRegion {
        /// The region's handle.
        region: U64,
    }

    /// Gives a DMA region more of its pages. `list_length` page addresses follow.
    struct AddPages {
        /// The region.
        region: U64,
        /// Pages in this request.
        list_length: U32, _ reserved: 4,
    }

    /// Destroys a DMA region that no object has taken over.
    struct DestroyRegion {
        /// The region.
        region: U64,
    }

    /// Creates a protection domain.
    struct CreatePd {
        /// Its properties.
        flags: PdFlags, _ reserved: 4,
    }

    /// The response to [`CreatePd`].
    struct CreatedPd {
        /// The domain's handle.
        pd: U64,
        /// Its number.
        number: U32, _ reserved: 4,
    }

    /// Destroys a protection domain.
    struct DestroyPd {
        /// The domain's handle.
        pd: U64,
    }

    /// Creates a memory region, which takes over its DMA region, or a window.
    struct CreateMr {
        /// The protection domain's handle.
        pd: U64,
        /// What is created.
        kind: MrKind, _ reserved: 4,
        /// The layout that `kind` names, or zeros.
        parameters: [u8; 20], _ reserved2: 4,
        /// Bytes in a [`MrKind::DEVICE`] region.
        device_length: U64,
    }

    /// The parameters of [`MrKind::VIRTUAL`].
    struct VirtualMr {
        /// The DMA region.
        region: U64,
        /// The address of its first byte.
        address: U64,
        /// What is allowed.
        access: Access,
    }

    /// The parameters of [`MrKind::ZERO_BASED`].
    struct ZeroBasedMr {
        /// The DMA region.
        region: U64,
        /// What is allowed.
        access: Access, _ reserved: 8,
    }

    /// The parameters of [`MrKind::DEVICE`].
    struct DeviceMr {
        /// The device memory.
        dm: U64,
        /// Where in it the region starts.
        offset: U64,
        /// What is allowed.
        access: Access,
    }

    /// The response to [`CreateMr`].
    struct CreatedMr {
        /// The region's handle.
        mr: U64,
        /// Its key in SGEs.
        lkey: U32,
        /// Its key for peers.
        rkey: U32,
    }

    /// Destroys a memory region and its DMA region, or a window.
    struct DestroyMr {
        /// The handle.
        mr: U64,
    }

    /// Allocates device memory.
    struct AllocDm {
        /// Bytes.
        length: U64,
        /// Base-two logarithm of the alignment.
        alignment: U32,
        /// None is known.
        flags: U32,
    }

    /// The response to [`AllocDm`].
    struct AllocatedDm {
        /// The memory's handle.
        dm: U64,
    }

    /// Frees device memory.
    struct DestroyDm {
        /// The memory's handle.
        dm: U64,
    }
}

impl CreateMr {
    /// A request for a kind without parameters: a physical region or a window.
    #[inline]
    pub fn plain(pd: u64, kind: MrKind) -> Self {
        Self {
            pd: pd.into(),
            kind,
            ..Self::default()
        }
    }

    /// A request for a region whose first byte has the virtual address `address`.
    #[inline]
    pub fn virtual_at(pd: u64, region: u64, address: u64, access: Access) -> Self {
        Self {
            parameters: to_union(&VirtualMr {
                region: region.into(),
                address: address.into(),
                access,
            }),
            ..Self::plain(pd, MrKind::VIRTUAL)
        }
    }

    /// A request for a region whose first byte has the address 0.
    #[inline]
    pub fn zero_based(pd: u64, region: u64, access: Access) -> Self {
        Self {
            parameters: to_union(&ZeroBasedMr {
                region: region.into(),
                access,
                ..ZeroBasedMr::default()
            }),
            ..Self::plain(pd, MrKind::ZERO_BASED)
        }
    }

    /// A request for a region of `length` bytes of device memory.
    #[inline]
    pub fn device(pd: u64, dm: u64, offset: u64, length: u64, access: Access) -> Self {
        Self {
            parameters: to_union(&DeviceMr {
                dm: dm.into(),
                offset: offset.into(),
                access,
            }),
            device_length: length.into(),
            ..Self::plain(pd, MrKind::DEVICE)
        }
    }

    /// Reads the parameters as the layout that `kind` names.
    #[inline]
    pub fn decode<T: crate::Wire>(&self) -> T {
        from_union(&self.parameters)
    }
}
