// SPDX-License-Identifier: GPL-2.0

//! The Ethernet and the RDMA function of an adapter.

use crate::{
    context::GdmaContext,
    doorbell::Doorbell,
    hwc::Outcome,
    Removal, //
};
use core::ops::Deref;
use hwobj::{
    CommandQueue,
    Failure,
    HandleKey,
    HwObject,
    Quarantine,
    Shared, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
    time::Delta, //
};
use kernel_ext::{
    completion::TimedCompletion,
    dma::DmaDevice,
    ratelimit::RatelimitedLog, //
};
use mana_wire::{
    gdma::{
        DeregisterDevice,
        FunctionCaps,
        RegisterDevice,
        Registration, //
    },
    message::{
        DeviceId,
        MessageType,
        Request,
        Target, //
    }, //
};

/// An object in the device, which the request `D` destroys, and the resources `R` that it uses.
pub type Object<D, R = ()> = HwObject<GdmaDev, D, R>;

/// An [`Object`] that is the parent of others.
pub type SharedObject<D, R = ()> = Shared<GdmaDev, D, R>;

/// A function that is, or once was, registered.
pub struct GdmaDev {
    pub(crate) gc: Arc<GdmaContext>,
    pub(crate) doorbell: Doorbell,
    pub(crate) id: DeviceId,
    registration: Registration,
    quarantine: Quarantine,
}

impl GdmaDev {
    /// Returns a copy for another `module`, which stays loaded while its memory is in quarantine.
    pub(crate) fn for_module(&self, module: &'static ThisModule) -> Self {
        Self {
            gc: self.gc.clone(),
            doorbell: self.doorbell.clone(),
            quarantine: self.quarantine.for_module(module),
            ..*self
        }
    }

    /// Sends a request, and sleeps until it is answered. A failure is logged, but for `EOPNOTSUPP`.
    ///
    /// # Errors
    ///
    /// - `ETIME`: there was no reply in time, and the request may have been or yet be carried out.
    /// - `EOPNOTSUPP`: the device does not know the request.
    /// - `EPROTO`: the device has refused it, or its reply is too long.
    /// - `EIO`: it was not sent, as the device has not even read the one before.
    /// - `ENODEV`: the adapter is stopped.
    pub fn run<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.run_with(request, &[])
    }

    /// Like [`Self::run`], for a request that a list follows.
    pub fn run_with<R: Request>(&self, request: &R, tail: &[u8]) -> Result<R::Response> {
        Ok(self.exchange(request, tail)?.body)
    }

    fn target<R: Request>(&self) -> Result<DeviceId> {
        Ok(match R::TARGET {
            Target::Function => DeviceId::NONE,
            Target::Ethernet => self.gc.limits.ethernet,
            Target::Rdma => self.gc.limits.rdma.ok_or(EOPNOTSUPP)?,
            Target::Owner => self.id,
        })
    }

    pub(crate) fn exchange<R: Request>(&self, request: &R, tail: &[u8]) -> Outcome<R> {
        let target = self.target::<R>().map_err(Failure::Refused)?;
        self.gc.hwc.exchange(target, request, tail)
    }

    pub(crate) fn exchange_all<R: Request>(
        &self,
        requests: &[(R, &[u8])],
    ) -> Result<KVec<Outcome<R>>> {
        self.gc.hwc.exchange_all(self.target::<R>()?, requests)
    }

    /// Waits for a `completion` that an event raises, even if its interrupt is lost.
    ///
    /// Gives `ETIME` after `timeout` or that of a request, or as soon as the adapter is stopped.
    pub fn wait(&self, completion: &TimedCompletion, timeout: Delta) -> Result {
        let (hwc, vectors) = (&self.gc.hwc, &self.gc.vectors);
        hwc.wait(completion, vectors, || hwc.timeout().min(timeout))
            .map(drop)
    }

    /// Returns whether the adapter has been stopped or given up, or is gone, and so does no more work.
    pub fn is_stopped(&self) -> bool {
        self.gc.hwc.is_closed() || self.gc.hwc.registers.bus_master.device_is_gone()
    }

    /// Bounds all waits for the device as a whole, until the result is dropped.
    pub fn begin_removal(&self) -> Removal {
        Removal::new(&self.gc.hwc)
    }

    /// Returns whether this is a part of a physical function.
    pub fn is_physical(&self) -> bool {
        self.gc.hwc.registers.is_physical()
    }

    /// Returns where memory waits that the device has not let go of.
    pub fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    /// Returns the PCI function's log.
    pub fn log(&self) -> &RatelimitedLog {
        &self.gc.hwc.registers.log
    }

    /// Returns the device to map memory for.
    pub fn dma(&self) -> &DmaDevice {
        &self.gc.dma
    }

    /// Returns what the device can do.
    pub fn caps(&self) -> FunctionCaps {
        self.gc.limits.caps
    }

    /// Returns how many MSI-X vectors there are: at least two, of which the first serves
    /// management.
    pub fn vectors(&self) -> u32 {
        self.gc.limits.vectors
    }

    /// Returns how many queues are worth spreading work over: at least one, and fewer than vectors.
    pub fn max_queues(&self) -> u16 {
        self.gc.limits.queues
    }

    /// Returns the function's own protection domain.
    pub fn pd(&self) -> u32 {
        self.registration.pd.get()
    }

    /// Returns the key under which SGEs in that domain hold DMA addresses.
    pub fn memory_key(&self) -> u32 {
        self.registration.memory_key.get()
    }

    /// Returns the doorbell page of the queues that the kernel drives.
    pub fn doorbell_id(&self) -> u32 {
        self.registration.doorbell.get()
    }

    /// Returns how many Ethernet ports there are.
    pub fn port_count(&self) -> usize {
        self.gc.netdevs.count()
    }

    /// Says whether a port has failed, and so has no carrier whatever the link does.
    pub fn set_port_failed(&self, index: u16, failed: bool) {
        self.gc.netdevs.set_failed(index.into(), failed);
    }

    /// Returns the net device of a port, counting from 0.
    ///
    /// Unbinding the adapter waits for the reference, so it must never go to the quarantine.
    pub fn port(&self, index: usize) -> Option<ARef<netdev::Device>> {
        self.gc.netdevs.get(index)
    }
}

