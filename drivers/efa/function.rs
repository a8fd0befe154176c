// SPDX-License-Identifier: GPL-2.0

//! The life of one PCI function: probe, recovery, shutdown and removal.
//!
//! A reset destroys the queues of every program, and most programs would poll them for ever. So
//! the device is reset only while no context is open. The RDMA device stays registered meanwhile,
//! and keeps its name, its `/dev` node, its network namespace and its counters' mode.

use crate::{
    device::Efa,
    features::Features,
    hardware::{
        Hardware,
        Queues,
        Started, //
    },
    health::Monitor,
    holders::Holders,
    module_parameters,
    regs::Registers, //
};
use efa_wire::regs::ResetReason;
use kernel::{
    device::{
        Bound,
        Core, //
    },
    pci,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    }, //
};
use kernel_ext::pci::{
    DeviceWork,
    Driver,
    Probe, //
};

/// How often the device is looked at.
const POLL_MS: Msecs = 1000;
/// The pause after a restart that has failed. It doubles with each further failure.
const FIRST_PAUSE: Delta = Delta::from_secs(1);
const LONGEST_PAUSE: Delta = Delta::from_secs(10);

/// The RDMA device, and what it was registered with.
struct Registered {
    _registration: rdma::Registration<Efa>,
    features: Features,
    event_queues: usize,
}

impl Registered {
    /// Returns whether the device is still as the RDMA core knows it.
    fn describes(&self, started: &Started) -> bool {
        self.features.matches(&started.features)
            && self.event_queues == started.queues.event_queues.len()
    }
}

struct Running {
    queues: Arc<Queues>,
    monitor: Monitor,
}

struct State {
    registered: Option<Registered>,
    running: Option<Running>,
    holders: Arc<Holders>,
    hardware: Hardware,
    /// When the last restart failed, and how long after that the next may begin.
    restarted: Instant<Monotonic>,
    pause: Delta,
    shut_down: bool,
}

impl State {
    fn run(&mut self, started: &Started) {
        self.running = Some(Running {
            queues: started.queues.clone(),
            monitor: Monitor::new(&self.hardware.counters, &started.features.hints),
        });
    }

    /// Registers a device that has been started. After an error it is stopped.
    fn register(&mut self, pdev: &pci::Device<Bound>, started: Started) -> Result {
        self.run(&started);
        let Started {
            queues,
            features,
            bars,
        } = started;
        let event_queues = queues.event_queues.len();
        self.holders.set_queues(Some(queues));

        let register = || {
            let mut config = rdma::Config::new("efa", rdma::Transport::Vendor);
            config.node_guid = features.device.guid;
            config.num_comp_vectors = event_queues.max(1).try_into()?;
            config.events = Some(&self.hardware.events);
            let (holders, counters) = (self.holders.clone(), self.hardware.counters.clone());
            let efa = Efa::new(
                pdev,
                holders,
                counters,
                features.clone(),
                bars,
                event_queues != 0,
            )?;
            rdma::Registration::new(pdev.as_ref(), &config, efa)
        };
        let registration = register().inspect_err(|error| {
            dev_err!(pdev, "cannot register with the RDMA core: {:?}\n", error);
            self.remove(ResetReason::INIT_ERROR);
        })?;
        self.registered = Some(Registered {
            _registration: registration,
            features,
            event_queues,
        });
        Ok(())
    }

    /// Resets and starts the device, unless a context is open. Returns whether it has done so.
    fn restart_if_idle(&mut self, pdev: &pci::Device<Bound>, cause: Option<&str>) -> Result<bool> {
        let holders = self.holders.clone();
        let Some(mut idle) = holders.lock_if_idle() else {
            return Ok(false);
        };
        if let Some(cause) = cause {
            dev_warn!(pdev, "resetting the device: {}\n", cause);
        }
        if let Some(running) = self.running.take() {
            // The event queues go with the reset, so there is no need to wait for answers.
            running.queues.admin.close();
        }
        idle.set_queues(None);
        let started = self.hardware.restart(pdev)?;
        if self
            .registered
            .as_ref()
            .is_some_and(|it| it.describes(&started))
        {
            self.run(&started);
            idle.set_queues(Some(started.queues));
            return Ok(true);
        }
        // Unregistering waits for the verbs that wait for this lock.
        drop(idle);
        if self.registered.take().is_some() {
            dev_warn!(
                pdev,
                "the device's attributes have changed, so it is registered anew\n"
            );
        }
        self.register(pdev, started).map(|()| true)
    }

