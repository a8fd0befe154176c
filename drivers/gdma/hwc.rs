// SPDX-License-Identifier: GPL-2.0

//! The hardware channel (HWC), which carries all requests to the device. See `hw_channel.c`.
//!
//! The HWC has an SQ for requests, an RQ for replies, one CQ for both, and an EQ. A request
//! occupies a slot, which is its message id, until its reply is collected. There is one slot unless
//! the module parameter `hwc_depth` asks for more. The RQ must have a buffer before a reply
//! arrives, or the reply is lost.
//!
//! A caller may busy-poll the CQ for its reply, and then sleeps. The CQ is armed only while a
//! caller sleeps or a late reply is expected, which saves an interrupt and a doorbell for each
//! quick request.

use crate::{
    eq::Vector,
    registers::Registers,
    smc::Smc, //
};
use hwobj::{
    BusyPoll,
    Failure,
    LateReply,
    MAX_REPLY, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_condvar,
        new_mutex,
        new_spinlock_irq,
        Arc,
        CondVar,
        Mutex,
        SpinLockIrq,
        SpinLockIrqGuard, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use kernel_ext::{
    completion::TimedCompletion,
    dma::DmaMemory, //
};
use mana_wire::{
    hwc::{
        Completion,
        DEFAULT_TIMEOUT_MS,
        MAX_MESSAGE_SIZE, //
    },
    message::{
        MessageType,
        RequestHeader,
        ResponseHeader,
        RESPONSE_HEADER_SIZE, //
    }, //
};

mod init;
mod removal;
mod requests;
mod rings;
mod tracker;

use init::Parameters;
pub(crate) use init::{
    HwcGuard,
    HWC_VECTOR, //
};
use removal::Budget;
pub use removal::Removal;
pub(crate) use requests::Outcome;
use rings::Rings;
pub(crate) use rings::BUFFERS;
pub(crate) use tracker::MAX_DEPTH;
use tracker::{
    Match,
    Tracker, //
};

/// The upper limit for a timeout that the device suggests.
const MAX_TIMEOUT_MS: u32 = 120_000;
/// The timeout once a request has timed out and no reply has come since. It keeps the removal of a
/// dead device short.
const SILENT_TIMEOUT_MS: u32 = 1000;
/// How often a sleeping caller polls the EQ, in case the interrupt was lost.
const POLL_INTERVAL: Delta = Delta::from_millis(250);

/// A request that is about to be posted.
struct Message<'a> {
    header: RequestHeader,
    body: &'a [u8],
    tail: &'a [u8],
}

struct State {
    rings: Rings,
    tracker: Tracker,
    /// A copy of each slot's reply body, which the device cannot change while it is parsed.
    #[doc(alias = "output_buf")]
    replies: KVec<KVec<u8>>,
    /// Whether the CQ has been armed since its last EQE.
    armed: bool,
    /// Set by [`Hwc::abort`]. New requests then fail with `ENODEV`.
    closed: bool,
    /// How many callers wait for a slot. A new caller must queue behind them.
    queued: usize,
    busy_poll: BusyPoll,
    removal: Budget,
}

type Guard<'a> = SpinLockIrqGuard<'a, State>;

impl State {
    /// Arms the CQ if a caller sleeps or a late reply is expected.
    fn arm_if_awaited(&mut self) {
        if !self.armed && !self.closed && (self.tracker.has_sleeper() || self.tracker.has_overdue())
        {
            self.rings.cq.arm();
            self.armed = true;
        }
    }
}

