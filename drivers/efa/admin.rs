// SPDX-License-Identifier: GPL-2.0

//! The admin queue, on which any number of threads run commands at once.
//!
//! The device fetches commands in order and completes them in any. [`timeout`] describes what
//! becomes of a command whose completion does not come.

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
use comp_ctx::{
    CompCtxPool,
    PendingCmd,
    Waiter,
    DEPTH, //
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
use hwobj::{
    BusyPoll,
    Failure,
    Quarantine, //
};
use kernel::{
    device::{
        Bound,
        Device, //
    },
    prelude::*,
    sync::{
        atomic::Relaxed,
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
    completion::TimedCompletion,
    dma::{
        CoherentBuffer,
        DmaMemory, //
    },
    pci::WorkHandle, //
};

mod comp_ctx;
mod stats;
mod timeout;

pub(crate) use stats::AdminStats;

/// How long a command may take on a device that does not say.
const DEFAULT_TIMEOUT: Delta = Delta::from_secs(30);

/// How often a waiter looks for its completion, in case the interrupt was lost.
const POLL_INTERVAL: Delta = Delta::from_millis(250);

/// The most commands that one doorbell announces.
const BATCH: usize = 8;

/// Makes the entry of a command, given its id and phase.
type Encode<'a> = dyn Fn(u16, bool) -> CommandEntry + 'a;

impl Entry for Completion {
    fn phase(&self) -> bool {
        self.flags.phase()
    }
}

struct State {
    /// Whether commands may be sent. A queue that has been closed is not opened again.
    open: bool,
    timeout: Delta,
    /// When the queue closes, once the device is being removed.
    deadline: Option<Instant<Monotonic>>,
    /// Since when the device has been taken to answer nothing. It is always set while every slot
    /// is overdue, so that no thread waits for one of those.
    stalled: Option<Instant<Monotonic>>,
    producer: Cursor,
    completions: Consumer<Completion>,
    comp_ctx: CompCtxPool,
}

impl State {
    fn is_open(&self) -> bool {
        self.open && self.deadline.is_none_or(|end| end.elapsed().is_negative())
    }

    fn takes_commands(&self) -> bool {
        self.is_open() && self.stalled.is_none()
    }
}

#[pin_data]
pub(crate) struct AdminQueue {
    pub(crate) regs: Arc<Registers>,
    protocol: Protocol,
    /// Written only under `state`.
    commands: CoherentBuffer,
    busy_poll: BusyPoll,
    pub(crate) stats: Arc<AdminStats>,
    /// Runs the work that sweeps the quarantine.
    work: WorkHandle,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    slot_freed: CondVar,
    /// One for each slot.
    #[pin]
    done: [TimedCompletion; DEPTH as usize],
    /// Memory that the device may still use.
    pub(crate) quarantine: Quarantine,
}

impl AdminQueue {
    /// Allocates a queue that the device does not know of yet.
    pub(crate) fn new(
        dev: &Device<Bound>,
        regs: Arc<Registers>,
        protocol: Protocol,
        stats: Arc<AdminStats>,
        work: WorkHandle,
    ) -> Result<Arc<Self>> {
        let size = usize::from(DEPTH) * protocol.command_size();
        let commands = CoherentBuffer::new(dev, size)?;
        let state = State {
            open: false,
            timeout: DEFAULT_TIMEOUT,
            deadline: None,
            stalled: None,
            producer: Cursor::new(DEPTH)?,
            completions: Consumer::new(dev, DEPTH)?,
            comp_ctx: CompCtxPool::new()?,
        };
        let quarantine = Quarantine::new()?;
        let init = pin_init!(Self {
            regs,
            protocol,
            commands,
            busy_poll: BusyPoll::new(module_parameters::poll_us.value()),
            stats,
            work,
            state <- new_spinlock_irq!(state),
            slot_freed <- new_condvar!(),
            done <- pin_init::pin_init_array_from_fn(|_| TimedCompletion::new()),
            quarantine,
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Tells the device where the rings are, and which vector announces completions.
    pub(crate) fn write_ring_regs(&self, vector: u8) {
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

    /// Runs a command and returns its response.
    ///
    /// Signals do not interrupt it, so a dying process can destroy its objects. `ETIME` means that
    /// the device may yet carry the command out; after any other error it has not.
    pub(crate) fn run<C: Command>(&self, command: &C) -> Result<C::Response> {
        Ok(self.run_with(ControlData::None, command)?)
    }

    /// Like [`Self::run`], for a command that points to more data or whose late reply matters.
    pub(crate) fn run_with<C: Command>(
        &self,
        data: ControlData,
        command: &C,
    ) -> Result<C::Response, Failure> {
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
        .map_err(Error::from)
    }

    /// Runs commands that do not depend on each other at the same time, and gives the first error.
    pub(crate) fn run_all<C: Command>(&self, commands: &[C], replies: &mut [Payload]) -> Result {
        let mut work = commands.iter().zip(replies).peekable();
        while work.peek().is_some() {
            let mut batch = [const { None }; BATCH];
            let mut state = self.state.lock();
            let mut outcome = self.wait_for_slot(&mut state);
            // To wait for a second slot while holding one could deadlock.
            for entry in batch.iter_mut().filter(|_| outcome.is_ok()) {
                let Some((command, reply)) = work.next_if(|_| state.comp_ctx.has_room()) else {
                    break;
                };
                let encode = |id, phase| {
                    self.protocol
                        .encode_command(id, phase, ControlData::None, command)
                };
                *entry = Some((self.enqueue(&mut state, &encode), reply));
            }
            if outcome.is_ok() {
                self.ring_doorbell(&state);
            }
            drop(state);
            // The batch has one timeout.
            let mut start = None;
            for (cmd, reply) in batch.into_iter().flatten() {
                let done = cmd.and_then(|cmd| Ok(self.wait(C::OPCODE, cmd, &mut start)?));
                let payload = done.and_then(|done| self.outcome(C::OPCODE, done));
                outcome = outcome.and(payload.map(|payload| *reply = payload));
            }
            outcome.inspect_err(|_| self.stats.cmd_err.add(1, Relaxed))?;
        }
        Ok(())
    }

    fn run_encoded(&self, opcode: Opcode, encode: &Encode<'_>) -> Result<Payload, Failure> {
        self.exchange(opcode, encode, |done| self.outcome(opcode, done))
    }

    fn exchange<T>(
        &self,
        opcode: Opcode,
        encode: &Encode<'_>,
        parse: impl FnOnce(Completion) -> Result<T>,
    ) -> Result<T, Failure> {
        self.submit(encode)
            .map_err(Failure::Refused)
            .and_then(|cmd| self.wait(opcode, cmd, &mut None))
            .and_then(|done| parse(done).map_err(Failure::Refused))
            .inspect_err(|_| self.stats.cmd_err.add(1, Relaxed))
    }

    fn submit(&self, encode: &Encode<'_>) -> Result<PendingCmd> {
        let mut state = self.state.lock();
        self.wait_for_slot(&mut state)?;
        self.enqueue(&mut state, encode)
            .inspect(|_| self.ring_doorbell(&state))
    }

    fn wait_for_slot(&self, state: &mut SpinLockIrqGuard<'_, State>) -> Result {
        // Within one timeout a slot is freed, or all are overdue and the queue stalls.
        while state.takes_commands() && !state.comp_ctx.has_room() {
            self.slot_freed.wait(state);
        }
        state.takes_commands().then_some(()).ok_or(ENODEV)
    }

    fn enqueue(&self, state: &mut State, encode: &Encode<'_>) -> Result<PendingCmd> {
        let cmd = state.comp_ctx.alloc(state.producer.count()).ok_or(EBUSY)?;
        // There are no more slots than entries and the device fetches in order, so it is done with
        // this entry.
        let entry = encode(cmd.id(), state.producer.phase());
        let offset = state.producer.index() * self.protocol.command_size();
        if let Err(error) = self.commands.write(offset, entry.as_bytes()) {
            state.comp_ctx.free(cmd);
            return Err(error);
        }
        state.producer.advance();
        self.stats.submitted_cmd.add(1, Relaxed);
        Ok(cmd)
    }

    fn ring_doorbell(&self, state: &State) {
        self.regs
            .write::<{ regs::AQ_DOORBELL }>((state.producer.count() as u16).into());
    }

    /// Waits for a command's completion. The timeout counts from `start`, which is set if need be.
    fn wait(
        &self,
        opcode: Opcode,
        cmd: PendingCmd,
        start: &mut Option<Instant<Monotonic>>,
    ) -> Result<Completion, Failure> {
        self.wait_for(opcode, cmd, start, None)
            .or_else(|cmd| self.time_out(opcode, cmd))
    }

    /// Returns the completion, or the ticket after `timeout`, which by default is the queue's.
    fn wait_for(
        &self,
        opcode: Opcode,
        cmd: PendingCmd,
        start: &mut Option<Instant<Monotonic>>,
        timeout: Option<Delta>,
    ) -> Result<Completion, PendingCmd> {
        let mut state = self.state.lock();
        self.reap(&mut state);
        // While threads sleep on the queue, the processor is better spent on their next commands.
        if !state.comp_ctx.is_done(&cmd) && !state.comp_ctx.has_sleeper() {
            drop(state);
            self.busy_poll.until(|| {
                let mut state = self.state.lock();
                self.reap(&mut state);
                state.comp_ctx.is_done(&cmd)
            });
            state = self.state.lock();
        }

        let mut polled = false;
        // A signal may be left over from a command in this slot whose waiter had just timed out.
        while state.comp_ctx.sleep(&cmd) {
            let elapsed = start.get_or_insert_with(Instant::now).elapsed();
            let remaining = timeout.unwrap_or(state.timeout) - elapsed;
            if remaining.is_negative() || !state.is_open() {
                return Err(cmd);
            }
            drop(state);
            let woken = self.done[cmd.slot()].wait_timeout(remaining.min(POLL_INTERVAL));
            let gone = !woken && self.regs.device_is_gone();
            state = self.state.lock();
            polled = !woken && !state.comp_ctx.is_done(&cmd);
            state.open &= !gone;
            self.reap(&mut state);
        }
        let completion = state.comp_ctx.take(cmd)?;
        drop(state);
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
                continue;
            }
            let Some(waiter) = state.comp_ctx.complete(completion) else {
                self.regs
                    .log
                    .error(fmt!("no command waits for completion {:#x}\n", id));
                continue;
            };
            self.stats.completed_cmd.add(1, Relaxed);
            state.stalled = None;
            match waiter {
                Waiter::Polling => (),
                Waiter::Sleeping(slot) => self.done[slot].complete(),
                Waiter::TimedOut(late) => self.deliver_late(late, &completion),
            }
        }
    }
}
