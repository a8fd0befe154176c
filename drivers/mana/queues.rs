// SPDX-License-Identifier: GPL-2.0

//! All that a port has in the device while it is up.
//!
//! A [`QueueSet`] is prepared in host memory alone, so it can be made while another is in use.
//! [`Queues::activate`] creates its queues in the device, and [`Queues::retire`] destroys them and
//! gives the set back. The device never has two sets of one port: no merged driver asks that of it,
//! and the port's limit on queues may leave no room for the second.

use crate::{
    debugfs::Status,
    rx::{
        NetRxq,
        RxQueue, //
    },
    steering::{
        Changes,
        Steering, //
    },
    tx::{
        NetTxq,
        TxQueue, //
    },
    vport::Vport, //
};
use gdma::{
    EventQueue,
    Object, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use kernel_ext::debugfs::DebugfsDir;
use mana_wire::eth::{
    DeregisterFilter,
    DeregisterPort, //
};
use netdev::{
    ethtool::{
        Moderation,
        Rings, //
    },
    xdp::Program,
    Locked, //
};

mod set;

pub(crate) use set::QueueSet;

/// How long packets in flight may hold up the destruction of their queues.
const DRAIN_TIMEOUT: Delta = Delta::from_secs(10);
const DRAIN_POLL: Delta = Delta::from_millis(1);

/// A transmit and a receive queue of the stack, which share an interrupt.
pub(crate) struct Channel {
    pub(crate) txq: Arc<NetTxq>,
    pub(crate) rxq: Arc<NetRxq>,
}

/// What the user has chosen.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) channels: u16,
    /// Powers of two.
    pub(crate) rings: Rings,
    pub(crate) mtu: u32,
    pub(crate) full_page: bool,
    pub(crate) program: Option<Program>,
    pub(crate) rx_moderation: Moderation,
    pub(crate) tx_moderation: Moderation,
}

/// The fields are in teardown order.
pub(crate) struct Queues {
    /// With the handle that the port has while it is up.
    pub(crate) vport: Vport,
    status: Arc<Status>,
    folders: KVec<DebugfsDir>,
    filter: Option<Object<DeregisterFilter>>,
    rx: KVec<RxQueue>,
    tx: KVec<TxQueue>,
    eqs: KVec<Arc<EventQueue>>,
    registration: Option<Object<DeregisterPort>>,
    set: QueueSet,
}

