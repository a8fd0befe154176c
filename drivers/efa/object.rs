// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects that live in the device.

use crate::admin::Admin;
use efa_wire::admin::{
    Command,
    ControlData, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// An object in the device, which the command `D` destroys, and the resources `R` that it uses.
///
/// The resources are its memory and its parent objects. They are released only once the device has
/// confirmed the destruction, or else has been stopped.
pub(crate) struct HwObject<D: Command, R: Send + 'static = ()> {
    admin: Arc<Admin>,
    destroy: D,
    destroyed: AtomicFlag,
    /// Always present, until `drop` moves it to the quarantine.
    resources: Option<R>,
}

impl<D: Command, R: Send + 'static> HwObject<D, R> {
    /// Runs `create`. Its response names the object, so `undo` makes the destroy command from it.
    pub(crate) fn create<C: Command>(
        admin: &Arc<Admin>,
        create: &C,
        resources: R,
        undo: impl FnOnce(&C::Response) -> D,
    ) -> Result<(Self, C::Response)> {
        Self::create_with(admin, ControlData::None, create, resources, undo)
    }

    /// Like [`Self::create`], for a command that points to more data.
    pub(crate) fn create_with<C: Command>(
        admin: &Arc<Admin>,
        data: ControlData,
        create: &C,
        resources: R,
        undo: impl FnOnce(&C::Response) -> D,
    ) -> Result<(Self, C::Response)> {
        let response = match admin.run_with(data, create) {
            Ok(response) => response,
            Err(error) => return Err(admin.quarantine.settle(error, resources)),
        };
        let this = Self {
            admin: admin.clone(),
            destroy: undo(&response),
            destroyed: AtomicFlag::new(false),
            resources: Some(resources),
        };
        Ok((this, response))
    }

    /// Returns the destroy command, whose fields are the object's name in the device.
    pub(crate) fn name(&self) -> &D {
        &self.destroy
    }

    /// Destroys the object ahead of the drop, for a caller that wants to know if that fails.
    ///
    /// Calls must not overlap.
    pub(crate) fn destroy(&self) -> Result {
        if !self.destroyed.load(Relaxed) {
            self.admin.run(&self.destroy)?;
            self.destroyed.store(true, Relaxed);
        }
        Ok(())
    }
}

impl<D: Command, R: Send + 'static> Drop for HwObject<D, R> {
    fn drop(&mut self) {
        if self.destroy().is_err() {
            self.admin.quarantine.hold(self.resources.take());
        }
    }
}
