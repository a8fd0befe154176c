// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the PCI function.

use crate::{
    claim::Claims,
    eq::{
        Attached,
        Vector, //
    },
    hwc::{
        Hwc,
        Parameters, //
    },
    limits::{
        Limits,
        MAX_QUEUES, //
    },
    ports::Ports,
    queue::Reader,
    registers::Registers,
    smc::HwcGuard,
    Event,
    NetdevsGuard,
    PciResources,
    PendingEvents,
    RegisteredDev,
    Route, //
};
use hwobj::Quarantine;
use kernel::{
    device::{
        Bound,
        Device, //
    },
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};
use kernel_ext::{
    debugfs::DebugfsDir,
    dma::DmaDevice,
    pci::{
        Irq,
        MsixVectors, //
    },
    system, //
};
use mana_wire::{
    eth::{
        DeviceConfig,
        QueryDevice, //
    },
    hwc::{
        Reconfig,
        ReconfigKind,
        Service,
        ServiceKind,
        RING_SIZE, //
    },
    message::DeviceId,
    ring::{
        Eqe,
        EventKind, //
    }, //
};

const MANAGEMENT_VECTOR: u16 = 0;

/// What the functions of an adapter share. It may outlive the adapter, and then refuses requests.
pub(crate) struct GdmaContext {
    pub(crate) registers: Arc<Registers>,
    pub(crate) hwc: Arc<Hwc>,
    pub(crate) limits: Limits,
    pub(crate) vectors: KVec<Arc<Vector>>,
    pub(crate) ports: Ports,
    pub(crate) claims: Claims,
    pub(crate) dma: DmaDevice,
    pub(crate) quarantine: Quarantine,
    events: Arc<PendingEvents>,
}

impl GdmaContext {
    /// Treats the device as failed: all requests fail, and the driver's work item resets it.
    pub(crate) fn request_reset(&self) {
        self.hwc.abandon();
        self.ports.fail_all();
        self.events.post(Event::Reset);
    }
}

/// A working management channel. The fields are in teardown order: the interrupt handler lets go of
/// the rings before the device does.
struct Management {
    hwc: Arc<Hwc>,
    _route: Route,
    _events: Attached,
    _session: HwcGuard,
}

impl Management {
    fn start(resources: &PciResources, vector: &Arc<Vector>, ports: &Ports) -> Result<Self> {
        let PciResources {
            smc,
            events,
            poll_us,
            hwc_depth,
            ..
        } = resources;
        let session = HwcGuard::establish(smc, MANAGEMENT_VECTOR)?;
        let mut reader = Reader::new(RING_SIZE)?;
        let parameters = Parameters::read(&session, &mut reader, *hwc_depth)?;
        let hwc = Hwc::new(&session, &parameters, vector, *poll_us)?;

        let shared = (
            smc.registers.clone(),
            hwc.clone(),
            ports.clone(),
            events.clone(),
        );
        let other = move |event: &Eqe| {
            let (registers, hwc, ports, events) = &shared;
            let detail = event.detail.get();
            let change = Reconfig::new(detail);
            match (
                event.info.kind(),
                change.kind(),
                Service::new(detail).kind(),
            ) {
                (EventKind::RECONFIG, ReconfigKind::TIMEOUT, _) => hwc.set_timeout(change.value()),
                (EventKind::RECONFIG, ReconfigKind::LINK_DOWN, _) => ports.set_link(false),
                (EventKind::RECONFIG, ReconfigKind::LINK_UP, _) => {
                    ports.set_link(true);
                    events.post(Event::LinkUp);
                }
                (EventKind::SERVICE, _, ServiceKind::RDMA_SUSPEND) => {
                    events.post(Event::RdmaSuspend)
                }
                (EventKind::SERVICE, _, ServiceKind::RDMA_RESUME) => events.post(Event::RdmaResume),
                (kind @ (EventKind::RESET_REQUEST | EventKind::FPGA_RECONFIG), ..) => {
                    hwc.abandon();
                    ports.fail_all();
                    if kind == EventKind::FPGA_RECONFIG {
                        events.post(Event::Reprogramming);
                    }
                    events.post(Event::Reset);
                }
                (kind, ..) => {
                    registers
                        .log
                        .error(fmt!("ignoring event {:?} ({:#x})\n", kind, detail))
                }
            }
        };
        let events = Attached::new(
            vector,
            parameters.eq,
            &session.eq,
            reader,
            &parameters.doorbell,
            other,
        )?;
        let completions = hwc.clone();
        let route = events.route(parameters.cq, move || completions.handle_completions())?;
        events.arm();
        events.test(&hwc, |request| {
            Ok(hwc.exchange(DeviceId::HWC, request, &[]).map(drop)?)
        })?;
        Ok(Self {
            hwc,
            _route: route,
            _events: events,
            _session: session,
        })
    }
}

impl Drop for Management {
    fn drop(&mut self) {
        self.hwc.close();
    }
}

/// A running adapter. Dropping it stops the device, and frees what that had not let go of.
pub struct GdmaGuard {
    _management: Management,
    gc: Arc<GdmaContext>,
    _irqs: KVec<Irq<Vector>>,
}