impl Queues {
    /// Binds the port and creates the queues of `set`, through which nothing flows yet.
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[inline(never)]
    pub(crate) fn activate(
        ndev: &Locked<'_>,
        vport: &Vport,
        channels: &[Channel],
        set: QueueSet,
        settings: &Settings,
        status: &Arc<Status>,
    ) -> Result<KBox<Self>> {
        let this = Self {
            vport: vport.clone(),
            status: status.clone(),
            folders: KVec::new(),
            filter: None,
            rx: KVec::new(),
            tx: KVec::new(),
            eqs: KVec::new(),
            registration: None,
            set,
        };
        let mut this = KBox::new(this, GFP_KERNEL)?;
        let Self {
            vport,
            rx,
            tx,
            eqs,
            registration,
            set: QueueSet(memory),
            ..
        } = &mut *this;
        *registration = vport.register()?;
        status.handle.set(vport.config().port.get());
        let port = vport.configure_tx()?;

        for (memory, vector) in memory.iter().zip(vport.vectors().0..) {
            let eq = EventQueue::on(&vport.gd, vector, &memory.events)?;
            eqs.push(Arc::new(eq, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        for ((channel, eq), memory) in channels.iter().zip(&*eqs).zip(&*memory) {
            let queue = TxQueue::new(
                ndev,
                vport,
                &port,
                &channel.txq,
                eq,
                &memory.tx,
                settings.tx_moderation,
            )?;
            tx.push(queue, GFP_KERNEL)?;
        }
        for ((channel, eq), memory) in channels.iter().zip(&*eqs).zip(memory) {
            let queue = RxQueue::new(
                ndev,
                vport,
                &channel.rxq,
                eq,
                &mut memory.rx,
                settings.program.clone(),
                settings.rx_moderation,
            )?;
            rx.push(queue, GFP_KERNEL)?;
        }
        Ok(this)
    }

    /// Adds a folder for each queue to that of the port.
    pub(crate) fn describe(&mut self, port: &DebugfsDir) -> Result {
        let eqs = port.subdir(fmt!("EQs"));
        for (index, (eq, (tx, rx))) in self
            .eqs
            .iter()
            .zip(self.tx.iter().zip(&self.rx))
            .enumerate()
        {
            let mut folders = [
                eqs.subdir(fmt!("eq{}", index)),
                port.subdir(fmt!("TX-{}", index)),
                port.subdir(fmt!("RX-{}", index)),
            ];
            eq.describe(&mut folders[0]);
            tx.describe(&mut folders[1]);
            rx.describe(&mut folders[2]);
            for folder in folders {
                self.folders.push(folder, GFP_KERNEL)?;
            }
        }
        Ok(())
    }

    /// Lets packets flow, and returns as [`Self::steer`] does. Even a failure calls for
    /// [`Self::stop`].
    pub(crate) fn start(&mut self, ndev: &Locked<'_>, steering: &Steering) -> Result<u32> {
        let wait = self.steer(Some((steering, Changes::ALL)))?;
        self.resume(ndev)?;
        Ok(wait)
    }

    /// Does the part of [`Self::start`] that a [`Self::pause`] that failed has undone.
    pub(crate) fn resume(&mut self, ndev: &Locked<'_>) -> Result {
        if self.registration.is_some() {
            self.filter = Some(self.vport.add_filter()?);
        }
        // Last, as the stack forgets the settings of the queues that it loses.
        ndev.set_real_num_queues(self.tx.len().try_into()?)?;
        self.tx.iter().for_each(TxQueue::resume);
        ndev.wake_all_queues();
        Ok(())
    }

    /// Changes or stops reception, and waits until the queues have seen all that came before.
    ///
    /// Returns for how many nanoseconds a completion may wait for more frames.
    pub(crate) fn steer(&self, steering: Option<(&Steering, Changes)>) -> Result<u32> {
        let mut handles = KVec::new();
        for queue in &self.rx {
            handles.push(queue.handle(), GFP_KERNEL)?;
        }
        let config = self.vport.steer(&handles, steering)?;
        self.status.receives.set(steering.is_some());
        self.status
            .spreads
            .set(steering.is_some() && handles.len() > 1);
        self.status
            .updated_table
            .set(steering.is_some_and(|(_, changes)| changes.table));
        self.status
            .coalesces
            .set(steering.is_some_and(|(steering, _)| steering.rx_cqe_frames > 1));
        // A failure is logged. It costs at most some frames, so one wait for it is enough.
        let _ = self.rx.iter().try_for_each(RxQueue::fence);
        Ok(config.coalescing_timeout_ns.get())
    }

    /// Applies the moderation of `settings`, on a device that has any.
    pub(crate) fn moderate(&self, settings: &Settings) {
        self.rx
            .iter()
            .for_each(|queue| queue.coalesce.set(settings.rx_moderation));
        self.tx
            .iter()
            .for_each(|queue| queue.coalesce.set(settings.tx_moderation));
    }

    /// Returns how many throttling events a channel has had.
    pub(crate) fn throttled(&self, channel: usize) -> u64 {
        self.eqs.get(channel).map_or(0, |eq| eq.throttled())
    }

    /// Stops packets in both directions. After an error the device is still receiving.
    pub(crate) fn pause(&mut self, ndev: &Locked<'_>) -> Result {
        self.filter = None;
        let busy = || self.tx.iter().filter(|queue| !queue.drain()).count();
        // First, so that no completion wakes the stack again.
        busy();
        ndev.tx_disable();
        let over = |busy: &usize| *busy == 0 || self.vport.gd.is_stopped();
        if read_poll_timeout(|| Ok(busy()), over, DRAIN_POLL, DRAIN_TIMEOUT).is_err() {
            self.vport
                .gd
                .log()
                .error(fmt!("discarding packets that the device has not sent\n"));
        }
        match self.steer(None) {
            // Without a reply, the request has most likely been carried out.
            Ok(_) | Err(ETIME) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Destroys queues that have been paused.
    pub(crate) fn retire(mut self) -> QueueSet {
        let mut set = QueueSet(core::mem::take(&mut self.set.0));
        self.folders.clear();
        for (queue, memory) in self.rx.drain_all().zip(&mut set.0) {
            queue.retire(&mut memory.rx);
        }
        set
    }

    /// Pauses and retires the queues, whatever the device answers.
    pub(crate) fn stop(mut self, ndev: &Locked<'_>) -> QueueSet {
        // The device keeps a queue that it steers to, and then the port cannot start again. A second
        // failure is logged, and the buffers are kept until the device has let go of them.
        if matches!(self.pause(ndev), Err(EPROTO | ENOMEM)) {
            let _ = self.steer(None);
        }
        self.retire()
    }
}
