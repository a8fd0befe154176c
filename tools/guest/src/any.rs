// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QPs on a device of either vendor.

use std::io;

use anyhow::{Context as _, Result};

use crate::sys::*;
use crate::verbs::{qp_cap, Channel, Context, Cq, Mr, Operation, Payload, Pd, Qp, PORT};
use crate::{efa, roce, sysfs};

/// The two QP types that each vendor offers to user space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// SRD or RC.
    Reliable,
    /// UD or UC.
    Unreliable,
}

impl Kind {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Reliable, Self::Unreliable];

    fn efa_transport(self) -> efa::Transport {
        match self {
            Self::Reliable => efa::Transport::Srd,
            Self::Unreliable => efa::Transport::Ud,
        }
    }

    fn roce_qp_type(self) -> u32 {
        match self {
            Self::Reliable => IBV_QPT_RC,
            Self::Unreliable => IBV_QPT_UC,
        }
    }
}

/// Whether `device` is an EFA.
pub fn is_efa(device: &str) -> Result<bool> {
    Ok(sysfs::driver(device)? == "efa")
}

/// A sending QP and a receiving QP.
pub enum Pair {
    /// On EFA.
    Efa(efa::Link),
    /// On a RoCE device.
    Roce(roce::Link),
}

impl Pair {
    /// Creates a QP on each of two devices, which may be the same.
    pub fn open(device: &str, peer: &str, kind: Kind) -> Result<Self> {
        if is_efa(device)? {
            let options = efa::Options {
                transport: kind.efa_transport(),
                ..Default::default()
            };
            return efa::Link::open(device, peer, options).map(Self::Efa);
        }
        let options = roce::Options {
            kind: kind.roce_qp_type(),
            ..Default::default()
        };
        roce::Link::open(device, peer, options).map(Self::Roce)
    }

    /// Creates two reliable QPs on `device`. Also returns the completion channel of the receive CQ.
    pub fn with_events(device: &str) -> Result<(Self, Channel)> {
        if !is_efa(device)? {
            let link = roce::Link::open(device, device, Default::default())?;
            let channel = link.remote.channel.clone();
            return Ok((Self::Roce(link), channel));
        }
        let (context, options) = (Context::open(device)?, efa::Options::default());
        let channel = context.create_channel()?;
        let cq = context.create_cq(options.depth, Some((&channel, 0)))?;
        let remote = efa::Endpoint::new(context, cq, options)?;
        remote.activate()?;
        let link = efa::Link::new(efa::Endpoint::open(device, options)?, remote)?;
        Ok((Self::Efa(link), channel))
    }

    /// The sender's MR and send CQ, and then the receiver's MR and receive CQ.
    pub fn ends(&self) -> [(&Mr, &Cq); 2] {
        match self {
            Self::Efa(efa::Link { local, remote, .. }) => {
                [(&local.mr, &local.send_cq), (&remote.mr, &remote.recv_cq)]
            }
            Self::Roce(roce::Link { local, remote }) => {
                [(&local.mr, &local.send_cq), (&remote.mr, &remote.recv_cq)]
            }
        }
    }

    /// Posts a work request on the sender.
    pub fn post(&self, id: u64, operation: Operation, local: ibv_sge) -> io::Result<()> {
        match self {
            Self::Efa(link) => link.post(id, operation, Payload::Gather(&[local])),
            Self::Roce(link) => link.local.qp.post_send(id, operation, &[local]),
        }
    }

    /// Posts a receive on the receiver.
    pub fn post_recv(&self, id: u64, room: ibv_sge) -> io::Result<()> {
        match self {
            Self::Efa(link) => link.remote.qp.post_recv(id, &[room]),
            Self::Roce(link) => link.remote.qp.post_recv(id, &[room]),
        }
    }

    /// The QP numbers of the sender and the receiver.
    pub fn numbers(&self) -> [u32; 2] {
        match self {
            Self::Efa(link) => [link.local.qp.number(), link.remote.qp.number()],
            Self::Roce(link) => [link.local.qp.number(), link.remote.qp.number()],
        }
    }

    /// Sends `count` verified messages of `len` bytes.
    pub fn send(&self, count: usize, len: usize) -> Result<()> {
        (0..count).try_for_each(|_| match self {
            Self::Efa(link) => link.exchange(len),
            Self::Roce(link) => link.send(len, None),
        })
    }
}

/// Creates QPs that carry no traffic, and so can share a PD and a CQ.
pub struct Pool {
    /// The device.
    pub context: Context,
    pd: Pd,
    cq: Cq,
    efa: bool,
}

impl Pool {
    /// Opens `device`.
    pub fn open(device: &str) -> Result<Self> {
        let context = Context::open(device)?;
        Ok(Self {
            pd: context.alloc_pd().context("allocate PD")?,
            cq: context.create_cq(16, None).context("create CQ")?,
            efa: is_efa(device)?,
            context,
        })
    }

    /// Creates a QP and moves it to INIT on `port`, which is when auto mode binds it.
    pub fn create(&self, kind: Kind, port: u8) -> io::Result<Qp> {
        let qp = self.create_idle(kind)?;
        self.initialise(&qp, port).map(|()| qp)
    }

    /// Returns a function that takes a reliable QP from RESET to RTS, as its own peer.
    pub fn activator(&self) -> Result<impl Fn(&Qp) -> Result<()> + Sync + '_> {
        let route = (!self.efa)
            .then(|| roce::find_gid(&self.context, false))
            .transpose()?;
        Ok(move |qp: &Qp| {
            self.initialise(qp, PORT)?;
            if let Some((index, gid)) = route {
                return roce::connect(qp, index, (gid, qp.number()), Default::default());
            }
            qp.set_state(IBV_QPS_RTR, 0)?;
            Ok(qp.set_state(IBV_QPS_RTS, IBV_QP_SQ_PSN)?)
        })
    }

    /// Creates a QP in the reset state.
    pub fn create_idle(&self, kind: Kind) -> io::Result<Qp> {
        let mut cap = qp_cap(1, 1, 0);
        let (pd, cqs) = (&self.pd, [&self.cq; 2]);
        match (self.efa, kind) {
            (true, Kind::Reliable) => efa::create_srd_qp(pd, IBV_QP_EX_WITH_SEND, cqs, cap),
            (true, Kind::Unreliable) => pd.create_qp(IBV_QPT_UD, IBV_QP_EX_WITH_SEND, cqs, cap),
            (false, _) => pd.create_connected_qp(kind.roce_qp_type(), cqs, &mut cap),
        }
    }

    /// Moves a QP to INIT on `port`.
    pub fn initialise(&self, qp: &Qp, port: u8) -> io::Result<()> {
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            port_num: port,
            qkey: efa::QKEY,
            ..Default::default()
        };
        let keys = match self.efa {
            true => IBV_QP_QKEY,
            false => IBV_QP_ACCESS_FLAGS,
        };
        qp.modify(attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | keys)
    }
}
