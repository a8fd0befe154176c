// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects that live in the device.

use crate::admin::Admin;
use efa_wire::admin::{
    Command,
    Opcode, //
};
use kernel::prelude::*;
use kernel_ext::{
    late::Failure,
    names::Name,
    object::{
        self,
        Channel, //
    },
    quarantine::Quarantine, //
};

/// An object in the device, which the command `D` destroys, and the resources `R` that it uses.
pub(crate) type HwObject<D, R = ()> = object::HwObject<Admin, D, R>;

/// Says what an error of the admin queue means for the command's memory.
pub(crate) fn failure(error: Error) -> Failure {
    match error {
        ETIME => Failure::Unknown(error),
        _ => Failure::NotDone(error),
    }
}

impl<C: Command> Channel<C> for Admin {
    type Response = C::Response;

    fn execute(&self, command: &C) -> Result<C::Response, Failure> {
        self.run(command).map_err(failure)
    }

    fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    /// Only the objects with memory are checked. Address handles share their names anyway.
    fn unique_name(destroy: &C) -> Option<Name> {
        match C::OPCODE {
            Opcode::DESTROY_QP
            | Opcode::DESTROY_CQ
            | Opcode::DESTROY_EQ
            | Opcode::DEREG_MR
            | Opcode::DESTROY_EVENT_COUNTER => {
                Name::new(C::OPCODE.get().into(), destroy.as_bytes())
            }
            _ => None,
        }
    }

    fn report_twins(&self, _: &C) {
        self.regs.log.error(fmt!(
            "the device has given two objects one name for {:?}\n",
            C::OPCODE
        ));
    }
}
