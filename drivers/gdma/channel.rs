// SPDX-License-Identifier: GPL-2.0

//! The management channel, which carries as many requests at a time as the device allows.
//!
//! A caller first polls for its reply. The completion queue is armed only while one sleeps.

use crate::{
    event::Vector,
    mailbox::Session,
    registers::Registers, //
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
        SpinLockIrq, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use kernel_ext::{
    dma::Memory,
    signal::Signal,
    spin::Spinner, //
};
use mana_wire::{
    hwc::{
        Completion,
        DEFAULT_TIMEOUT_MS,
        MAX_MESSAGE_SIZE, //
    },
    message::{
        DeviceId,
        MessageType,
        Request,
        RequestHeader,
        ResponseHeader,
        Status,
        RESPONSE_HEADER_SIZE, //
    }, //
};

mod parameters;
mod rings;
mod tracker;

pub(crate) use parameters::Parameters;
use rings::Rings;
pub(crate) use rings::BUFFERS;
use tracker::{
    Tracker,
    MAX_DEPTH, //
};

/// The longest that the device can make a request wait.
const MAX_TIMEOUT_MS: u32 = 120_000;
/// The longest wait while the device is silent, so that removing a dead device ends soon.
const SILENT_TIMEOUT_MS: u32 = 1000;
/// How often a waiter looks for its event, in case the interrupt was lost.
const POLL_INTERVAL: Delta = Delta::from_millis(250);

/// The answer to a request that has succeeded.
pub(crate) struct Reply<T> {
    pub(crate) header: ResponseHeader,
    pub(crate) body: T,
}

struct State {
    rings: Rings,
    tracker: Tracker,
    /// A copy of each slot's reply, which the device cannot change while it is checked.
    replies: KVec<KVec<u8>>,
    /// Whether the completion queue has been armed since its last event.
    armed: bool,
    closed: bool,
}

impl State {
    fn arm_for_sleepers(&mut self) {
        if !self.armed && self.tracker.has_sleeper() {
            self.rings.cq.arm();
            self.armed = true;
        }
    }
}

#[pin_data]
pub(crate) struct Channel {
    registers: Arc<Registers>,
    vector: Arc<Vector>,
    max_request: usize,
    depth: usize,
    timeout_ms: Atomic<u32>,
    spinner: Spinner,
    /// Held while getting a slot, so that no caller is passed over for ever.
    #[pin]
    turn: Mutex<()>,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    slot_freed: CondVar,
    /// Raised once for the reply of a slot whose caller sleeps, under the lock of `state`.
    #[pin]
    answered: [Signal; MAX_DEPTH],
}

impl Channel {
    pub(crate) fn new(
        session: &Session,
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
            rings: Rings::new(session, parameters)?,
            tracker: Tracker::new(parameters.depth),
            replies,
            armed: false,
            closed: false,
        };
        let this = pin_init!(Self {
            registers: session.registers.clone(),
            vector: vector.clone(),
            max_request: parameters.max_request,
            depth: parameters.depth,
            timeout_ms: Atomic::new(DEFAULT_TIMEOUT_MS),
            spinner: Spinner::new(poll_us),
            turn <- new_mutex!(()),
            state <- new_spinlock_irq!(state),
            slot_freed <- new_condvar!(),
            answered <- pin_init::pin_init_array_from_fn(|_| Signal::new()),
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

    /// Applies a timeout from the device, in which zero means that it has none to suggest.
    pub(crate) fn set_timeout(&self, millis: u32) {
        if millis != 0 {
            self.timeout_ms.store(millis.min(MAX_TIMEOUT_MS), Relaxed);
        }
    }

    /// Returns how long the device may take to answer.
    pub(crate) fn timeout(&self) -> Delta {
        Delta::from_millis(self.timeout_ms.load(Relaxed).into())
    }

    /// Makes all later requests give `ENODEV`, and waits until those in progress have failed.
    pub(crate) fn close(&self) {
        self.abandon();
        let mut state = self.state.lock();
        while state.tracker.in_flight() != 0 {
            self.slot_freed.wait(&mut state);
        }
    }

    /// Makes all later requests give `ENODEV`, and fails those in progress. May be called in any
    /// context.
    pub(crate) fn abandon(&self) {
        self.state.lock().closed = true;
        // No later request waits, so a spare signal does no harm.
        self.answered.iter().for_each(Signal::raise);
        self.slot_freed.notify_all();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Waits for `signal`, which an event on one of `vectors` raises, and returns whether it came
    /// by an interrupt. Gives `ETIME` after `timeout`, or as soon as the device is lost.
    pub(crate) fn wait(
        &self,
        signal: &Signal,
        vectors: &[Arc<Vector>],
        timeout: impl Fn() -> Delta,
    ) -> Result<bool> {
        let start = Instant::<Monotonic>::now();
        while !signal.wait(POLL_INTERVAL.min(timeout() - start.elapsed())) {
            vectors.iter().for_each(|vector| vector.poll());
            if signal.wait(Delta::ZERO) {
                return Ok(false);
            }
            if self.registers.bus_master.device_is_gone() {
                self.abandon();
            }
            if self.is_closed() || start.elapsed() >= timeout() {
                return Err(ETIME);
            }
        }
        Ok(true)
    }

    /// Handles the completion queue's event, in hard interrupt context.
    pub(crate) fn handle_completions(&self) {
        let state = &mut *self.state.lock();
        self.reap(state);
        state.armed = false;
        state.arm_for_sleepers();
    }

    /// Handles at most a lap of completions.
    fn reap(&self, state: &mut State) {
        for _ in 0..state.rings.cq.entries() {
            let Some(entry) = state.rings.cq.pop() else {
                break;
            };
            if entry.info.is_send() {
                state.tracker.request_was_read();
            } else if let Err(error) = self.receive(state, &entry.decode()) {
                self.registers
                    .log
                    .error(fmt!("cannot receive a management reply: {:?}\n", error));
            }
        }
    }

    fn receive(&self, state: &mut State, completion: &Completion) -> Result {
        let len = completion.length.get() as usize;
        let mut awaited = false;
        let outcome = state.rings.receive(completion, |buffer| {
            let header: ResponseHeader = buffer.load(0)?;
            let fits = (RESPONSE_HEADER_SIZE..=MAX_MESSAGE_SIZE).contains(&len);
            let Some((slot, asleep)) = fits.then(|| state.tracker.accept(&header, len)).flatten()
            else {
                self.registers.log.error(fmt!(
                    "ignoring a reply of type {:?} that no request is waiting for\n",
                    header.response.message_type
                ));
                return Ok(());
            };
            awaited = true;
            if let Some(signal) = self.answered.get(slot).filter(|_| asleep) {
                signal.raise();
            }
            let copy = state
                .replies
                .get_mut(slot)
                .and_then(|copy| copy.get_mut(..len));
            buffer.read(0, copy.ok_or(EINVAL)?)
        });
        if !awaited && !state.closed {
            state.rings.announce_receives();
        }
        outcome
    }

    /// Waits for a slot, posts a request in it, and returns that slot.
    fn send(&self, mut header: RequestHeader, body: &[u8], tail: &[u8]) -> Result<usize> {
        if header.request.size.get() as usize > self.max_request {
            return Err(EMSGSIZE);
        }
        let _turn = self.turn.lock();
        let state = &mut self.state.lock();
        let slot = loop {
            if state.closed {
                return Err(ENODEV);
            }
            self.reap(state);
            match state.tracker.begin(&mut header) {
                // Each request ends within its timeout.
                Err(EBUSY) => self.slot_freed.wait(state),
                outcome => break outcome.inspect_err(|_| self.slot_freed.notify_all())?,
            }
        };
        let in_flight = state.tracker.in_flight();
        let sent = state
            .rings
            .send(slot, [header.as_bytes(), body, tail], in_flight);
        sent.map(|()| slot).inspect_err(|_| {
            state.tracker.finish(slot);
            self.slot_freed.notify_all();
        })
    }

    /// Sleeps until the reply in `slot` has come, or for at most `limit` milliseconds.
    fn sleep(&self, slot: usize, limit: u32, kind: MessageType) {
        let Some(signal) = self.answered.get(slot) else {
            return;
        };
        let timeout = || self.timeout().min(Delta::from_millis(limit.into()));
        if self.wait(signal, core::slice::from_ref(&self.vector), timeout) == Ok(false) {
            let message = fmt!("request {:?} was answered without an interrupt\n", kind);
            self.registers.log.error(message);
        }
    }

    /// Sends a request, copies the body of its reply to `out`, and returns the header and the
    /// length of that body.
    fn transact(
        &self,
        request: RequestHeader,
        body: &[u8],
        tail: &[u8],
        out: &mut [u8],
    ) -> Result<(ResponseHeader, usize)> {
        let slot = self.send(request, body, tail)?;
        let mut state = self.state.lock();
        self.reap(&mut state);
        // While threads sleep on the channel, the processor is better spent on their next requests.
        if state.tracker.is_waiting(slot) && !state.tracker.has_sleeper() {
            drop(state);
            self.spinner.until(|| {
                let mut state = self.state.lock();
                self.reap(&mut state);
                !state.tracker.is_waiting(slot)
            });
            state = self.state.lock();
        }
        if state.tracker.is_waiting(slot) {
            // One may be left over from a reply that came just after its caller had timed out.
            if let Some(signal) = self.answered.get(slot).filter(|_| !state.closed) {
                signal.clear();
            }
            state.tracker.sleep(slot);
            state.arm_for_sleepers();
            let silent = state.tracker.is_silent();
            drop(state);
            let limit = if silent {
                SILENT_TIMEOUT_MS
            } else {
                MAX_TIMEOUT_MS
            };
            self.sleep(slot, limit, request.request.message_type);
            state = self.state.lock();
            self.reap(&mut state);
        }

        let answer = state.tracker.finish(slot);
        if answer.is_none() && !state.closed {
            state.rings.announce_receives();
        }
        match state.closed {
            true => self.slot_freed.notify_all(),
            false => self.slot_freed.notify_one(),
        }
        let (header, len) = answer.ok_or(ETIME)?;
        let reply = state
            .replies
            .get(slot)
            .and_then(|copy| copy.get(RESPONSE_HEADER_SIZE..len));
        let reply = reply.unwrap_or_default();
        wire::copy_prefix(out, reply);
        Ok((header, reply.len()))
    }

    /// Like [`Self::transact`], and checks the reply. Up to `optional` bytes may be missing from
    /// it.
    fn call(
        &self,
        request: RequestHeader,
        body: &[u8],
        tail: &[u8],
        out: &mut [u8],
        optional: usize,
    ) -> Result<ResponseHeader> {
        let (log, kind) = (&self.registers.log, request.request.message_type);
        let (header, len) = self
            .transact(request, body, tail, out)
            .inspect_err(|error| match *error {
                ENODEV => (),
                ETIME => log.error(fmt!("request {:?} has timed out\n", kind)),
                _ => log.error(fmt!("cannot send request {:?}: {:?}\n", kind, error)),
            })?;
        if header.status == Status::UNSUPPORTED {
            return Err(EOPNOTSUPP);
        }
        if !header.status.is_ok() {
            log.error(fmt!(
                "request {:?} was refused with status {:#x}\n",
                kind,
                header.status.get()
            ));
            return Err(EPROTO);
        }
        // An older version of a response lacks fields at its end, which then read as zero.
        let older = header.response.version.get() < request.response.version.get();
        if len > out.len() || (len + optional < out.len() && !older) {
            log.error(fmt!(
                "the reply to {:?} has {} bytes instead of {}\n",
                kind,
                len,
                out.len()
            ));
            // Whatever the device has done, it may be using the memory that the request named.
            return Err(ETIME);
        }
        Ok(header)
    }

    /// Sends `request` and `tail` to `device`, and sleeps until they are answered.
    pub(crate) fn exchange<R: Request>(
        &self,
        device: DeviceId,
        request: &R,
        tail: &[u8],
    ) -> Result<Reply<R::Response>> {
        let mut body = <R::Response as zerocopy::FromZeros>::new_zeroed();
        // The list of devices has grown without a new version.
        let optional = if R::TYPE == MessageType::LIST_DEVICES {
            size_of::<R::Response>()
        } else {
            0
        };
        let header = RequestHeader::new::<R>(device, tail.len());
        let header = self.call(
            header,
            request.as_bytes(),
            tail,
            body.as_mut_bytes(),
            optional,
        )?;
        Ok(Reply { header, body })
    }

    /// Like [`Self::exchange`], for a request that has no tail and names no device.
    pub(crate) fn run<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.exchange(DeviceId::NONE, request, &[])
            .map(|reply| reply.body)
    }
}
