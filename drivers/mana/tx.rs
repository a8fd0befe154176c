// SPDX-License-Identifier: GPL-2.0

//! The TX data path.
//!
//! Each TX queue is a WQ object: an SQ and its CQ. A packet is one WQE, with out-of-band (OOB) data
//! for its offloads and an SGE for each DMA range. The device completes WQEs in order, with one CQE
//! each, and the packet stays mapped until then. After a GDMA error CQE the device has disabled the
//! SQ, and the port's queues must be recreated.
//!
//! `ndo_start_xmit` and the NAPI poll share the ring under a spinlock. It disables interrupts,
//! because netpoll may call either in any context.
//!
//! C counterpart: the TX half of `mana_en.c`.

use crate::{
    memory::QueueMemory,
    moderation::{
        CoalesceConfig,
        DimState, //
    },
    stats::TxCounters,
    vport::{
        Vport,
        WqObject, //
    }, //
};
use gdma::{
    CompletionQueue,
    CqHandler,
    EventQueue,
    GdmaDev,
    WorkQueue, //
};
use kernel::{
    device::{
        Bound,
        Device, //
    },
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use kernel_ext::{
    debugfs::DebugfsDir,
    dma::DmaDevice,
    fifo::Fifo, //
};
use mana_wire::{
    eth::{
        CqeKind,
        TxCompletion,
        TxConfig,
        TxFormat,
        TxOob,
        MAX_SEGMENT_HEADERS, //
    },
    gdma::QueueKind,
    ring::Cqe,
    wqe::{
        Sge,
        MAX_SEND_SGES,
        MAX_SEND_SIZE,
        SHORT_SGES,
        SHORT_SIZE, //
    }, //
};
use netdev::{
    dim::Direction,
    ethtool::Moderation,
    napi::{
        Context,
        Napi,
        Poll, //
    },
    tx::{
        MappedPacket,
        Packet, //
    },
    Interface,
    Locked,
    TsoLimits, //
};

mod oob;

use oob::{
    base_oob,
    start_wqe,
    Offloads, //
};

/// The queue is stopped when the largest WQE would not fit, and woken when two would.
#[doc(alias = "mana_can_tx")]
const STOP_BELOW: u32 = MAX_SEND_SIZE as u32;
const WAKE_AT: u32 = 2 * STOP_BELOW;

pub(crate) const TSO_LIMITS: TsoLimits = TsoLimits {
    max_sges: MAX_SEND_SGES as u16,
    // The WQE header has 8 bits for the length.
    max_header_len: MAX_SEGMENT_HEADERS as u16 - 1,
};

/// Whether the stack's TX queue is stopped, and why.
#[derive(Clone, Copy, PartialEq)]
enum TxState {
    Running,
    /// Stopped until completions make room.
    Full,
    /// Stopped until [`TxQueue::resume`].
    Draining,
    /// Stopped for good: the device has disabled the SQ, and completes nothing more.
    Disabled,
}

/// The posted packets, oldest first, each with the size of its WQE.
#[doc(alias("pending_skbs", "pending_sends", "mana_skb_head"))]
type Pending = Fifo<(MappedPacket, u32)>;

/// The host memory of a [`TxQueue`].
pub(crate) struct TxMemory(QueueMemory<Pending>);

impl TxMemory {
    /// Allocates an SQ for `size` of the smallest WQEs, and its CQ.
    pub(crate) fn new(gd: &GdmaDev, size: u32) -> Result<Self> {
        QueueMemory::new(gd, size, size, Fifo::new(size as usize)?).map(Self)
    }

    /// Frees the unsent packets and returns the memory for reuse, or returns `None` if the device
    /// has not destroyed the WQ object.
    pub(crate) fn reclaim(self) -> Option<Self> {
        let memory = self.0.reclaim()?;
        if let Some(pending) = &mut *memory.packets.lock() {
            while pending.pop().is_some() {}
        }
        Some(Self(memory))
    }
}

/// The state that `ndo_start_xmit` and the NAPI poll share.
struct TxRing {
    #[doc(alias = "gdma_sq")]
    sq: WorkQueue,
    pending: Pending,
    /// The OOB fields that are the same for every packet.
    #[doc(alias = "vp_offset")]
    oob: TxOob,
    #[doc(alias = "gpa_mkey")]
    key: u32,
    state: TxState,
    /// Whether WQEs have been posted since the last doorbell.
    needs_doorbell: bool,
}

impl TxRing {
    /// Posts a packet, and returns whether its OOB data has the long format.
    fn post(&mut self, packet: MappedPacket, offloads: Offloads) -> Result<bool> {
        // Zeroing a buffer for the largest WQE would cost more than building a small WQE.
        if packet.dma_ranges().count() < SHORT_SGES {
            self.post_within::<SHORT_SIZE>(packet, offloads)
        } else {
            self.post_within::<MAX_SEND_SIZE>(packet, offloads)
        }
    }

    /// Builds the WQE in a buffer of `N` bytes, and posts it.
    #[doc(alias("mana_add_sge", "mana_fix_skb_head"))]
    fn post_within<const N: usize>(
        &mut self,
        packet: MappedPacket,
        offloads: Offloads,
    ) -> Result<bool> {
        let mut wqe = start_wqe::<N>(self.oob, offloads)?;
        // For TSO, the first SGE must hold exactly the headers.
        let mut headers = offloads.tso.map_or(0, |tso| u32::from(tso.header_len));
        for range in packet.dma_ranges() {
            let split = core::mem::take(&mut headers).min(range.len);
            for (offset, len) in [(0, split), (split, range.len - split)] {
                if len != 0 {
                    wqe.push(Sge::new(range.address + u64::from(offset), self.key, len))
                        .map_err(|_| EMSGSIZE)?;
                }
            }
        }
        self.pending
            .push_with(|| Ok((packet, self.sq.post(&mut wqe)?)))?;
        self.needs_doorbell = true;
        Ok(offloads.vlan_tag.is_some() || self.oob.short.format() == TxFormat::LONG)
    }

    /// Rings the SQ's doorbell if a WQE is waiting for it.
    fn ring_doorbell(&mut self) {
        if core::mem::take(&mut self.needs_doorbell) {
            self.sq.ring_doorbell();
        }
    }
}

/// The part of a TX queue that lasts as long as the netdev. It has a ring while the port is up.
#[doc(alias = "mana_txq")]
#[pin_data]
pub(crate) struct NetTxq {
    index: u16,
    /// Each queue has its own handle, so that queues do not contend on it.
    dma: DmaDevice,
    #[pin]
    ring: SpinLockIrq<Option<TxRing>>,
    pub(crate) counters: TxCounters,
}

impl NetTxq {
    pub(crate) fn new(dev: &Device<Bound>, index: u16) -> Result<Arc<Self>> {
        let dma = DmaDevice::new(dev)?;
        let this = pin_init!(Self { index, dma, ring <- new_spinlock_irq!(None), counters: TxCounters::default() });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Runs `body` with the ring locked, if there is one.
    fn with_ring<T>(&self, body: impl FnOnce(&mut TxRing) -> T) -> Option<T> {
        (*self.ring.lock()).as_mut().map(body)
    }

    /// Prepares a packet's offloads, maps it, posts it and counts it.
    #[doc(alias("mana_map_skb", "mana_checksum_info", "mana_get_gso_hs"))]
    fn post(&self, mut packet: Packet<'_>) -> Result {
        let counters = &self.counters;
        if packet.linearize_if_over(MAX_SEND_SGES)? {
            counters.linearized.increment();
        }
        let mut offloads = Offloads {
            tso: packet.prepare_tso()?,
            checksum: None,
            vlan_tag: packet.vlan_tag(),
        };
        if offloads.tso.is_none() {
            offloads.checksum = packet.offload_checksum()?;
        }
        let (size, is_redirected) = (packet.size(), packet.is_redirected());
        let packet = packet
            .map(&self.dma)
            .inspect_err(|_| counters.mana_map_err.increment())?;
        let is_long = self
            .with_ring(|ring| ring.post(packet, offloads))
            .ok_or(ENETDOWN)??;

        // Count frames and bytes as they appear on the wire, after segmentation.
        let (mut frames, mut bytes) = (1, size);
        if let Some(tso) = offloads.tso {
            let payload = size - u32::from(tso.header_len);
            frames = payload.div_ceil(tso.mss.into());
            bytes = payload.saturating_add(frames.saturating_mul(tso.header_len.into()));
            counters.tso_packets.increment();
            counters.tso_bytes.add(payload);
        }
        counters.packets.add(frames);
        counters.bytes.add(bytes);
        if is_long {
            counters.long_pkt_fmt.increment();
        } else {
            counters.short_pkt_fmt.increment();
        }
        if offloads.checksum.is_some() {
            counters.csum_partial.increment();
        }
        if is_redirected {
            counters.xdp_xmit.increment();
        }
        Ok(())
    }

    /// Posts or drops a packet, stops the queue if it is full, and rings the doorbell unless `more`
    /// packets follow.
    #[doc(alias("mana_start_xmit", "mana_xdp_xmit", "mana_xdp_xmit_fm"))]
    pub(crate) fn start_xmit(&self, interface: &Interface, packet: Packet<'_>, more: bool) {
        if self.post(packet).is_err() {
            self.counters.dropped.increment();
        }
        // This runs even after a drop, as earlier packets may still be waiting for the doorbell.
        self.with_ring(|ring| {
            if ring.sq.space() < STOP_BELOW
                && matches!(ring.state, TxState::Running | TxState::Full)
            {
                ring.state = TxState::Full;
                interface.stop_queue(self.index);
                self.counters.stop_queue.increment();
            }
            if !more || ring.state != TxState::Running {
                ring.ring_doorbell();
            }
        });
    }

    /// Takes the oldest packet off the ring, and wakes the queue if there is room again. Returns
    /// `None` if `sq` is not this SQ's id.
    #[doc(alias = "mana_move_wq_tail")]
    fn pop_completed(&self, interface: &Interface, sq: u32) -> Option<MappedPacket> {
        self.with_ring(|ring| {
            if ring.sq.id() != sq {
                return None;
            }
            let (packet, size) = ring.pending.pop()?;
            ring.sq.retire(size);
            if ring.state == TxState::Full && ring.sq.space() >= WAKE_AT {
                ring.state = TxState::Running;
                interface.wake_queue(self.index);
                self.counters.wake_queue.increment();
            }
            Some(packet)
        })?
    }

    /// Stops the queue for good if `sq` is this SQ's id, and returns whether it is.
    #[cold]
    fn disable(&self, interface: &Interface, sq: u32) -> bool {
        let mut guard = self.ring.lock();
        let Some(ring) = (*guard).as_mut().filter(|ring| ring.sq.id() == sq) else {
            return false;
        };
        ring.state = TxState::Disabled;
        interface.stop_queue(self.index);
        true
    }

    /// Frees the packet of a CQE, whatever its type. Returns whether the device has disabled the
    /// SQ.
    #[doc(alias = "mana_unmap_skb")]
    fn complete(&self, interface: &Interface, entry: &Cqe, dim: &mut DimState) -> bool {
        const ERRORS: core::ops::RangeInclusive<u8> =
            CqeKind::TX_SOURCE_DROP.get()..=CqeKind::TX_GDMA_ERROR.get();

        let kind = entry.decode::<TxCompletion>().header.kind();
        let sq = entry.info.is_send().then(|| entry.info.queue());
        let packet = sq.and_then(|sq| self.pop_completed(interface, sq));
        if let Some(packet) = &packet {
            dim.count(packet.dma_ranges().map(|range| range.len).sum());
        }
        match packet {
            Some(packet) if kind == CqeKind::TX_OK => {
                packet.complete();
                return false;
            }
            Some(_) if ERRORS.contains(&kind.get()) => self.counters.errors.increment(),
            _ => self.counters.unknown_cqes.increment(),
        }
        kind == CqeKind::TX_GDMA_ERROR && sq.is_some_and(|sq| self.disable(interface, sq))
    }
}

/// The state that the NAPI poll owns.
#[doc(alias = "mana_cq")]
struct TxPoller {
    #[doc(alias = "gdma_cq")]
    cq: CompletionQueue,
    txq: Arc<NetTxq>,
    dim: DimState,
    gd: Arc<GdmaDev>,
    /// The device has disabled the SQ, and no reset is scheduled yet. Netpoll cannot schedule one.
    disabled: bool,
}

impl Poll for TxPoller {
    const IS_RX: bool = false;

    /// `mana_poll()`, `mana_cq_handler()` and `mana_poll_tx_cq()` in C.
    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32 {
        self.txq.counters.budget.set(budget);
        let done = self.cq.poll(budget, |entry| {
            self.disabled |= self.txq.complete(context.interface(), entry, &mut self.dim)
        });
        if done < budget {
            self.dim.sample();
        }
        if self.disabled {
            self.disabled = false;
            self.gd.log().error(fmt!(
                "the device has disabled transmit queue {}, so its port is restarted\n",
                self.txq.index
            ));
            context.schedule_reset();
        }
        done
    }

    /// The event for these CQEs still schedules a normal poll, which re-arms the CQ.
    fn netpoll(&mut self, interface: &Interface) {
        for _ in 0..self.cq.entries() {
            let Some(entry) = self.cq.pop() else { break };
            self.disabled |= self.txq.complete(interface, &entry, &mut self.dim);
        }
    }
}

/// A TX queue of a port that is up. The fields are in teardown order.
#[doc(alias("mana_tx_qp", "mana_destroy_txq", "mana_deinit_txq"))]
pub(crate) struct TxQueue {
    pub(crate) coalesce: Arc<CoalesceConfig>,
    txq: Arc<NetTxq>,
    /// Schedules NAPI for each completion event of the CQ.
    #[doc(alias = "mana_schedule_napi")]
    _cq_handler: CqHandler,
    #[doc(alias = "tx_cq")]
    _napi: Napi<TxPoller>,
    #[doc(alias = "tx_object")]
    hw: WqObject<Pending>,
}

impl TxQueue {
    /// Creates the WQ object on `memory`, enables NAPI, and installs the ring in `txq`, which must
    /// have none.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[doc(alias = "mana_create_txq")]
    #[inline(never)]
    pub(crate) fn new(
        ndev: &Locked<'_>,
        vport: &Vport,
        port: &TxConfig,
        txq: &Arc<NetTxq>,
        eq: &Arc<EventQueue>,
        TxMemory(memory): &TxMemory,
        moderation: Moderation,
    ) -> Result<Self> {
        let (hw, sq, mut cq) = vport.create_wq_obj(QueueKind::SQ, memory, eq, moderation.delay)?;
        let dim = DimState::new(&cq, Direction::Tx, moderation.adaptive)?;
        let coalesce = dim.coalesce.clone();
        let cq_id = cq.id();
        let ring = TxRing {
            oob: base_oob(sq.id(), cq_id, port)?,
            sq,
            pending: memory.take_buffers()?,
            key: vport.gd.memory_key(),
            state: TxState::Running,
            needs_doorbell: false,
        };
        cq.arm();
        let napi = Napi::new(
            ndev,
            TxPoller {
                cq,
                txq: txq.clone(),
                dim,
                gd: vport.gd.clone(),
                disabled: false,
            },
        )?;
        let cq_handler = eq.add_cq(cq_id, napi.scheduler())?;
        *txq.ring.lock() = Some(ring);
        Ok(Self {
            coalesce,
            txq: txq.clone(),
            _cq_handler: cq_handler,
            _napi: napi,
            hw,
        })
    }

    /// Creates the queue's debugfs files.
    #[doc(alias = "mana_create_txq_debugfs")]
    pub(crate) fn add_debugfs(&self, dir: &mut DebugfsDir) {
        self.hw
            .add_debugfs(dir, [c"sq_head", c"sq_tail", c"txq_dump"]);
        let txq = self.txq.clone();
        dir.number(c"sq_pend_skb_qlen", move || {
            txq.with_ring(|ring| ring.pending.len() as u64).unwrap_or(0)
        });
        let txq = self.txq.clone();
        dir.number(c"cq_budget", move || txq.counters.budget.get());
    }

    /// Keeps completions from waking the queue, and rings any postponed doorbell. Returns whether
    /// no more completions are due.
    pub(crate) fn drain(&self) -> bool {
        let done = self.txq.with_ring(|ring| {
            if ring.state == TxState::Disabled {
                return true;
            }
            ring.state = TxState::Draining;
            ring.ring_doorbell();
            ring.pending.is_empty()
        });
        done.unwrap_or(true)
    }

    /// Undoes [`Self::drain`].
    pub(crate) fn resume(&self) {
        self.txq.with_ring(|ring| {
            if ring.state == TxState::Draining {
                ring.state = TxState::Running;
            }
        });
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        let ring = self.txq.ring.lock().take();
        if let Some(ring) = ring {
            self.hw.keep(ring.pending);
        }
    }
}
