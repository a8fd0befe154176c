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
    PendingWr,
    Wc,
    WcStatus, //
};

/// The room that a receive buffer has for the packet's IP header.
const GRH_SIZE: u32 = 40;

struct ShadowWqe {
    request: PendingWr,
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

pub(super) struct ShadowQueue {
    ring: WorkQueue,
    posted: Fifo<ShadowWqe>,
    /// The device will complete nothing more, so what is posted is to be flushed.
    failed: bool,
    /// The sequence number of the next send.
    pub(super) psn: u32,
    pub(super) traffic: Traffic,
}

pub(super) type SharedQueue = Arc<SpinLockIrq<ShadowQueue>>;

fn status(error: VendorError) -> WcStatus {
    match error {
        VendorError::OK => WcStatus::Success,
        VendorError::FLUSHED => WcStatus::Flushed,
        VendorError::RX_MESSAGE_TOO_LONG | VendorError::TX_LENGTH | VendorError::TX_MTU => {
            WcStatus::LocalLength
        }
        VendorError::RX_SGE_INVALID
        | VendorError::RX_SGE_RIGHTS
        | VendorError::RX_SGE_RANGE
        | VendorError::TX_SGE_INVALID
        | VendorError::TX_SGE_RIGHTS
        | VendorError::TX_SGE_RANGE => WcStatus::LocalProtection,
        _ => WcStatus::General,
    }
}

impl ShadowQueue {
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
        accept: impl FnOnce() -> PendingWr,
    ) -> Result {
        self.next_slot()?;
        self.posted.push_with(|| {
            Ok(ShadowWqe {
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

    fn retire(&mut self) -> Option<ShadowWqe> {
        let posted = self.posted.pop()?;
        self.ring.retire(posted.bytes);
        Some(posted)
    }

    /// Ends the oldest request as `cqe` says.
    pub(super) fn complete(&mut self, cqe: &Cqe) -> Option<(PendingWr, Wc)> {
        // A send's completion starts as a receive's does.
        let report: ReceiveCompletion = cqe.decode();
        let error = report.header.datagram_error(cqe.info.is_send());
        let mut wc = Wc::default();
        wc.vendor_err = error.get().into();
        wc.status = status(error);
        if report.header.kind() == CqeKind::ERROR && error == VendorError::OK {
            wc.status = WcStatus::General;
        } else if !cqe.info.is_send() && wc.status == WcStatus::Success {
            wc.byte_len = report.length.get();
            wc.src_qp = Some(report.source.number());
        }
        let posted = self.retire()?;
        if wc.status == WcStatus::Success {
            let received = wc.byte_len.saturating_sub(GRH_SIZE);
            let Traffic { packets, bytes } = &mut self.traffic;
            *packets = packets.wrapping_add(1);
            *bytes = bytes.wrapping_add(posted.length.max(received.into()));
        }
        Some((posted.request, wc))
    }

    /// Ends the oldest request of a queue that has failed.
    pub(super) fn flush(&mut self) -> Option<(PendingWr, Wc)> {
        let mut wc = Wc::default();
        wc.status = WcStatus::Flushed;
        let posted = self.failed.then(|| self.retire())??;
        Some((posted.request, wc))
    }
}