    fn serve(&mut self, pdev: &pci::Device<Bound>) {
        let cause = match (&mut self.running, self.hardware.management()) {
            (Some(Running { queues, monitor }), Some(management)) => {
                match monitor.check(pdev.as_ref(), management, queues, &self.holders) {
                    None => return,
                    cause => cause,
                }
            }
            _ if self.restarted.elapsed() < self.pause => return,
            _ => None,
        };
        if !module_parameters::recover.value() {
            return;
        }
        match self.restart_if_idle(pdev, cause) {
            Ok(false) => (),
            Ok(true) => {
                dev_info!(pdev, "the device has recovered\n");
                self.pause = Delta::ZERO;
            }
            Err(error) => {
                dev_err!(
                    pdev,
                    "cannot restart the device, and will try again: {:?}\n",
                    error
                );
                self.restarted = Instant::now();
                self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            }
        }
    }

    /// Destroys every object and stops the device. The commands for that share one timeout.
    fn remove(&mut self, reason: ResetReason) {
        if let Some(running) = &self.running {
            running.queues.admin.begin_removal();
        }
        self.registered = None;
        self.holders.set_queues(None);
        self.running = None;
        self.hardware.stop(reason);
    }
}

/// A bound device.
pub(crate) struct Function {
    _service: DeviceWork,
    state: Arc<Mutex<Option<State>>>,
}

impl Driver for Function {
    const ID_TABLE: pci::IdTable<()> = &crate::PCI_TABLE;

    fn probe(probe: Probe<'_, '_>) -> Result<Self> {
        let regs = Arc::pin_init(Registers::new(&probe)?, GFP_KERNEL)?;
        // Firmware that is slow to come up may answer later.
        let defer = |error| if error == ETIME { EPROBE_DEFER } else { error };
        regs.reset(ResetReason::NORMAL).map_err(defer)?;
        let (protocol, dma_mask) = (regs.protocol()?, regs.dma_mask()?);
        let pdev = probe.configure_dma(dma_mask, u32::MAX)?;

        let shared = Arc::pin_init(new_mutex!(None::<State>), GFP_KERNEL)?;
        let state = shared.clone();
        let service = DeviceWork::new(pdev, move |pdev| {
            let mut state = state.lock();
            (*state)
                .as_mut()
                .filter(|state| !state.shut_down)?
                .serve(pdev);
            Some(POLL_MS)
        })?;
        let work = service.handle();
        let mut state = State {
            registered: None,
            running: None,
            holders: Holders::new(work.clone())?,
            hardware: Hardware::new(regs, dma_mask, work.clone())?,
            restarted: Instant::now(),
            pause: Delta::ZERO,
            shut_down: false,
        };
        let started = state.hardware.start(pdev, protocol);
        if let Err(error) = started.and_then(|started| state.register(pdev, started)) {
            state.hardware.finish(pdev);
            return Err(error);
        }
        *shared.lock() = Some(state);
        work.schedule();
        Ok(Self {
            _service: service,
            state: shared,
        })
    }

    fn shutdown(&self) {
        let mut state = self.state.lock();
        let Some(state) = &mut *state else {
            return;
        };
        state.shut_down = true;
        if let Some(Running { queues, .. }) = &state.running {
            queues.admin.begin_removal();
            for queue in &queues.event_queues {
                // The failure is logged, and the reset destroys the queue anyway.
                let _ = queue.hw().destroy();
            }
        }
        state.hardware.stop(ResetReason::SHUTDOWN);
    }

    fn unbind(&self, pdev: &pci::Device<Core<'_>>) {
        // The service cannot be running, as it needs the lock that the bus holds.
        let state = self.state.lock().take();
        if let Some(mut state) = state {
            state.remove(ResetReason::NORMAL);
            state.hardware.finish(pdev);
        }
    }
}
