// SPDX-License-Identifier: GPL-2.0

//! The processes that have the device open, which keep it from being reset.
//!
//! One lock covers the list and the queues that a new context gets. A reset holds it from seeing
//! that the list is empty until the new queues are in place, so no context opens in between.

use crate::{
    admin::Admin,
    hardware::Queues, //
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

/// The most processes that [`Holders::log`] names.
const MAX_LOGGED: usize = 16;

struct Process {
    name: ProcessName,
    contexts: usize,
}

struct State {
    /// `None` while the device is stopped.
    queues: Option<Arc<Queues>>,
    processes: RBTree<Pid, Process>,
}

#[pin_data]
pub(crate) struct Holders {
    #[pin]
    state: Mutex<State>,
    /// Runs the work that resets the device if it needs that.
    work: WorkHandle,
}

impl Holders {
    pub(crate) fn new(work: WorkHandle) -> Result<Arc<Self>> {
        let state = State {
            queues: None,
            processes: RBTree::new(),
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_mutex!(state), work }),
            GFP_KERNEL,
        )
    }

    /// Lists a new context of the current process. Waits for a reset that is under way.
    pub(crate) fn open(this: &Arc<Self>) -> Result<Holder> {
        let pid = current!().tgid();
        let mut state = this.state.lock();
        let queues = state.queues.clone().ok_or(ENODEV)?;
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
        Ok(Holder {
            queues,
            _entry: Entry {
                holders: this.clone(),
                pid,
            },
        })
    }

    /// Returns the admin queue, for a command that needs no context. A reset may close it.
    pub(crate) fn admin(&self) -> Result<Arc<Admin>> {
        let state = self.state.lock();
        Ok(state.queues.as_ref().ok_or(ENODEV)?.admin.clone())
    }

    /// Sets the queues that new contexts get.
    pub(crate) fn set_queues(&self, queues: Option<Arc<Queues>>) {
        self.state.lock().queues = queues;
    }

    /// Keeps contexts from being opened, if none is open.
    pub(crate) fn lock_if_idle(&self) -> Option<Idle<'_>> {
        let state = self.state.lock();
        state.processes.is_empty().then(|| Idle(state))
    }

    /// Logs the processes that opened the contexts.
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

/// The device, while no context is open and none can be opened.
pub(crate) struct Idle<'a>(MutexGuard<'a, State>);

impl Idle<'_> {
    /// Sets the queues that new contexts get.
    pub(crate) fn set_queues(&mut self, queues: Option<Arc<Queues>>) {
        self.0.queues = queues;
    }
}

/// One context's hold on the device. The fields are in teardown order.
pub(crate) struct Holder {
    pub(crate) queues: Arc<Queues>,
    _entry: Entry,
}

struct Entry {
    holders: Arc<Holders>,
    pid: Pid,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut state = self.holders.state.lock();
        let last = state.processes.get_mut(&self.pid).is_some_and(|process| {
            process.contexts -= 1;
            process.contexts == 0
        });
        if last {
            state.processes.remove(&self.pid);
        }
        if state.processes.is_empty() {
            self.holders.work.schedule();
        }
    }
}
