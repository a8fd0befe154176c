// SPDX-License-Identifier: GPL-2.0

//! Channels: an RX queue and a TX queue with the same index, and the NAPI instance that polls both.
//!
//! The driver gives a [`Channel`] its TX [`Ring`], its RX [`Buffers`], and a poller for each
//! direction's completions. The pollers have `&mut` access to their state without a lock. They run
//! with bottom halves disabled, and must not sleep.
//!
//! The interrupts are armed only after `napi_complete_done()` has returned true. So they stay off
//! while GRO is flushed, during busy polling, and for as long as `napi_defer_hard_irqs` asks. With
//! `PREEMPT_RT` they are armed just before it.
//!
//! No packet takes a reference or checks that the device is bound. A channel holds its netdev, a
//! held netdev stays registered, and a netdev is unregistered before its parent loses its DMA ops.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    bindings,
    dim::Direction,
    rx::{
        Batch,
        Buffers,
        Receiver, //
    },
    stats::Counters,
    tx::{
        Completer,
        Pending,
        Queue,
        Ring,
        Sent, //
    },
    xdp::Program,
    Device,
    Interface,
    Locked, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc, //
    },
    types::Opaque, //
};
use kernel_ext::word::SharedU64;

mod tx_lock;

pub(crate) use tx_lock::TxLock;

/// The poller of an RX queue's completions.
pub trait RxPoll: Send + 'static {
    /// Receives at most `budget` frames, posts new buffers, and returns how many frames there were.
    ///
    /// It is called in every poll. `event` says whether the queue has interrupted since the last
    /// call. `budget` is not 0.
    fn poll(&mut self, batch: Batch<'_>, event: bool, budget: u32) -> u32;

    /// Returns whether a completion is known to wait. Another poll then follows, with no interrupt.
    fn has_completion(&self) -> bool;

    /// Arms the interrupt, which must also fire for a completion that is already there.
    #[doc(alias = "napi_complete_done")]
    fn arm(&mut self);
}

/// The poller of a TX queue's completions.
pub trait TxPoll: Send + 'static {
    /// The queue's ring.
    type Ring: Ring;

    /// Completes packets, and returns whether there may be more.
    ///
    /// It is called at least in every poll from an interrupt of the queue, which `event` reports,
    /// until [`Self::arm`].
    fn poll(&mut self, sent: Sent<'_, Self::Ring>, event: bool) -> bool;

    /// Arms the interrupt, which must also fire for a completion that is already there.
    fn arm(&mut self);

    /// Consumes completions for netpoll, with interrupts disabled, and returns how many packets
    /// they are for. It must not arm the interrupt.
    fn netpoll(&mut self) -> u32;
}

/// The parts of a [`Channel`].
pub struct Parts<R, T: TxPoll> {
    /// The number of the IRQ, which user space can ask for.
    #[doc(alias = "netif_napi_set_irq")]
    pub irq: u32,
    /// Where the channel counts.
    pub counters: Arc<Counters>,
    /// The RX buffers. Their queue is the channel's index.
    pub buffers: Buffers,
    /// The XDP program, which needs buffers with [`Config::xdp`](crate::rx::Config::xdp).
    pub program: Option<Program>,
    /// The poller of the RX queue.
    pub rx: R,
    /// The TX ring, which must be empty.
    pub ring: T::Ring,
    /// New or reclaimed memory for the packets on `ring`.
    pub pending: Pending,
    /// The poller of the TX queue.
    pub tx: T,
}

/// The state of the poll that has a budget.
struct RxHalf<R> {
    receiver: KBox<Receiver>,
    poller: R,
    /// Whether the TX queue's interrupt may be off, so that every poll must look at the queue.
    tx_unarmed: bool,
}

impl<R: RxPoll> RxHalf<R> {
    /// Arms the interrupt of the RX queue, and that of the TX queue if the poll has looked at it.
    #[inline(always)]
    fn arm<T: TxPoll>(&mut self, tx: Option<&mut TxGuard<'_, T>>) {
        self.poller.arm();
        if let Some((_, poller)) = tx.and_then(TxGuard::get) {
            poller.arm();
            self.tx_unarmed = false;
        }
    }
}

