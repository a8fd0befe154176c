// SPDX-License-Identifier: GPL-2.0

//! The life of one PCI function: probe, suspend, reset, shutdown and removal.

use crate::{
    context::{
        ManaContext,
        Ports, //
    },
    module_parameters, //
};
use gdma::{
    Event,
    PciResources, //
};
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
    rescan_bridge,
    DeviceWork,
    Driver,
    Probe, //
};

/// How often the device's counters are read, which also shows that it is alive.
const POLL_MS: Msecs = 2000;
/// How long the device needs after it has asked for a reset.
const RESTART_DELAY_SECS: u32 = 10;

/// Returns whether a probe that failed with `error` should stay bound and start the device later.
fn is_transient(error: Error, resources: &PciResources) -> bool {
    // A device that is being serviced refuses requests, leaves them unanswered or asks for a reset.
    [EPROTO, ETIME, ETIMEDOUT].contains(&error)
        || resources.events().take(Event::Reset)
        // The device may still do DMA, so failing the probe could leak its memory.
        || !resources.is_stopped()
}

struct State {
    context: Option<ManaContext>,
    ports: Ports,
    resources: PciResources,
    /// Since when the device has been stopped, if it is to be started again after a pause.
    restart_wait: Option<Instant<Monotonic>>,
}

impl State {
    fn stop(&mut self, pdev: &pci::Device<Bound>) {
        self.restart_wait = None;
        if let Some(context) = self.context.take() {
            context.stop(pdev, &self.ports);
        }
    }

    /// Moves traffic off the ports of a device that has failed.
    fn fail_over(&self, pdev: &pci::Device<Bound>) {
        for port in &self.ports {
            // It fails only for another parent.
            let _ = port.fail_over(pdev.as_ref());
        }
    }

    /// Starts the device, or else has that tried again after a pause.
    fn restart(&mut self, pdev: &pci::Device<Bound>) -> Result {
        self.stop(pdev);
        let outcome = ManaContext::start(pdev, &self.resources, &mut self.ports)
            .map(|context| self.context = Some(context));
        if let Err(error) = outcome {
            dev_err!(
                pdev,
                "cannot restart the device, and will try again: {:?}\n",
                error
            );
            self.fail_over(pdev);
            self.restart_wait = Some(Instant::now());
        }
        outcome
    }

    fn service(&mut self, pdev: &pci::Device<Bound>) {
        if self.context.is_none() {
            // A port may have been given a master since.
            self.fail_over(pdev);
        }
        if let Some(context) = &mut self.context {
            let events = self.resources.events();
            let silent = context.service(pdev, events, &self.ports) == Err(ETIME);
            let cause = match events.take(Event::Reset) {
                true => "it has asked for a reset",
                false if silent => "it does not answer",
                false => return,
            };
            let recover = module_parameters::recover.value();
            if recover {
                dev_warn!(pdev, "resetting the device: {}\n", cause);
            } else {
                dev_err!(
                    pdev,
                    "the device has failed, and recovery is off: {}\n",
                    cause
                );
            }
            context.abandon();
            // First, as stopping waits for the users of the RDMA devices.
            self.fail_over(pdev);
            self.stop(pdev);
            // Stopping has detached the net devices.
            self.fail_over(pdev);
            // Only now is the interrupt handler sure to have posted it.
            let reprogrammed = self.resources.events().take(Event::FpgaReconfig);
            // Without a bridge to scan for, a reset has to do.
            let replaced =
                recover && reprogrammed && rescan_bridge(pdev, RESTART_DELAY_SECS).is_ok();
            self.restart_wait = (recover && !replaced).then(Instant::now);
        } else if self
            .restart_wait
            .is_some_and(|since| since.elapsed() >= Delta::from_secs(RESTART_DELAY_SECS.into()))
        {
            // A failure is logged.
            let _ = self.restart(pdev);
        }
    }
}

/// A bound device, whose state is gone after a shutdown.
pub(crate) struct ManaPci {
    _work: DeviceWork,
    state: Arc<Mutex<Option<State>>>,
}

impl ManaPci {
    fn with_state(&self, body: impl FnOnce(&mut State) -> Result) -> Result {
        (*self.state.lock()).as_mut().map_or(Ok(()), body)
    }

    /// Stops the device for good, and unregisters its net devices.
    fn remove(&self) -> Option<PciResources> {
        let state = self.state.lock().take()?;
        if let Some(context) = state.context {
            context.remove(state.ports);
        }
        Some(state.resources)
    }
}

impl Driver for ManaPci {
    const ID_TABLE: pci::IdTable<()> = &crate::PCI_TABLE;
    const SUSPENDS: bool = true;
    const HAS_VIRTUAL_FUNCTIONS: bool = true;

    fn probe(probe: Probe<'_, '_>) -> Result<Self> {
        let (resources, pdev) = PciResources::new(
            probe,
            module_parameters::poll_us.value(),
            module_parameters::hwc_depth.value(),
        )?;
        let state = Arc::pin_init(new_mutex!(None::<State>), GFP_KERNEL)?;
        let shared = state.clone();
        let work = DeviceWork::new(pdev, move |pdev| {
            (*shared.lock()).as_mut()?.service(pdev);
            Some(POLL_MS)
        })?;
        resources.events().subscribe(work.handle());

        let mut ports = Ports::new();
        let context = match ManaContext::start(pdev, &resources, &mut ports) {
            Ok(context) => Some(context),
            Err(error) if module_parameters::recover.value() && is_transient(error, &resources) => {
                dev_warn!(
                    pdev,
                    "cannot start the device, and will try again: {:?}\n",
                    error
                );
                None
            }
            Err(error) => {
                resources.finish(pdev);
                return Err(error);
            }
        };
        let restart_wait = context.is_none().then(Instant::now);
        *state.lock() = Some(State {
            context,
            ports,
            resources,
            restart_wait,
        });
        Ok(Self { _work: work, state })
    }

    fn shutdown(&self) {
        self.remove();
    }

    fn unbind(&self, pdev: &pci::Device<Core<'_>>) {
        // The service cannot be running, as it needs the lock that the bus holds.
        if let Some(resources) = self.remove() {
            resources.finish(pdev);
        }
    }

    fn suspend(&self, pdev: &pci::Device<Bound>) -> Result {
        self.with_state(|state| {
            state.stop(pdev);
            Ok(())
        })
    }

    fn resume(&self, pdev: &pci::Device<Bound>) -> Result {
        self.with_state(|state| state.restart(pdev))
    }
}
