// SPDX-License-Identifier: GPL-2.0

//! The register BAR, and the device reset (`efa_com.c`).
//!
//! Registers are written directly, but read by DMA ("readless" in C). The driver gives the device
//! the address of a response buffer, writes a request with an id, and polls the buffer for that id.
//! So a read needs bus mastering, and may sleep.
//!
//! To reset the device, the driver sets the reset bit, writes the response address again, waits for
//! the status to show the reset, clears the bit, and waits for the status to clear.

use core::mem::ManuallyDrop;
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
    device::Bound,
    dma::DmaMask,
    io::{
        poll::read_poll_timeout,
        Io, //
    },
    pci::{
        self,
        DevresBar, //
    },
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
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use kernel_ext::{
    dma::{
        CoherentBuffer,
        DmaMemory, //
    },
    pci::{
        BusMaster,
        Probe, //
    },
    ratelimit::RatelimitedLog, //
};

/// How long a register read may take. This is far longer than the `mmio_read_timeout` that devices
/// suggest, but the wait sleeps, so it costs no CPU time.
#[doc(alias = "EFA_REG_READ_TIMEOUT_US")]
const READ_TIMEOUT: Delta = Delta::from_secs(2);
/// How soon an unanswered read request is repeated. This is C's default timeout for the read.
const READ_REPEAT: Delta = Delta::from_millis(50);
const READ_POLL: Delta = Delta::from_micros(20);
#[doc(alias = "EFA_POLL_INTERVAL_MS")]
const RESET_POLL: Delta = Delta::from_millis(1);

/// Converts a timeout field of [`Caps`], in which zero means that there is none.
pub(crate) fn caps_timeout(units: u8) -> Option<Delta> {
    (units != 0).then(|| Delta::from_millis(i64::from(units) * i64::from(regs::TIMEOUT_UNIT_MS)))
}

#[doc(alias = "efa_com_mmio_read")]
#[derive(Default)]
struct MmioRead {
    #[doc(alias = "seq_num")]
    last_id: u16,
    /// Leaks the response buffer while the last read is unanswered. The device may still write the
    /// response after the next probe has enabled bus mastering again.
    unanswered: Option<ManuallyDrop<Arc<CoherentBuffer>>>,
}

/// The mapped register BAR, and the response buffer for reads.
#[doc(alias = "reg_bar")]
#[pin_data]
pub(crate) struct Registers {
    /// Dropped before `response`, so that a late response cannot land in freed memory.
    bus_master: BusMaster,
    /// Dropping it corresponds to `efa_com_mmio_reg_read_destroy()` in C.
    #[doc(alias = "read_resp")]
    response: Arc<CoherentBuffer>,
    bar: DevresBar<{ regs::SIZE }>,
    /// Held from a read's request to its response.
    #[pin]
    mmio_read: Mutex<MmioRead>,
    #[pin]
    pub(crate) log: RatelimitedLog,
}

