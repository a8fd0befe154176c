// SPDX-License-Identifier: GPL-2.0

//! The management channel, which carries one request at a time.

use crate::{
    event::Vector,
    mailbox::Session,
    registers::Registers,
    CompletionQueue,
    WorkQueue, //
};
use kernel::{
    dma::Coherent,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        new_spinlock_irq,
        Arc,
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
    signal::Signal, //
};
use mana_wire::{
    doorbell,
    hwc::{
        Completion,
        Destination,
        SendOob,
        DEFAULT_TIMEOUT_MS,
        MAX_MESSAGE_SIZE,
        RING_SIZE, //
    },
    message::{
        DeviceId,
        MessageType,
        Request,
        RequestHeader,
        ResponseHeader,
        Status,
        REQUEST_HEADER_SIZE,
        RESPONSE_HEADER_SIZE, //
    },
    wqe::{
        ReceiveWqe,
        SendWqe,
        Sge,
        WqeHeader,
        UNIT, //
    }, //
};

mod parameters;
mod tracker;

pub(crate) use parameters::Parameters;
use tracker::Tracker;

/// Replies that can be on their way at once: the awaited one, and late ones before it.
const RECEIVES: usize = 4;
/// The size of the receive buffers, and after them the send buffer.
pub(crate) const BUFFERS_SIZE: usize = (RECEIVES + 1) * MAX_MESSAGE_SIZE;
const SEND_BUFFER: usize = RECEIVES * MAX_MESSAGE_SIZE;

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
    sq: WorkQueue,
    rq: WorkQueue,
    cq: CompletionQueue,
    /// Counts the replies, and so tells the receive that the next one uses.
    received: u32,
    tracker: Tracker,
    /// A copy of the awaited reply, which the device cannot change while it is checked.
    reply: KVec<u8>,
    closed: bool,
}

#[pin_data]
pub(crate) struct Channel {
    registers: Arc<Registers>,
    vector: Arc<Vector>,
    buffers: Arc<Coherent<[u8]>>,
    key: u32,
    destination: Destination,
    max_request: usize,
    timeout_ms: Atomic<u32>,
    /// Held from sending a request until it is answered or given up.
    #[pin]
    turn: Mutex<()>,
    #[pin]
    state: SpinLockIrq<State>,
    /// Raised once for each awaited reply, under the lock of `state`.
    #[pin]
    answered: Signal,
}

