// SPDX-License-Identifier: GPL-2.0

//! Starting, stopping and reconfiguring a port's queues.
//!
//! A reconfiguration that fails must leave the port working. So it goes in this order:
//!
//! 1. Allocate the memory for the new queues, while the old queues run.
//! 2. Stop and destroy the old queues, but keep their memory.
//! 3. Create the new queues. If that fails, create the old ones again on the kept memory.
//!
//! C counterpart: `mana_pre_alloc_rxbufs()`, `mana_detach()` and `mana_attach()`, as
//! `mana_change_mtu()` and `mana_set_channels()` call them.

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
    pub(super) fn stop(&mut self) -> Option<QueueSet> {
        Some(KBox::into_inner(self.queues.take()?).stop())
    }

    /// Like [`Self::stop`], but leaves the queues running if the device refuses to disable RX.
    fn try_stop(&mut self, ndev: &Locked<'_>) -> Result<Option<QueueSet>> {
        if let Some(queues) = &mut self.queues {
            queues.pause().inspect_err(|_| {
                if queues.resume(ndev).is_err() {
                    ndev.schedule_reset();
                }
            })?;
        }
        let queues = self.queues.take();
        Ok(queues.map(|queues| KBox::into_inner(queues).destroy()))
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
            .then(|| QueueSet::prepare(ndev, &state.vport.gd, settings))
            .transpose()
    }

    /// Applies the settings to a port that has no queues. If there is a `set`, also creates the
    /// queues on it and starts them.
    #[doc(alias = "mana_alloc_queues")]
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
        if let Some(dir) = &state.debugfs {
            queues.add_debugfs(dir, &self.channels)?;
        }
        let outcome = queues.start(ndev, &state.steering);
        state.queues = Some(queues);
        state.rx_cqe_nsecs = outcome.inspect_err(|_| drop(state.stop()))?;
        state.vport.set_failed(false);
        Ok(())
    }

    /// Starts a port that has no queues. Reuses the memory in `old_set` if the device has released
    /// it.
    fn start(&self, ndev: &Locked<'_>, state: &mut State, old_set: Option<QueueSet>) -> Result {
        let set = match old_set.and_then(QueueSet::reclaim) {
            None => self.prepare(ndev, state, &state.settings)?,
            reclaimed => reclaimed,
        };
        self.activate(ndev, state, set)
    }

    /// Claims the vPort and starts the queues if the netdev is up. Otherwise only applies the
    /// settings.
    pub(super) fn claim_and_start(&self, ndev: &Locked<'_>, state: &mut State) -> Result {
        let claim = ndev.is_running().then(|| state.vport.claim()).transpose()?;
        state.settings.mtu = ndev.mtu();
        self.start(ndev, state, None)?;
        state.claim = claim;
        Ok(())
    }

    /// Like [`Self::start`], for a netdev that stays up on failure. Its carrier is then turned off.
    fn restart(&self, ndev: &Locked<'_>, state: &mut State, old_set: Option<QueueSet>) -> Result {
        self.start(ndev, state, old_set).inspect_err(|error| {
            self.log.error(fmt!("cannot restart a port: {:?}\n", error));
            state.vport.set_failed(true);
        })
    }

    /// Destroys the queues of an attached port, and creates them again on the same memory.
    pub(super) fn rebuild(&self, ndev: &Locked<'_>, state: &mut State) -> Result {
        let old_set = state.stop();
        // A failure is logged, and the previous vPort configuration stays in use.
        let _ = state.vport.refresh();
        self.restart(ndev, state, old_set)
    }

    /// Restarts an attached port that is up but has no queues.
    pub(crate) fn restart_if_failed(&self, ndev: &Locked<'_>) -> Result {
        let state = &mut *self.state.lock();
        match state.queues {
            Some(_) => Ok(()),
            None => self.restart(ndev, state, None),
        }
    }

    /// Applies `change` to the settings and recreates the queues. On failure the port keeps working
    /// with the old settings.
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
        // A detached port only stores the settings, for the next attach.
        if state.is_detached() {
            state.settings = settings;
            return self.activate(ndev, state, None);
        }
        // Fail early. Allocating until memory runs out could make another task invoke the OOM
        // killer.
        if ndev.is_running() && settings.buffer_bytes()? > system::available_memory() {
            return Err(ENOMEM);
        }
        let prepared = self.prepare(ndev, state, &settings)?;
        let old_set = state.try_stop(ndev)?;
        let old = core::mem::replace(&mut state.settings, settings);
        let outcome = state
            .vport
            .refresh()
            .and_then(|()| self.activate(ndev, state, prepared));
        if outcome.is_err() {
            state.settings = old;
            if self.restart(ndev, state, old_set).is_err() {
                // The reset tries once more, and starts a failover if that fails too.
                ndev.schedule_reset();
            }
        }
        outcome
    }
}