/// A poll's exclusive access to the TX half of an [`Instance`].
///
/// # Invariants
///
/// This guard has set `busy`, and `half` points to the `tx` of the same instance.
struct TxGuard<'a, T> {
    busy: &'a AtomicFlag,
    half: &'a UnsafeCell<Option<(Completer, T)>>,
}

impl<T> TxGuard<'_, T> {
    #[inline(always)]
    fn get(&mut self) -> Option<&mut (Completer, T)> {
        // SAFETY: By the type invariant, the half is ours until the guard is dropped.
        unsafe { &mut *self.half.get() }.as_mut()
    }
}

impl<T> Drop for TxGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.busy.store(false, Release);
    }
}

/// A `struct napi_struct`, and what its poll function needs.
///
/// # Invariants
///
/// Once [`Channel::new`] has returned, `napi` is either enabled, or disabled for good. While it is
/// enabled or `completing` is set, `device` is held, and `tx` belongs to the task that has set `busy`.
/// `rx` then belongs to the task that has set `completing`, or else to the task that polls with a
/// budget. The completer and the producer in `lock` were created together.
#[repr(C)]
struct Instance<R, T: TxPoll> {
    napi: Opaque<bindings::napi_struct>,
    device: *mut bindings::net_device,
    /// Whether each queue has interrupted, by [`Direction`].
    events: [SharedU64; 2],
    /// Keeps netpoll from running `tx` at the same time as another poll. The core's `poll_owner`
    /// lock is not enough, as a poll that began before netpoll was set up does not hold that lock.
    busy: AtomicFlag,
    /// Set by a poll from before `napi_complete_done()` until it has armed the interrupts. The next
    /// poll can begin on another CPU in that time.
    completing: SharedU64,
    rx: UnsafeCell<Option<RxHalf<R>>>,
    tx: UnsafeCell<Option<(Completer, T)>>,
    lock: TxLock<T::Ring>,
}

// SAFETY: The pollers and the ring are `Send`, and nothing else is tied to a thread.
unsafe impl<R: RxPoll, T: TxPoll> Send for Instance<R, T> {}

// SAFETY: Any thread may schedule `napi`, and by the type invariants each cell has one owner.
unsafe impl<R: RxPoll, T: TxPoll> Sync for Instance<R, T> {}

impl<R: RxPoll, T: TxPoll> Instance<R, T> {
    /// Returns and forgets whether a queue has interrupted. The interrupt is armed later, so
    /// no event is lost between the two accesses.
    #[inline(always)]
    fn take_event(&self, direction: Direction) -> bool {
        let event = &self.events[direction as usize];
        let is_set = event.get() != 0;
        if is_set {
            event.set(false);
        }
        is_set
    }

    /// Returns whether an interrupt is not handled yet. A busy poll ends by clearing
    /// `NAPI_STATE_MISSED` with no barrier, so its last poll can have missed the event.
    #[inline(always)]
    fn has_event(&self) -> bool {
        self.events[0].get() | self.events[1].get() != 0
    }

    #[inline(always)]
    fn is_completing(&self) -> bool {
        self.completing.as_atomic().load(Acquire) != 0
    }

