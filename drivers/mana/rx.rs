// SPDX-License-Identifier: GPL-2.0

//! Receiving packets.

use crate::{
    stats::RxCounters,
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
    sync::Arc,
    time::Delta, //
};
use kernel_ext::{
    dma::DmaDevice,
    signal::Signal, //
};
use mana_wire::{
    eth::{
        CqeKind,
        FenceRq,
        HashTypes,
        RxCompletion, //
    },
    gdma::QueueKind,
    ring::Cqe,
    wqe::{
        ReceiveWqe,
        Sge,
        UNIT, //
    },
    U64, //
};
use netdev::{
    napi::{
        Context,
        Napi,
        Poll, //
    },
    rx::{
        Buffer,
        Frame,
        Hash, //
    },
    Control, //
};

const FENCE_TIMEOUT: Delta = Delta::from_secs(10);

/// One of the stack's receive queues. It lasts as long as the port.
pub(crate) struct Receiver {
    index: u16,
    /// Of its own, so that queues share no lock.
    dma: DmaDevice,
    pub(crate) counters: RxCounters,
}

impl Receiver {
    pub(crate) fn new(dev: &Device<Bound>, index: u16) -> Result<Arc<Self>> {
        let this = Self {
            index,
            dma: DmaDevice::new(dev)?,
            counters: RxCounters::default(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

/// Describes the one frame of a completion, as the driver never asks for coalescing.
fn frame(completion: &RxCompletion, queue: u16) -> Frame {
    let (flags, [packet, ..]) = (completion.flags, completion.packets);
    let hash = match HashTypes::new(flags.hash_type()) {
        types if types.covers_ports() => Some(Hash::Transport(packet.hash.get())),
        types => (types.get() != 0).then_some(Hash::Network(packet.hash.get())),
    };
    Frame {
        len: packet.length.get().into(),
        queue,
        checksum_verified: flags.tcp_ok() || flags.udp_ok(),
        hash,
        vlan_tag: flags.has_vlan().then_some(flags.vlan()),
    }
}

/// A receive queue that is always full: each buffer that the device uses is replaced or posted
/// again.
struct ReceiveRing {
    rq: WorkQueue,
    buffers: KVVec<Buffer>,
    /// The buffer that the device fills next.
    next: usize,
    key: u32,
    receiver: Arc<Receiver>,
    fenced: Arc<Signal>,
}

impl ReceiveRing {
    /// Posts the next buffer, which then is the last that the device will fill.
    fn post(&mut self) -> Result {
        let buffer = self.buffers.get(self.next).ok_or(EINVAL)?;
        let mut wqe = ReceiveWqe::new();
        wqe.push(Sge::new(buffer.address(), self.key, buffer.size().into()))
            .map_err(|_| EINVAL)?;
        self.next = (self.next + 1) % self.buffers.len();
        self.rq.post(&mut wqe).map(drop)
    }

    /// Passes the next buffer to the stack, and puts a new one in its place.
    fn deliver(&mut self, context: &Context<'_>, frame: &Frame) -> Result {
        let slot = self
            .buffers
            .get_mut(self.next)
            .filter(|buffer| buffer.holds(frame.len))
            .ok_or(EMSGSIZE)?;
        let fresh = Buffer::new_atomic(&self.receiver.dma, slot.size())?;
        context.receive(core::mem::replace(slot, fresh), frame)
    }

    /// Handles a completion, and returns whether that has posted a buffer.
    fn complete(&mut self, context: &Context<'_>, entry: &Cqe) -> bool {
        let completion: RxCompletion = entry.decode();
        let frame = frame(&completion, self.receiver.index);
        let ours = !entry.info.is_send() && entry.info.queue() == self.rq.id();
        let outcome = match ours.then_some(completion.header.kind()) {
            Some(CqeKind::RX_OK) if frame.len != 0 => self.deliver(context, &frame),
            Some(CqeKind::RX_TRUNCATED) => Err(EMSGSIZE),
            // None of the rest has used a buffer.
            kind => {
                match kind {
                    Some(CqeKind::RX_FENCE) => self.fenced.raise(),
                    Some(CqeKind::RX_OK) => self.receiver.counters.empty.increment(),
                    _ => self.receiver.counters.unknown.increment(),
                }
                return false;
            }
        };

        let counters = &self.receiver.counters;
        match outcome {
            Ok(()) => {
                counters.packets.increment();
                counters.bytes.add(frame.len);
            }
            Err(EMSGSIZE) => counters.errors.increment(),
            Err(_) => counters.dropped.increment(),
        }
        self.rq.retire(UNIT as u32);
        self.post().is_ok()
    }
}

struct Poller {
    cq: CompletionQueue,
    ring: ReceiveRing,
}

impl Poll for Poller {
    const RECEIVES: bool = true;

    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32 {
        let mut posted = false;
        let done = self
            .cq
            .poll(budget, |entry| posted |= self.ring.complete(context, entry));
        if posted {
            self.ring.rq.ring();
        }
        done
    }
}

/// The ring of a [`Receiver`], and its queues in the device. The fields are in teardown order.
pub(crate) struct RxQueue {
    fenced: Arc<Signal>,
    _route: Route,
    napi: Napi<Poller>,
    hw: HwQueue<KVVec<Buffer>>,
}

impl RxQueue {
    /// Posts `count` buffers, each for a frame with `mtu` bytes after its header.
    pub(crate) fn new(
        control: &Control<'_>,
        vport: &Vport,
        receiver: &Arc<Receiver>,
        eq: &Arc<EventQueue>,
        count: u32,
        mtu: u32,
    ) -> Result<Self> {
        let size = mtu.saturating_add(netdev::HEADER_LEN).try_into()?;
        let mut buffers = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for _ in 0..count {
            buffers.push(Buffer::new(&receiver.dma, size)?, GFP_KERNEL)?;
        }
        let fenced = Arc::pin_init(Signal::new(), GFP_KERNEL)?;

        // A fence must find room behind a completion for every buffer.
        let (hw, rq, mut cq) =
            vport.create_queue(QueueKind::RQ, count, count.saturating_add(1), eq)?;
        let mut ring = ReceiveRing {
            rq,
            buffers,
            next: 0,
            key: vport.function.memory_key(),
            receiver: receiver.clone(),
            fenced: fenced.clone(),
        };
        // No frame is steered here yet, so a failure below may free the buffers at once.
        (0..count).try_for_each(|_| ring.post())?;
        ring.rq.ring();
        cq.arm();
        let cq_id = cq.id();
        let napi = Napi::new(control, Poller { cq, ring })?;
        let route = eq.route(cq_id, napi.scheduler())?;
        Ok(Self {
            fenced,
            _route: route,
            napi,
            hw,
        })
    }

    /// Returns the handle by which steering names the queue.
    pub(crate) fn handle(&self) -> U64 {
        self.hw.name().wq
    }

    /// Waits until every frame that was steered here so far has been handled.
    pub(crate) fn fence(&self) -> Result {
        let function = self.hw.channel();
        function.run(&FenceRq { wq: self.handle() })?;
        if !self.fenced.wait(FENCE_TIMEOUT) {
            function
                .log()
                .error(fmt!("the fence of a receive queue has timed out\n"));
            return Err(ETIME);
        }
        Ok(())
    }
}

impl Drop for RxQueue {
    fn drop(&mut self) {
        self.hw.resources_mut().packets = self.napi.disable().map(|poller| poller.ring.buffers);
    }
}
