// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects that live in the device.

use crate::admin::Admin;
use efa_wire::admin::Command;
use kernel::prelude::*;
use kernel_ext::{
    object::{
        self,
        Channel, //
    },
    quarantine::Quarantine, //
};

/// An object in the device, which the command `D` destroys, and the resources `R` that it uses.
pub(crate) type HwObject<D, R = ()> = object::HwObject<Admin, D, R>;

impl<C: Command> Channel<C> for Admin {
    type Response = C::Response;

    fn execute(&self, command: &C) -> Result<C::Response> {
        self.run(command)
    }

    fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }
}
