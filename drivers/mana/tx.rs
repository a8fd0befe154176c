// SPDX-License-Identifier: GPL-2.0

//! Sending packets.

use crate::{
    memory::QueueMemory,
    moderation::{
        Knob,
        Meter, //
    },
    stats::TxCounters,
    vport::{
        HwQueue,
        Vport, //
    }, //
};
use gdma::{
    CompletionQueue,
    EventQueue,
    GdmaDev,
    Route,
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
    debugfs::Folder,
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
        InFlight,
        Packet, //
    },
    Control,
    Interface,
    SegmentationLimits, //
};

mod oob;

use oob::{
    base_oob,
    start_wqe,
    Offloads, //
};

/// The stack is stopped while a packet might not fit, and woken once two would.
const STOP_BELOW: u32 = MAX_SEND_SIZE as u32;
const WAKE_AT: u32 = 2 * STOP_BELOW;

pub(crate) const SEGMENTATION_LIMITS: SegmentationLimits = SegmentationLimits {
    pieces: MAX_SEND_SGES as u16,
    // The entry has eight bits for their length.
    headers: MAX_SEGMENT_HEADERS as u16 - 1,
};

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    /// The stack is stopped until there is room.
    Full,
    /// The stack is stopped until the queue is resumed.
    Draining,
    /// The device has disabled the queue, and completes nothing more. The stack is stopped for good.
    Disabled,
}

/// The packets that the device has not completed, with the sizes of their entries.
type Pending = Fifo<(InFlight, u32)>;

/// The host memory of a [`TxQueue`].
pub(crate) struct TxMemory(QueueMemory<Pending>);

impl TxMemory {
    /// Allocates a ring that holds `size` of the smallest packets.
    pub(crate) fn new(gd: &GdmaDev, size: u32) -> Result<Self> {
        QueueMemory::new(gd, size, size, Fifo::new(size as usize)?).map(Self)
    }

    /// Frees the unsent packets for another queue to start, if the device has destroyed the last.
    pub(crate) fn reclaim(self) -> Option<Self> {
        let memory = self.0.reclaim()?;
        if let Some(pending) = &mut *memory.packets.lock() {
            while pending.pop().is_some() {}
        }
        Some(Self(memory))
    }
}

/// What sending and completing share.
struct SendRing {
    sq: WorkQueue,
    pending: Pending,
    oob: TxOob,
    key: u32,
    flow: Flow,
    /// Whether there are entries that the device has not been told of.
    unannounced: bool,
}

impl SendRing {
    /// Posts a packet, and returns whether its entry has the long format.
    fn post(&mut self, packet: InFlight, offloads: Offloads) -> Result<bool> {
        // Clearing room for the largest entry would cost more than filling in a small one.
        if packet.segments().count() < SHORT_SGES {
            self.post_within::<SHORT_SIZE>(packet, offloads)
        } else {
            self.post_within::<MAX_SEND_SIZE>(packet, offloads)
        }
    }

    fn post_within<const N: usize>(
        &mut self,
        packet: InFlight,
        offloads: Offloads,
    ) -> Result<bool> {
        let mut wqe = start_wqe::<N>(self.oob, offloads)?;
        // The headers of a packet that is to be cut have an SGE to themselves.
        let mut headers = offloads
            .segmentation
            .map_or(0, |cut| u32::from(cut.headers));
        for segment in packet.segments() {
            let split = core::mem::take(&mut headers).min(segment.len);
            for (offset, len) in [(0, split), (split, segment.len - split)] {
                if len != 0 {
                    wqe.push(Sge::new(segment.address + u64::from(offset), self.key, len))
                        .map_err(|_| EMSGSIZE)?;
                }
            }
        }
        self.pending
            .push_with(|| Ok((packet, self.sq.post(&mut wqe)?)))?;
        self.unannounced = true;
        Ok(offloads.vlan_tag.is_some() || self.oob.short.format() == TxFormat::LONG)
    }

    fn announce(&mut self) {
        if core::mem::take(&mut self.unannounced) {
            self.sq.ring_doorbell();
        }
    }
}

/// One of the stack's transmit queues. It lasts as long as the port, and has a ring while that is
/// up.
#[pin_data]
pub(crate) struct Sender {
    index: u16,
    /// Of its own, so that queues share no lock.
    dma: DmaDevice,
    #[pin]
    ring: SpinLockIrq<Option<SendRing>>,
    pub(crate) counters: TxCounters,
}