impl<R: Request> CommandQueue<R> for GdmaDev {
    type Response = R::Response;

    fn execute(&self, request: &R) -> Result<R::Response, Failure> {
        self.exchange(request, &[]).map(|reply| reply.body)
    }

    fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    /// Only the objects with memory are checked. A test event proves the id of an event queue.
    fn handle_key(destroy: &R) -> Option<HandleKey> {
        match R::TYPE {
            MessageType::DESTROY_QP
            | MessageType::DESTROY_UD_QP
            | MessageType::DESTROY_CQ
            | MessageType::DESTROY_WQ
            | MessageType::DESTROY_REGION
            | MessageType::DESTROY_MR => HandleKey::new(R::TYPE.get(), destroy.as_bytes()),
            _ => None,
        }
    }

    fn report_duplicate_handle(&self, _: &R) {
        self.log().error(fmt!(
            "the device has given two objects one handle for {:?}\n",
            R::TYPE
        ));
        self.gc.request_reset();
    }
}

/// A [`GdmaDev`] that is deregistered when this is dropped.
pub struct RegisteredDev(Arc<GdmaDev>);

fn deregister(gc: &GdmaContext, id: DeviceId) {
    // A failure is logged, and stopping the adapter deregisters the function anyway.
    let _ = gc.hwc.exchange(id, &DeregisterDevice {}, &[]);
}

impl RegisteredDev {
    pub(crate) fn new(gc: &Arc<GdmaContext>, id: DeviceId) -> Result<Self> {
        let registration = gc.hwc.exchange(id, &RegisterDevice {}, &[])?.body;
        Doorbell::new(&gc.hwc.registers, registration.doorbell.get())
            .and_then(|doorbell| {
                let gd = GdmaDev {
                    gc: gc.clone(),
                    doorbell,
                    id,
                    registration,
                    quarantine: gc.quarantine.clone(),
                };
                Ok(Self(Arc::new(gd, GFP_KERNEL)?))
            })
            .inspect_err(|_| deregister(gc, id))
    }
}

impl Deref for RegisteredDev {
    type Target = Arc<GdmaDev>;

    fn deref(&self) -> &Arc<GdmaDev> {
        &self.0
    }
}

impl Drop for RegisteredDev {
    fn drop(&mut self) {
        deregister(&self.0.gc, self.0.id);
    }
}
