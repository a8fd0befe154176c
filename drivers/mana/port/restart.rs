// SPDX-License-Identifier: GPL-2.0

//! Starting a port's queues, and replacing them.

use super::{
    Port,
    State, //
};
use crate::queues::{
    QueueSet,
    Queues,
    Settings, //
};
use kernel::prelude::*;
use kernel_ext::system;
use netdev::Locked;

impl State {
    /// Destroys the port's queues, if it has any, and returns their memory.
    pub(super) fn stop(&mut self, ndev: &Locked<'_>) -> Option<QueueSet> {
        Some(KBox::into_inner(self.queues.take()?).stop(ndev))
    }

    /// Like [`Self::stop`], but leaves the queues at work if the device refuses to stop them.
    fn try_stop(&mut self, ndev: &Locked<'_>) -> Result<Option<QueueSet>> {
        if let Some(queues) = &mut self.queues {
            queues.pause(ndev).inspect_err(|_| {
                if queues.resume(ndev).is_err() {
                    ndev.schedule_reset();
                }
            })?;
        }
        let queues = self.queues.take();
        Ok(queues.map(|queues| KBox::into_inner(queues).retire()))
    }
}

impl Port {
    /// Allocates the memory that `settings` need, if the port is up.
    fn prepare(
        &self,
        ndev: &Locked<'_>,
        state: &State,
        settings: &Settings,
    ) -> Result<Option<QueueSet>> {
        ndev.is_running()
            .then(|| QueueSet::prepare(ndev, &state.vport.gd, &self.channels, settings))
            .transpose()
    }

    /// Applies the settings to a port that has no queues, and creates those on `set` if it is up.
    fn activate(&self, ndev: &Locked<'_>, state: &mut State, set: Option<QueueSet>) -> Result {
        state
            .steering
            .fit(state.settings.channels, ndev.is_rxfh_configured());
        ndev.set_max_mtu(state.max_mtu());
        let Some(set) = set else {
            return Ok(());
        };
        let mut queues = Queues::activate(
            ndev,
            &state.vport,
            &self.channels,
            set,
            &state.settings,
            &self.status,
        )?;
        if let Some(folder) = &state.folder {
            queues.describe(folder)?;
        }
        let outcome = queues.start(ndev, &state.steering);
        state.queues = Some(queues);
        state.rx_cqe_nsecs = outcome.inspect_err(|_| drop(state.stop(ndev)))?;
        state.vport.set_failed(false);
        Ok(())
    }

    /// Starts a port that has no queues, on the memory of its `retired` ones if that is free.
    fn start(&self, ndev: &Locked<'_>, state: &mut State, retired: Option<QueueSet>) -> Result {
        let set = match retired.and_then(QueueSet::reclaim) {
            None => self.prepare(ndev, state, &state.settings)?,
            reclaimed => reclaimed,
        };
        self.activate(ndev, state, set)
    }

    /// Starts a port that may be up, and has no claim yet.
    pub(super) fn claim_and_start(&self, ndev: &Locked<'_>, state: &mut State) -> Result {
        let claim = ndev.is_running().then(|| state.vport.claim()).transpose()?;
        state.settings.mtu = ndev.mtu();
        self.start(ndev, state, None)?;
        state.claim = claim;
        Ok(())
    }

    /// Like [`Self::start`], for a port that stays up if this fails. It then loses its carrier.
    fn restart(&self, ndev: &Locked<'_>, state: &mut State, retired: Option<QueueSet>) -> Result {
        self.start(ndev, state, retired).inspect_err(|error| {
            self.log.error(fmt!("cannot restart a port: {:?}\n", error));
            state.vport.set_failed(true);
        })
    }

    /// Destroys the queues of an attached port, and creates them again on the same memory.
    pub(super) fn rebuild(&self, ndev: &Locked<'_>, state: &mut State) -> Result {
        let retired = state.stop(ndev);
        // A failure is logged, and the last answer will do.
        let _ = state.vport.refresh();
        self.restart(ndev, state, retired)
    }

    /// Starts an attached port that is up and has lost its queues.
    pub(crate) fn restart_if_failed(&self, ndev: &Locked<'_>) -> Result {
        let state = &mut *self.state.lock();
        match state.queues {
            Some(_) => Ok(()),
            None => self.restart(ndev, state, None),
        }
    }

    /// Makes a `change` to the settings, or else leaves the port working with the old ones.
    ///
    /// The old queues run until the new ones have their memory, and keep their own until the device
    /// has accepted the new ones.
    pub(super) fn reconfigure(
        &self,
        ndev: &Locked<'_>,
        change: impl FnOnce(&mut Settings),
    ) -> Result {
        let state = &mut *self.state.lock();
        let mut settings = state.settings.clone();
        change(&mut settings);
        self.replace_settings(ndev, state, settings)
    }

    fn replace_settings(&self, ndev: &Locked<'_>, state: &mut State, settings: Settings) -> Result {
        // A detached port takes the change up when it is attached.
        if state.is_detached() {
            state.settings = settings;
            return self.activate(ndev, state, None);
        }
        // Allocating until that fails would leave nothing for others, who could wake the OOM killer.
        if ndev.is_running() && settings.buffer_bytes()? > system::available_memory() {
            return Err(ENOMEM);
        }
        let prepared = self.prepare(ndev, state, &settings)?;
        let retired = state.try_stop(ndev)?;
        let old = core::mem::replace(&mut state.settings, settings);
        let outcome = state
            .vport
            .refresh()
            .and_then(|()| self.activate(ndev, state, prepared));
        if outcome.is_err() {
            state.settings = old;
            if self.restart(ndev, state, retired).is_err() {
                // It tries once more, and then has the traffic fail over.
                ndev.schedule_reset();
            }
        }
        outcome
    }
}
