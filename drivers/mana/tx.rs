// SPDX-License-Identifier: GPL-2.0

//! Sending packets.

use crate::{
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
        TxLongOob,
        TxOob,
        TxShortOob,
        MAX_SEGMENT_HEADERS,
        MAX_SHORT_PORT_OFFSET, //
    },
    gdma::QueueKind,
    ring::Cqe,
    wqe::{
        Sge,
        Wqe,
        WqeHeader,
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
        Checksum,
        InFlight,
        Network,
        Packet,
        Segmentation,
        Transport, //
    },
    Control,
    Interface,
    SegmentationLimits, //
};

/// The stack is stopped while a packet might not fit, and woken once two would.
const STOP_BELOW: u32 = MAX_SEND_SIZE as u32;
const WAKE_AT: u32 = 2 * STOP_BELOW;

pub(crate) const SEGMENTATION_LIMITS: SegmentationLimits = SegmentationLimits {
    pieces: MAX_SEND_SGES as u16,
    // The entry has eight bits for their length.
    headers: MAX_SEGMENT_HEADERS as u16 - 1,
};

/// What the device is to do to a packet.
#[derive(Clone, Copy, Default)]
struct Offloads {
    segmentation: Option<Segmentation>,
    /// Of a packet that is not segmented.
    checksum: Option<Checksum>,
    vlan_tag: Option<u16>,
}

/// Returns the out-of-band data that all packets of a queue start from.
fn base_oob(sq: u32, cq: u32, port: &TxConfig) -> Result<TxOob> {
    let (mut short, mut long) = (TxShortOob::for_queue(sq, cq), TxLongOob::default());
    let offset = port.port_offset.get();
    if offset <= MAX_SHORT_PORT_OFFSET {
        short = short.with_port_offset(offset as u8);
    } else {
        long = long.with_port_offset(offset);
        if long.port_offset() != offset {
            return Err(EPROTO);
        }
    }
    if offset > MAX_SHORT_PORT_OFFSET || port.short_form_allowed == 0 {
        short = short.with_format(TxFormat::LONG);
    }
    Ok(TxOob {
        short,
        long,
        ..Default::default()
    })
}

