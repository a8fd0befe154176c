// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RX completion coalescing: up to four or eight received packets share one CQE.
//!
//! The layout is `struct mana_rxcomp_oob`.

use mana_wire::eth::*;
use std::time::Duration;

/// How long a completion waits for more packets.
pub(in crate::mana) const TIMEOUT: Duration = Duration::from_nanos(2048);

/// Packets in consecutive RX WQEs that have the same flags, and no completion yet.
pub(in crate::mana) struct Batch {
    pub(super) due: Duration,
    pub(super) flags: RxFlags,
    pub(super) wqe_offset: u32,
    /// The length and the hash of each.
    pub(super) packets: Vec<(u16, u32)>,
    /// The most packets that fit the completion: 1, 4 or 8.
    pub(super) capacity: usize,
}

impl Batch {
    pub(super) fn completion(&self) -> RxCompletion {
        let packet = |index: usize| self.packets.get(index).copied().unwrap_or_default();
        let kind = match (self.packets.len(), self.capacity) {
            (1, _) => CqeKind::RX_OK,
            (_, MAX_COALESCED) => CqeKind::RX_COALESCED_8,
            _ => CqeKind::RX_COALESCED_4,
        };
        let entry = |index| {
            if kind != CqeKind::RX_COALESCED_8 {
                let (length, hash) = packet(index);
                return RxPacket {
                    length: length.into(),
                    hash: hash.into(),
                    ..Default::default()
                };
            }
            let (first, second) = (packet(2 * index), packet(2 * index + 1));
            zerocopy::transmute!(RxPair {
                first_length: first.0.into(),
                first_hash: first.1.into(),
                second_length: second.0.into(),
                second_hash: second.1.into(),
            })
        };
        RxCompletion {
            header: CqeHeader::of(kind),
            flags: self.flags,
            packets: std::array::from_fn(entry),
            wqe_offset: self.wqe_offset.into(),
        }
    }
}
