// SPDX-License-Identifier: GPL-2.0

//! The admin queue, on which any number of threads run commands at once.

use crate::{
    module_parameters,
    regs::{
        caps_timeout,
        Registers, //
    },
    ring::{
        Consumer,
        Cursor,
        Entry, //
    }, //
};
use efa_wire::{
    admin::{
        Command,
        CommandEntry,
        Completion,
        ControlData,
        Opcode,
        Payload,
        Protocol,
        Status,
        COMPLETION_SIZE, //
    },
    feature::HwHints,
    regs::{
        self,
        AqCaps,
        RingCaps, //
    }, //
};
use kernel::{
    device::{
        Bound,
        Device, //
    },
    dma::Coherent,
    prelude::*,
    sync::{
        new_condvar,
        new_spinlock_irq,
        Arc,
        CondVar,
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
    dma::Memory,
    quarantine::Quarantine,
    signal::Signal,
    spin::Spinner, //
};
use mask::Mask;
use slots::{
    Slots,
    Ticket,
    DEPTH, //
};

mod mask;
mod slots;

/// How long a command may take on a device that does not say.
const DEFAULT_TIMEOUT: Delta = Delta::from_secs(30);

/// How often a waiter looks for its completion, in case the interrupt was lost.
const POLL_INTERVAL: Delta = Delta::from_millis(250);

/// How soon it looks after unmasking, as a completion can come before that store has arrived.
const AFTER_UNMASKING: Delta = Delta::from_millis(1);

/// The most commands that one doorbell announces.
const BATCH: usize = 8;

/// Makes the entry of a command, given its id and phase.
type Encode<'a> = dyn Fn(u16, bool) -> CommandEntry + 'a;

impl Entry for Completion {
    fn phase(&self) -> bool {
        self.flags.phase()
    }
}

/// What has happened on the queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) submitted: u64,
    pub(crate) completed: u64,
    pub(crate) failed: u64,
    pub(crate) timed_out: u64,
}

fn bump(counter: &mut u64) {
    *counter = counter.wrapping_add(1);
}

struct State {
    /// Whether commands may be sent. A timeout ends that for good: the device's state is unknown
    /// from then on, and a late completion must not meet another command.
    open: bool,
    timeout: Delta,
    producer: Cursor,
    completions: Consumer<Completion>,
    slots: Slots,
    mask: Mask,
    counters: Counters,
}

#[pin_data]
pub(crate) struct Admin {
    pub(crate) regs: Arc<Registers>,
    protocol: Protocol,
    /// Written only under `state`.
    commands: Coherent<[u8]>,
    spinner: Spinner,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    slot_freed: CondVar,
    /// One for each slot.
    #[pin]
    done: [Signal; DEPTH as usize],
    /// Memory that the device may still use.
    #[pin]
    pub(crate) quarantine: Quarantine,
}

