// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the PCI function.

use crate::{
    channel::{
        Channel,
        Parameters, //
    },
    claim::Claims,
    event::{
        Attached,
        Vector, //
    },
    limits::{
        Limits,
        MAX_QUEUES, //
    },
    mailbox::Session,
    ports::Ports,
    queue::Reader,
    registers::Registers,
    Hardware,
    Notice,
    Published,
    Registered,
    Route, //
};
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
    debugfs::Folder,
    dma::DmaDevice,
    pci::{
        Irq,
        MsixVectors, //
    },
    quarantine::Quarantine,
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
#[pin_data]
pub(crate) struct Gdma {
    pub(crate) registers: Arc<Registers>,
    pub(crate) channel: Arc<Channel>,
    pub(crate) limits: Limits,
    pub(crate) vectors: KVec<Arc<Vector>>,
    pub(crate) ports: Ports,
    pub(crate) claims: Claims,
    pub(crate) dma: DmaDevice,
    #[pin]
    pub(crate) quarantine: Quarantine,
}

/// A working management channel. The fields are in teardown order: the interrupt handler lets go of
/// the rings before the device does.
struct Management {
    channel: Arc<Channel>,
    _route: Route,
    _events: Attached,
    _session: Session,
}

impl Management {
    fn start(hardware: &Hardware, vector: &Arc<Vector>, ports: &Ports) -> Result<Self> {
        let Hardware {
            mailbox,
            notices,
            poll_us,
            hwc_depth,
            ..
        } = hardware;
        let session = Session::establish(mailbox, MANAGEMENT_VECTOR)?;
        let mut reader = Reader::new(RING_SIZE)?;
        let parameters = Parameters::read(&session, &mut reader, *hwc_depth)?;
        let channel = Channel::new(&session, &parameters, vector, *poll_us)?;

        let shared = (
            mailbox.registers.clone(),
            channel.clone(),
            ports.clone(),
            notices.clone(),
        );
        let other = move |event: &Eqe| {
            let (registers, channel, ports, notices) = &shared;
            let detail = event.detail.get();
            let change = Reconfig::new(detail);
            match (
                event.info.kind(),
                change.kind(),
                Service::new(detail).kind(),
            ) {
                (EventKind::RECONFIG, ReconfigKind::TIMEOUT, _) => {
                    channel.set_timeout(change.value())
                }
                (EventKind::RECONFIG, ReconfigKind::LINK_DOWN, _) => ports.set_link(false),
                (EventKind::RECONFIG, ReconfigKind::LINK_UP, _) => {
                    ports.set_link(true);
                    notices.post(Notice::LinkUp);
                }
                (EventKind::SERVICE, _, ServiceKind::RDMA_SUSPEND) => {
                    notices.post(Notice::RdmaSuspend)
                }
                (EventKind::SERVICE, _, ServiceKind::RDMA_RESUME) => {
                    notices.post(Notice::RdmaResume)
                }
                (kind @ (EventKind::RESET_REQUEST | EventKind::FPGA_RECONFIG), ..) => {
                    channel.abandon();
                    ports.fail_all();
                    if kind == EventKind::FPGA_RECONFIG {
                        notices.post(Notice::Reprogramming);
                    }
                    notices.post(Notice::Reset);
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
        let completions = channel.clone();
        let route = events.route(parameters.cq, move || completions.handle_completions())?;
        events.arm();
        events.test(&channel, |request| {
            Ok(channel.exchange(DeviceId::HWC, request, &[]).map(drop)?)
        })?;
        Ok(Self {
            channel,
            _route: route,
            _events: events,
            _session: session,
        })
    }
}

impl Drop for Management {
    fn drop(&mut self) {
        self.channel.close();
    }
}

/// A running adapter. Dropping it stops the device, and frees what that had not let go of.
pub struct Adapter {
    _management: Management,
    gdma: Arc<Gdma>,
    _irqs: KVec<Irq<Vector>>,
}

impl Adapter {
    /// Opens the management channel of `hardware`, on which no other adapter may be running.
    pub fn start_on(hardware: &Hardware, pdev: &pci::Device<Bound>) -> Result<Self> {
        let dev: &Device<Bound> = pdev.as_ref();
        let (registers, dma, ports) = (
            hardware.mailbox.registers.clone(),
            hardware.dma.clone(),
            Ports::new()?,
        );
        registers.bus_master.enable(pdev)?;
        // They were about the last adapter.
        for notice in [
            Notice::Reset,
            Notice::Reprogramming,
            Notice::RdmaSuspend,
            Notice::RdmaResume,
        ] {
            hardware.notices.take(notice);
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
        let management = Management::start(hardware, &first, &ports).inspect_err(|error| {
            dev_err!(dev, "cannot open the management channel: {:?}\n", error)
        })?;
        let limits =
            Limits::query(&management.channel, msix.count().try_into()?).inspect_err(|error| {
                dev_err!(
                    dev,
                    "cannot use the device's protocol or limits: {:?}\n",
                    error
                )
            })?;
        for index in 1..limits.vectors {
            request(index, fmt!("msi{}", index))?;
        }

        let channel = management.channel.clone();
        let claims = Claims::new()?;
        let gdma = pin_init!(Gdma { claims, registers, channel, limits, vectors, ports, dma, quarantine <- Quarantine::new() });
        let gdma = Arc::pin_init(gdma, GFP_KERNEL)?;
        hardware.mailbox.release_at_reset(gdma.clone());
        Ok(Self {
            _management: management,
            gdma,
            _irqs: irqs,
        })
    }

    /// Handles the events whose interrupts were lost, and frees what waited for a late reply.
    pub fn poll(&self) {
        self.gdma.vectors.iter().for_each(|vector| vector.poll());
        self.gdma.quarantine.sweep();
    }

    /// Gives up on a device that does not answer: every request fails from now on.
    pub fn abandon(&self) {
        self.gdma.channel.abandon();
        self.gdma.ports.fail_all();
    }

    /// Adds the adapter's limits to its folder in debugfs.
    pub fn describe(&self, folder: &mut Folder) {
        let Limits {
            protocol,
            caps,
            vectors,
            queues,
            ..
        } = self.gdma.limits;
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
        let reply =
            self.gdma
                .channel
                .exchange(self.gdma.limits.ethernet, &QueryDevice::current(), &[])?;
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
    pub fn register_ethernet(&self) -> Result<Registered> {
        Registered::new(&self.gdma, self.gdma.limits.ethernet)
    }

    /// Registers the RDMA function, if there is one.
    pub fn register_rdma(&self) -> Result<Option<Registered>> {
        self.gdma
            .limits
            .rdma
            .map(|id| Registered::new(&self.gdma, id))
            .transpose()
    }

    /// Makes the ports' net devices follow the link, and shows them to the RDMA function.
    pub fn publish(&self, ports: KVec<ARef<netdev::Device>>) -> Published {
        self.gdma.ports.publish(ports)
    }
}