    /// Takes the TX half, unless another poll has it.
    ///
    /// # Safety
    ///
    /// This must be a poll of `napi`, which must drop the guard while it is polling or completing.
    #[inline(always)]
    unsafe fn take_tx(&self) -> Option<TxGuard<'_, T>> {
        // INVARIANT: There is a guard only if `busy` was clear.
        (!self.busy.xchg(true, Acquire)).then(|| TxGuard {
            busy: &self.busy,
            half: &self.tx,
        })
    }

    /// Polls the TX queue, and returns whether there may be more to do.
    ///
    /// # Safety
    ///
    /// This must be a poll of `napi` with `budget`, which is not 0. `half` must be the instance's,
    /// and `xsk` must be null or the channel's AF_XDP pool.
    #[inline(never)]
    unsafe fn poll_tx(
        &self,
        half: &mut (Completer, T),
        budget: c_int,
        xsk: *mut bindings::xsk_buff_pool,
    ) -> bool {
        let (completer, poller) = half;
        // SAFETY: By the safety requirements and the type invariant.
        unsafe {
            let interface = Interface::from_raw(self.device);
            let sent = Sent::new(completer, &self.lock, interface, budget);
            let more = poller.poll(sent, self.take_event(Direction::Tx));
            completer.finish(&self.lock, xsk) || more
        }
    }

    /// # Safety
    ///
    /// This must be a poll of `napi` with a budget of 0.
    #[cold]
    #[inline(never)]
    unsafe fn netpoll(&self) {
        // SAFETY: By the safety requirements and the type invariant.
        unsafe {
            if let Some((completer, poller)) = self.take_tx().as_mut().and_then(TxGuard::get) {
                completer.netpoll(poller.netpoll(), &self.lock);
            }
        }
    }

    /// # Safety
    ///
    /// Must be called by the stack, as the poll function of a `Self`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: `napi` is the first field of an instance that is enabled. By its invariant, `rx`
        // is ours in a poll with a budget that finds `completing` clear, and stays ours after
        // `napi_complete_done` until we clear that flag. No borrow is used after that.
        unsafe {
            let this = &*napi.cast::<Self>();
            if budget <= 0 {
                // Netpoll must not reach a page pool or XDP.
                this.netpoll();
                return 0;
            }
            if this.is_completing() {
                return budget;
            }
            let Some(rx) = &mut *this.rx.get() else {
                return 0;
            };
            let (xsk, mut tx, mut has_tx_work) = (rx.receiver.xsk(), None, false);
            if this.events[Direction::Tx as usize].get() != 0 || rx.tx_unarmed || !xsk.is_null() {
                (rx.tx_unarmed, tx) = (true, this.take_tx());
                let half = tx.as_mut().and_then(TxGuard::get);
                has_tx_work = half.is_none_or(|half| this.poll_tx(half, budget, xsk));
            }
            let event = this.take_event(Direction::Rx);
            let poll = |batch: Batch<'_>| rx.poller.poll(batch, event, budget as u32);
            let (done, is_starved) = rx.receiver.poll(xsk, poll);
            // A starved socket can keep the poll going for ever, but it moves to or from a thread
            // only when it completes, and `napi_stop_kthread()` waits for both moves.
            if done >= budget as u32
                || has_tx_work
                || (is_starved && !bindings::napi_threading_has_changed(napi))
            {
                return budget;
            }
            if cfg!(CONFIG_PREEMPT_RT) {
                // A poll that found `completing` set could have preempted the task that clears it.
                rx.arm(tx.as_mut());
                drop(tx);
                if bindings::napi_complete_done(napi, done as c_int)
                    && (is_starved || this.has_event())
                {
                    bindings::napi_schedule(napi);
                }
                return done as c_int;
            }
            // `napi_complete_done` gives up the instance with a full barrier, so its next owner
            // sees this.
            this.completing.set(true);
            if bindings::napi_complete_done(napi, done as c_int) {
                // A completion can arrive while the stack takes the frames from GRO.
                if is_starved || this.has_event() || (done != 0 && rx.poller.has_completion()) {
                    bindings::napi_schedule(napi);
                } else {
                    rx.arm(tx.as_mut());
                }
            }
            drop(tx);
            this.completing.as_atomic().store(0, Release);
            done as c_int
        }
    }
}

