// SPDX-License-Identifier: GPL-2.0

//! A PD's use of a vport, which lasts from the PD's first raw QP to its last.
//!
//! The first QP claims the port from the netdev, binds the vport to the PD and the doorbell page
//! (`MANA_CONFIG_VPORT_TX`), and creates the EQs. The last QP releases them, after its WQ objects
//! are destroyed. A PD can use only one port at a time.
//!
//! C counterpart: `mana_ib_cfg_vport()` and `mana_ib_uncfg_vport()` in `main.c`.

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

/// The PD and the doorbell page of a vport, which must outlive its WQ objects in the device.
#[derive(Clone)]
pub(super) struct Parents {
    _pd: HwPd,
    _doorbell: Arc<DoorbellPage>,
}

/// A vport that is configured for one PD. The fields are in teardown order.
pub(super) struct Vport {
    /// One EQ for each completion vector.
    pub(super) event_queues: KVec<EventQueue>,
    pub(super) claim: PortClaim,
    pub(super) parents: Parents,
    /// The value by which a send WQE selects this vport.
    pub(super) tx_vp_offset: u16,
    /// The RDMA port number.
    #[doc(alias = "vport_port")]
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
        // MSI-X vector 0 is the HWC's.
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
}

/// A PD's vport and the QPs that use it.
#[derive(Default)]
struct State {
    /// Present while there is a [`VportRef`].
    port: Option<Arc<Vport>>,
    #[doc(alias = "vport_use_count")]
    send_qps: usize,
    has_rss_qp: bool,
}

/// A PD of the raw-packet device.
#[doc(alias = "mana_ib_pd")]
pub(crate) struct Pd {
    pd: verbs::Pd,
    #[doc(alias = "vport_mutex")]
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

/// The kind of a raw QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A QP with one SQ.
    Send,
    /// An RSS QP. It sets the vport's steering, so a vport can have only one.
    Rss,
}

/// One QP's reference to its PD's vport. Dropping the last one releases the port.
#[doc(alias = "mana_ib_uncfg_vport")]
pub(super) struct VportRef {
    /// [`None`] only during the drop, which must release the vport with `state` locked.
    port: Option<Arc<Vport>>,
    state: Arc<Mutex<State>>,
    role: Role,
}

impl VportRef {
    /// Takes a reference, and configures the vport for the PD's first QP.
    ///
    /// Fails with `EBUSY` if the netdev or another PD has the port, or for a second RSS QP. Fails
    /// with `EINVAL` if the PD uses another port, or if its first QP is an RSS QP.
    #[doc(alias = "mana_ib_cfg_vport")]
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
        // The port is released under the lock, so that the PD's next QP finds it free.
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
