// SPDX-License-Identifier: GPL-2.0

//! Opening and closing the management channel.

use crate::{
    queue::RingMemory,
    registers::Registers, //
};
use kernel::{
    dma::Coherent,
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    time::Delta, //
};
use kernel_ext::dma::DmaDevice;
use mana_wire::{
    hwc,
    mailbox::{
        Establish,
        Header,
        Kind,
        Rings,
        HEADER_OFFSET, //
    }, //
};

const TIMEOUT: Delta = Delta::from_secs(30);
const POLL: Delta = Delta::from_millis(1);

/// The time during which the device may use memory. Dropping this ends it, and only then lets go of
/// the management channel's memory.
pub(crate) struct Session {
    pub(crate) registers: Arc<Registers>,
    established: bool,
    pub(crate) eq: Arc<RingMemory>,
    pub(crate) cq: Arc<RingMemory>,
    pub(crate) rq: Arc<RingMemory>,
    pub(crate) sq: Arc<RingMemory>,
    pub(crate) buffers: Arc<KVec<Coherent<[u8]>>>,
}

impl Session {
    /// Gives the device the channel's rings, and allocates so many `buffers` for its messages.
    pub(crate) fn establish(
        registers: Arc<Registers>,
        dma: &DmaDevice,
        buffers: usize,
        vector: u16,
    ) -> Result<Self> {
        // Each is a single page, and so contiguous.
        let ring = || RingMemory::new(dma, hwc::RING_SIZE);
        let mut pages = KVec::with_capacity(buffers, GFP_KERNEL)?;
        for _ in 0..buffers {
            pages.push(dma.coherent(hwc::MAX_MESSAGE_SIZE)?, GFP_KERNEL)?;
        }
        let mut this = Self {
            registers,
            established: false,
            eq: ring()?,
            cq: ring()?,
            rq: ring()?,
            sq: ring()?,
            buffers: Arc::new(pages, GFP_KERNEL)?,
        };
        let rings = Rings {
            eq: this.eq.address(0),
            cq: this.cq.address(0),
            rq: this.rq.address(0),
            sq: this.sq.address(0),
        };
        // A device that keeps the mailbox never learns of the rings.
        this.acquire()?;
        let outcome = this.request(Kind::ESTABLISH, &Establish::new(rings, vector).words());
        // A request that was not refused may yet be carried out.
        this.established = outcome != Err(EPROTO);
        outcome.map(|()| this)
    }

    /// Closes the channel and stops DMA, and returns whether the device has forgotten all memory.
    pub(crate) fn end(&mut self) -> bool {
        let bus_master = &self.registers.bus_master;
        let forgotten = !core::mem::take(&mut self.established)
            || bus_master.device_is_gone()
            || (self.acquire().is_ok() && self.request(Kind::DESTROY, &[]).is_ok());
        bus_master.disable();
        if !forgotten {
            // The next probe turns DMA on again.
            self.registers.log.error(fmt!(
                "the device was not stopped; its memory will not be freed\n"
            ));
            self.registers.failed_stops.add(1, Relaxed);
            core::mem::forget((
                [&self.eq, &self.cq, &self.rq, &self.sq].map(Arc::clone),
                self.buffers.clone(),
            ));
        }
        forgotten
    }

    /// Waits until the device hands the mailbox over, and returns its header.
    fn acquire(&self) -> Result<Header> {
        let header = || match self.registers.read_mailbox(HEADER_OFFSET)? {
            u32::MAX if self.registers.bus_master.device_is_gone() => Err(ENODEV),
            header => Ok(Header::new(header)),
        };
        read_poll_timeout(header, |header| !header.device_owns(), POLL, TIMEOUT).inspect_err(
            |error| {
                self.registers
                    .log
                    .error(fmt!("the device keeps the mailbox: {:?}\n", error))
            },
        )
    }

    /// The mailbox must have been acquired.
    fn exchange(&self, kind: Kind, body: &[u32]) -> Result<Header> {
        for (offset, word) in (0..).step_by(size_of::<u32>()).zip(body) {
            self.registers.write_mailbox(offset, *word)?;
        }
        self.registers
            .write_mailbox(HEADER_OFFSET, Header::request(kind).get())?;
        self.acquire()
    }

    fn request(&self, kind: Kind, body: &[u32]) -> Result {
        let (log, response) = (&self.registers.log, self.exchange(kind, body)?);
        if !response.confirms(kind) {
            log.error(fmt!(
                "mailbox request {:?} was refused: {:?}\n",
                kind,
                response
            ));
            return Err(EPROTO);
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}