/// An RX queue and a TX queue, with an enabled NAPI instance. The TX queue starts paused.
///
/// It holds a reference to the netdev, so `unregister_netdev()` waits until it is dropped.
///
/// Dropping it sleeps until a poll in progress has returned. It takes the instance lock unless the
/// task has a [`Locked`], so dropping it in a callback that has no `Locked` would deadlock.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::channel::{Channel, Parts, RxPoll, TxPoll};
/// use netdev::{dim::Direction, Locked};
/// # fn set_irq_handler(handler: impl Fn() + Send + Sync + 'static) {}
///
/// fn start<R: RxPoll, T: TxPoll>(ndev: &Locked<'_>, parts: Parts<R, T>) -> Result<Channel<R, T>> {
///     let channel = Channel::new(ndev, parts)?;
///     set_irq_handler(channel.scheduler(Direction::Rx));
///     set_irq_handler(channel.scheduler(Direction::Tx));
///     channel.resume();
///     ndev.wake_all_queues();
///     Ok(channel)
/// }
/// ```
#[doc(alias("napi_struct", "netdev_queue"))]
pub struct Channel<R: RxPoll, T: TxPoll> {
    instance: Arc<Instance<R, T>>,
    index: u16,
    has_xsk: bool,
    /// `None` once the channel is disabled.
    device: Option<ARef<Device>>,
}

impl<R: RxPoll, T: TxPoll> Channel<R, T> {
    /// Adds a NAPI instance to `ndev` and enables it. It has the id and the settings of the last one
    /// with its index. Fails with `EBUSY` if there is a channel with that index.
    #[doc(alias("netif_napi_add_config", "netif_queue_set_napi", "napi_enable"))]
    #[inline(never)]
    pub fn new(ndev: &Locked<'_>, parts: Parts<R, T>) -> Result<Self> {
        let (index, device) = (parts.buffers.config().queue, ndev.raw());
        let slot = ndev.channel(index)?;
        // SAFETY: The instance lock is held, and the netdev has this queue.
        let (is_taken, txq) = unsafe {
            let txq = bindings::netdev_get_tx_queue(device, index.into());
            (!(*slot).instance.is_null(), txq)
        };
        if is_taken {
            return Err(EBUSY);
        }
        let receiver = Receiver::new(ndev, parts.buffers, parts.program, parts.counters.clone())?;
        // SAFETY: Both go into an instance, which uses them only while it holds the netdev, and
        // keeps the producer under the lock.
        let (queue, completer) =
            unsafe { Queue::new(ndev, txq, parts.ring, parts.pending, parts.counters) }?;
        let has_xsk = !receiver.xsk().is_null();
        let rx = RxHalf {
            receiver,
            poller: parts.rx,
            tx_unarmed: false,
        };
        let instance = init!(Instance::<R, T> {
            napi <- pin_init::init_zeroed(),
            device,
            events: Default::default(),
            busy: AtomicFlag::new(false),
            completing: SharedU64::default(),
            rx: UnsafeCell::new(Some(rx)),
            tx: UnsafeCell::new(Some((completer, parts.tx))),
            lock: TxLock {
                txq,
                queue: UnsafeCell::new(Some(queue)),
            },
        });
        let instance = Arc::init(instance, GFP_KERNEL)?;
        let (napi, poll) = (instance.napi.get(), Instance::<R, T>::poll);
        // SAFETY: `napi` is zeroed and on the heap, where it stays until `disable` has deleted it
        // and cleared the slot. The instance lock is held, and `rx` is ours until it is enabled.
        unsafe {
            bindings::netif_napi_add(device, napi, Some(poll), index.into(), parts.irq as c_int);
            if let Some(rx) = &mut *instance.rx.get() {
                rx.receiver.attach(napi);
            }
            instance.lock.with_bh(|_| {
                bindings::netif_tx_stop_queue(txq);
                (*slot).instance = ptr::from_ref(&instance.lock).cast();
                (*slot).transmit = Some(TxLock::<T::Ring>::transmit);
                (*slot).xdp_xmit = Some(TxLock::<T::Ring>::xdp_xmit);
            });
            bindings::napi_enable_locked(napi);
        }
        // INVARIANT: The instance is enabled, and `device` holds the netdev until `disable`.
        let device: &Device = ndev;
        Ok(Self {
            instance,
            index,
            has_xsk,
            device: Some(device.into()),
        })
    }

