// SPDX-License-Identifier: GPL-2.0

//! The shared memory channel (SMC), which establishes and destroys the HWC. See `shm_channel.c`.
//!
//! The SMC is eight words in the BAR, owned in turn by the driver and the device. The driver waits
//! until it owns them, writes a request with the header last, and polls for the response.
//!
//! Both requests, to establish the HWC and to destroy it, also destroy all existing objects. Until
//! the device confirms the request, it may still access the memory of those objects and of the HWC.
//! The driver therefore frees that memory only after a confirmation, a reset of the PCI function or
//! an unplug.

use crate::{
    hwc::BUFFERS,
    queue::RingMemory,
    registers::Registers, //
};
use hwobj::Quarantine;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta,
    types::ScopeGuard, //
};
use kernel_ext::dma::{
    CoherentBuffer,
    DmaDevice, //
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

/// How long to wait for the device to hand ownership of the SMC back to the driver.
const TIMEOUT: Delta = Delta::from_secs(30);
const POLL: Delta = Delta::from_millis(1);

#[derive(Default)]
struct State {
    /// The device may have an HWC, and so may do DMA.
    established: bool,
    /// The quarantine of the last [`GdmaContext`](crate::context::GdmaContext), until the device
    /// has destroyed that context's objects.
    quarantine: Option<Quarantine>,
}

/// The SMC, and the rings and message buffers that each HWC reuses in turn.
#[doc(alias = "shm_channel")]
pub(crate) struct Smc {
    pub(crate) registers: Arc<Registers>,
    pub(crate) eq: Arc<RingMemory>,
    pub(crate) cq: Arc<RingMemory>,
    pub(crate) rq: Arc<RingMemory>,
    pub(crate) sq: Arc<RingMemory>,
    #[doc(alias = "hwc_dma_buf")]
    pub(crate) buffers: Arc<KVec<CoherentBuffer>>,
    state: Pin<KBox<Mutex<State>>>,
}

/// Calls [`Smc::teardown_hwc`] when it is dropped.
pub(crate) type HwcTeardown = ScopeGuard<Arc<Smc>, fn(Arc<Smc>)>;

impl Smc {
    #[doc(alias("mana_smc_init", "mana_hwc_alloc_dma_buf"))]
    pub(crate) fn new(registers: Arc<Registers>, dma: &DmaDevice) -> Result<Arc<Self>> {
        // Each ring is a single page, and so contiguous.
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

    /// Returns whether the device may still have an HWC.
    pub(crate) fn is_established(&self) -> bool {
        self.state.lock().established
    }

    /// Arranges for `quarantine` to be released when the device next destroys its objects.
    pub(crate) fn release_at_reset(&self, quarantine: Quarantine) {
        self.state.lock().quarantine = Some(quarantine);
    }

    /// Records that the device has destroyed all objects, and whether it has an HWC now.
    pub(crate) fn was_reset(&self, established: bool) {
        let mut state = self.state.lock();
        state.established = established;
        if let Some(quarantine) = state.quarantine.take() {
            drop(state);
            quarantine.release();
        }
    }

    /// Waits until the driver owns the SMC, and returns its header.
    #[doc(alias = "mana_smc_poll_register")]
    fn acquire(&self) -> Result<Header> {
        let header = || match self.registers.read_smc(HEADER_OFFSET)? {
            u32::MAX if self.registers.bus_master.device_is_gone() => Err(ENODEV),
            header => Ok(Header::new(header)),
        };
        let log = &self.registers.log;
        read_poll_timeout(header, |header| !header.device_owns(), POLL, TIMEOUT)
            .inspect_err(|error| log.error(fmt!("the device keeps the SMC: {:?}\n", error)))
    }

    /// Sends a request and waits for the response. The driver must own the SMC.
    #[doc(alias = "mana_smc_read_response")]
    fn request(&self, kind: Kind, body: &[u32]) -> Result {
        let registers = &self.registers;
        for (offset, word) in (0..).step_by(size_of::<u32>()).zip(body) {
            registers.write_smc(offset, *word)?;
        }
        registers.write_smc(HEADER_OFFSET, Header::request(kind).get())?;
        let (log, response) = (&registers.log, self.acquire()?);
        if !response.confirms(kind) {
            log.error(fmt!("SMC request {:?} was refused: {:?}\n", kind, response));
            return Err(EPROTO);
        }
        Ok(())
    }

    /// Gives the device the HWC's rings. Any earlier [`HwcTeardown`] must have been dropped.
    #[doc(alias = "mana_smc_setup_hwc")]
    pub(crate) fn setup_hwc(self: &Arc<Self>, vector: u16) -> Result<HwcTeardown> {
        let teardown = HwcTeardown::new_with_data(self.clone(), Self::teardown_hwc);
        // If this fails the device never learns of the rings, so `established` does not change.
        self.acquire()?;
        let rings = [&self.eq, &self.cq, &self.rq, &self.sq];
        rings.iter().for_each(|ring| ring.clear());
        let [eq, cq, rq, sq] = rings.map(|ring| ring.address(0));
        let body = Establish::new(Rings { eq, cq, rq, sq }, vector);
        let outcome = self.request(Kind::ESTABLISH, &body.words());
        match outcome {
            Ok(()) => self.was_reset(true),
            Err(EPROTO) => (),
            // The device may yet carry out a request that it has not refused.
            Err(_) => self.state.lock().established = true,
        }
        outcome.map(|()| teardown)
    }

    /// Asks the device to destroy the HWC. Then disables bus mastering, even if the request failed.
    #[doc(alias = "mana_smc_teardown_hwc")]
    fn teardown_hwc(self: Arc<Self>) {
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

impl Drop for Smc {
    /// Frees the message buffers, as `mana_hwc_dealloc_dma_buf` does, unless the device may use
    /// them.
    fn drop(&mut self) {
        if self.registers.bus_master.device_is_gone() {
            self.was_reset(false);
        } else if self.is_established() {
            // The next probe turns bus mastering on again, and the device could then write here.
            self.registers.log.error(fmt!(
                "the device was not stopped; its memory will not be freed\n"
            ));
            core::mem::forget((
                [&self.eq, &self.cq, &self.rq, &self.sq].map(Arc::clone),
                self.buffers.clone(),
                self.state.lock().quarantine.take(),
            ));
        }
    }
}
