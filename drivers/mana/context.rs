// SPDX-License-Identifier: GPL-2.0

//! The device between a start and a stop: the counterpart of `mana_probe` and `mana_remove`.
//!
//! A start has this order, and a stop the reverse:
//!
//! 1. Set up GDMA, and register the Ethernet device.
//! 2. Query each vPort, and register its netdev. After a reset or a resume the netdev exists
//!    already, and is attached again.
//! 3. Add the Ethernet auxiliary device.
//! 4. Register the RDMA device, and add its auxiliary device.

use crate::{
    debugfs,
    port::Port,
    properties::Properties,
    vport::Vport, //
};
use gdma::{
    rdma::{
        add_adev,
        AuxDev, //
    },
    Event,
    GdmaGuard,
    NetdevsGuard,
    PciResources,
    PendingEvents,
    RegisteredDev, //
};
use kernel::{
    device::Bound,
    pci,
    prelude::*, //
};
use kernel_ext::debugfs::DebugfsDir;
use mana_wire::eth::{
    QueryStats,
    ALL_STATS, //
};

/// The netdevs, by vPort index. They outlive a [`ManaContext`] across a reset or a suspend.
pub(crate) type Ports = KVec<netdev::Registration<Port>>;

/// What `mana_ib` sees of the device. The fields are in teardown order.
///
/// It holds references to the netdevs, so it is dropped before they are detached or unregistered.
struct AuxDevs {
    /// `None` while the device has suspended RDMA, or if it has no RDMA device.
    #[doc(alias = "is_suspended")]
    rdma_adev: Option<AuxDev>,
    rdma: Option<RegisteredDev>,
    _eth_adev: AuxDev,
    _netdevs: NetdevsGuard,
}

/// A started device. The fields are in teardown order, and the netdevs are stopped after `aux`.
#[doc(alias = "mana_context")]
pub(crate) struct ManaContext {
    aux: Option<AuxDevs>,
    debugfs: DebugfsDir,
    ethernet: RegisteredDev,
    gdma: GdmaGuard,
}

impl ManaContext {
    /// Starts the device. Registers the netdevs if `ports` is empty, or else attaches them again.
    #[doc(alias = "mana_probe")]
    pub(crate) fn start(
        pdev: &pci::Device<Bound>,
        resources: &PciResources,
        ports: &mut Ports,
    ) -> Result<Self> {
        let gdma = GdmaGuard::setup(resources, pdev)?;
        let query = || {
            Properties::parse(&gdma.ethernet_config()?)
                .inspect_err(|_| dev_err!(pdev, "the device has no port, or too small an MTU\n"))
        };
        // Query first, so that an unusable device is never registered. Query again afterwards,
        // because registering may change the values.
        query()?;
        let ethernet = gdma.register_ethernet()?;
        let properties = query()?;
        let is_first = ports.is_empty();
        if !is_first && ports.len() != usize::from(properties.ports) {
            dev_err!(pdev, "the device now has {} ports\n", properties.ports);
            return Err(EPROTO);
        }

        let mut this = Self {
            aux: None,
            debugfs: debugfs::pci_dir(pdev, &gdma, properties),
            ethernet,
            gdma,
        };
        match this.attach(pdev, properties, ports) {
            Ok(aux) => this.aux = Some(aux),
            Err(error) if is_first => {
                ports.clear();
                return Err(error);
            }
            Err(error) => {
                this.stop(pdev, ports);
                return Err(error);
            }
        }
        this.fail_back(pdev, ports);
        Ok(this)
    }

    /// Moves traffic back to each netdev that has failed over, if its queues can be started.
    fn fail_back(&self, pdev: &pci::Device<Bound>, ports: &Ports) {
        for port in ports {
            // After a failure, the work item tries again at its next run.
            let _ = port.fail_back(pdev.as_ref(), Port::restart_if_failed);
        }
    }