    /// Returns a function for the interrupt handler of one queue to call, which schedules a poll.
    ///
    /// The function may outlive `self`. It does nothing once the channel is disabled.
    #[doc(alias = "napi_schedule")]
    pub fn scheduler(&self, direction: Direction) -> impl Fn() + Send + Sync + 'static {
        let instance = self.instance.clone();
        move || {
            instance.events[direction as usize].set(true);
            // This is a full barrier, so a poll sees the event by the time that it has completed.
            // SAFETY: The instance is enabled or disabled, by its invariant. On a disabled instance
            // `NAPI_STATE_SCHED` is set, so `napi_schedule()` touches only `state`.
            unsafe { bindings::napi_schedule(instance.napi.get()) }
        }
    }

    fn with_queue<U>(&self, body: impl FnOnce(&mut Queue<T::Ring>) -> U) -> Option<U> {
        self.device.as_ref()?;
        // SAFETY: We hold the netdev, so it is registered.
        unsafe { self.instance.lock.with_bh(|queue| queue.as_mut().map(body)) }
    }

    /// Stops the TX queue until [`Self::resume`], and rings any postponed doorbell. Returns whether
    /// no more completions are due. It needs process context.
    #[doc(alias = "netif_tx_disable")]
    pub fn pause(&self) -> bool {
        self.with_queue(Queue::pause).unwrap_or(true)
    }

    /// Lets the TX queue take packets once [`Locked::wake_all_queues`] has woken it. It needs
    /// process context.
    pub fn resume(&self) {
        self.with_queue(Queue::resume);
        if let Some(device) = self.device.as_ref().filter(|_| self.has_xsk) {
            // A poll posts the socket's buffers, and sends the frames that wait.
            // SAFETY: We hold the netdev, and this is process context.
            unsafe { bindings::xsk_wakeup(device.raw(), self.index.into(), 0) };
        }
    }

    /// Stops both queues, deletes the NAPI instance, and drops the ring and the pollers. Returns the
    /// RX buffers, or `None` if it was called before. May sleep.
    #[doc(alias("napi_disable", "netif_napi_del", "netdev_tx_reset_queue"))]
    #[inline(never)]
    pub fn disable(&mut self) -> Option<Buffers> {
        let (device, this) = (self.device.take()?, &*self.instance);
        // INVARIANT: The instance is disabled before the device is released, and never enabled
        // again.
        // SAFETY: The instance was enabled. This task holds the netdev's instance lock, through a
        // `Locked` or by taking it here. Once NAPI is disabled no poll begins, and one that is
        // completing has bottom halves disabled, so it ends within a grace period. Both halves and
        // the AF_XDP pool are then ours. Once the slot is cleared, the stack no longer finds the
        // producer.
        let (rx, _tx, _queue) = unsafe {
            let unlocked = !bindings::netdev_is_controlled(device.raw());
            if unlocked {
                bindings::netdev_lock(device.raw());
            }
            bindings::napi_disable_locked(this.napi.get());
            if this.is_completing() {
                bindings::synchronize_net();
            }
            let slot = Interface::from_raw(device.raw()).channel(self.index);
            let queue = this.lock.with_bh(|queue| {
                if let Ok(slot) = slot {
                    (*slot).instance = ptr::null();
                }
                bindings::netif_tx_stop_queue(this.lock.txq);
                bindings::netdev_tx_reset_queue(this.lock.txq);
                queue.take()
            });
            let (mut rx, tx) = ((*this.rx.get()).take(), (*this.tx.get()).take());
            if let (Some(rx), Some((completer, _))) = (&mut rx, &tx) {
                rx.receiver.detach();
                completer.abandon_xsk(rx.receiver.xsk());
            }
            bindings::netif_napi_del(this.napi.get());
            if unlocked {
                bindings::netdev_unlock(device.raw());
            }
            (rx, tx, queue)
        };
        Some(KBox::into_inner(rx?.receiver).into_buffers())
    }
}

impl<R: RxPoll, T: TxPoll> Drop for Channel<R, T> {
    fn drop(&mut self) {
        self.disable();
    }
}
