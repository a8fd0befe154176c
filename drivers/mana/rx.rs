// SPDX-License-Identifier: GPL-2.0

//! The RX data path.
//!
//! Each RX queue is a WQ object: an RQ and its CQ. An RQ WQE points to one buffer, and the device
//! fills the buffers in the order in which they were posted. A CQE reports one frame, up to 4 or 8
//! coalesced frames, a truncated frame, or a fence. The NAPI poll posts a buffer for each one that
//! was used, and re-arms the CQ once it is empty.
//!
//! The buffers are posted before RX is steered to the queue, and stay mapped until the device has
//! destroyed it.
//!
//! C counterpart: the RX half of `mana_en.c`.

use crate::{
    memory::QueueMemory,
    moderation::{
        CoalesceConfig,
        DimState, //
    },
    stats::RxCounters,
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
    sync::Arc,
    time::Delta, //
};
use kernel_ext::{
    completion::TimedCompletion,
    debugfs::DebugfsDir,
    dma::{
        gfp_mayfail,
        DmaDevice, //
    }, //
};
use mana_wire::{
    eth::{
        CqeKind,
        FenceRq,
        HashTypes,
        RxCompletion,
        RxFlags, //
    },
    gdma::QueueKind,
    ring::Cqe,
    wqe::{
        Sge,
        Wqe,
        WqeHeader,
        SHORT_SIZE,
        SMALL_OOB,
        UNIT, //
    },
    U64, //
};
use netdev::{
    dim::Direction,
    ethtool::Moderation,
    napi::{
        Context,
        Napi,
        Poll, //
    },
    pool::{
        self,
        Batch,
        Buffer,
        PagePool,
        XdpAction, //
    },
    rx::{
        Frame,
        Hash, //
    },
    xdp::Program,
    Locked, //
};

const FENCE_TIMEOUT: Delta = Delta::from_secs(10);
/// The number of buffers to post before ringing the doorbell: an eighth of the smallest ring.
const DOORBELL_BATCH: u32 = 16;

/// The part of an RX queue that lasts as long as the netdev.
pub(crate) struct NetRxq {
    #[doc(alias = "rxq_idx")]
    index: u16,
    /// Each queue has its own handle, so that queues do not contend on it.
    dma: DmaDevice,
    pub(crate) counters: RxCounters,
}

