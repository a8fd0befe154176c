// SPDX-License-Identifier: GPL-2.0

//! Looking after a device once a second, and bringing it back when it has failed.

use super::{
    Rebinder,
    Service, //
};
use kernel::{
    device::Bound,
    pci,
    prelude::*,
    sync::Arc,
    time::Msecs, //
};

const PERIOD: Msecs = 1000;

/// What a [`Supervisor`] should do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Ask again in a second.
    Carry,
    /// Unbind the device and probe it again.
    Rebind,
}

/// A driver's judgement of its device.
pub trait Health: Send + Sync + 'static {
    /// Called about once a second, with the device locked. It may sleep.
    fn check(&self) -> Verdict;
}

/// Calls off the rebind when the driver lets go of the device.
struct Binding(Arc<Rebinder>);

impl Drop for Binding {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs [`Health::check`] until it is dropped, which waits for a check that is running.
pub struct Supervisor {
    _service: Service,
}

impl Supervisor {
    /// Starts the checks.
    pub fn new(
        pdev: &pci::Device<Bound>,
        rebinder: Rebinder,
        health: Arc<impl Health>,
    ) -> Result<Self> {
        let binding = Binding(Arc::new(rebinder, GFP_KERNEL)?);
        let mut first = true;
        let service = Service::new(pdev, move |_| {
            // This paces a device that fails as soon as it is probed.
            if core::mem::take(&mut first) {
                return Some(PERIOD);
            }
            // A rebind that cannot start is tried again at the next check.
            let carry = health.check() == Verdict::Carry || Rebinder::start(&binding.0).is_err();
            carry.then_some(PERIOD)
        })?;
        service.trigger().pull();
        Ok(Self { _service: service })
    }
}
