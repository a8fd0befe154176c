// SPDX-License-Identifier: GPL-2.0

//! All that a port has in the device while it is up.

use crate::{
    rx::{
        Receiver,
        RxQueue, //
    },
    tx::{
        Sender,
        TxQueue, //
    },
    vport::Vport, //
};
use gdma::EventQueue;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use netdev::{
    ethtool::Rings,
    Control, //
};

/// How long packets in flight may hold up the destruction of their queues.
const DRAIN_TIMEOUT: Delta = Delta::from_secs(10);
const DRAIN_POLL: Delta = Delta::from_millis(1);

/// A transmit and a receive queue of the stack, which share an interrupt.
pub(crate) struct Channel {
    pub(crate) sender: Arc<Sender>,
    pub(crate) receiver: Arc<Receiver>,
}

/// What the user has chosen.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) channels: u16,
    /// Powers of two.
    pub(crate) rings: Rings,
    pub(crate) mtu: u32,
}

/// The fields are in teardown order.
pub(crate) struct Queues {
    vport: Vport,
    rx: KVec<RxQueue>,
    tx: KVec<TxQueue>,
    eqs: KVec<Arc<EventQueue>>,
}

impl Queues {
    /// Creates the queues, and lets packets flow.
    pub(crate) fn start(
        control: &Control<'_>,
        vport: &Vport,
        channels: &[Channel],
        settings: &Settings,
    ) -> Result<Self> {
        let channels = channels.get(..settings.channels.into()).ok_or(EINVAL)?;
        let Settings { rings, mtu, .. } = *settings;
        control.set_queue_count(settings.channels)?;
        let port = vport.claim()?;

        let mut this = Self {
            vport: vport.clone(),
            rx: KVec::new(),
            tx: KVec::new(),
            eqs: KVec::new(),
        };
        // The first vector is for management.
        for vector in 1..=settings.channels {
            let eq = EventQueue::new(&vport.function, vector.into())?;
            this.eqs.push(Arc::new(eq, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        for (channel, eq) in channels.iter().zip(&this.eqs) {
            let queue = TxQueue::new(control, vport, &port, &channel.sender, eq, rings.tx)?;
            this.tx.push(queue, GFP_KERNEL)?;
        }
        for (channel, eq) in channels.iter().zip(&this.eqs) {
            let queue = RxQueue::new(control, vport, &channel.receiver, eq, rings.rx, mtu)?;
            this.rx.push(queue, GFP_KERNEL)?;
        }
        if let Err(error) = this.steer(true) {
            this.stop(control);
            return Err(error);
        }
        control.wake_all_queues();
        Ok(this)
    }

    /// Switches reception, and waits until the queues have seen all that came before.
    fn steer(&self, receive: bool) -> Result {
        self.vport
            .steer(self.rx.iter().map(RxQueue::handle), receive)?;
        // A failure is logged. It costs at most some frames, so one wait for it is enough.
        let _ = self.rx.iter().try_for_each(RxQueue::fence);
        Ok(())
    }

    /// Stops packets in both directions, and destroys the queues.
    pub(crate) fn stop(self, control: &Control<'_>) {
        let busy = || self.tx.iter().filter(|queue| !queue.drain()).count();
        // First, so that no completion wakes the stack again.
        busy();
        control.stop_all_queues();
        if read_poll_timeout(|| Ok(busy()), |busy| *busy == 0, DRAIN_POLL, DRAIN_TIMEOUT).is_err() {
            self.vport
                .function
                .log()
                .error(fmt!("discarding packets that the device has not sent\n"));
        }
        // A failure is logged, and buffers are kept until the device has destroyed their queue.
        let _ = self.steer(false);
    }
}
