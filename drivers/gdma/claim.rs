// SPDX-License-Identifier: GPL-2.0

//! Who has a port: its net device, or a process with raw queues. The device serves one at a time.

use crate::{
    context::GdmaContext,
    GdmaDev, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mana_wire::eth::PortConfig;

#[derive(Clone)]
pub(crate) struct Port {
    config: PortConfig,
    claimed: bool,
}

/// The state of each vPort by index, or `None` before [`GdmaDev::set_port_config`].
pub(crate) type Claims = KVec<Option<Port>>;

/// The sole right to set up a port's queues and steering, until this is dropped.
pub struct PortClaim {
    gc: Arc<GdmaContext>,
    index: usize,
    config: PortConfig,
}

impl PortClaim {
    /// Returns what the device had last said about the port when it was claimed.
    pub fn config(&self) -> &PortConfig {
        &self.config
    }
}

impl Drop for PortClaim {
    fn drop(&mut self) {
        if let Some(Some(port)) = self.gc.claims.lock().get_mut(self.index) {
            port.claimed = false;
        }
    }
}

impl GdmaDev {
    /// Records what the device has said about a port, for whoever claims it next.
    pub fn set_port_config(&self, index: u16, config: PortConfig) -> Result {
        let (index, mut ports) = (usize::from(index), self.gc.claims.lock());
        if ports.len() <= index {
            ports.resize(index + 1, None, GFP_KERNEL)?;
        }
        let port = ports.get_mut(index).ok_or(EINVAL)?;
        let claimed = port.as_ref().is_some_and(|port| port.claimed);
        *port = Some(Port { config, claimed });
        Ok(())
    }

    /// Claims a port, counting from 0. Gives `EBUSY` if it is claimed already.
    pub fn claim_port(&self, index: u16) -> Result<PortClaim> {
        let (index, mut ports) = (usize::from(index), self.gc.claims.lock());
        let port = ports
            .get_mut(index)
            .and_then(Option::as_mut)
            .ok_or(EINVAL)?;
        if core::mem::replace(&mut port.claimed, true) {
            return Err(EBUSY);
        }
        Ok(PortClaim {
            gc: self.gc.clone(),
            index,
            config: port.config,
        })
    }
}
