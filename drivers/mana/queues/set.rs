// SPDX-License-Identifier: GPL-2.0

//! The host memory of all of a port's queues.
//!
//! Every large allocation of a port is made here, before any command is sent, so that a lack of
//! memory cannot leave a port without queues.
//!
//! C counterpart: `mana_pre_alloc_rxbufs()` in `mana_en.c`, which covers only the RX buffers.

use super::Settings;
use crate::{
    rx::RxMemory,
    tx::{
        TxMemory,
        TxPackets, //
    }, //
};
use gdma::{
    EventQueue,
    GdmaDev,
    RingPages, //
};
use kernel::prelude::*;
use netdev::{
    rx::{
        self,
        Buffers, //
    },
    Locked, //
};

pub(super) struct ChannelMemory {
    pub(super) events: RingPages,
    pub(super) tx: TxMemory,
    pub(super) rx: RxMemory,
}

/// The ring pages and RX buffers of each channel.
#[doc(alias("rxbufs_pre", "mana_pre_dealloc_rxbufs"))]
pub(crate) struct QueueSet(pub(super) KVec<ChannelMemory>);

impl Settings {
    /// Returns the page pool parameters of RX queue `queue`. The buffer size is C's `datasize`. The
    /// `netdev` crate derives the layout from it, which C has in `alloc_size` and `frag_count`.
    #[doc(alias("mana_get_rxbuf_cfg", "mana_get_rxbuf_size"))]
    #[doc(alias("mana_get_rxbuf_headroom", "mana_use_single_rxbuf_per_page"))]
    fn buffers(&self, queue: u16) -> Result<rx::Config> {
        Ok(rx::Config {
            queue,
            buffers: self.rings.rx,
            size: self.mtu.saturating_add(netdev::ETH_HLEN).try_into()?,
            full_page: self.full_page,
            xdp: self.program.is_some(),
        })
    }

    /// Returns the size of all RX buffers, which are most of a set's memory.
    pub(crate) fn buffer_bytes(&self) -> Result<usize> {
        let each = self.buffers(0)?.bytes();
        Ok(each.saturating_mul(self.channels.into()))
    }
}

impl QueueSet {
    /// Allocates the memory for `settings`. Sends no command, and does not invoke the OOM killer
    /// for a ring or a buffer.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[doc(alias = "mana_pre_alloc_rxbufs")]
    #[inline(never)]
    pub(crate) fn prepare(ndev: &Locked<'_>, gd: &GdmaDev, settings: &Settings) -> Result<Self> {
        let mut set = KVec::with_capacity(settings.channels.into(), GFP_KERNEL)?;
        for queue in 0..settings.channels {
            let rx = RxMemory::for_rx(ndev, gd, settings.buffers(queue)?)?;
            set.push_within_capacity(ChannelMemory {
                events: EventQueue::pages(gd)?,
                tx: TxMemory::for_tx(ndev, gd, settings.rings.tx, &rx)?,
                rx,
            })?;
        }
        Ok(Self(set))
    }

    /// Returns the set for reuse, or `None` if the device has not destroyed all its queues.
    pub(crate) fn reclaim(self) -> Option<Self> {
        let mut set = KVec::with_capacity(self.0.len(), GFP_KERNEL).ok()?;
        for ChannelMemory { events, tx, rx } in self.0 {
            let memory = ChannelMemory {
                events: events.reclaim()?,
                tx: tx.reclaim(TxPackets::reclaim)?,
                rx: rx.reclaim(Buffers::reclaim)?,
            };
            set.push_within_capacity(memory).ok()?;
        }
        Some(Self(set))
    }
}
