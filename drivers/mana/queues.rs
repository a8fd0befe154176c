// SPDX-License-Identifier: GPL-2.0

//! The queues of a port that is up: an EQ, a TX queue and an RX queue for each channel.
//!
//! They are brought up in this order, and taken down in reverse:
//!
//! 1. Register the vPort, on a PF, and bind it to the kernel's PD and doorbell page.
//! 2. Create the EQs, then the TX queues, then the RX queues with their buffers posted.
//! 3. Enable RX and set the indirection table, and fence each RQ.
//! 4. Register the MAC filter, on a PF, and wake the stack's TX queues.
//!
//! RX must be disabled before an RQ is destroyed, as the device refuses to destroy an RQ that it
//! steers to.
//!
//! A [`QueueSet`] is only host memory, so it can be allocated while other queues run.
//! [`Queues::activate`] creates queues on it, and [`Queues::destroy`] destroys the queues and
//! returns the set. A port never has two sets of queues in the device: the C driver never asks for
//! that, and the vPort's limit on queues may not allow it.
//!
//! C counterpart: `mana_alloc_queues()` and `mana_dealloc_queues()` in `mana_en.c`.

use crate::{
    debugfs::Status,
    rx::RxQueue,
    stats::ChannelCounters,
    steering::{
        Changes,
        Steering, //
    },
    tx::TxQueue,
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

/// How long to wait for TX completions before the queues are destroyed anyway.
const DRAIN_TIMEOUT: Delta = Delta::from_secs(10);
const DRAIN_POLL: Delta = Delta::from_millis(1);

/// The user's settings that the queues are created from.
#[derive(Clone)]
pub(crate) struct Settings {
    #[doc(alias = "num_queues")]
    pub(crate) channels: u16,
    /// Both sizes are powers of two.
    #[doc(alias("rx_queue_size", "tx_queue_size"))]
    pub(crate) rings: Rings,
    pub(crate) mtu: u32,
    #[doc(alias("priv_flags", "mana_single_rxbuf_per_page_forced"))]
    pub(crate) full_page: bool,
    #[doc(alias("bpf_prog", "mana_xdp_get"))]
    pub(crate) program: Option<Program>,
    #[doc(alias("intr_modr_rx_usec", "intr_modr_rx_comp"))]
    pub(crate) rx_moderation: Moderation,
    #[doc(alias("intr_modr_tx_usec", "intr_modr_tx_comp"))]
    pub(crate) tx_moderation: Moderation,
}

/// A port's objects in the device. The fields are in teardown order.
pub(crate) struct Queues {
    /// A copy of the port's vPort, with the handle that is valid while the port is up.
    pub(crate) vport: Vport,
    status: Arc<Status>,
    #[doc(alias(
        "mana_eqs_debugfs",
        "mana_eq_debugfs",
        "mana_rx_debugfs",
        "mana_tx_debugfs"
    ))]
    dirs: KVec<DebugfsDir>,
    /// Dropping it corresponds to `mana_pf_deregister_filter()` in C.
    #[doc(alias = "pf_filter_handle")]
    filter: Option<Object<DeregisterFilter>>,
    /// Dropping it corresponds to `mana_destroy_rxqs()` in C, and also stops polling `tx`.
    #[doc(alias = "rxqs")]
    rx: KVec<RxQueue>,
    #[doc(alias = "tx_qp")]
    tx: KVec<TxQueue>,
    /// Dropping it corresponds to `mana_destroy_eq()` in C.
    #[doc(alias = "mana_eq")]
    eqs: KVec<Arc<EventQueue>>,
    /// Dropping it corresponds to `mana_pf_deregister_hw_vport()` and `mana_destroy_vport()` in C.
    registration: Option<Object<DeregisterPort>>,
    set: QueueSet,
}

