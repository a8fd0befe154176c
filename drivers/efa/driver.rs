// SPDX-License-Identifier: GPL-2.0

//! The PCI driver: probe, recovery, shutdown and removal (`efa_main.c`).
//!
//! Probe resets the device, reads its admin API version and DMA width, starts it ([`crate::com`])
//! and registers it with the RDMA core. Removal unregisters first, because destroying the verbs
//! objects and the EQs needs the admin queue, and resets the device last.
//!
//! Recovery is one work item, as in `mana`. It checks the device ([`crate::health`]), stops a
//! failed device and starts it again, and backs off while starting fails.
//!
//! A reset destroys every QP and CQ, and most programs would go on polling them for ever. So the
//! device is reset only while no user context is open. The `ib_device` stays registered meanwhile,
//! and keeps its name, its `/dev` node, its network namespace and its counter mode.

use crate::{
    com::{
        ActiveDev,
        EfaComDev, //
    },
    context_list::ContextList,
    device::Efa,
    features::Features,
    health::HealthCheck,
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

/// How often the work checks the device.
const POLL_MS: Msecs = 1000;
/// The pause after a restart that has failed. It doubles with each further failure.
const MIN_BACKOFF: Delta = Delta::from_secs(1);
const MAX_BACKOFF: Delta = Delta::from_secs(10);

/// The registration with the RDMA core, and the attributes that it was made with.
struct IbDevice {
    _registration: rdma::Registration<Efa>,
    features: Features,
    #[doc(alias = "neqs")]
    eq_count: usize,
}

/// All that the driver keeps for a bound device. The work and the bus callbacks share it.
struct State {
    ibdev: Option<IbDevice>,
    /// `None` while the device is stopped.
    health: Option<HealthCheck>,
    contexts: Arc<ContextList>,
    #[doc(alias = "edev")]
    com: EfaComDev,
    /// When the last restart failed. The next may begin `backoff` later.
    failed_at: Instant<Monotonic>,
    backoff: Delta,
    shut_down: bool,
}

impl State {
    /// Registers a started device with the RDMA core. After an error the device is stopped.
    #[doc(alias = "efa_ib_device_add")]
    fn register(&mut self, pdev: &pci::Device<Bound>, active: Arc<ActiveDev>) -> Result {
        self.health = Some(HealthCheck::new(&active));
        self.contexts.set_active(Some(active.clone()));

        // The closure consumes `active`, so that `remove` destroys the EQs before the reset.
        let register = |active: Arc<ActiveDev>| {
            let mut config = rdma::Config::new("efa", rdma::Transport::Vendor);
            config.node_guid = active.features.device.guid;
            config.num_comp_vectors = active.eqs.len().max(1).try_into()?;
            config.events = Some(&self.com.events);
            let efa = Efa::new(pdev, self.contexts.clone(), &active)?;
            Ok(IbDevice {
                _registration: rdma::Registration::new(pdev.as_ref(), &config, efa)?,
                features: active.features.clone(),
                eq_count: active.eqs.len(),
            })
        };
        self.ibdev = Some(register(active).inspect_err(|error: &Error| {
            dev_err!(pdev, "cannot register with the RDMA core: {:?}\n", error);
            self.remove(ResetReason::INIT_ERROR);
        })?);
        Ok(())
    }

    /// Resets and starts the device, unless a user context is open. Returns whether it did.
    fn restart_if_idle(&mut self, pdev: &pci::Device<Bound>, cause: Option<&str>) -> Result<bool> {
        let contexts = self.contexts.clone();
        let Some(mut idle) = contexts.lock_if_idle() else {
            return Ok(false);
        };
        if let Some(cause) = cause {
            dev_warn!(pdev, "resetting the device: {}\n", cause);
        }
        if let Some(health) = self.health.take() {
            // The reset destroys the EQs, so there is no need to wait for `DESTROY_EQ`.
            health.active.admin.close();
        }
        idle.active = None;
        let active = self.com.restart(pdev)?;
        let unchanged = |old: &IbDevice| {
            old.features.matches(&active.features) && old.eq_count == active.eqs.len()
        };
        if self.ibdev.as_ref().is_some_and(unchanged) {
            self.health = Some(HealthCheck::new(&active));
            idle.active = Some(active);
            return Ok(true);
        }
        // Unregistering waits for running verbs, which may be waiting for this lock.
        drop(idle);
        if self.ibdev.take().is_some() {
            dev_warn!(
                pdev,
                "the device's attributes have changed, so it is registered anew\n"
            );
        }
        self.register(pdev, active).map(|()| true)
    }

    /// One run of the work: checks a started device, and restarts a failed or stopped one.
    fn check_and_recover(&mut self, pdev: &pci::Device<Bound>) {
        let cause = match &mut self.health {
            Some(health) => match health.check(pdev.as_ref(), &self.contexts) {
                None => return,
                cause => cause,
            },
            None if self.failed_at.elapsed() < self.backoff => return,
            None => None,
        };
        if !module_parameters::recover.value() {
            return;
        }
        match self.restart_if_idle(pdev, cause) {
            Ok(false) => (),
            Ok(true) => {
                dev_info!(pdev, "the device has recovered\n");
                self.backoff = Delta::ZERO;
            }
            Err(error) => {
                dev_err!(
                    pdev,
                    "cannot restart the device, and will try again: {:?}\n",
                    error
                );
                self.failed_at = Instant::now();
                self.backoff = (self.backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
            }
        }
    }

    /// Destroys every object and stops the device. The destroy commands share one timeout.
    #[doc(alias("efa_ib_device_remove", "efa_remove_device"))]
    fn remove(&mut self, reason: ResetReason) {
        if let Some(health) = &self.health {
            health.active.admin.begin_removal();
        }
        self.ibdev = None;
        self.contexts.set_active(None);
        self.health = None;
        self.com.stop(reason);
    }
}

/// The driver data of a bound PCI device.
#[doc(alias = "efa_pci_driver")]
pub(crate) struct EfaPci {
    _work: DeviceWork,
    state: Arc<Mutex<Option<State>>>,
}

impl Driver for EfaPci {
    const ID_TABLE: pci::IdTable<()> = &crate::PCI_TABLE;

    /// `efa_probe` and `efa_probe_device` in C, with `efa_device_init`.
    fn probe(probe: Probe<'_, '_>) -> Result<Self> {
        let regs = Arc::pin_init(Registers::new(&probe)?, GFP_KERNEL)?;
        // Firmware that is slow to come up may answer later.
        let defer = |error| if error == ETIME { EPROBE_DEFER } else { error };
        regs.reset(ResetReason::NORMAL).map_err(defer)?;
        let (protocol, dma_mask) = (regs.protocol()?, regs.dma_mask()?);
        let pdev = probe.configure_dma(dma_mask, u32::MAX)?;

        let shared = Arc::pin_init(new_mutex!(None::<State>), GFP_KERNEL)?;
        let state = shared.clone();
        let device_work = DeviceWork::new(pdev, move |pdev| {
            let mut state = state.lock();
            (*state)
                .as_mut()
                .filter(|state| !state.shut_down)?
                .check_and_recover(pdev);
            Some(POLL_MS)
        })?;
        let work = device_work.handle();
        let mut state = State {
            ibdev: None,
            health: None,
            contexts: ContextList::new(work.clone())?,
            com: EfaComDev::new(regs, dma_mask, work.clone())?,
            failed_at: Instant::now(),
            backoff: Delta::ZERO,
            shut_down: false,
        };
        let started = state.com.start(pdev, protocol);
        if let Err(error) = started.and_then(|active| state.register(pdev, active)) {
            state.com.finish(pdev);
            return Err(error);
        }
        *shared.lock() = Some(state);
        work.schedule();
        Ok(Self {
            _work: device_work,
            state: shared,
        })
    }

    /// `efa_shutdown` in C. The `ib_device` stays registered.
    fn shutdown(&self) {
        let mut state = self.state.lock();
        let Some(state) = &mut *state else {
            return;
        };
        state.shut_down = true;
        if let Some(HealthCheck { active, .. }) = &state.health {
            active.admin.begin_removal();
            for eq in &active.eqs {
                // The failure is logged, and the reset destroys the EQ anyway.
                let _ = eq.hw.destroy();
            }
        }
        state.com.stop(ResetReason::SHUTDOWN);
    }

    /// `efa_remove` in C.
    fn unbind(&self, pdev: &pci::Device<Core<'_>>) {
        // The work cannot be running, as it needs the device lock, which the bus holds.
        let state = self.state.lock().take();
        if let Some(mut state) = state {
            state.remove(ResetReason::NORMAL);
            state.com.finish(pdev);
        }
    }
}
