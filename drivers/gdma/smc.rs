// SPDX-License-Identifier: GPL-2.0

//! Opening and closing the management channel.
//!
//! The device forgets all objects when it confirms either request. Until it has, it may use their
//! memory, and that of the channel.

use crate::{
    context::GdmaContext,
    hwc::BUFFERS,
    queue::RingMemory,
    registers::Registers, //
};
use core::ops::Deref;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use kernel_ext::dma::{
    CoherentBuffer,
    DmaDevice,
    DmaMemory, //
};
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

#[derive(Default)]
struct State {
    /// The device may have a channel.
    established: bool,
    /// The adapter whose objects the device may have, from its start until they are forgotten.
    adapter: Option<Arc<GdmaContext>>,
}

/// The mailbox, and the memory that each channel of the device uses in turn.
pub(crate) struct Smc {
    pub(crate) registers: Arc<Registers>,
    pub(crate) eq: Arc<RingMemory>,
    pub(crate) cq: Arc<RingMemory>,
    pub(crate) rq: Arc<RingMemory>,
    pub(crate) sq: Arc<RingMemory>,
    pub(crate) buffers: Arc<KVec<CoherentBuffer>>,
    state: Pin<KBox<Mutex<State>>>,
}

impl Smc {
    pub(crate) fn new(registers: Arc<Registers>, dma: &DmaDevice) -> Result<Arc<Self>> {
        // Each is a single page, and so contiguous.
        let ring = || RingMemory::new(dma, hwc::RING_SIZE);
        let mut buffers = KVec::with_capacity(BUFFERS, GFP_KERNEL)?;
        for _ in 0..BUFFERS {
            buffers.push(dma.coherent(hwc::MAX_MESSAGE_SIZE)?, GFP_KERNEL)?;
        }
        let this = Self {
            registers,
            eq: ring()?,
            cq: ring()?,
            rq: ring()?,
            sq: ring()?,
            buffers: Arc::new(buffers, GFP_KERNEL)?,
            state: KBox::pin_init(new_mutex!(State::default()), GFP_KERNEL)?,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Returns whether the device may still have a channel.
    pub(crate) fn is_established(&self) -> bool {
        self.state.lock().established
    }

    /// Has the quarantine of `adapter` released when the device next forgets its objects.
    pub(crate) fn release_at_reset(&self, adapter: Arc<GdmaContext>) {
        self.state.lock().adapter = Some(adapter);
    }

    /// Notes that the device has forgotten all objects, and whether it has a channel now.
    pub(crate) fn was_reset(&self, established: bool) {
        let adapter = None;
        let old = core::mem::replace(
            &mut *self.state.lock(),
            State {
                established,
                adapter,
            },
        );
        if let Some(adapter) = old.adapter {
            adapter.quarantine.release();
        }
    }

    /// Waits until the device hands the mailbox over, and returns its header.
    fn acquire(&self) -> Result<Header> {
        let header = || match self.registers.read_smc(HEADER_OFFSET)? {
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
            self.registers.write_smc(offset, *word)?;
        }
        self.registers
            .write_smc(HEADER_OFFSET, Header::request(kind).get())?;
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

impl Drop for Smc {
    fn drop(&mut self) {
        if self.registers.bus_master.device_is_gone() {
            self.was_reset(false);
        } else if self.is_established() {
            // The next probe turns DMA on again.
            self.registers.log.error(fmt!(
                "the device was not stopped; its memory will not be freed\n"
            ));
            core::mem::forget((
                [&self.eq, &self.cq, &self.rq, &self.sq].map(Arc::clone),
                self.buffers.clone(),
                self.state.lock().adapter.take(),
            ));
        }
    }
}

/// An open channel. Dropping it closes the channel and stops DMA.
pub(crate) struct HwcGuard(Arc<Smc>);

impl HwcGuard {
    /// Gives the device the channel's rings. No other session may exist.
    pub(crate) fn establish(smc: &Arc<Smc>, vector: u16) -> Result<Self> {
        let this = Self(smc.clone());
        // A device that keeps the mailbox never learns of the rings.
        this.acquire()?;
        for ring in [&this.eq, &this.cq, &this.rq, &this.sq] {
            ring.write(0, const { &[0; hwc::RING_SIZE] })?;
        }
        let rings = Rings {
            eq: this.eq.address(0),
            cq: this.cq.address(0),
            rq: this.rq.address(0),
            sq: this.sq.address(0),
        };
        let outcome = this.request(Kind::ESTABLISH, &Establish::new(rings, vector).words());
        match outcome {
            Ok(()) => this.was_reset(true),
            Err(EPROTO) => (),
            // A request that was not refused may yet be carried out.
            Err(_) => this.state.lock().established = true,
        }
        outcome.map(|()| this)
    }
}

impl Deref for HwcGuard {
    type Target = Smc;

    fn deref(&self) -> &Smc {
        &self.0
    }
}

impl Drop for HwcGuard {
    fn drop(&mut self) {
        let bus_master = &self.registers.bus_master;
        let stopped = !self.is_established()
            || bus_master.device_is_gone()
            || (self.acquire().is_ok() && self.request(Kind::DESTROY, &[]).is_ok());
        bus_master.disable();
        if stopped {
            self.was_reset(false);
        }
    }
}