    /// Registers or attaches the netdevs, and then adds the auxiliary devices.
    #[doc(alias = "mana_probe_port")]
    fn attach(
        &self,
        pdev: &pci::Device<Bound>,
        properties: Properties,
        ports: &mut Ports,
    ) -> Result<AuxDevs> {
        let mut devices = KVec::new();
        for index in 0..properties.ports {
            let mut attach = || {
                let vport = Vport::query(&self.ethernet, properties, index)?;
                let dir = self.debugfs.subdir(fmt!("vport{}", index));
                match ports.get(usize::from(index)) {
                    Some(port) => {
                        port.with_locked(pdev.as_ref(), |port, ndev| port.attach(ndev, vport, dir))?
                    }
                    None => Ok(ports.push(Port::register(pdev.as_ref(), vport, dir)?, GFP_KERNEL)?),
                }
            };
            attach().inspect_err(|error| {
                dev_err!(pdev, "cannot start port {}: {:?}\n", index, error)
            })?;
        }
        for port in ports.iter() {
            devices.push(port.device().ok_or(ENODEV)?, GFP_KERNEL)?;
        }
        let netdevs = self.gdma.set_netdevs(devices);
        let eth_adev = add_adev(pdev, &self.ethernet)?;
        let rdma = self.gdma.register_rdma()?;
        Ok(AuxDevs {
            rdma_adev: rdma.as_ref().map(|gd| add_adev(pdev, gd)).transpose()?,
            rdma,
            _eth_adev: eth_adev,
            _netdevs: netdevs,
        })
    }

    /// Stops the device, and leaves the netdevs registered but detached.
    pub(crate) fn stop(mut self, pdev: &pci::Device<Bound>, ports: &Ports) {
        let _removal = self.ethernet.begin_removal();
        self.aux = None;
        for port in ports {
            // This fails only if `pdev` is not the netdev's parent.
            let _ = port.with_locked(pdev.as_ref(), Port::detach);
        }
    }

    /// Stops the device, and unregisters the netdevs.
    #[doc(alias("mana_remove", "mana_rdma_remove"))]
    pub(crate) fn remove(mut self, ports: Ports) {
        let _removal = self.ethernet.begin_removal();
        self.aux = None;
        drop(ports);
    }

    /// Makes all requests fail at once, so that stopping a failed device does not wait for
    /// timeouts.
    pub(crate) fn abort(&self) {
        self.gdma.abort();
    }

    /// Handles the link and RDMA events, and queries the device's counters.
    ///
    /// Fails with `ETIME` if the device has failed.
    #[doc(alias("mana_query_gf_stats", "mana_rdma_service_handle"))]
    pub(crate) fn service(
        &mut self,
        pdev: &pci::Device<Bound>,
        events: &PendingEvents,
        ports: &Ports,
    ) -> Result {
        self.gdma.poll();
        if events.take(Event::LinkUp) {
            ports
                .iter()
                .filter_map(|port| port.device())
                .for_each(|device| device.notify_peers());
        }
        if let Some(aux) = &mut self.aux {
            if events.take(Event::RdmaSuspend) {
                aux.rdma_adev = None;
            }
            let resume = events.take(Event::RdmaResume) && aux.rdma_adev.is_none();
            if let Some(gd) = aux.rdma.as_ref().filter(|_| resume) {
                aux.rdma_adev = add_adev(pdev, gd)
                    .inspect_err(|error| dev_err!(pdev, "cannot resume RDMA: {:?}\n", error))
                    .ok();
            }
        }
        let read = || {
            let selection = ALL_STATS.into();
            let outcome = self.ethernet.run(&QueryStats { selection });
            outcome.map_err(|error| match error {
                EIO | ENODEV => ETIME,
                error => error,
            })
        };
        // Retry once, because a single lost reply is not worth a reset.
        let counters = read().or_else(|error| if error == ETIME { read() } else { Err(error) });
        if counters != Err(ETIME) {
            self.fail_back(pdev, ports);
        }
        let counters = counters?;
        for port in ports {
            port.driver(pdev.as_ref())?.set_hc_stats(&counters);
        }
        Ok(())
    }
}
