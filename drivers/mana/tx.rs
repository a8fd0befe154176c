// SPDX-License-Identifier: GPL-2.0

//! The TX data path.
//!
//! Each TX queue is a WQ object: an SQ and its CQ. A packet is one WQE, with out-of-band (OOB) data
//! for its offloads and an SGE for each DMA range. The device completes WQEs in order, with one CQE
//! each, and the packet stays mapped until then. After a GDMA error CQE the device has disabled the
//! SQ, and the port's queues must be recreated.
//!
//! C counterpart: the TX half of `mana_en.c`. [`netdev::tx`] maps and keeps the packets, which is
//! `mana_map_skb()`, `mana_unmap_skb()`, `mana_checksum_info()` and `mana_get_gso_hs()` there.

use crate::{
    cq::PolledCq,
    memory::{
        Packets,
        QueueMemory, //
    },
    moderation::CoalesceConfig,
    rx::RxMemory,
    stats::{
        ChannelCounters,
        ManaCounters, //
    },
    vport::{
        Vport,
        WqObject, //
    }, //
};
use gdma::{
    EventQueue,
    GdmaDev,
    WorkQueue, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::debugfs::DebugfsDir;
use mana_wire::{
    eth::{
        CqeHeader,
        CqeKind,
        TxConfig,
        TxFormat,
        TxOob,
        MAX_SEGMENT_HEADERS, //
    },
    gdma::QueueKind,
    wqe::{
        Sge,
        MAX_SEND_SGES,
        MAX_SEND_SIZE, //
    }, //
};
use netdev::{
    channel::TxPoll,
    dim::Direction,
    ethtool::Moderation,
    rx::Buffers,
    tx::{
        DmaRange,
        Packet,
        Pending,
        Ring,
        Sent, //
    },
    Locked,
    TsoLimits, //
};

mod oob;

use oob::{
    base_oob,
    with_offloads, //
};

/// The most CQEs that one poll takes.
#[doc(alias = "CQE_POLLING_BUFFER")]
const POLL_LIMIT: u32 = 256;

pub(crate) const TSO_LIMITS: TsoLimits = TsoLimits {
    max_sges: MAX_SEND_SGES as u16,
    // The WQE header has 8 bits for the length.
    max_header_len: MAX_SEGMENT_HEADERS as u16 - 1,
};

/// What the device may read until it has destroyed an SQ.
pub(crate) struct TxPackets {
    #[doc(alias("pending_skbs", "pending_sends", "mana_skb_head"))]
    pending: Pending,
    /// `XDP_TX` and AF_XDP send from the memory of the channel's RX buffers.
    _rx: Packets<Buffers>,
}

impl TxPackets {
    pub(crate) fn reclaim(self) -> Option<Self> {
        let pending = self.pending.reclaim()?;
        Some(Self { pending, ..self })
    }
}

/// The host memory of a [`TxQueue`].
pub(crate) type TxMemory = QueueMemory<TxPackets>;

impl TxMemory {
    /// Allocates an SQ for `size` of the smallest WQEs, and its CQ.
    pub(crate) fn for_tx(
        ndev: &Locked<'_>,
        gd: &GdmaDev,
        size: u32,
        rx: &RxMemory,
    ) -> Result<Self> {
        let packets = TxPackets {
            // Two SGEs fit in the space of the smallest WQE.
            pending: Pending::new(ndev, size.saturating_mul(2))?,
            _rx: rx.packets.clone(),
        };
        Self::new(gd, size, size, packets)
    }
}

/// The SGEs of `next` and then of `ranges`, without those that are empty.
///
/// The compiler does not inline `chain` and `filter` here, which would cost a send 100 instructions.
struct Sges<I> {
    next: DmaRange,
    ranges: I,
    key: u32,
}

impl<I: Iterator<Item = DmaRange>> Iterator for Sges<I> {
    type Item = Sge;

    #[inline(always)]
    fn next(&mut self) -> Option<Sge> {
        let mut range = core::mem::take(&mut self.next);
        while range.len == 0 {
            range = self.ranges.next()?;
        }
        Some(Sge::new(range.address, self.key, range.len))
    }
}

/// The SQ.
#[doc(alias = "mana_txq")]
pub(crate) struct TxRing {
    #[doc(alias = "gdma_sq")]
    sq: WorkQueue,
    /// The OOB fields that are the same for every packet.
    #[doc(alias = "vp_offset")]
    oob: TxOob,
    #[doc(alias = "gpa_mkey")]
    key: u32,
    counters: Arc<ManaCounters>,
}

impl Ring for TxRing {
    const MAX_SGES: u8 = MAX_SEND_SGES as u8;

    /// `mana_can_tx()` in C.
    #[inline(always)]
    fn room(&self) -> u32 {
        self.sq.space() / MAX_SEND_SIZE as u32
    }

    /// What `mana_start_xmit()`, `mana_xdp_xmit()`, `mana_xdp_xmit_fm()` and `mana_xdp_tx()` do to
    /// the SQ, with `mana_add_sge()` and `mana_fix_skb_head()`.
    #[inline(always)]
    fn post(&mut self, packet: &Packet<'_>) -> Result<u16> {
        let (header, oob) = with_offloads(self.oob, packet.offloads)?;
        // For TSO, the first SGE must hold exactly the headers.
        let (mut first, mut payload) = (packet.head, DmaRange::default());
        if let Some(tso) = packet.offloads.tso {
            first.len = tso.header_len.into();
            payload.address = first.address.wrapping_add(first.len.into());
            payload.len = packet.head.len.saturating_sub(first.len);
        }
        let (first, key) = (Sge::new(first.address, self.key, first.len), self.key);
        let rest = Sges {
            next: payload,
            ranges: packet.fragments(),
            key,
        };
        let (size, counter) = if oob.short.format() == TxFormat::SHORT {
            let size = self.sq.post(header, &oob.short, first, rest)?;
            (size, &self.counters.short_pkt_fmt)
        } else {
            let size = self.sq.post(header, &oob, first, rest)?;
            (size, &self.counters.long_pkt_fmt)
        };
        counter.increment();
        Ok(size as u16)
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) {
        self.sq.ring_doorbell();
    }

    #[inline(always)]
    fn retire(&mut self, bytes: u32) {
        self.sq.retire(bytes);
    }
}

/// The SQ's CQ.
pub(crate) struct TxPoller {
    pub(crate) cq: PolledCq,
    sq_id: u32,
    counters: Arc<ManaCounters>,
    gd: Arc<GdmaDev>,
    index: u16,
    /// The device has disabled the SQ, and no reset is scheduled yet. Netpoll cannot schedule one.
    disabled: bool,
}

impl TxPoller {
    /// Consumes CQEs. Returns how many, and how many of them complete a packet, whatever their type.
    #[inline(always)]
    fn consume(&mut self) -> (u32, u32) {
        const ERRORS: core::ops::RangeInclusive<u8> =
            CqeKind::TX_SOURCE_DROP.get()..=CqeKind::TX_GDMA_ERROR.get();

        let (mut cqes, mut foreign) = (0u32, 0u32);
        while cqes < POLL_LIMIT {
            let Some(cqe) = self.cq.queue.pop() else {
                break;
            };
            cqes += 1;
            let kind = cqe.decode::<CqeHeader>().kind();
            if !cqe.info.is_send() || cqe.info.queue() != self.sq_id {
                foreign = foreign.wrapping_add(1);
                self.counters.tx_unknown_cqes.increment();
            } else if kind != CqeKind::TX_OK {
                match ERRORS.contains(&kind.get()) {
                    true => self.counters.tx_errors.increment(),
                    false => self.counters.tx_unknown_cqes.increment(),
                }
                self.disabled |= kind == CqeKind::TX_GDMA_ERROR;
            }
        }
        (cqes, cqes.wrapping_sub(foreign))
    }

    #[cold]
    #[inline(never)]
    fn report_disabled(&mut self, sent: &mut Sent<'_, TxRing>) {
        self.disabled = false;
        self.gd.log().error(fmt!(
            "the device has disabled transmit queue {}, so its port is restarted\n",
            self.index
        ));
        sent.disable_and_reset();
    }
}

impl TxPoll for TxPoller {
    type Ring = TxRing;

    /// `mana_poll()` and `mana_poll_tx_cq()` in C.
    #[inline(always)]
    fn poll(&mut self, mut sent: Sent<'_, TxRing>, event: bool) -> bool {
        let (cqes, packets) = self.consume();
        let completed = sent.complete(packets);
        if completed.packets < packets {
            (self.counters.tx_unknown_cqes).add(packets - completed.packets);
        }
        self.cq.dim.count(completed.packets, completed.bytes);
        self.cq.finish(event || cqes != 0);
        if self.disabled {
            self.report_disabled(&mut sent);
        }
        cqes == POLL_LIMIT
    }

    #[inline(always)]
    fn arm(&mut self) {
        self.cq.arm();
    }

    /// The event for these CQEs still schedules a normal poll, which arms the CQ.
    fn netpoll(&mut self) -> u32 {
        self.consume().1
    }
}

/// What a [`TxQueue`] gives to its channel. It must be dropped before the queue.
pub(crate) struct TxParts {
    pub(crate) ring: TxRing,
    pub(crate) pending: Pending,
    pub(crate) poller: TxPoller,
}

/// A TX queue in the device.
#[doc(alias("mana_tx_qp", "mana_destroy_txq", "mana_deinit_txq"))]
pub(crate) struct TxQueue {
    pub(crate) coalesce: Arc<CoalesceConfig>,
    #[doc(alias = "tx_object")]
    hw: WqObject<TxPackets>,
}

impl TxQueue {
    /// Creates the WQ object on `memory`.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[doc(alias = "mana_create_txq")]
    #[inline(never)]
    pub(crate) fn new(
        vport: &Vport,
        port: &TxConfig,
        index: u16,
        counters: &ChannelCounters,
        eq: &Arc<EventQueue>,
        memory: &TxMemory,
        moderation: Moderation,
    ) -> Result<(Self, KBox<TxParts>)> {
        let (hw, sq, cq) = vport.create_wq_obj(QueueKind::SQ, memory, eq, moderation.delay)?;
        let (sq_id, oob) = (sq.id(), base_oob(sq.id(), cq.id(), port)?);
        let pending = Self::pending(&hw).ok_or(EINVAL)?;
        let mut cq = PolledCq::new(cq, Direction::Tx, moderation.adaptive)?;
        cq.queue.arm();
        let coalesce = cq.dim.coalesce.clone();
        let parts = TxParts {
            ring: TxRing {
                sq,
                oob,
                key: vport.gd.memory_key(),
                counters: counters.mana.clone(),
            },
            pending,
            poller: TxPoller {
                cq,
                sq_id,
                counters: counters.mana.clone(),
                gd: vport.gd.clone(),
                index,
                disabled: false,
            },
        };
        // If this fails, the parts are dropped before `hw`.
        let parts = KBox::new(parts, GFP_KERNEL)?;
        Ok((Self { coalesce, hw }, parts))
    }

    fn pending(hw: &WqObject<TxPackets>) -> Option<Pending> {
        Some((*hw.packets().lock()).as_ref()?.pending.clone())
    }

    /// Creates the queue's debugfs files.
    #[doc(alias = "mana_create_txq_debugfs")]
    pub(crate) fn add_debugfs(&self, dir: &mut DebugfsDir) {
        self.hw
            .add_debugfs(dir, [c"sq_head", c"sq_tail", c"txq_dump"]);
        let pending = Self::pending(&self.hw);
        dir.number(c"sq_pend_skb_qlen", move || {
            pending.as_ref().map_or(0, Pending::packets)
        });
    }
}