impl Admin {
    /// Allocates a queue that the device does not know of yet.
    pub(crate) fn new(
        dev: &Device<Bound>,
        regs: Arc<Registers>,
        protocol: Protocol,
    ) -> Result<Arc<Self>> {
        let size = usize::from(DEPTH) * protocol.command_size();
        let commands = Coherent::zeroed_slice(dev, size, GFP_KERNEL)?;
        let state = State {
            open: false,
            timeout: DEFAULT_TIMEOUT,
            producer: Cursor::new(DEPTH)?,
            completions: Consumer::new(dev, DEPTH)?,
            slots: Slots::new()?,
            mask: Mask::default(),
            counters: Counters::default(),
        };
        let init = pin_init!(Self {
            regs,
            protocol,
            commands,
            spinner: Spinner::new(module_parameters::poll_us.value()),
            state <- new_spinlock_irq!(state),
            slot_freed <- new_condvar!(),
            done <- pin_init::pin_init_array_from_fn(|_| Signal::new()),
            quarantine <- Quarantine::new(),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Tells the device where the rings are, and which vector announces completions.
    pub(crate) fn announce(&self, vector: u8) {
        let command_size = self.protocol.command_size() as u16;
        let caps = AqCaps::default()
            .with_depth(DEPTH)
            .with_entry_size(command_size);
        let address = self.commands.dma_address();
        self.regs
            .write_address::<{ regs::AQ_BASE_LO }, { regs::AQ_BASE_HI }>(address);
        self.regs.write::<{ regs::AQ_CAPS }>(caps.get());

        let caps = RingCaps::default()
            .with_depth(DEPTH)
            .with_entry_size(COMPLETION_SIZE as u8)
            .with_vector(vector);
        let address = self.state.lock().completions.address();
        self.regs
            .write_address::<{ regs::ACQ_BASE_LO }, { regs::ACQ_BASE_HI }>(address);
        self.regs.write::<{ regs::ACQ_CAPS }>(caps.get());
    }

    /// Starts to take commands.
    pub(crate) fn open(&self) -> Result {
        let timeout = caps_timeout(self.regs.caps()?.admin_timeout());
        let mut state = self.state.lock();
        state.timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        state.open = true;
        Ok(())
    }

    /// Makes every further command fail with `ENODEV`, and those in flight time out soon.
    pub(crate) fn close(&self) {
        self.state.lock().open = false;
        self.slot_freed.notify_all();
    }

    pub(crate) fn apply_hints(&self, hints: &HwHints) {
        if hints.admin_timeout_ms != 0 {
            self.state.lock().timeout = Delta::from_millis(hints.admin_timeout_ms.get().into());
        }
    }

    pub(crate) fn counters(&self) -> Counters {
        self.state.lock().counters
    }

    /// Runs a command and returns its response.
    ///
    /// Signals do not interrupt it, so a dying process can destroy its objects. `ETIME` means that
    /// the device may yet carry the command out; after any other error it has not.
    pub(crate) fn run<C: Command>(&self, command: &C) -> Result<C::Response> {
        self.run_with(ControlData::None, command)
    }

    /// Like [`Self::run`], for a command that points to more data.
    pub(crate) fn run_with<C: Command>(
        &self,
        data: ControlData,
        command: &C,
    ) -> Result<C::Response> {
        let encode = |id, phase| self.protocol.encode_command(id, phase, data, command);
        self.run_encoded(C::OPCODE, &encode)
            .map(|payload| payload.parse())
    }

    /// Finds out whether the device takes a command that has no effect. A refusal is no error.
    pub(crate) fn accepts<C: Command>(&self, command: &C) -> Result<bool> {
        let protocol = self.protocol;
        let encode = |id, phase| protocol.encode_command(id, phase, ControlData::None, command);
        self.exchange(C::OPCODE, &encode, |completion| match completion.status {
            Status::UNSUPPORTED_OPCODE | Status::MALFORMED_REQUEST | Status::ILLEGAL_PARAMETER => {
                Ok(false)
            }
            _ => self.outcome(C::OPCODE, completion).map(|_| true),
        })
    }

    /// Runs commands that do not depend on each other at the same time, and gives the first error.
    pub(crate) fn run_all<C: Command>(&self, commands: &[C], replies: &mut [Payload]) -> Result {
        let mut work = commands.iter().zip(replies).peekable();
        while work.peek().is_some() {
            let mut batch = [const { None }; BATCH];
            let mut state = self.state.lock();
            let mut outcome = self.await_slot(&mut state);
            // To wait for a second slot while holding one could deadlock.
            for entry in batch.iter_mut().filter(|_| outcome.is_ok()) {
                let Some((command, reply)) = work.next_if(|_| state.slots.has_room()) else {
                    break;
                };
                let encode = |id, phase| {
                    self.protocol
                        .encode_command(id, phase, ControlData::None, command)
                };
                *entry = Some((self.enqueue(&mut state, &encode), reply));
            }
            if outcome.is_ok() {
                self.ring(&state);
            }
            drop(state);
            for (ticket, reply) in batch.into_iter().flatten() {
                let done = ticket.and_then(|ticket| self.wait(C::OPCODE, ticket));
                let payload = done.and_then(|done| self.outcome(C::OPCODE, done));
                outcome = outcome.and(payload.map(|payload| *reply = payload));
            }
            outcome.inspect_err(|_| bump(&mut self.state.lock().counters.failed))?;
        }
        Ok(())
    }

    fn run_encoded(&self, opcode: Opcode, encode: &Encode<'_>) -> Result<Payload> {
        self.exchange(opcode, encode, |done| self.outcome(opcode, done))
    }

    fn exchange<T>(
        &self,
        opcode: Opcode,
        encode: &Encode<'_>,
        judge: impl FnOnce(Completion) -> Result<T>,
    ) -> Result<T> {
        self.submit(encode)
            .and_then(|ticket| self.wait(opcode, ticket))
            .and_then(judge)
            .inspect_err(|_| bump(&mut self.state.lock().counters.failed))
    }

    fn submit(&self, encode: &Encode<'_>) -> Result<Ticket> {
        let mut state = self.state.lock();
        self.await_slot(&mut state)?;
        self.enqueue(&mut state, encode)
            .inspect(|_| self.ring(&state))
    }

    fn await_slot(&self, state: &mut SpinLockIrqGuard<'_, State>) -> Result {
        // Each slot is freed, or the queue closed, within one timeout.
        while state.open && !state.slots.has_room() {
            self.slot_freed.wait(state);
        }
        state.open.then_some(()).ok_or(ENODEV)
    }

    fn enqueue(&self, state: &mut State, encode: &Encode<'_>) -> Result<Ticket> {
        let ticket = state.slots.claim(state.producer.count()).ok_or(EBUSY)?;
        // There are no more slots than entries and the device fetches in order, so it is done with
        // this entry.
        let entry = encode(ticket.id(), state.producer.phase());
        let offset = state.producer.index() * self.protocol.command_size();
        if let Err(error) = self.commands.write(offset, entry.as_bytes()) {
            state.slots.release(ticket);
            return Err(error);
        }
        state.producer.advance();
        bump(&mut state.counters.submitted);
        Ok(ticket)
    }

    fn ring(&self, state: &State) {
        self.regs
            .write::<{ regs::AQ_DOORBELL }>((state.producer.count() as u16).into());
    }

    /// Lets the management interrupt through again, if a run of commands has masked it.
    ///
    /// Asynchronous events share it, so this must be called now and then.
    pub(crate) fn unmask(&self) {
        self.unmask_locked(&mut self.state.lock());
    }

    /// Returns whether the interrupt was masked.
    fn unmask_locked(&self, state: &mut State) -> bool {
        let masked = state.mask.lift() && state.open;
        if masked {
            self.regs.mask_interrupt(false);
            // The device need not raise an interrupt for what came while that was masked.
            self.reap(state);
        }
        masked
    }

    fn wait(&self, opcode: Opcode, ticket: Ticket) -> Result<Completion> {
        let mut state = self.state.lock();
        self.reap(&mut state);
        // While threads sleep on the queue, the processor is better spent on their next commands.
        if !state.slots.is_done(&ticket) && !state.slots.has_sleeper() {
            drop(state);
            self.spinner.until(|| {
                let mut state = self.state.lock();
                self.reap(&mut state);
                state.slots.is_done(&ticket)
            });
            state = self.state.lock();
        }

        let mut interval = POLL_INTERVAL;
        if !state.slots.is_done(&ticket) {
            if self.unmask_locked(&mut state) {
                interval = AFTER_UNMASKING;
            }
        } else if state.open && !state.slots.has_sleeper() && state.mask.note_polled() {
            self.regs.mask_interrupt(true);
        }

        let (mut start, mut polled) = (None, false);
        // A signal may be left over from a command in this slot whose waiter had just timed out.
        while state.open && state.slots.sleep(&ticket) {
            let elapsed = start
                .get_or_insert_with(Instant::<Monotonic>::now)
                .elapsed();
            let remaining = state.timeout - elapsed;
            drop(state);
            let woken = self.done[ticket.slot()].wait(remaining.min(interval));
            let late = !woken && (remaining <= interval || self.regs.device_is_gone());
            state = self.state.lock();
            polled = !woken && interval == POLL_INTERVAL && !state.slots.is_done(&ticket);
            interval = POLL_INTERVAL;
            self.reap(&mut state);
            if late && !state.slots.is_done(&ticket) {
                bump(&mut state.counters.timed_out);
                break;
            }
        }
        let completion = state.slots.release(ticket);
        // Under the same lock as the release, so that no command ever gets this slot.
        state.open &= completion.is_some();
        drop(state);

        let Some(completion) = completion else {
            self.regs.log.error(fmt!(
                "{:?} got no answer; no more commands will be sent\n",
                opcode
            ));
            self.slot_freed.notify_all();
            let gone = self.regs.device_is_gone();
            return Err(if gone { ENODEV } else { ETIME });
        };
        if polled {
            self.regs
                .log
                .error(fmt!("{:?} completed without an interrupt\n", opcode));
        }
        self.slot_freed.notify_one();
        Ok(completion)
    }

    fn outcome(&self, opcode: Opcode, completion: Completion) -> Result<Payload> {
        let error = match completion.status {
            Status::SUCCESS => return Ok(completion.payload),
            Status::RESOURCE_ALLOCATION_FAILURE => ENOMEM,
            Status::UNSUPPORTED_OPCODE => EOPNOTSUPP,
            _ => EINVAL,
        };
        self.regs.log.error(fmt!(
            "{:?} failed with status {:?}\n",
            opcode,
            completion.status
        ));
        Err(error)
    }

    /// Wakes the threads whose commands have completed.
    pub(crate) fn handle_interrupt(&self) {
        self.reap(&mut self.state.lock());
    }

    fn reap(&self, state: &mut State) {
        for completion in state.completions.drain() {
            let id = completion.tag.id();
            if self.protocol.verify_completion(&completion).is_err() {
                self.regs
                    .log
                    .error(fmt!("the completion with id {:#x} is corrupt\n", id));
            } else if let Some((slot, asleep)) = state.slots.complete(completion) {
                bump(&mut state.counters.completed);
                if asleep {
                    self.done[slot].raise();
                }
            } else {
                self.regs
                    .log
                    .error(fmt!("no command waits for completion {:#x}\n", id));
            }
        }
    }
}
