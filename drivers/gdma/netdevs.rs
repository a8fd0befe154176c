// SPDX-License-Identifier: GPL-2.0

//! The netdevs of the vPorts, and their carriers.
//!
//! All vPorts share one link. The device reports only changes of the link, on the HWC's EQ, so the
//! link counts as up at first. A netdev has a carrier while the link is up and its vPort has not
//! failed. C does this in `mana_link_state_handle`.

use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use mana_wire::eth::MAX_PORTS;
use netdev::Device;

struct State {
    #[doc(alias = "link_event")]
    link_up: bool,
    failed: [bool; MAX_PORTS],
    devices: KVec<ARef<Device>>,
}

impl State {
    fn update_carriers(&self) {
        for (device, failed) in self.devices.iter().zip(&self.failed) {
            device.set_carrier(self.link_up && !failed);
        }
    }
}

/// The netdevs and the link state, shared with the HWC's IRQ handler.
#[derive(Clone)]
pub(crate) struct Netdevs(Arc<SpinLockIrq<State>>);

impl Netdevs {
    /// Not inlined, to keep its caller's stack frame small.
    #[inline(never)]
    pub(crate) fn new() -> Result<Self> {
        // The device reports only changes.
        let state = State {
            link_up: true,
            failed: [false; MAX_PORTS],
            devices: KVec::new(),
        };
        Arc::pin_init(new_spinlock_irq!(state), GFP_KERNEL).map(Self)
    }

    pub(crate) fn set_link(&self, up: bool) {
        let mut state = self.0.lock();
        state.link_up = up;
        state.update_carriers();
    }

    pub(crate) fn set_failed(&self, index: usize, failed: bool) {
        let mut state = self.0.lock();
        if let Some(slot) = state.failed.get_mut(index) {
            *slot = failed;
        }
        state.update_carriers();
    }

    /// Turns the carrier of every netdev off, because the whole device has failed.
    pub(crate) fn fail_all(&self) {
        let mut state = self.0.lock();
        state.failed.fill(true);
        state.update_carriers();
    }

    /// Holds a reference to each of `devices`, until the result is dropped.
    pub(crate) fn set(&self, devices: KVec<ARef<Device>>) -> NetdevsGuard {
        self.replace(devices);
        NetdevsGuard(self.clone())
    }

    fn replace(&self, mut devices: KVec<ARef<Device>>) {
        let mut state = self.0.lock();
        core::mem::swap(&mut state.devices, &mut devices);
        state.update_carriers();
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().devices.len()
    }

    pub(crate) fn get(&self, index: usize) -> Option<ARef<Device>> {
        self.0.lock().devices.get(index).cloned()
    }
}

/// Holds references to the netdevs. It must be dropped before they are unregistered.
pub struct NetdevsGuard(Netdevs);

impl Drop for NetdevsGuard {
    fn drop(&mut self) {
        self.0.replace(KVec::new());
    }
}
