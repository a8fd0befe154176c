// SPDX-License-Identifier: GPL-2.0

//! One direction of a datagram QP: its ring, and the requests that are in it.

use gdma::WorkQueue;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use kernel_ext::fifo::Fifo;
use mana_wire::{
    rdma::{
        CqeKind,
        ReceiveCompletion,
        VendorError,
        PSN_MASK, //
    },
    ring::Cqe,
    wqe::Wqe, //
};
use rdma::kverbs::{
    Outcome,
    Pending,
    Status, //
};

/// The room that a receive buffer has for the packet's IP header.
const GRH_SIZE: u32 = 40;

struct Posted {
    request: Pending,
    /// The room that it takes in the ring.
    bytes: u32,
    /// The size of a send's message.
    length: u64,
}

/// The messages that a queue has completed without an error. Each is one packet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) packets: u64,
    /// Without headers, as the device counts them for the port.
    pub(crate) bytes: u64,
}

pub(super) struct Queue {
    ring: WorkQueue,
    posted: Fifo<Posted>,
    /// The device will complete nothing more, so what is posted is to be flushed.
    failed: bool,
    /// The sequence number of the next send.
    pub(super) psn: u32,
    pub(super) traffic: Traffic,
}

pub(super) type SharedQueue = Arc<SpinLockIrq<Queue>>;

fn status(error: VendorError) -> Status {
    match error {
        VendorError::OK => Status::Success,
        VendorError::FLUSHED => Status::Flushed,
        VendorError::RX_MESSAGE_TOO_LONG | VendorError::TX_LENGTH | VendorError::TX_MTU => {
            Status::LocalLength
        }
        VendorError::RX_SGE_INVALID
        | VendorError::RX_SGE_RIGHTS
        | VendorError::RX_SGE_RANGE
        | VendorError::TX_SGE_INVALID
        | VendorError::TX_SGE_RIGHTS
        | VendorError::TX_SGE_RANGE => Status::LocalProtection,
        _ => Status::General,
    }
}

impl Queue {
    pub(super) fn new(ring: WorkQueue, depth: u32) -> Result<SharedQueue> {
        let this = Self {
            ring,
            posted: Fifo::new(depth as usize)?,
            failed: false,
            psn: 0,
            traffic: Traffic::default(),
        };
        Arc::pin_init(new_spinlock_irq!(this), GFP_KERNEL)
    }

    /// Returns a number below the depth that no other posted request has, if there is room.
    pub(super) fn next_slot(&self) -> Result<usize> {
        if self.failed {
            return Err(EIO);
        }
        self.posted.next_slot().ok_or(ENOMEM)
    }

    /// Writes `wqe` to the ring, and only then calls `accept`. `length` is zero for a receive.
    pub(super) fn post<const N: usize>(
        &mut self,
        wqe: &mut Wqe<N>,
        length: u64,
        accept: impl FnOnce() -> Pending,
    ) -> Result {
        self.next_slot()?;
        self.posted.push_with(|| {
            Ok(Posted {
                bytes: self.ring.post(wqe)?,
                request: accept(),
                length,
            })
        })
    }

    /// Tells the device of all that has been posted.
    pub(super) fn ring_doorbell(&mut self) {
        self.ring.ring_doorbell();
    }

    /// Returns the sequence number of the oldest send that has not completed.
    pub(super) fn oldest(&self) -> Option<u32> {
        (!self.posted.is_empty())
            .then(|| self.psn.wrapping_sub(self.posted.len() as u32) & PSN_MASK)
    }

    pub(super) fn fail(&mut self) {
        self.failed = true;
    }

    fn retire(&mut self) -> Option<Posted> {
        let posted = self.posted.pop()?;
        self.ring.retire(posted.bytes);
        Some(posted)
    }

    /// Ends the oldest request as `cqe` says.
    pub(super) fn complete(&mut self, cqe: &Cqe) -> Option<(Pending, Outcome)> {
        // A send's completion starts as a receive's does.
        let report: ReceiveCompletion = cqe.decode();
        let error = report.header.datagram_error(cqe.info.is_send());
        let mut outcome = Outcome::default();
        outcome.vendor_error = error.get().into();
        outcome.status = status(error);
        if report.header.kind() == CqeKind::ERROR && error == VendorError::OK {
            outcome.status = Status::General;
        } else if !cqe.info.is_send() && outcome.status == Status::Success {
            outcome.length = report.length.get();
            outcome.source_qpn = Some(report.source.number());
        }
        let posted = self.retire()?;
        if outcome.status == Status::Success {
            let received = outcome.length.saturating_sub(GRH_SIZE);
            let Traffic { packets, bytes } = &mut self.traffic;
            *packets = packets.wrapping_add(1);
            *bytes = bytes.wrapping_add(posted.length.max(received.into()));
        }
        Some((posted.request, outcome))
    }

    /// Ends the oldest request of a queue that has failed.
    pub(super) fn flush(&mut self) -> Option<(Pending, Outcome)> {
        let mut outcome = Outcome::default();
        outcome.status = Status::Flushed;
        let posted = self.failed.then(|| self.retire())??;
        Some((posted.request, outcome))
    }
}
