// SPDX-License-Identifier: GPL-2.0

//! A protection domain's hold on a port, which lasts from its first QP to its last.

use super::{
    Caller,
    Raw,
    User, //
};
use crate::verbs::{
    self,
    HwPd, //
};
use gdma::{
    DoorbellPage,
    EventQueue,
    PortClaim, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mana_wire::eth::ConfigureTx;

/// The objects that the device uses for all queues of a port, and that those must not outlive.
#[derive(Clone)]
pub(super) struct Parents {
    _pd: HwPd,
    _doorbell: Arc<DoorbellPage>,
}

/// A port that is set up for one domain. The fields are in teardown order.
pub(super) struct Vport {
    /// One for each completion vector.
    event_queues: KVec<EventQueue>,
    pub(super) claim: PortClaim,
    pub(super) parents: Parents,
    /// What names the port in a send.
    pub(super) tx_vp_offset: u16,
    number: u32,
}

impl Vport {
    fn new(raw: &Raw, pd: &verbs::Pd, number: u32, user: &User<'_>) -> Result<Self> {
        let (gd, doorbell) = (&raw.common.gd, &user.context().doorbell);
        let index = number.checked_sub(1).ok_or(EINVAL)?;
        let claim = gd.claim_port(index.try_into()?)?;
        let config = gd.run(&ConfigureTx {
            port: claim.config().port,
            pd: pd.number()?.into(),
            doorbell: doorbell.id().into(),
        })?;
        let mut event_queues = KVec::new();
        // The first vector is for management.
        for vector in 1..=gd.max_queues() {
            event_queues.push(EventQueue::new(gd, vector.into())?, GFP_KERNEL)?;
        }
        Ok(Self {
            event_queues,
            claim,
            parents: Parents {
                _pd: pd.hw.clone(),
                _doorbell: doorbell.clone(),
            },
            tx_vp_offset: config.port_offset.get(),
            number,
        })
    }

    pub(super) fn event_queue(&self, vector: u32) -> Result<&EventQueue> {
        (vector as usize)
            .checked_rem(self.event_queues.len())
            .and_then(|index| self.event_queues.get(index))
            .ok_or(EINVAL)
    }
}

#[derive(Default)]
struct State {
    /// Present while there are leases.
    port: Option<Arc<Vport>>,
    send_qps: usize,
    has_rss_qp: bool,
}

pub(crate) struct Pd {
    pd: verbs::Pd,
    state: Arc<Mutex<State>>,
}

impl AsRef<verbs::Pd> for Pd {
    fn as_ref(&self) -> &verbs::Pd {
        &self.pd
    }
}

impl rdma::pd::Pd<Raw> for Pd {
    fn new(raw: &Raw, caller: &Caller<'_>) -> Result<Self> {
        Ok(Self {
            state: Arc::pin_init(new_mutex!(State::default()), GFP_KERNEL)?,
            pd: rdma::pd::Pd::new(raw, caller)?,
        })
    }

    fn destroy(&self, raw: &Raw) -> Result {
        rdma::pd::Pd::destroy(&self.pd, raw)
    }
}

/// What a QP does on its port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Send,
    /// It sets the port's steering, so there can be only one.
    Rss,
}

/// One QP's share in its domain's port.
pub(super) struct VportRef {
    /// Present until the drop.
    port: Option<Arc<Vport>>,
    state: Arc<Mutex<State>>,
    role: Role,
}

impl VportRef {
    /// Sets the port up if this is the domain's first QP, which only a sender can be.
    ///
    /// Gives `EBUSY` if the net device or another domain has the port, or a receiver exists, and
    /// `EINVAL` if the domain has another port.
    pub(super) fn new(
        raw: &Raw,
        pd: &Pd,
        number: u32,
        role: Role,
        user: &User<'_>,
    ) -> Result<Self> {
        raw.common.port(number)?;
        let mut state = pd.state.lock();
        let port = match (&state.port, role) {
            (Some(port), _) if port.number == number => port.clone(),
            (None, Role::Send) => Arc::new(Vport::new(raw, &pd.pd, number, user)?, GFP_KERNEL)?,
            _ => return Err(EINVAL),
        };
        match role {
            Role::Send => state.send_qps += 1,
            Role::Rss if state.has_rss_qp => return Err(EBUSY),
            Role::Rss => state.has_rss_qp = true,
        }
        state.port = Some(port.clone());
        Ok(Self {
            port: Some(port),
            state: pd.state.clone(),
            role,
        })
    }

    pub(super) fn get(&self) -> Result<&Vport> {
        self.port.as_deref().ok_or(EINVAL)
    }
}

impl Drop for VportRef {
    fn drop(&mut self) {
        // The port is given up under the lock, so that the domain's next QP finds it free.
        let mut state = self.state.lock();
        self.port = None;
        match self.role {
            Role::Send => state.send_qps -= 1,
            Role::Rss => state.has_rss_qp = false,
        }
        if state.send_qps == 0 && !state.has_rss_qp {
            state.port = None;
        }
    }
}