impl Sender {
    pub(crate) fn new(dev: &Device<Bound>, index: u16) -> Result<Arc<Self>> {
        let dma = DmaDevice::new(dev)?;
        let this = pin_init!(Self { index, dma, ring <- new_spinlock_irq!(None), counters: TxCounters::default() });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Runs `body` with the ring locked, if there is one.
    fn with_ring<T>(&self, body: impl FnOnce(&mut SendRing) -> T) -> Option<T> {
        (*self.ring.lock()).as_mut().map(body)
    }

    fn post(&self, mut packet: Packet<'_>) -> Result {
        let counters = &self.counters;
        if packet.limit_segments(MAX_SEND_SGES)? {
            counters.linearized.increment();
        }
        let mut offloads = Offloads {
            segmentation: packet.offload_segmentation()?,
            checksum: None,
            vlan_tag: packet.vlan_tag(),
        };
        if offloads.segmentation.is_none() {
            offloads.checksum = packet.offload_checksum()?;
        }
        let (size, is_redirected) = (packet.size(), packet.is_redirected());
        let packet = packet
            .map(&self.dma)
            .inspect_err(|_| counters.mapping_errors.increment())?;
        let is_long = self
            .with_ring(|ring| ring.post(packet, offloads))
            .ok_or(ENETDOWN)??;

        // As they are on the wire.
        let (mut frames, mut bytes) = (1, size);
        if let Some(cut) = offloads.segmentation {
            let payload = size - u32::from(cut.headers);
            frames = payload.div_ceil(cut.size.into());
            bytes = payload.saturating_add(frames.saturating_mul(cut.headers.into()));
            counters.segmented.increment();
            counters.segmented_bytes.add(payload);
        }
        counters.packets.add(frames);
        counters.bytes.add(bytes);
        if is_long {
            counters.long_entries.increment();
        } else {
            counters.short_entries.increment();
        }
        if offloads.checksum.is_some() {
            counters.offloaded_checksums.increment();
        }
        if is_redirected {
            counters.redirected.increment();
        }
        Ok(())
    }

    pub(crate) fn transmit(&self, interface: &Interface, packet: Packet<'_>, more: bool) {
        if self.post(packet).is_err() {
            self.counters.dropped.increment();
        }
        // Even after a drop, as earlier packets may have left the doorbell to this one.
        self.with_ring(|ring| {
            if ring.sq.space() < STOP_BELOW && matches!(ring.flow, Flow::Open | Flow::Full) {
                ring.flow = Flow::Full;
                interface.stop_queue(self.index);
                self.counters.stops.increment();
            }
            if !more || ring.flow != Flow::Open {
                ring.announce();
            }
        });
    }

    /// Takes the oldest packet off the ring, if `sq` is the ring's id.
    fn retire(&self, interface: &Interface, sq: u32) -> Option<InFlight> {
        self.with_ring(|ring| {
            if ring.sq.id() != sq {
                return None;
            }
            let (packet, size) = ring.pending.pop()?;
            ring.sq.retire(size);
            if ring.flow == Flow::Full && ring.sq.space() >= WAKE_AT {
                ring.flow = Flow::Open;
                interface.wake_queue(self.index);
                self.counters.wakes.increment();
            }
            Some(packet)
        })?
    }

    /// Stops the stack if `sq` is the ring's id, and returns whether it is.
    #[cold]
    fn disable(&self, interface: &Interface, sq: u32) -> bool {
        let disable = |ring: &mut SendRing| {
            let ours = ring.sq.id() == sq;
            if ours {
                ring.flow = Flow::Disabled;
                interface.stop_queue(self.index);
            }
            ours
        };
        self.with_ring(disable) == Some(true)
    }

    /// Frees the packet of a completion, whatever its code says. Returns whether the device has
    /// disabled the queue.
    fn complete(&self, interface: &Interface, entry: &Cqe, meter: &mut Meter) -> bool {
        const ERRORS: core::ops::RangeInclusive<u8> =
            CqeKind::TX_SOURCE_DROP.get()..=CqeKind::TX_GDMA_ERROR.get();

        let kind = entry.decode::<TxCompletion>().header.kind();
        let sq = entry.info.is_send().then(|| entry.info.queue());
        let packet = sq.and_then(|sq| self.retire(interface, sq));
        if let Some(packet) = &packet {
            meter.count(packet.segments().map(|segment| segment.len).sum());
        }
        match packet {
            Some(packet) if kind == CqeKind::TX_OK => {
                packet.complete();
                return false;
            }
            Some(_) if ERRORS.contains(&kind.get()) => self.counters.errors.increment(),
            _ => self.counters.unknown.increment(),
        }
        kind == CqeKind::TX_GDMA_ERROR && sq.is_some_and(|sq| self.disable(interface, sq))
    }
}

struct Poller {
    cq: CompletionQueue,
    sender: Arc<Sender>,
    meter: Meter,
    gd: Arc<GdmaDev>,
    /// The device has disabled the queue, and no restart has been asked for yet.
    disabled: bool,
}

impl Poll for Poller {
    const RECEIVES: bool = false;

    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32 {
        self.sender.counters.budget.set(budget);
        let done = self.cq.poll(budget, |entry| {
            self.disabled |= self
                .sender
                .complete(context.interface(), entry, &mut self.meter)
        });
        if done < budget {
            self.meter.finish();
        }
        if self.disabled {
            self.disabled = false;
            self.gd.log().error(fmt!(
                "the device has disabled transmit queue {}, so its port is restarted\n",
                self.sender.index
            ));
            context.schedule_recovery();
        }
        done
    }