impl Channel {
    pub(crate) fn new(
        session: &Session,
        parameters: &Parameters,
        vector: &Arc<Vector>,
    ) -> Result<Arc<Self>> {
        let page = &parameters.doorbell;
        let state = State {
            sq: WorkQueue::new(&session.sq, page, doorbell::SQ, parameters.sq)?,
            rq: WorkQueue::new(&session.rq, page, doorbell::RQ, parameters.rq)?,
            cq: CompletionQueue::on(&session.cq, page, parameters.cq)?,
            received: 0,
            tracker: Tracker::default(),
            reply: KVec::from_elem(0, MAX_MESSAGE_SIZE, GFP_KERNEL)?,
            closed: false,
        };
        let this = pin_init!(Self {
            registers: session.registers.clone(),
            vector: vector.clone(),
            buffers: session.buffers.clone(),
            key: parameters.key,
            destination: parameters.destination,
            max_request: parameters.max_request,
            timeout_ms: Atomic::new(DEFAULT_TIMEOUT_MS),
            turn <- new_mutex!(()),
            state <- new_spinlock_irq!(state),
            answered <- Signal::new(),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        (0..RECEIVES).try_for_each(|index| this.post_receive(&mut this.state.lock().rq, index))?;
        Ok(this)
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

    /// Waits for a request in progress, and makes all later ones give `ENODEV`.
    pub(crate) fn close(&self) {
        let _turn = self.turn.lock();
        self.state.lock().closed = true;
    }

    /// Like [`Self::close`], but fails a request in progress. May be called in any context.
    pub(crate) fn abandon(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        // No later request waits, so a spare signal does no harm.
        self.answered.raise();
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

    fn sge(&self, offset: usize, len: usize) -> Sge {
        Sge::new(
            self.buffers.dma_address() + offset as u64,
            self.key,
            len as u32,
        )
    }

    fn post_receive(&self, rq: &mut WorkQueue, index: usize) -> Result {
        let mut wqe = ReceiveWqe::new();
        wqe.push(self.sge(index * MAX_MESSAGE_SIZE, MAX_MESSAGE_SIZE))
            .map_err(|_| EINVAL)?;
        rq.post(&mut wqe)?;
        rq.ring();
        Ok(())
    }

    /// Handles at most a lap of completions, in hard interrupt context.
    pub(crate) fn handle_completions(&self) {
        let state = &mut *self.state.lock();
        for _ in 0..state.cq.entries() {
            let Some(entry) = state.cq.pop() else { break };
            if entry.info.is_send() {
                state.tracker.request_was_read();
            } else if let Err(error) = self.receive(state, &entry.decode()) {
                self.registers
                    .log
                    .error(fmt!("cannot receive a management reply: {:?}\n", error));
            }
        }
        state.cq.arm();
    }

    fn receive(&self, state: &mut State, completion: &Completion) -> Result {
        // Receives complete in order. To believe any other would put all later replies out of step.
        let expected = state.received.wrapping_mul(UNIT as u32);
        if (completion.wqe_offset.get() ^ expected) as usize % RING_SIZE != 0 {
            return Err(EPROTO);
        }
        let index = state.received as usize % RECEIVES;
        state.received = state.received.wrapping_add(1);
        let (offset, len) = (index * MAX_MESSAGE_SIZE, completion.length.get() as usize);

        let header: ResponseHeader = self.buffers.load(offset)?;
        let copy = state
            .reply
            .get_mut(..len)
            .filter(|_| len >= RESPONSE_HEADER_SIZE);
        let awaited = match copy {
            Some(copy) if state.tracker.accept(&header, len) => {
                self.buffers.read(offset, copy).is_ok()
            }
            _ => {
                let kind = header.response.message_type;
                self.registers.log.error(fmt!(
                    "ignoring a reply of type {:?} that no request is waiting for\n",
                    kind
                ));
                false
            }
        };

        // The buffer goes back before the caller can wake and cause the next reply.
        state.rq.retire(UNIT as u32);
        let posted = self.post_receive(&mut state.rq, index);
        if awaited {
            self.answered.raise();
        }
        posted
    }

    /// Posts a request, and returns how many milliseconds to wait for its reply at most.
    fn send(&self, mut header: RequestHeader, body: &[u8], tail: &[u8]) -> Result<u32> {
        let size = header.request.size.get() as usize;
        if size > self.max_request {
            return Err(EMSGSIZE);
        }
        let state = &mut *self.state.lock();
        if state.closed {
            return Err(ENODEV);
        }
        state.tracker.begin(&mut header)?;
        self.buffers.write(SEND_BUFFER, header.as_bytes())?;
        self.buffers
            .write(SEND_BUFFER + REQUEST_HEADER_SIZE, body)?;
        self.buffers
            .write(SEND_BUFFER + REQUEST_HEADER_SIZE + body.len(), tail)?;

        let mut wqe = SendWqe::with_oob(
            WqeHeader::default(),
            &SendOob {
                destination: self.destination,
                ..SendOob::new(state.sq.id(), state.cq.id())
            },
        );
        wqe.push(self.sge(SEND_BUFFER, size)).map_err(|_| EINVAL)?;
        let posted = state.sq.post(&mut wqe)?;
        state.sq.ring();
        // The tracker lets no other request in before the device has read this one.
        state.sq.retire(posted);

        Ok(if state.tracker.is_silent() {
            SILENT_TIMEOUT_MS
        } else {
            MAX_TIMEOUT_MS
        })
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
        let _turn = self.turn.lock();
        let limit = self.send(request, body, tail)?;
        let timeout = || self.timeout().min(Delta::from_millis(limit.into()));
        let woken = self.wait(&self.answered, core::slice::from_ref(&self.vector), timeout);
        if woken == Ok(false) {
            let kind = request.request.message_type;
            let message = fmt!("request {:?} was answered without an interrupt\n", kind);
            self.registers.log.error(message);
        }

        let mut state = self.state.lock();
        let (header, len) = state.tracker.finish().ok_or(ETIME)?;
        let reply = state
            .reply
            .get(RESPONSE_HEADER_SIZE..len)
            .unwrap_or_default();
        wire::copy_prefix(out, reply);
        let len = reply.len();
        drop(state);
        if woken.is_err() {
            // The reply came between the timeout and the lock, and must not wake the next request.
            let _ = self.answered.wait(Delta::ZERO);
        }
        Ok((header, len))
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