impl Registers {
    #[doc(alias = "efa_com_mmio_reg_read_init")]
    pub(crate) fn new(probe: &Probe<'_, '_>) -> Result<impl PinInit<Self, Error>> {
        let dev: &kernel::device::Device = probe.device().as_ref();
        let log = RatelimitedLog::new(dev.into());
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
            mmio_read <- new_mutex!(MmioRead::default()),
            log <- log,
        })
        .pin_chain(|this| {
            this.set_response_address();
            Ok(())
        }))
    }

    /// Writes the register at `OFFSET`. May be called in any context.
    pub(crate) fn write<const OFFSET: usize>(&self, value: u32) {
        // The BAR is revoked only after all its users have been dropped.
        self.bar.try_access_with(|bar| bar.write32(value, OFFSET));
    }

    /// Writes a DMA address to a pair of registers.
    #[doc(alias = "efa_com_set_dma_addr")]
    pub(crate) fn write_address<const LOW: usize, const HIGH: usize>(&self, address: u64) {
        self.write::<LOW>(address as u32);
        self.write::<HIGH>((address >> 32) as u32);
    }

    /// Masks the management interrupt, or unmasks it.
    #[doc(alias = "efa_com_set_admin_polling_mode")]
    pub(crate) fn mask_interrupt(&self, masked: bool) {
        let mask = regs::InterruptMask::default().with_masked(masked);
        self.write::<{ regs::INTERRUPT_MASK }>(mask.get());
    }

    /// Writes the address of the response buffer, which a reset or a power loss clears.
    #[doc(alias = "efa_com_mmio_reg_read_resp_addr_init")]
    pub(crate) fn set_response_address(&self) {
        // The device uses this address as soon as the low half is written, so that goes last.
        let address = self.response.dma_address();
        self.write::<{ regs::READ_RESPONSE_HI }>((address >> 32) as u32);
        self.write::<{ regs::READ_RESPONSE_LO }>(address as u32);
    }

    /// Reads a register, and repeats the request until it is answered or `timeout` has passed.
    ///
    /// Returns `None` if there is no answer. C returns `EFA_MMIO_READ_INVALID` instead.
    fn try_read(&self, offset: usize, timeout: Delta) -> Result<Option<u32>> {
        let offset = u16::try_from(offset)?;
        let mut mmio_read = self.mmio_read.lock();
        let start = Instant::<Monotonic>::now();
        let first_id = mmio_read.last_id.wrapping_add(1);
        let response = || self.response.load::<ReadResponse>(0);
        loop {
            let id = mmio_read.last_id.wrapping_add(1);
            mmio_read.last_id = id;
            let request = ReadRequest::default().with_id(id).with_offset(offset);
            self.write::<{ regs::READ_REQUEST }>(request.get());
            // Accept a late response to an earlier request for the same read.
            let ours = |answer: &ReadResponse| {
                answer.id.get().wrapping_sub(first_id) <= id.wrapping_sub(first_id)
            };
            if read_poll_timeout(response, ours, READ_POLL, READ_REPEAT).is_ok() {
                break;
            }
            // A device that has left the bus has lost the request, even if it comes back.
            if self.device_is_gone() {
                return Ok(None);
            }
            if start.elapsed() >= timeout {
                let keep = || ManuallyDrop::new(self.response.clone());
                mmio_read.unanswered.get_or_insert_with(keep);
                return Ok(None);
            }
        }
        drop(mmio_read.unanswered.take().map(ManuallyDrop::into_inner));
        // Read the response again: the other fields may have been read before the id.
        dma_mb(Read);
        let answer = response()?;
        if answer.offset != offset {
            self.log.error(fmt!(
                "a read of register {:#x} was answered for another\n",
                offset
            ));
            return Err(EIO);
        }
        Ok(Some(answer.value.get()))
    }

    #[doc(alias = "efa_com_reg_read32")]
    fn read(&self, offset: usize) -> Result<u32> {
        self.try_read(offset, READ_TIMEOUT)?.ok_or_else(|| {
            self.log
                .error(fmt!("no answer to a read of register {:#x}\n", offset));
            ETIME
        })
    }

    pub(crate) fn caps(&self) -> Result<Caps> {
        self.read(regs::CAPS).map(Caps::new)
    }

    fn status(&self) -> Result<Status> {
        self.read(regs::STATUS).map(Status::new)
    }

    fn check_ready(&self, status: Status) -> Result {
        if !status.ready() {
            self.log.error(fmt!("the device is not ready\n"));
            return Err(ENODEV);
        }
        Ok(())
    }

    pub(crate) fn expect_ready(&self) -> Result {
        self.check_ready(self.status()?)
    }

    /// Returns the device's admin protocol, or `EOPNOTSUPP` if the device is too old. The oldest
    /// usable controller version is 0.0.1: `EFA_CTRL_MAJOR`, `EFA_CTRL_MINOR` and
    /// `EFA_CTRL_SUB_MINOR` in C.
    #[doc(alias = "efa_com_validate_version")]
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

    #[doc(alias("efa_com_get_dma_width", "dma_addr_bits"))]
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

    /// Waits until the status register's reset bit equals `in_progress`.
    ///
    /// Returns the bit's last value, or `None` if the device answered no read.
    fn wait_for_reset_state(&self, in_progress: bool, timeout: Delta) -> Result<Option<bool>> {
        let (start, mut shown) = (Instant::<Monotonic>::now(), None);
        loop {
            let Some(status) = self.try_read(regs::STATUS, timeout - start.elapsed())? else {
                return Ok(shown);
            };
            shown = Some(Status::new(status).reset_in_progress());
            if shown == Some(in_progress) || start.elapsed() >= timeout {
                return Ok(shown);
            }
            fsleep(RESET_POLL);
        }
    }

    /// Resets the device, which destroys all its objects and clears its ring addresses.
    #[doc(alias = "efa_com_dev_reset")]
    pub(crate) fn reset(&self, reason: ResetReason) -> Result {
        let status = self.status()?;
        let timeout = caps_timeout(self.caps()?.reset_timeout()).ok_or_else(|| {
            self.log
                .error(fmt!("the device reports no reset timeout\n"));
            EINVAL
        })?;
        let failed = |step: &str| {
            self.log
                .error(fmt!("the device did not {} its reset\n", step));
            Err(ETIME)
        };

        // A device that is not ready and shows a reset in progress was left so by an earlier
        // attempt. In that case, skip to clearing the reset bit.
        if status.ready() || !status.reset_in_progress() {
            self.check_ready(status)?;
            let start = Control::default().with_reset(true).with_reason(reason);
            self.write::<{ regs::CONTROL }>(start.get());
            self.set_response_address();
            // Like the C driver, assume that a device that answers no read is resetting.
            if self.wait_for_reset_state(true, timeout)? == Some(false) {
                return failed("start");
            }
        }
        self.write::<{ regs::CONTROL }>(0);
        match self.wait_for_reset_state(false, timeout)? {
            Some(false) => Ok(()),
            Some(true) | None => failed("finish"),
        }
    }

    /// Enables bus mastering, and writes the response address, which the device may have lost.
    pub(crate) fn start_dma(&self, pdev: &pci::Device<Bound>) -> Result {
        self.bus_master.enable(pdev)?;
        self.set_response_address();
        Ok(())
    }

    /// Disables bus mastering. Register reads fail until [`Self::start_dma`].
    pub(crate) fn stop_dma(&self) {
        self.bus_master.disable();
    }

    pub(crate) fn device_is_gone(&self) -> bool {
        self.bus_master.device_is_gone()
    }
}