impl Queues {
    /// Configures the vPort and creates the queues on `set`. No traffic flows until
    /// [`Self::start`].
    ///
    /// Not inlined, to keep its caller's stack frame small.
    #[doc(alias("mana_create_vport", "mana_create_eq", "mana_add_rx_queues"))]
    #[inline(never)]
    pub(crate) fn activate(
        ndev: &Locked<'_>,
        vport: &Vport,
        counters: &[ChannelCounters],
        set: QueueSet,
        settings: &Settings,
        status: &Arc<Status>,
    ) -> Result<KBox<Self>> {
        let this = Self {
            vport: vport.clone(),
            status: status.clone(),
            dirs: KVec::new(),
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
        let mut parts = KVec::with_capacity(memory.len(), GFP_KERNEL)?;
        tx.reserve(memory.len(), GFP_KERNEL)?;
        for (index, ((counters, eq), memory)) in (0..).zip(counters.iter().zip(&*eqs).zip(&*memory))
        {
            let moderation = settings.tx_moderation;
            let (queue, part) =
                TxQueue::new(vport, &port, index, counters, eq, &memory.tx, moderation)?;
            tx.push_within_capacity(queue)?;
            parts.push_within_capacity(part)?;
        }
        for (((counters, eq), memory), part) in counters.iter().zip(&*eqs).zip(&*memory).zip(parts)
        {
            let queue = RxQueue::new(ndev, vport, counters, eq, &memory.rx, settings, part)?;
            rx.push(queue, GFP_KERNEL)?;
        }
        Ok(this)
    }

    /// Adds a debugfs directory for each queue below the port's directory.
    #[doc(alias = "mana_create_eq_debugfs")]
    pub(crate) fn add_debugfs(
        &mut self,
        port: &DebugfsDir,
        counters: &[ChannelCounters],
    ) -> Result {
        let eqs = port.subdir(fmt!("EQs"));
        for (index, (eq, (tx, rx))) in self
            .eqs
            .iter()
            .zip(self.tx.iter().zip(&self.rx))
            .enumerate()
        {
            let mut dirs = [
                eqs.subdir(fmt!("eq{}", index)),
                port.subdir(fmt!("TX-{}", index)),
                port.subdir(fmt!("RX-{}", index)),
            ];
            eq.add_debugfs(&mut dirs[0]);
            tx.add_debugfs(&mut dirs[1]);
            rx.add_debugfs(&mut dirs[2]);
            for dir in &mut dirs[1..] {
                let counters = counters.get(index).ok_or(EINVAL)?.mana.clone();
                dir.number(c"cq_budget", move || counters.budget.get());
            }
            for dir in dirs {
                self.dirs.push(dir, GFP_KERNEL)?;
            }
        }
        Ok(())
    }

    /// Enables RX and TX, and returns the result of [`Self::steer`]. The caller must call
    /// [`Self::stop`] later, even if this fails.
    pub(crate) fn start(&mut self, ndev: &Locked<'_>, steering: &Steering) -> Result<u32> {
        let wait = self.steer(Some((steering, Changes::ALL)))?;
        self.resume(ndev)?;
        Ok(wait)
    }

    /// Registers the MAC filter and wakes the TX queues. Also undoes a [`Self::pause`] that failed.
    pub(crate) fn resume(&mut self, ndev: &Locked<'_>) -> Result {
        if self.registration.is_some() {
            self.filter = Some(self.vport.add_filter()?);
        }
        // This is the last step that can fail, because lowering the count discards the stack's
        // settings for the removed queues.
        ndev.set_real_num_queues(self.tx.len().try_into()?)?;
        self.rx.iter().for_each(|queue| queue.channel.resume());
        ndev.wake_all_queues();
        Ok(())
    }

    /// Sets the RX steering, or disables RX if `steering` is `None`. Then fences every RQ.
    ///
    /// Returns the device's CQE coalescing timeout, in nanoseconds.
    #[doc(alias("mana_config_rss", "mana_disable_vport_rx", "mana_fence_rqs"))]
    pub(crate) fn steer(&self, steering: Option<(&Steering, Changes)>) -> Result<u32> {
        let mut handles = KVec::new();
        for queue in &self.rx {
            handles.push(queue.handle(), GFP_KERNEL)?;
        }
        let config = self.vport.steer(&handles, steering)?;
        self.status.steer_rx.set(steering.is_some());
        self.status
            .steer_rss
            .set(steering.is_some() && handles.len() > 1);
        self.status
            .steer_update_tab
            .set(steering.is_some_and(|(_, changes)| changes.table));
        self.status
            .steer_cqe_coalescing
            .set(steering.is_some_and(|(steering, _)| steering.rx_cqe_frames > 1));
        // A failed fence is logged, and loses at most some frames. Stop at the first, so as to wait
        // for only one timeout.
        let _ = self.rx.iter().try_for_each(RxQueue::fence);
        Ok(config.coalescing_timeout_ns.get())
    }

    /// Applies the interrupt moderation of `settings`. The device must support moderation.
    pub(crate) fn moderate(&self, settings: &Settings) {
        self.rx
            .iter()
            .for_each(|queue| queue.coalesce.set(settings.rx_moderation));
        self.tx
            .iter()
            .for_each(|queue| queue.coalesce.set(settings.tx_moderation));
    }

    /// Returns the number of throttle events on a channel's EQ.
    pub(crate) fn throttled(&self, channel: usize) -> u64 {
        self.eqs.get(channel).map_or(0, |eq| eq.throttled())
    }

    /// Drains TX and disables RX. After an error, RX is still enabled.
    pub(crate) fn pause(&mut self) -> Result {
        self.filter = None;
        let busy = || {
            self.rx
                .iter()
                .filter(|queue| !queue.channel.pause())
                .count()
        };
        let over = |busy: &usize| *busy == 0 || self.vport.gd.is_stopped();
        if read_poll_timeout(|| Ok(busy()), over, DRAIN_POLL, DRAIN_TIMEOUT).is_err() {
            self.vport
                .gd
                .log()
                .error(fmt!("discarding packets that the device has not sent\n"));
        }
        match self.steer(None) {
            // After a timeout, the device has most likely disabled RX.
            Ok(_) | Err(ETIME) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Destroys paused queues, and returns their memory.
    pub(crate) fn destroy(mut self) -> QueueSet {
        QueueSet(core::mem::take(&mut self.set.0))
    }

    /// Pauses and destroys the queues, even if the device reports errors.
    #[doc(alias = "mana_dealloc_queues")]
    pub(crate) fn stop(mut self) -> QueueSet {
        // Try again to disable RX: the device does not destroy an RQ that it steers to, and the
        // port could then not restart. A second failure is logged, and the buffers stay mapped
        // until the device has released them.
        if matches!(self.pause(), Err(EPROTO | ENOMEM)) {
            let _ = self.steer(None);
        }
        self.destroy()
    }
}