/// Starts the entry of a packet that needs these offloads.
#[inline]
fn start_wqe<const N: usize>(mut oob: TxOob, offloads: Offloads) -> Result<Wqe<N>> {
    let Offloads {
        segmentation,
        mut checksum,
        vlan_tag,
    } = offloads;
    let mut header = WqeHeader::default();
    if let Some(cut) = segmentation {
        header = header
            .with_oob_in_sgl(true)
            .with_last_bytes(cut.headers.try_into()?)
            .with_segment_size(cut.size);
        if header.segment_size() != cut.size {
            return Err(EMSGSIZE);
        }
        oob.short = oob.short.with_ip_checksum(true);
        checksum = Some(Checksum {
            network: cut.network,
            transport: Transport::Tcp,
            offset: cut.offset,
        });
    }
    if let Some(Checksum {
        network,
        transport,
        offset,
    }) = checksum
    {
        let short = oob
            .short
            .with_ipv4(network == Network::V4)
            .with_ipv6(network == Network::V6);
        oob.short = match transport {
            Transport::Tcp => short.with_tcp_checksum(true).with_transport_offset(offset),
            Transport::Udp => short.with_udp_checksum(true),
        };
    }
    if let Some(tag) = vlan_tag {
        oob.short = oob.short.with_format(TxFormat::LONG);
        oob.long = oob
            .long
            .with_insert_vlan(true)
            .with_priority((tag >> 13) as u8)
            .with_drop_eligible(tag & 0x1000 != 0)
            .with_vlan(tag & 0xfff);
    }
    Ok(if oob.short.format() == TxFormat::SHORT {
        Wqe::with_oob(header, &oob.short)
    } else {
        Wqe::with_oob(header, &oob)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    /// The stack is stopped until there is room.
    Full,
    /// The stack is stopped for good.
    Draining,
}

/// What sending and completing share.
struct SendRing {
    sq: WorkQueue,
    /// The packets that the device has not completed, with the sizes of their entries.
    pending: Fifo<(InFlight, u32)>,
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
            self.sq.ring();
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
            if ring.flow != Flow::Draining && ring.sq.space() < STOP_BELOW {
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

    /// Frees the packet of a completion, whatever its code says.
    fn complete(&self, interface: &Interface, entry: &Cqe, meter: &mut Meter) {
        const ERRORS: core::ops::RangeInclusive<u8> =
            CqeKind::TX_SOURCE_DROP.get()..=CqeKind::TX_VLAN_VIOLATION.get();

        let kind = entry.decode::<TxCompletion>().header.kind();
        let packet = entry
            .info
            .is_send()
            .then(|| self.retire(interface, entry.info.queue()));
        let packet = packet.flatten();
        if let Some(packet) = &packet {
            meter.count(packet.segments().map(|segment| segment.len).sum());
        }
        match packet {
            Some(packet) if kind == CqeKind::TX_OK => packet.complete(),
            Some(_) if ERRORS.contains(&kind.get()) => self.counters.errors.increment(),
            _ => self.counters.unknown.increment(),
        }
    }
}

struct Poller {
    cq: CompletionQueue,
    sender: Arc<Sender>,
    meter: Meter,
}

impl Poll for Poller {
    const RECEIVES: bool = false;

    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32 {
        self.sender.counters.budget.set(budget);
        let done = self.cq.poll(budget, |entry| {
            self.sender
                .complete(context.interface(), entry, &mut self.meter)
        });
        if done < budget {
            self.meter.finish();
        }
        done
    }
}

/// The ring of a [`Sender`], and its queues in the device. The fields are in teardown order.
pub(crate) struct TxQueue {
    pub(crate) knob: Arc<Knob>,
    sender: Arc<Sender>,
    _route: Route,
    _napi: Napi<Poller>,
    hw: HwQueue<SendRing>,
}

impl TxQueue {
    /// Gives `sender` a ring that holds `size` of the smallest packets.
    pub(crate) fn new(
        control: &Control<'_>,
        vport: &Vport,
        port: &TxConfig,
        sender: &Arc<Sender>,
        eq: &Arc<EventQueue>,
        size: u32,
        moderation: Moderation,
    ) -> Result<Self> {
        let (hw, sq, mut cq) =
            vport.create_queue(QueueKind::SQ, size, size, eq, moderation.delay)?;
        let meter = Meter::new(&cq, Direction::Tx, moderation.adaptive)?;
        let knob = meter.knob.clone();
        let cq_id = cq.id();
        let ring = SendRing {
            oob: base_oob(sq.id(), cq_id, port)?,
            sq,
            pending: Fifo::new(size as usize)?,
            key: vport.function.memory_key(),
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

    /// Keeps the queue from waking the stack, and returns whether every packet has been completed.
    pub(crate) fn drain(&self) -> bool {
        let empty = self.sender.with_ring(|ring| {
            ring.flow = Flow::Draining;
            ring.announce();
            ring.pending.is_empty()
        });
        empty.unwrap_or(true)
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        let ring = self.sender.ring.lock().take();
        self.hw.resources_mut().packets = ring;
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(mana_rs_tx_oob)]
mod tests {
    use super::*;

    fn oob(port_offset: u16) -> Result<TxOob> {
        let port = TxConfig {
            port_offset: port_offset.into(),
            short_form_allowed: 1,
            ..Default::default()
        };
        base_oob(0x1403, 9, &port)
    }

    fn offloads(checksum: Option<Checksum>, vlan_tag: Option<u16>) -> Offloads {
        Offloads {
            segmentation: None,
            checksum,
            vlan_tag,
        }
    }

    /// Returns the number of out-of-band words in an entry, and the first two 64-bit values of
    /// them.
    fn words(mut wqe: Wqe<SHORT_SIZE>) -> Result<(u8, u64, u64)> {
        let ([header, short, long], _) =
            <[u64; 3]>::read_from_prefix(wqe.finish()).map_err(|_| EINVAL)?;
        Ok((WqeHeader::new(header).oob_words(), short, long))
    }

    #[test]
    fn checksums_fit_the_short_form() -> Result {
        let tcp = Checksum {
            network: Network::V6,
            transport: Transport::Tcp,
            offset: 54,
        };
        let (size, short, _) = words(start_wqe(oob(3)?, offloads(Some(tcp), None))?)?;
        assert_eq!((size, short), (2, 0x0300_1436_0000_0928));
        let udp = Checksum {
            network: Network::V4,
            transport: Transport::Udp,
            offset: 34,
        };
        let (size, short, _) = words(start_wqe(oob(3)?, offloads(Some(udp), None))?)?;
        assert_eq!((size, short), (2, 0x0300_1400_0000_0944));
        Ok(())
    }

    #[test]
    fn a_segment_size_that_the_entry_cannot_hold_is_refused() -> Result {
        let cut = |size| Offloads {
            segmentation: Some(Segmentation {
                network: Network::V4,
                offset: 34,
                headers: 54,
                size,
            }),
            ..Default::default()
        };
        assert_eq!(
            words(start_wqe(oob(3)?, cut(16383))?)?.1,
            0x0300_1422_0000_0934
        );
        assert_eq!(
            start_wqe::<SHORT_SIZE>(oob(3)?, cut(16384)).err(),
            Some(EMSGSIZE)
        );
        Ok(())
    }

    #[test]
    fn a_tag_or_a_high_port_takes_the_long_form() -> Result {
        assert_eq!(
            words(start_wqe(oob(3)?, offloads(None, Some(0xb123)))?),
            Ok((6, 0x0300_1400_0000_0901, 0x123d_0008))
        );
        assert_eq!(
            words(start_wqe(oob(256)?, offloads(None, None))?),
            Ok((6, 0x1400_0000_0901, 256 << 48))
        );
        assert!(oob(4096).is_err());
        Ok(())
    }
}
