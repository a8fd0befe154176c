// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests with which a PF registers its vPort and MAC filter in the adapter's switch.
//!
//! The vPort comes first, and is deregistered last. The C driver's side is
//! `mana_pf_register_hw_vport` and `mana_pf_register_filter`.

use super::{Failure, Handler, Outcome, RequestContext};
use crate::mana::state::{Handle, State};
use crate::mana::Mana;
use mana_wire::eth::*;
use mana_wire::message::Empty;
use mana_wire::U64;

impl State {
    pub(super) fn is_registered_port(&self, handle: U64) -> bool {
        self.ethernet.has_registered_port && handle == Handle::RegisteredPort.of(0)
    }
}

impl Handler for RegisterPort {
    fn run(&self, mana: &mut Mana, _: &mut RequestContext) -> Outcome<RegisteredPort> {
        require!(
            mana.config.registers_port(),
            "the function's port is not its own to make"
        );
        require!(
            self.function == Self::OWN_FUNCTION && self.is_default == 1,
            "it is not the function's default port"
        );
        let registered = &mut mana.state.ethernet.has_registered_port;
        require!(!*registered, "the port is already registered");
        *registered = true;
        Ok(RegisteredPort {
            port: Handle::RegisteredPort.of(0).into(),
        })
    }
}

impl Handler for DeregisterPort {
    fn run(&self, mana: &mut Mana, _: &mut RequestContext) -> Outcome<Empty> {
        let state = &mut mana.state;
        require!(
            state.is_registered_port(self.port),
            "no such port is registered"
        );
        state.check_unused(state.ethernet.has_filter, "a filter")?;
        state.check_unused(!state.ethernet.wqs.is_empty(), "a WQ")?;
        state.ethernet.has_registered_port = false;
        Ok(Empty {})
    }
}

impl Handler for RegisterFilter {
    fn run(&self, mana: &mut Mana, _: &mut RequestContext) -> Outcome<Filter> {
        require!(
            mana.state.is_registered_port(self.port),
            "no such port is registered"
        );
        let ethernet = &mut mana.state.ethernet;
        require!(
            self.mac == ethernet.ports[0].mac,
            "the address is not the port's"
        );
        require!(!ethernet.has_filter, "the address already has a filter");
        ethernet.has_filter = true;
        Ok(Filter {
            filter: Handle::Filter.of(0).into(),
        })
    }
}

impl Handler for DeregisterFilter {
    fn run(&self, mana: &mut Mana, _: &mut RequestContext) -> Outcome<Empty> {
        let exists = &mut mana.state.ethernet.has_filter;
        require!(
            *exists && self.filter == Handle::Filter.of(0),
            "there is no such filter"
        );
        *exists = false;
        Ok(Empty {})
    }
}
