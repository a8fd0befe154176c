// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions (MRs): their keys and bounds, and address translation through the page list.

use crate::bus::Bus;
use crate::memory::{page_pieces, Access, Unmapped};
use efa_wire::admin::Permissions;
use std::ops::Range;

/// An lkey has 24 bits, and is never zero.
pub(super) const LKEYS: Range<u32> = 1..1 << 24;
/// Set in an rkey and not in its lkey, to catch a driver that mixes them up.
pub(super) const RKEY_TAG: u32 = 0x5a << 24;

pub(super) struct Mr {
    pub(super) pd: u32,
    pub(super) iova: u64,
    pub(super) length: u64,
    pub(super) permissions: Permissions,
    pub(super) page_shift: u8,
    /// One aligned DMA address for each page that the region touches.
    pub(super) pages: Vec<u64>,
}

impl Mr {
    pub(super) fn covers(&self, address: u64, length: u64) -> bool {
        let offset = address.checked_sub(self.iova);
        offset
            .and_then(|offset| offset.checked_add(length))
            .is_some_and(|end| end <= self.length)
    }

    /// Cuts an access that the region [covers](Self::covers) at page boundaries,
    /// into DMA addresses and the parts of the access that they serve.
    fn pieces(
        &self,
        address: u64,
        length: usize,
    ) -> impl Iterator<Item = (u64, Range<usize>)> + '_ {
        let first_page = self.iova >> self.page_shift << self.page_shift;
        page_pieces(
            &self.pages,
            self.page_shift.into(),
            address - first_page,
            length,
        )
    }

    /// The DMA address of the first part of the region that the device cannot reach.
    pub(super) fn first_unreachable(&self, bus: &Bus) -> Option<u64> {
        let writable = self.permissions.local_write() || self.permissions.remote_write();
        let access = if writable {
            Access::Write
        } else {
            Access::Read
        };
        let mut pieces = self.pieces(self.iova, self.length as usize);
        pieces
            .find(|(address, part)| !bus.reaches(*address, part.len(), access))
            .map(|(address, _)| address)
    }

    pub(super) fn read(
        &self,
        bus: &mut Bus,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), Unmapped> {
        self.pieces(address, data.len())
            .try_for_each(|(address, part)| bus.read(address, &mut data[part]))
    }

    pub(super) fn write(&self, bus: &mut Bus, address: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.pieces(address, data.len())
            .try_for_each(|(address, part)| bus.write(address, &data[part]))
    }
}
