// SPDX-License-Identifier: GPL-2.0

//! The register file, and the reset that is done through it.

use efa_wire::{
    admin::Protocol,
    regs::{
        self,
        Caps,
        Control,
        ControllerVersion,
        ReadRequest,
        ReadResponse,
        ResetReason,
        Status,
        Version, //
    },
    REGISTER_BAR, //
};
use kernel::{
    dma::{
        Coherent,
        DmaMask, //
    },
    io::{
        poll::read_poll_timeout,
        Io, //
    },
    pci::DevresBar,
    prelude::*,
    sync::{
        barrier::{
            dma_mb,
            Read, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use kernel_ext::{
    dma::Memory,
    log::Log,
    pci::{
        BusMaster,
        Probe, //
    }, //
};

/// Far above what devices hint at, which costs nothing as the wait sleeps.
const READ_TIMEOUT: Delta = Delta::from_secs(2);
const READ_POLL: Delta = Delta::from_micros(20);
const RESET_POLL: Delta = Delta::from_millis(1);

/// Converts a timeout field of [`Caps`], in which zero means that there is none.
pub(crate) fn caps_timeout(units: u8) -> Option<Delta> {
    (units != 0).then(|| Delta::from_millis(i64::from(units) * i64::from(regs::TIMEOUT_UNIT_MS)))
}

/// The device's registers. They are written directly, but a read is a request that DMA answers.
#[pin_data]
pub(crate) struct Registers {
    /// Before `response`, so that a late answer cannot land in freed memory.
    bus_master: BusMaster,
    response: Arc<Coherent<[u8]>>,
    bar: DevresBar<{ regs::SIZE }>,
    /// The id of the last read. The lock is held until the answer is in.
    #[pin]
    last_read: Mutex<u16>,
    #[pin]
    pub(crate) log: Log,
}

impl Registers {
    pub(crate) fn new(probe: &Probe<'_, '_>) -> Result<impl PinInit<Self, Error>> {
        let dev: &kernel::device::Device = probe.device().as_ref();
        let log = Log::new(dev.into());
        let bar = probe
            .map_bar(REGISTER_BAR.into(), crate::NAME)
            .inspect_err(|error| dev_err!(dev, "cannot map the register BAR: {:?}\n", error))?;
        let response = probe.alloc_coherent(size_of::<ReadResponse>())?;
        let response = Arc::new(response, GFP_KERNEL)?;
        let bus_master = probe.enable_bus_master()?;
        Ok(try_pin_init!(Self {
            bus_master,
            response,
            bar,
            last_read <- new_mutex!(0),
            log <- log,
        })
        .pin_chain(|this| {
            this.announce_response_buffer();
            Ok(())
        }))
    }

    /// Writes the register at `OFFSET`. May be called in any context.
    pub(crate) fn write<const OFFSET: usize>(&self, value: u32) {
        // The BAR is revoked only after everything that could want it has been dropped.
        self.bar.try_access_with(|bar| bar.write32(value, OFFSET));
    }

    /// Writes a DMA address to a pair of registers.
    pub(crate) fn write_address<const LOW: usize, const HIGH: usize>(&self, address: u64) {
        self.write::<LOW>(address as u32);
        self.write::<HIGH>((address >> 32) as u32);
    }

    /// Masks the management interrupt, or unmasks it.
    pub(crate) fn mask_interrupt(&self, masked: bool) {
        let mask = regs::InterruptMask::default().with_masked(masked);
        self.write::<{ regs::INTERRUPT_MASK }>(mask.get());
    }

    fn announce_response_buffer(&self) {
        // Unlike a ring's, this address is in use once its low half is written.
        let address = self.response.dma_address();
        self.write::<{ regs::READ_RESPONSE_HI }>((address >> 32) as u32);
        self.write::<{ regs::READ_RESPONSE_LO }>(address as u32);
    }

    fn read(&self, offset: usize) -> Result<u32> {
        let offset = u16::try_from(offset)?;
        let mut id = self.last_read.lock();
        *id = id.wrapping_add(1);
        let request = ReadRequest::default().with_id(*id).with_offset(offset);
        self.write::<{ regs::READ_REQUEST }>(request.get());

        let response = || self.response.load::<ReadResponse>(0);
        let answered = || match response()?.id == *id {
            // It has lost the request, even if it comes back.
            false if self.device_is_gone() => Err(ENODEV),
            answered => Ok(answered),
        };
        read_poll_timeout(answered, |&done| done, READ_POLL, READ_TIMEOUT).map_err(|error| {
            self.log
                .error(fmt!("no answer to a read of register {:#x}\n", offset));
            if error == ETIMEDOUT {
                // It may yet come, once the next probe has turned DMA on again.
                core::mem::forget(self.response.clone());
            }
            ETIME
        })?;
        // The copy that showed the id may hold the other fields from before the answer.
        dma_mb(Read);
        let answer = response()?;
        if answer.offset != offset {
            self.log.error(fmt!(
                "a read of register {:#x} was answered for another\n",
                offset
            ));
            return Err(EIO);
        }
        Ok(answer.value.get())
    }

    pub(crate) fn caps(&self) -> Result<Caps> {
        self.read(regs::CAPS).map(Caps::new)
    }

    fn status(&self) -> Result<Status> {
        self.read(regs::STATUS).map(Status::new)
    }

    pub(crate) fn expect_ready(&self) -> Result {
        if !self.status()?.ready() {
            self.log.error(fmt!("the device is not ready\n"));
            return Err(ENODEV);
        }
        Ok(())
    }

    /// Returns the admin protocol that the device speaks, if the driver does too.
    pub(crate) fn protocol(&self) -> Result<Protocol> {
        let version = Version::new(self.read(regs::VERSION)?);
        let controller = ControllerVersion::new(self.read(regs::CONTROLLER_VERSION)?);
        let usable = controller.with_implementation(0).get() != 0;
        Protocol::from_version(version)
            .filter(|_| usable)
            .ok_or_else(|| {
                self.log.error(fmt!(
                    "admin version {:?} with controller version {:?} is too old\n",
                    version,
                    controller
                ));
                EOPNOTSUPP
            })
    }

    pub(crate) fn dma_mask(&self) -> Result<DmaMask> {
        match self.caps()?.dma_width() {
            width @ 32..=64 => DmaMask::try_new(width.into()),
            width => {
                self.log
                    .error(fmt!("the device reports a DMA width of {} bits\n", width));
                Err(EINVAL)
            }
        }
    }

    /// Makes the device forget its rings and all its objects.
    pub(crate) fn reset(&self, reason: ResetReason) -> Result {
        self.expect_ready()?;
        let timeout = caps_timeout(self.caps()?.reset_timeout()).ok_or_else(|| {
            self.log
                .error(fmt!("the device reports no reset timeout\n"));
            EINVAL
        })?;
        let wait_until = |in_progress| {
            let reached = |status: &Status| status.reset_in_progress() == in_progress;
            read_poll_timeout(|| self.status(), reached, RESET_POLL, timeout).map_err(|_| {
                let step = if in_progress { "start" } else { "finish" };
                self.log
                    .error(fmt!("the device did not {} its reset\n", step));
                ETIME
            })
        };

        let start = Control::default().with_reset(true).with_reason(reason);
        self.write::<{ regs::CONTROL }>(start.get());
        self.announce_response_buffer();
        wait_until(true)?;
        self.write::<{ regs::CONTROL }>(0);
        wait_until(false).map(drop)
    }

    /// Cuts the device off from memory, which also ends register reads.
    pub(crate) fn stop_dma(&self) {
        self.bus_master.disable();
    }

    pub(crate) fn device_is_gone(&self) -> bool {
        self.bus_master.device_is_gone()
    }
}
