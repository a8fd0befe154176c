// SPDX-License-Identifier: GPL-2.0

//! The host memory of all of a port's queues. Every large allocation of a port is made here.

use super::{
    Channel,
    Settings, //
};
use crate::{
    rx::RxMemory,
    tx::TxMemory, //
};
use gdma::{
    EventQueue,
    GdmaDev,
    RingPages, //
};
use kernel::prelude::*;
use netdev::{
    pool,
    Locked, //
};

pub(super) struct ChannelMemory {
    pub(super) events: RingPages,
    pub(super) tx: TxMemory,
    pub(super) rx: RxMemory,
}

/// The rings and the receive buffers of each channel.
pub(crate) struct QueueSet(pub(super) KVec<ChannelMemory>);

impl Settings {
    fn buffers(&self, queue: u16) -> Result<pool::Config> {
        Ok(pool::Config {
            queue,
            buffers: self.rings.rx,
            size: self.mtu.saturating_add(netdev::ETH_HLEN).try_into()?,
            full_page: self.full_page,
            xdp: self.program.is_some(),
        })
    }

    /// Returns how many bytes the receive buffers take, which is most of a set.
    pub(crate) fn buffer_bytes(&self) -> Result<usize> {
        let each = self.buffers(0)?.bytes()?;
        Ok(each.saturating_mul(self.channels.into()))
    }
}

impl QueueSet {
    /// Allocates what `settings` need. It sends the device nothing, and never wakes the OOM killer
    /// for a ring or a buffer.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[inline(never)]
    pub(crate) fn prepare(
        ndev: &Locked<'_>,
        gd: &GdmaDev,
        channels: &[Channel],
        settings: &Settings,
    ) -> Result<Self> {
        let channels = channels.get(..settings.channels.into()).ok_or(EINVAL)?;
        let mut set = KVec::with_capacity(channels.len(), GFP_KERNEL)?;
        for (queue, channel) in (0..).zip(channels) {
            let buffers = settings.buffers(queue)?;
            set.push_within_capacity(ChannelMemory {
                events: EventQueue::pages(gd)?,
                tx: TxMemory::new(gd, settings.rings.tx)?,
                rx: RxMemory::new(ndev, gd, &channel.rxq, buffers)?,
            })?;
        }
        Ok(Self(set))
    }

    /// Makes a retired set ready to be activated again, if the device has let go of all of it.
    pub(crate) fn reclaim(self) -> Option<Self> {
        let mut set = KVec::with_capacity(self.0.len(), GFP_KERNEL).ok()?;
        for ChannelMemory { events, tx, rx } in self.0 {
            let memory = ChannelMemory {
                events: events.reclaim()?,
                tx: tx.reclaim()?,
                rx: rx.reclaim()?,
            };
            set.push_within_capacity(memory).ok()?;
        }
        Some(Self(set))
    }
}