impl NetRxq {
    pub(crate) fn new(dev: &Device<Bound>, index: u16) -> Result<Arc<Self>> {
        let this = Self {
            index,
            dma: DmaDevice::new(dev)?,
            counters: RxCounters::default(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

/// Converts the flags of a CQE and the length and hash of one of its frames.
fn frame(flags: RxFlags, (len, hash): (u16, u32), queue: u16) -> Frame {
    let hash = match HashTypes::new(flags.hash_type()) {
        types if types.covers_ports() => Some(Hash::L4(hash)),
        types => (types.get() != 0).then_some(Hash::L3(hash)),
    };
    Frame {
        len: len.into(),
        queue,
        checksum_verified: flags.tcp_ok() || flags.udp_ok(),
        hash,
        vlan_tag: flags.has_vlan().then_some(flags.vlan()),
    }
}

/// An RQ and its buffers. It stays full: a used buffer is replaced, or else posted again.
struct RxRing {
    #[doc(alias = "gdma_rq")]
    rq: WorkQueue,
    /// Dropping a buffer corresponds to `mana_put_rx_page()` in C.
    #[doc(alias("rx_oobs", "mana_recv_buf_oob"))]
    buffers: KVVec<Buffer>,
    /// The index of the buffer that the device fills next.
    #[doc(alias = "buf_index")]
    next: usize,
    /// The number of buffers posted since the last doorbell.
    since_doorbell: u32,
    gpa_mkey: u32,
    rxq: Arc<NetRxq>,
    #[doc(alias = "fence_event")]
    fenced: Arc<TimedCompletion>,
    dim: DimState,
}

impl RxRing {
    /// Posts buffer `next` at the tail of the RQ, and advances `next`.
    #[doc(alias("mana_post_pkt_rxq", "mana_push_wqe"))]
    fn post(&mut self) -> Result {
        let buffer = self.buffers.get(self.next).ok_or(EINVAL)?;
        let mut wqe = Wqe::<SHORT_SIZE>::with_oob(WqeHeader::default(), &[0u8; SMALL_OOB]);
        let sge = Sge::new(buffer.address(), self.gpa_mkey, buffer.size().into());
        wqe.push(sge).map_err(|_| EINVAL)?;
        self.next = (self.next + 1) % self.buffers.len();
        self.rq.post(&mut wqe).map(drop)
    }

    /// Counts the `outcome` of a frame of `len` bytes, retires its WQE, and posts the buffer that
    /// is now in its slot.
    fn recycle(&mut self, outcome: Result<XdpAction>, len: u32) {
        let counters = &self.rxq.counters;
        match outcome {
            Ok(XdpAction::Drop) => {
                counters.xdp_drop.increment();
                counters.dropped.increment();
            }
            Ok(action) => {
                counters.packets.increment();
                counters.bytes.add(len);
                match action {
                    XdpAction::Tx => counters.xdp_tx.increment(),
                    XdpAction::Redirect => counters.xdp_redirect.increment(),
                    _ => (),
                }
            }
            Err(EMSGSIZE) => counters.errors.increment(),
            Err(_) => counters.dropped.increment(),
        }
        self.dim.count(len);
        self.rq.retire(UNIT as u32);
        // This cannot fail, as a WQE was just retired.
        let _ = self.post();
    }

    /// Handles a CQE, and returns the number of buffers that it used.
    ///
    /// [`Batch::receive`] replaces each buffer, runs XDP and builds the skb.
    #[doc(alias("mana_process_rx_cqe", "mana_process_one_rx_pkt"))]
    #[doc(alias("mana_refill_rx_oob", "mana_rx_skb", "mana_build_skb"))]
    #[doc(alias("mana_run_xdp", "mana_xdp_tx"))]
    fn complete(&mut self, batch: &mut Batch<'_>, entry: &Cqe) -> u32 {
        let completion: RxCompletion = entry.decode();
        let ours = !entry.info.is_send() && entry.info.queue() == self.rq.id();
        let mut used = 0;
        match ours.then_some(completion.header.kind()) {
            Some(CqeKind::RX_OK | CqeKind::RX_COALESCED_4 | CqeKind::RX_COALESCED_8) => {
                for packet in completion.iter() {
                    let frame = frame(completion.flags, packet, self.rxq.index);
                    let slot = self.buffers.get_mut(self.next).ok_or(EINVAL);
                    let outcome = slot.and_then(|slot| batch.receive(slot, &frame));
                    self.recycle(outcome, frame.len);
                    used += 1;
                }
                let counters = &self.rxq.counters;
                match used {
                    0 => counters.pkt_len0_err.increment(),
                    1 => (),
                    _ => {
                        if let Some(counter) = counters.coalesced_cqe.get(used as usize - 2) {
                            counter.increment();
                        }
                    }
                }
            }
            Some(CqeKind::RX_TRUNCATED) => {
                self.recycle(Err(EMSGSIZE), 0);
                used = 1;
            }
            Some(CqeKind::RX_FENCE) => self.fenced.complete(),
            _ => self.rxq.counters.unknown_cqes.increment(),
        }
        used
    }
}

/// The state that the NAPI poll owns.
#[doc(alias = "mana_cq")]
struct RxPoller {
    #[doc(alias = "gdma_cq")]
    cq: CompletionQueue,
    ring: RxRing,
    /// Also holds the XDP program, which C reads with `mana_chn_xdp_get()`.
    pool: PagePool,
}

impl Poll for RxPoller {
    const IS_RX: bool = true;

    /// `mana_poll()`, `mana_cq_handler()` and `mana_poll_rx_cq()` in C.
    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32 {
        let Self { cq, ring, pool } = self;
        ring.rxq.counters.budget.set(budget);
        let mut done = 0;
        // This fails only after unbind, when nothing is received any more.
        let _ = pool.receive(context, |batch| {
            // The budget is in frames, and the last CQE may exceed it if it is coalesced.
            while done < budget {
                let Some(entry) = cq.pop() else { break };
                let used = ring.complete(batch, &entry);
                ring.since_doorbell += used;
                done += used.max(1);
            }
        });
        if ring.since_doorbell >= DOORBELL_BATCH {
            ring.since_doorbell = 0;
            ring.rq.ring_doorbell();
        }
        if done < budget {
            cq.arm();
            ring.dim.sample();
        }
        done.min(budget)
    }
}

/// The host memory of an [`RxQueue`].
pub(crate) struct RxMemory {
    queue: QueueMemory<KVVec<Buffer>>,
    /// `None` while a queue is using the pool.
    pool: Option<PagePool>,
}

impl RxMemory {
    /// Allocates the ring pages, the page pool and a full ring of buffers.
    #[doc(alias("mana_create_page_pool", "mana_alloc_rx_wqe"))]
    #[doc(alias("mana_fill_rx_oob", "mana_get_rxfrag"))]
    pub(crate) fn new(
        ndev: &Locked<'_>,
        gd: &GdmaDev,
        rxq: &NetRxq,
        config: pool::Config,
    ) -> Result<Self> {
        let count = config.buffers;
        let mut pool = PagePool::new(ndev, &rxq.dma, config)?;
        let mut buffers = KVVec::with_capacity(count as usize, gfp_mayfail())?;
        for _ in 0..count {
            buffers.push_within_capacity(pool.allocate()?)?;
        }
        Ok(Self {
            // The CQ needs one entry for each buffer, and one for a fence.
            queue: QueueMemory::new(gd, count, count.saturating_add(1), buffers)?,
            pool: Some(pool),
        })
    }

    /// Returns the memory for reuse, or `None` if the device has not destroyed the WQ object.
    pub(crate) fn reclaim(self) -> Option<Self> {
        Some(Self {
            queue: self.queue.reclaim()?,
            pool: Some(self.pool?),
        })
    }
}

/// An RX queue of a port that is up. The fields are in teardown order.
#[doc(alias = "mana_rxq")]
pub(crate) struct RxQueue {
    pub(crate) coalesce: Arc<CoalesceConfig>,
    rxq: Arc<NetRxq>,
    #[doc(alias = "num_rx_buf")]
    count: u32,
    fenced: Arc<TimedCompletion>,
    /// Schedules NAPI for each completion event of the CQ.
    #[doc(alias = "mana_schedule_napi")]
    _cq_handler: CqHandler,
    #[doc(alias = "rx_cq")]
    napi: Napi<RxPoller>,
    hw: WqObject<KVVec<Buffer>>,
}

impl RxQueue {
    /// Creates the WQ object on `memory`, posts the buffers and enables NAPI.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[doc(alias("mana_create_rxq", "mana_chn_setxdp"))]
    #[inline(never)]
    pub(crate) fn new(
        ndev: &Locked<'_>,
        vport: &Vport,
        rxq: &Arc<NetRxq>,
        eq: &Arc<EventQueue>,
        memory: &mut RxMemory,
        program: Option<Program>,
        moderation: Moderation,
    ) -> Result<Self> {
        let mut pool = memory.pool.take().ok_or(EINVAL)?;
        pool.set_xdp_prog(program)?;
        let buffers = memory.queue.take_buffers()?;
        let count = u32::try_from(buffers.len())?;
        let fenced = Arc::pin_init(TimedCompletion::new(), GFP_KERNEL)?;
        let (hw, rq, mut cq) =
            vport.create_wq_obj(QueueKind::RQ, &memory.queue, eq, moderation.delay)?;
        let mut ring = RxRing {
            rq,
            buffers,
            next: 0,
            since_doorbell: 0,
            gpa_mkey: vport.gd.memory_key(),
            rxq: rxq.clone(),
            fenced: fenced.clone(),
            dim: DimState::new(&cq, Direction::Rx, moderation.adaptive)?,
        };
        // No frame is steered here yet, so a failure below may free the buffers at once.
        (0..count).try_for_each(|_| ring.post())?;
        ring.rq.ring_doorbell();
        cq.arm();
        let (cq_id, coalesce) = (cq.id(), ring.dim.coalesce.clone());
        let napi = Napi::new(ndev, RxPoller { cq, ring, pool })?;
        let cq_handler = eq.add_cq(cq_id, napi.scheduler())?;
        Ok(Self {
            coalesce,
            rxq: rxq.clone(),
            count,
            fenced,
            _cq_handler: cq_handler,
            napi,
            hw,
        })
    }

    /// Creates the queue's debugfs files.
    #[doc(alias = "mana_create_rxq_debugfs")]
    pub(crate) fn add_debugfs(&self, dir: &mut DebugfsDir) {
        let (rxq, count) = (self.rxq.clone(), self.count);
        self.hw
            .add_debugfs(dir, [c"rq_head", c"rq_tail", c"rxq_dump"]);
        dir.number(c"rq_nbuf", move || count);
        dir.number(c"cq_budget", move || rxq.counters.budget.get());
    }

    /// Returns the handle of the WQ object, for the indirection table.
    #[doc(alias = "rxobj")]
    pub(crate) fn handle(&self) -> U64 {
        self.hw.handle().wq
    }

    /// Waits until NAPI has handled every frame that was steered to this queue so far.
    #[doc(alias = "mana_fence_rq")]
    pub(crate) fn fence(&self) -> Result {
        let gd = self.hw.queue();
        gd.run(&FenceRq { wq: self.handle() })?;
        if gd.wait(&self.fenced, FENCE_TIMEOUT).is_err() {
            gd.log()
                .error(fmt!("the fence of a receive queue has timed out\n"));
            return Err(ETIME);
        }
        Ok(())
    }

    /// Disables NAPI, and leaves the buffers with the WQ object. Returns the pool on the first
    /// call, and `None` after that.
    fn disable(&mut self) -> Option<PagePool> {
        let RxPoller { ring, pool, .. } = self.napi.disable()?;
        self.hw.keep(ring.buffers);
        Some(pool)
    }

    /// Destroys the queue, and returns the pool and the buffers to `memory`.
    #[doc(alias = "mana_destroy_rxq")]
    pub(crate) fn destroy(mut self, memory: &mut RxMemory) {
        memory.pool = self.disable();
    }
}

impl Drop for RxQueue {
    fn drop(&mut self) {
        self.disable();
    }
}