/// The HWC. It may outlive its [`HwcGuard`], and is then closed.
#[doc(alias = "hw_channel_context")]
#[pin_data]
pub(crate) struct Hwc {
    pub(crate) registers: Arc<Registers>,
    vector: Arc<Vector>,
    #[doc(alias = "max_req_msg_size")]
    max_request: usize,
    #[doc(alias = "num_inflight_msg")]
    depth: usize,
    #[doc(alias = "hwc_timeout")]
    timeout_ms: Atomic<u32>,
    /// Held while waiting for a slot, so that callers get slots in turn and none starves.
    #[pin]
    send_lock: Mutex<()>,
    #[pin]
    state: SpinLockIrq<State>,
    /// Wakes callers that wait for a slot. C uses the semaphore `sema`.
    #[pin]
    slot_freed: CondVar,
    /// One for each slot. It is completed, under the lock of `state`, when the reply for a sleeping
    /// caller arrives.
    #[doc(alias = "comp_event")]
    #[pin]
    answered: [TimedCompletion; MAX_DEPTH],
}

impl Hwc {
    #[inline(never)]
    fn new(
        smc: &Smc,
        parameters: &Parameters,
        vector: &Arc<Vector>,
        poll_us: u32,
    ) -> Result<Arc<Self>> {
        let mut replies = KVec::new();
        for _ in 0..parameters.depth {
            replies.push(
                KVec::from_elem(0, MAX_MESSAGE_SIZE, GFP_KERNEL)?,
                GFP_KERNEL,
            )?;
        }
        let state = State {
            rings: Rings::new(smc, parameters)?,
            tracker: Tracker::new(parameters.depth)?,
            replies,
            armed: false,
            closed: false,
            queued: 0,
            busy_poll: BusyPoll::new(poll_us),
            removal: Budget::default(),
        };
        let this = pin_init!(Self {
            registers: smc.registers.clone(),
            vector: vector.clone(),
            max_request: parameters.max_request,
            depth: parameters.depth,
            timeout_ms: Atomic::new(DEFAULT_TIMEOUT_MS),
            send_lock <- new_mutex!(()),
            state <- new_spinlock_irq!(state),
            slot_freed <- new_condvar!(),
            answered <- pin_init::pin_init_array_from_fn(|_| TimedCompletion::new()),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Returns how many requests can be in flight.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Returns how many bytes a request may have, with its header.
    pub(crate) fn max_request(&self) -> usize {
        self.max_request
    }

    /// Sets the timeout that the device suggests. 0 means no suggestion, and changes nothing.
    pub(crate) fn set_timeout(&self, millis: u32) {
        if millis != 0 {
            self.timeout_ms.store(millis.min(MAX_TIMEOUT_MS), Relaxed);
        }
    }

    /// Returns how long the device may take to answer.
    pub(crate) fn timeout(&self) -> Delta {
        Delta::from_millis(self.timeout_ms.load(Relaxed).into())
    }

    /// Like [`Self::abort`], and then waits until no request is in flight.
    fn close(&self) {
        self.abort();
        let mut state = self.state.lock();
        while state.tracker.in_flight() != 0 {
            self.slot_freed.wait(&mut state);
        }
    }

    /// Fails the requests in flight, and makes later ones fail with `ENODEV`. May be called in any
    /// context.
    pub(crate) fn abort(&self) {
        self.state.lock().closed = true;
        // No later request waits, so an extra completion does no harm.
        self.answered.iter().for_each(TimedCompletion::complete);
        self.slot_freed.notify_all();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Waits for `completion`, which an EQE on one of `vectors` completes.
    ///
    /// Returns `true` if an interrupt delivered the EQE, and `false` if polling found it. Fails
    /// with `ETIME` after `timeout`, or once the HWC is closed or the device is unplugged.
    pub(crate) fn wait(
        &self,
        completion: &TimedCompletion,
        vectors: &[Arc<Vector>],
        timeout: impl Fn() -> Delta,
    ) -> Result<bool> {
        let first_sleep = POLL_INTERVAL.min(timeout());
        let (mut left, mut start) = (first_sleep, None);
        while !completion.wait_timeout(POLL_INTERVAL.min(left)) {
            // A wait that ends during its first sleep does not read the clock.
            let start = *start.get_or_insert_with(Instant::<Monotonic>::now);
            self.state.lock().removal.charge(POLL_INTERVAL);
            vectors.iter().for_each(|vector| vector.poll());
            if completion.wait_timeout(Delta::ZERO) {
                return Ok(false);
            }
            if self.registers.bus_master.device_is_gone() || self.removal_is_overdue() {
                self.abort();
            }
            left = timeout() - first_sleep - start.elapsed();
            if self.is_closed() || left <= Delta::ZERO {
                return Err(ETIME);
            }
        }
        Ok(true)
    }

    /// The CQ's callback. May run in hard IRQ context.
    #[doc(alias = "mana_hwc_comp_event")]
    fn handle_completions(&self) {
        let state = &mut *self.state.lock();
        self.reap(state);
        state.armed = false;
        state.arm_if_awaited();
    }

    /// Handles at most one ring's worth of CQEs.
    #[doc(alias = "mana_hwc_tx_event_handler")]
    fn reap(&self, state: &mut State) {
        for _ in 0..state.rings.cq.entries() {
            let Some(entry) = state.rings.cq.pop() else {
                break;
            };
            if entry.info.is_send() {
                state.tracker.request_was_read();
                continue;
            }
            let oob = entry.decode();
            if let Err(error) = self.receive(state, &oob) {
                self.registers
                    .log
                    .error(fmt!("cannot receive a management reply: {:?}\n", error));
            }
        }
    }

    /// Passes a reply to the request that waits for it, and reposts the buffer.
    #[doc(alias("mana_hwc_rx_event_handler", "mana_hwc_handle_resp"))]
    fn receive(&self, state: &mut State, oob: &Completion) -> Result {
        let len = oob.length.get() as usize;
        let mut awaited = false;
        let outcome = state.rings.receive(oob, |buffer| {
            let header: ResponseHeader = buffer.load(0)?;
            let fits = (RESPONSE_HEADER_SIZE..=MAX_MESSAGE_SIZE).contains(&len);
            match fits.then(|| state.tracker.accept(&header, len)) {
                Some(Match::Waiting(slot, asleep)) => {
                    awaited = true;
                    if let Some(completion) = self.answered.get(slot).filter(|_| asleep) {
                        completion.complete();
                    }
                    let copy = state.replies.get_mut(slot);
                    match copy.and_then(|copy| copy.get_mut(..len - RESPONSE_HEADER_SIZE)) {
                        Some([]) => Ok(()),
                        body => buffer.read(RESPONSE_HEADER_SIZE, body.ok_or(EINVAL)?),
                    }
                }
                Some(Match::Overdue(late)) => {
                    let body: [u8; MAX_REPLY] = buffer.load(RESPONSE_HEADER_SIZE)?;
                    let body = body.get(..len - RESPONSE_HEADER_SIZE).unwrap_or(&body);
                    late.deliver(header.status.is_ok().then_some(body));
                    Ok(())
                }
                Some(Match::None) | None => {
                    self.registers.log.error(fmt!(
                        "ignoring a reply of type {:?} that no request is waiting for\n",
                        header.response.message_type
                    ));
                    Ok(())
                }
            }
        });
        if !awaited && !state.closed {
            state.rings.ring_rq_doorbell();
        }
        outcome
    }

    /// Posts a request without ringing the doorbell, and returns its slot. Fails with `EBUSY` if no
    /// slot is free.
    fn post(&self, state: &mut State, message: &Message<'_>) -> Result<usize> {
        let mut header = message.header;
        if header.request.size.get() as usize > self.max_request {
            return Err(EMSGSIZE);
        } else if state.closed {
            return Err(ENODEV);
        }
        self.reap(state);
        let slot = state.tracker.begin(&mut header)?;
        let parts = [header.as_bytes(), message.body, message.tail];
        let posted = state.rings.post(slot, parts, state.tracker.in_flight());
        posted.map(|()| slot).inspect_err(|_| {
            state.tracker.finish(slot, None);
        })
    }

    /// Calls `post` until it finds a free slot, and then rings the doorbell. Callers get slots in
    /// turn.
    ///
    /// Returns the result of `post`, with the lock held.
    fn send<T>(&self, mut post: impl FnMut(&mut State) -> Result<T>) -> Result<(Guard<'_>, T)> {
        let mut submit =
            |state: &mut State| post(state).inspect(|_| state.rings.ring_sq_doorbell());
        let mut state = self.state.lock();
        if state.queued == 0 {
            match submit(&mut state) {
                Err(EBUSY) => (),
                sent => return Ok((state, sent?)),
            }
        }

        // Each queued caller is a thread, so the count cannot overflow.
        state.queued += 1;
        drop(state);
        let turn = self.send_lock.lock();
        let mut state = self.state.lock();
        let sent = loop {
            match submit(&mut state) {
                // This wait is bounded, because each request in flight has a timeout.
                Err(EBUSY) => self.slot_freed.wait(&mut state),
                sent => break sent,
            }
        };
        state.queued -= 1;
        drop(state);
        drop(turn);
        sent.map(|sent| (self.state.lock(), sent))
    }

    /// Sleeps until the reply for `slot` arrives. Fails with `ETIME` after at most `limit`
    /// milliseconds.
    fn sleep(&self, slot: usize, limit: u32, kind: MessageType) -> Result {
        let completion = self.answered.get(slot).ok_or(EINVAL)?;
        let timeout = || self.timeout().min(Delta::from_millis(limit.into()));
        if !self.wait(completion, core::slice::from_ref(&self.vector), timeout)? {
            self.registers.log.error(fmt!(
                "request {:?} was answered without an interrupt\n",
                kind
            ));
        }
        Ok(())
    }

    /// Waits for the reply for `slot`, copies its body to `out`, and frees the slot.
    ///
    /// Returns the reply's header and the length of its body.
    fn collect<'a>(
        &'a self,
        mut state: Guard<'a>,
        slot: usize,
        kind: MessageType,
        out: &mut [u8],
    ) -> Result<(ResponseHeader, usize), Failure> {
        let mut late = None;
        self.reap(&mut state);
        let spin = (state.tracker.is_waiting(slot)).then(|| state.busy_poll.next_spin());
        // Do not busy-poll while other callers sleep: the CPU is better spent on running them.
        if let Some(spin) = spin.flatten().filter(|_| !state.tracker.has_sleeper()) {
            drop(state);
            spin.until(|| {
                let mut state = self.state.lock();
                self.reap(&mut state);
                let found = !state.tracker.is_waiting(slot);
                if found {
                    state.busy_poll.succeeded();
                }
                found
            });
            state = self.state.lock();
        }
        if state.tracker.is_waiting(slot) {
            state.tracker.sleep(slot);
            state.arm_if_awaited();
            let silent = state.tracker.is_silent();
            drop(state);
            let limit = if silent {
                SILENT_TIMEOUT_MS
            } else {
                MAX_TIMEOUT_MS
            };
            let timed_out = self.sleep(slot, limit, kind).is_err();
            if timed_out {
                late = LateReply::new().ok();
            }
            state = self.state.lock();
            if timed_out || state.closed {
                self.reap(&mut state);
                // The reply may have arrived just now. Its wake-up must not end the sleep of the
                // slot's next request.
                if let Some(completion) = self.answered.get(slot) {
                    completion.reinit();
                }
            }
        }

        let answer = state.tracker.finish(slot, late.as_ref());
        if answer.is_none() && !state.closed {
            state.rings.ring_rq_doorbell();
            state.arm_if_awaited();
        }
        if state.closed {
            self.slot_freed.notify_all();
        } else if state.queued != 0 {
            self.slot_freed.notify_one();
        }
        let (header, len) =
            answer.ok_or_else(|| late.map_or(Failure::MayHaveRun(ETIME), Failure::TimedOut))?;
        let reply = state
            .replies
            .get(slot)
            .and_then(|copy| copy.get(..len.saturating_sub(RESPONSE_HEADER_SIZE)));
        let reply = reply.unwrap_or_default();
        if !reply.is_empty() {
            wire::copy_prefix(out, reply);
        }
        Ok((header, reply.len()))
    }
}
