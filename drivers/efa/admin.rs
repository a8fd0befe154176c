// SPDX-License-Identifier: GPL-2.0

//! The admin queue, on which any number of threads run commands at once.

use crate::{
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
    quarantine::Quarantine,
    signal::Signal, //
};
use slots::{
    Slots,
    Ticket,
    DEPTH, //
};

mod slots;

/// How long a command may take on a device that does not say.
const DEFAULT_TIMEOUT: Delta = Delta::from_secs(30);

/// How often a waiter looks for its completion, in case the interrupt was lost.
const POLL_INTERVAL: Delta = Delta::from_millis(250);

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
    counters: Counters,
}

#[pin_data]
pub(crate) struct Admin {
    pub(crate) regs: Arc<Registers>,
    protocol: Protocol,
    /// Written only under `state`.
    commands: Coherent<[u8]>,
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
            counters: Counters::default(),
        };
        let init = pin_init!(Self {
            regs,
            protocol,
            commands,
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

    fn run_encoded(
        &self,
        opcode: Opcode,
        encode: &dyn Fn(u16, bool) -> CommandEntry,
    ) -> Result<Payload> {
        self.exchange(opcode, encode, |done| self.outcome(opcode, done))
    }

    fn exchange<T>(
        &self,
        opcode: Opcode,
        encode: &dyn Fn(u16, bool) -> CommandEntry,
        judge: impl FnOnce(Completion) -> Result<T>,
    ) -> Result<T> {
        self.submit(encode)
            .and_then(|(ticket, timeout)| self.wait(opcode, ticket, timeout))
            .and_then(judge)
            .inspect_err(|_| bump(&mut self.state.lock().counters.failed))
    }

    fn submit(&self, encode: &dyn Fn(u16, bool) -> CommandEntry) -> Result<(Ticket, Delta)> {
        let mut state = self.state.lock();
        let ticket = loop {
            if !state.open {
                return Err(ENODEV);
            }
            let sequence = state.producer.count();
            match state.slots.claim(sequence) {
                Some(ticket) => break ticket,
                // Each slot is freed, or the queue closed, within one timeout.
                None => self.slot_freed.wait(&mut state),
            }
        };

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
        self.regs
            .write::<{ regs::AQ_DOORBELL }>((state.producer.count() as u16).into());
        Ok((ticket, state.timeout))
    }

    fn wait(&self, opcode: Opcode, ticket: Ticket, timeout: Delta) -> Result<Completion> {
        let start = Instant::<Monotonic>::now();
        // A signal may be left over from a command in this slot whose waiter found it by polling.
        let (mut state, polled) = loop {
            let remaining = timeout - start.elapsed();
            let woken = self.done[ticket.slot()].wait(remaining.min(POLL_INTERVAL));
            let gone = !woken && self.regs.device_is_gone();
            let mut state = self.state.lock();
            let polled = !woken && !state.slots.is_done(&ticket);
            if polled {
                self.reap(&mut state);
            }
            if state.slots.is_done(&ticket) || !state.open {
                break (state, polled);
            }
            if gone || start.elapsed() >= timeout {
                bump(&mut state.counters.timed_out);
                break (state, polled);
            }
        };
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
            return Err(ETIME);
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
            } else if let Some(slot) = state.slots.complete(completion) {
                bump(&mut state.counters.completed);
                self.done[slot].raise();
            } else {
                self.regs
                    .log
                    .error(fmt!("no command waits for completion {:#x}\n", id));
            }
        }
    }
}
