// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions (MRs): their keys and bounds, and address translation through the page list.

use crate::{bus::Bus, memory::Unmapped, region::DmaRegion};
use efa_wire::admin::Permissions;
use std::ops::Range;

/// An lkey has 24 bits, and is never zero.
pub(super) const LKEYS: Range<u32> = 1..1 << 24;
/// Set in an rkey and not in its lkey, to catch a driver that mixes them up.
pub(super) const RKEY_TAG: u32 = 0x5a << 24;

pub(super) struct Mr {
    pub(super) pd: u32,
    pub(super) iova: u64,
    pub(super) permissions: Permissions,
    pub(super) region: DmaRegion,
}

impl Mr {
    pub(super) fn covers(&self, address: u64, length: u64) -> bool {
        let end = address
            .checked_sub(self.iova)
            .and_then(|offset| offset.checked_add(length));
        end.is_some_and(|end| end <= self.region.length)
    }

    /// Reads from a range that the MR [covers](Self::covers).
    pub(super) fn read(&self, bus: &mut Bus, iova: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        self.region.read(bus, iova - self.iova, data)
    }

    /// Writes to a range that the MR [covers](Self::covers).
    pub(super) fn write(&self, bus: &mut Bus, iova: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.region.write(bus, iova - self.iova, data)
    }
}