impl GdmaGuard {
    /// Opens the management channel of `hardware`, on which no other adapter may be running.
    pub fn setup(resources: &PciResources, pdev: &pci::Device<Bound>) -> Result<Self> {
        let dev: &Device<Bound> = pdev.as_ref();
        let (registers, dma, ports) = (
            resources.smc.registers.clone(),
            resources.dma.clone(),
            Ports::new()?,
        );
        let bus_master = &registers.bus_master;
        registers.layout().inspect_err(|_| bus_master.disable())?;
        bus_master.enable(pdev)?;
        // They were about the last adapter.
        for event in [
            Event::Reset,
            Event::Reprogramming,
            Event::RdmaSuspend,
            Event::RdmaResume,
        ] {
            resources.events.take(event);
        }

        // One vector for management, and one for each CPU.
        let msix = MsixVectors::new(pdev, system::online_cpus().min(MAX_QUEUES) + 1)
            .inspect_err(|error| dev_err!(dev, "cannot enable MSI-X: {:?}\n", error))?;
        // Management shares the first queue's CPU only if the queues need all the others.
        let shared = u32::from(msix.count() > system::online_cpus() as usize);
        let (mut vectors, mut irqs) = (KVec::new(), KVec::new());
        let mut request = |index: u32, name: kernel::fmt::Arguments<'_>| -> Result<_> {
            let vector = Vector::new()?;
            let irq = msix.request(
                pdev,
                index as usize,
                index.saturating_sub(shared),
                fmt!("mana_{}@pci:{}", name, dev.name()),
                vector.clone(),
            )?;
            vector.set_irq(irq.number());
            irqs.push(irq, GFP_KERNEL)?;
            vectors.push(vector.clone(), GFP_KERNEL)?;
            Ok(vector)
        };

        let first = request(MANAGEMENT_VECTOR.into(), fmt!("hwc"))?;
        let management = Management::start(resources, &first, &ports).inspect_err(|error| {
            dev_err!(dev, "cannot open the management channel: {:?}\n", error)
        })?;
        let limits =
            Limits::query(&management.hwc, msix.count().try_into()?).inspect_err(|error| {
                dev_err!(
                    dev,
                    "cannot use the device's protocol or limits: {:?}\n",
                    error
                )
            })?;
        for index in 1..limits.vectors {
            request(index, fmt!("msi{}", index))?;
        }

        let gc = GdmaContext {
            registers,
            hwc: management.hwc.clone(),
            limits,
            vectors,
            ports,
            claims: Claims::new()?,
            dma,
            quarantine: Quarantine::new()?,
            events: resources.events.clone(),
        };
        let gc = Arc::new(gc, GFP_KERNEL)?;
        resources.smc.release_at_reset(gc.clone());
        Ok(Self {
            _management: management,
            gc,
            _irqs: irqs,
        })
    }

    /// Handles the events whose interrupts were lost, and frees what waited for a late reply.
    pub fn poll(&self) {
        self.gc.vectors.iter().for_each(|vector| vector.poll());
        self.gc.quarantine.sweep();
    }

    /// Gives up on a device that does not answer: every request fails from now on.
    pub fn abandon(&self) {
        self.gc.hwc.abandon();
        self.gc.ports.fail_all();
    }

    /// Adds the adapter's limits to its folder in debugfs.
    pub fn describe(&self, folder: &mut DebugfsDir) {
        let Limits {
            protocol,
            caps,
            vectors,
            queues,
            ..
        } = self.gc.limits;
        folder.text(c"gdma_protocol_ver", move |f| {
            f.write_fmt(fmt!("{:#018x}", protocol))
        });
        folder.text(c"pf_cap_flags1", move |f| {
            f.write_fmt(fmt!("{:#018x}", caps.get()))
        });
        folder.number(c"num_msix_usable", move || vectors);
        folder.number(c"max_num_queues", move || queues);
    }

    /// Asks for the properties of the Ethernet function, whether that is registered or not.
    pub fn ethernet_config(&self) -> Result<DeviceConfig> {
        let reply = self
            .gc
            .hwc
            .exchange(self.gc.limits.ethernet, &QueryDevice::current(), &[])?;
        let mut config = reply.body;
        if reply.header.response.version.get() < 2 {
            config.max_frame = 0.into();
        }
        if reply.header.response.version.get() < 3 {
            config.bare_metal = 0;
        }
        Ok(config)
    }

    /// Registers the Ethernet function.
    pub fn register_ethernet(&self) -> Result<RegisteredDev> {
        RegisteredDev::new(&self.gc, self.gc.limits.ethernet)
    }

    /// Registers the RDMA function, if there is one.
    pub fn register_rdma(&self) -> Result<Option<RegisteredDev>> {
        self.gc
            .limits
            .rdma
            .map(|id| RegisteredDev::new(&self.gc, id))
            .transpose()
    }

    /// Makes the ports' net devices follow the link, and shows them to the RDMA function.
    pub fn publish(&self, ports: KVec<ARef<netdev::Device>>) -> NetdevsGuard {
        self.gc.ports.publish(ports)
    }
}