    /// The event for these completions still leads to a poll, which arms the queue again.
    fn reclaim(&mut self, interface: &Interface) {
        for _ in 0..self.cq.entries() {
            let Some(entry) = self.cq.pop() else { break };
            self.disabled |= self.sender.complete(interface, &entry, &mut self.meter);
        }
    }
}

/// The ring of a [`Sender`], and its queues in the device. The fields are in teardown order.
pub(crate) struct TxQueue {
    pub(crate) knob: Arc<Knob>,
    sender: Arc<Sender>,
    _route: Route,
    _napi: Napi<Poller>,
    hw: HwQueue<Pending>,
}

impl TxQueue {
    /// Creates a queue on `memory`, and makes it the ring of `sender`, which must have none.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[inline(never)]
    pub(crate) fn new(
        control: &Control<'_>,
        vport: &Vport,
        port: &TxConfig,
        sender: &Arc<Sender>,
        eq: &Arc<EventQueue>,
        TxMemory(memory): &TxMemory,
        moderation: Moderation,
    ) -> Result<Self> {
        let (hw, sq, mut cq) = vport.create_queue(QueueKind::SQ, memory, eq, moderation.delay)?;
        let meter = Meter::new(&cq, Direction::Tx, moderation.adaptive)?;
        let knob = meter.knob.clone();
        let cq_id = cq.id();
        let ring = SendRing {
            oob: base_oob(sq.id(), cq_id, port)?,
            sq,
            pending: memory.take_packets()?,
            key: vport.gd.memory_key(),
            flow: Flow::Open,
            unannounced: false,
        };
        cq.arm();
        let napi = Napi::new(
            control,
            Poller {
                cq,
                sender: sender.clone(),
                meter,
                gd: vport.gd.clone(),
                disabled: false,
            },
        )?;
        let route = eq.route(cq_id, napi.scheduler())?;
        *sender.ring.lock() = Some(ring);
        Ok(Self {
            knob,
            sender: sender.clone(),
            _route: route,
            _napi: napi,
            hw,
        })
    }

    /// Fills the queue's folder in debugfs.
    pub(crate) fn describe(&self, folder: &mut Folder) {
        let (rings, first, second) = (
            self.hw.resources(),
            self.sender.clone(),
            self.sender.clone(),
        );
        rings
            .work
            .view()
            .describe(folder, [c"sq_head", c"sq_tail", c"txq_dump"]);
        rings
            .completions
            .view()
            .describe(folder, [c"cq_head", c"cq_tail", c"cq_dump"]);
        folder.number(c"sq_pend_skb_qlen", move || {
            first
                .with_ring(|ring| ring.pending.len() as u64)
                .unwrap_or(0)
        });
        folder.number(c"cq_budget", move || second.counters.budget.get());
    }

    /// Keeps the queue from waking the stack, and returns whether no more completions are due.
    pub(crate) fn drain(&self) -> bool {
        let done = self.sender.with_ring(|ring| {
            if ring.flow == Flow::Disabled {
                return true;
            }
            ring.flow = Flow::Draining;
            ring.announce();
            ring.pending.is_empty()
        });
        done.unwrap_or(true)
    }

    /// Undoes [`Self::drain`].
    pub(crate) fn resume(&self) {
        self.sender.with_ring(|ring| {
            if ring.flow == Flow::Draining {
                ring.flow = Flow::Open;
            }
        });
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        let ring = self.sender.ring.lock().take();
        if let Some(ring) = ring {
            self.hw.keep(ring.pending);
        }
    }
}
