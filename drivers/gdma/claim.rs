// SPDX-License-Identifier: GPL-2.0

//! Exclusive use of a vPort, by either its netdev or a process with raw QPs.
//!
//! A vPort has one PD, one doorbell page and one RSS table, so a second user would overwrite the
//! first one's settings. A user must claim the vPort before it configures it, and keep the claim
//! until its queues are destroyed. C counts users in `vport_use_count`.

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
    #[doc(alias = "vport_use_count")]
    claimed: bool,
}

/// The state of each vPort by index, or `None` before [`GdmaDev::set_port_config`].
pub(crate) type Claims = KVec<Option<Port>>;

/// The exclusive right to configure a vPort's queues and steering. Dropping it frees the vPort.
#[doc(alias = "mana_uncfg_vport")]
pub struct PortClaim {
    gc: Arc<GdmaContext>,
    index: usize,
    config: PortConfig,
}

impl PortClaim {
    /// Returns the vPort's configuration, as last recorded before the claim.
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
    /// Records a vPort's configuration, for the next [`Self::claim_port`].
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

    /// Claims a vPort, counting from 0. Fails with `EBUSY` if it is already claimed.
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
