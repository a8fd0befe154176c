// SPDX-License-Identifier: GPL-2.0

//! The open user contexts, which keep the device from being reset. The C driver has no such list.
//!
//! One mutex covers the list and the [`ActiveDev`] that a new context gets. Recovery holds the
//! mutex from finding the list empty until the device has restarted, so no context opens in
//! between.

use crate::{
    admin::AdminQueue,
    com::ActiveDev, //
};
use kernel::{
    device::Device,
    prelude::*,
    rbtree::RBTree,
    sync::{
        new_mutex,
        Arc,
        Mutex,
        MutexGuard, //
    },
    task::Pid, //
};
use kernel_ext::{
    pci::WorkHandle,
    system::ProcessName, //
};

/// The most processes that [`ContextList::log`] names.
const MAX_LOGGED: usize = 16;

struct Process {
    name: ProcessName,
    contexts: usize,
}

/// What the list's mutex covers.
pub(crate) struct State {
    /// `None` while the device is stopped.
    pub(crate) active: Option<Arc<ActiveDev>>,
    processes: RBTree<Pid, Process>,
}

/// Counts the user contexts of each process.
#[pin_data]
pub(crate) struct ContextList {
    #[pin]
    state: Mutex<State>,
    /// The recovery work, which is scheduled when the last context closes.
    work: WorkHandle,
}

impl ContextList {
    pub(crate) fn new(work: WorkHandle) -> Result<Arc<Self>> {
        let state = State {
            active: None,
            processes: RBTree::new(),
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_mutex!(state), work }),
            GFP_KERNEL,
        )
    }

    /// Adds a context of the current process. Waits for a reset that is under way.
    pub(crate) fn add(this: &Arc<Self>) -> Result<(ContextEntry, Arc<ActiveDev>)> {
        let pid = current!().tgid();
        let mut state = this.state.lock();
        let active = state.active.clone().ok_or(ENODEV)?;
        if let Some(process) = state.processes.get_mut(&pid) {
            // Each context is an allocation, so the count cannot overflow.
            process.contexts += 1;
        } else {
            let process = Process {
                name: ProcessName::current(),
                contexts: 1,
            };
            state
                .processes
                .try_create_and_insert(pid, process, GFP_KERNEL)?;
        }
        let list = this.clone();
        Ok((ContextEntry { list, pid }, active))
    }

    /// Returns the admin queue, for a command outside any context. A reset may close the queue.
    pub(crate) fn admin(&self) -> Result<Arc<AdminQueue>> {
        let state = self.state.lock();
        Ok(state.active.as_ref().ok_or(ENODEV)?.admin.clone())
    }

    /// Sets the device state that new contexts get. With `None`, opening fails with `ENODEV`.
    pub(crate) fn set_active(&self, active: Option<Arc<ActiveDev>>) {
        self.state.lock().active = active;
    }

    /// Locks the list if no context is open. None can be opened while the guard exists.
    pub(crate) fn lock_if_idle(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.state.lock();
        state.processes.is_empty().then_some(state)
    }

    /// Logs the processes that have contexts open.
    pub(crate) fn log(&self, dev: &Device) {
        let state = self.state.lock();
        let mut processes = state.processes.iter();
        for (pid, Process { name, .. }) in processes.by_ref().take(MAX_LOGGED) {
            dev_err!(
                dev,
                "the device is held by process {} ({})\n",
                pid,
                name.as_cstr()
            );
        }
        match processes.count() {
            0 => (),
            more => dev_err!(dev, "the device is held by {} more processes\n", more),
        }
    }
}

/// One user context's place in the list. Drop it after the context's [`ActiveDev`] reference.
pub(crate) struct ContextEntry {
    list: Arc<ContextList>,
    pid: Pid,
}

impl Drop for ContextEntry {
    fn drop(&mut self) {
        let mut state = self.list.state.lock();
        let last = state.processes.get_mut(&self.pid).is_some_and(|process| {
            process.contexts -= 1;
            process.contexts == 0
        });
        if last {
            state.processes.remove(&self.pid);
        }
        if state.processes.is_empty() {
            self.list.work.schedule();
        }
    }
}
