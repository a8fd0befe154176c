// SPDX-License-Identifier: GPL-2.0

//! The HWC commands for one virtual port (vPort).
//!
//! `MANA_QUERY_VPORT_CONFIG` gives the handle that the other commands take. A PF registers the
//! vPort when the port goes up, and uses the handle from that reply instead. `MANA_CONFIG_VPORT_TX`
//! must come before the WQ objects are created, and `MANA_CONFIG_VPORT_RX` after, as it takes their
//! handles. All of these sleep.
//!
//! C counterpart: the command functions of `mana_en.c`.

use crate::{
    memory::{
        Packets,
        QueueMemory, //
    },
    properties::Properties,
    steering::{
        Changes,
        Steering, //
    }, //
};
use gdma::{
    CompletionQueue,
    EventQueue,
    GdmaDev,
    Object,
    PortClaim,
    Ring,
    WorkQueue, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::debugfs::DebugfsDir;
use mana_wire::{
    eth::{
        ConfigureRx,
        ConfigureTx,
        CreateWq,
        DeregisterFilter,
        DeregisterPort,
        DestroyWq,
        HashTypes,
        LinkConfig,
        PortConfig,
        QueryLink,
        QueryPort,
        RegisterFilter,
        RegisterPort,
        RxConfig,
        SetBandwidth,
        Switch,
        TxConfig,
        DEFAULT_TABLE_SIZE,
        MAX_COALESCED,
        MAX_TABLE_SIZE, //
    },
    gdma::QueueKind,
    U64, //
};
use netdev::dim::Delay;

/// What must stay allocated until the device has destroyed a WQ object.
pub(crate) struct WqResources<B> {
    pub(crate) wq: Ring,
    /// Dropping it corresponds to `mana_deinit_cq()` in C.
    pub(crate) cq: Ring,
    _eq: Arc<EventQueue>,
    packets: Packets<B>,
}

/// An SQ or RQ and its CQ in the device. Dropping it sends `MANA_DESTROY_WQ_OBJ`.
#[doc(alias = "mana_destroy_wq_obj")]
pub(crate) struct WqObject<B: Send + 'static>(Object<DestroyWq, WqResources<B>>);

impl<B: Send + Unpin + 'static> WqObject<B> {
    /// Returns the packets or buffers that stay mapped until the object is destroyed.
    pub(crate) fn packets(&self) -> &Packets<B> {
        &self.resources().packets
    }

    /// Creates the head, tail and dump files of both rings. `wq_names` names the WQ's three files.
    #[doc(alias = "mana_dbg_q_read")]
    pub(crate) fn add_debugfs(&self, dir: &mut DebugfsDir, wq_names: [&CStr; 3]) {
        let (wq, cq) = (&self.resources().wq, &self.resources().cq);
        wq.view().add_debugfs(dir, wq_names);
        cq.view()
            .add_debugfs(dir, [c"cq_head", c"cq_tail", c"cq_dump"]);
    }
}

impl<B: Send + 'static> core::ops::Deref for WqObject<B> {
    type Target = Object<DestroyWq, WqResources<B>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<B: Send + 'static> Drop for WqObject<B> {
    fn drop(&mut self) {
        // A leftover WQ object keeps the port from restarting, so try twice: if the device refuses
        // this attempt, dropping the field makes another.
        let _ = self.0.destroy();
    }
}

/// A vPort of the Ethernet device, and its last queried configuration.
#[derive(Clone)]
pub(crate) struct Vport {
    pub(crate) gd: Arc<GdmaDev>,
    pub(crate) properties: Properties,
    #[doc(alias = "port_idx")]
    pub(crate) index: u16,
    #[doc(alias("port_handle", "vport_max_sq", "vport_max_rq", "mac_addr"))]
    config: PortConfig,
}

impl Vport {
    /// Queries vPort `index`. Fails with `EPROTO` if it can have no queues.
    #[doc(alias = "mana_query_vport_cfg")]
    pub(crate) fn query(gd: &Arc<GdmaDev>, properties: Properties, index: u16) -> Result<Self> {
        let config = gd.run(&QueryPort {
            index: u32::from(index).into(),
        })?;
        let this = Self {
            gd: gd.clone(),
            properties,
            index,
            config,
        };
        if this.max_queues() == 0 {
            gd.log().error(fmt!("port {} has no queues\n", index));
            return Err(EPROTO);
        }
        gd.set_port_config(index, config)?;
        Ok(this)
    }

    /// Keeps raw QPs off the vPort until the result is dropped. Fails with `EBUSY` if a raw QP has
    /// it.
    pub(crate) fn claim(&self) -> Result<PortClaim> {
        self.gd.claim_port(self.index)
    }

    /// Marks the port as failed (up, but without queues), or clears the mark. The carrier is off
    /// while the port is failed, and otherwise follows the link.
    pub(crate) fn set_failed(&self, failed: bool) {
        self.gd.set_port_failed(self.index, failed);
    }

    /// Queries the vPort's configuration again.
    pub(crate) fn refresh(&mut self) -> Result {
        *self = Self::query(&self.gd, self.properties, self.index)?;
        Ok(())
    }

    pub(crate) fn config(&self) -> &PortConfig {
        &self.config
    }

    /// Returns the MSI-X vector of the first channel, and the number of vectors for this port.
    pub(crate) fn vectors(&self) -> (u32, u16) {
        self.properties
            .vectors(self.index, self.gd.vectors(), self.gd.max_queues())
    }

    pub(crate) fn max_queues(&self) -> u16 {
        let own = self.config.max_sq.get().min(self.config.max_rq.get());
        self.vectors().1.min(own.try_into().unwrap_or(u16::MAX))
    }

    /// Queries the link speeds. Fails with `EINVAL` if none is configured.
    #[doc(alias = "mana_query_link_cfg")]
    pub(crate) fn query_link(&self) -> Result<LinkConfig> {
        let link = self.gd.run(&QueryLink {
            port: self.config.port,
        })?;
        (link.unconfigured == 0).then_some(link).ok_or(EINVAL)
    }

    /// Limits the TX rate to `mbps` Mb/s, or removes the limit.
    #[doc(alias = "mana_set_bw_clamp")]
    pub(crate) fn set_bw_clamp(&self, mbps: Option<u32>) -> Result {
        let request = SetBandwidth {
            port: self.config.port,
            clamp: mbps.is_some().into(),
            mbps: mbps.unwrap_or(0).into(),
        };
        self.gd.run(&request).map(drop)
    }

    /// On a PF that is not a bare-metal host, registers the vPort and switches `self` to the new
    /// handle. Otherwise returns `None`.
    #[doc(alias = "mana_pf_register_hw_vport")]
    pub(crate) fn register(&mut self) -> Result<Option<Object<DeregisterPort>>> {
        if !self.gd.is_pf() || self.properties.bare_metal {
            return Ok(None);
        }
        let request = RegisterPort {
            function: RegisterPort::OWN_FUNCTION.into(),
            is_default: 1,
            any_ethertype: 1,
            ..Default::default()
        };
        let (object, resp) = Object::create(&self.gd, &request, (), |resp| DeregisterPort {
            port: resp.port,
        })?;
        self.config.port = resp.port;
        Ok(Some(object))
    }

    /// Directs frames for the port's MAC address to a vPort that [`Self::register`] has registered.
    #[doc(alias = "mana_pf_register_filter")]
    pub(crate) fn add_filter(&self) -> Result<Object<DeregisterFilter>> {
        let request = RegisterFilter {
            port: self.config.port,
            mac: self.config.mac,
            ..Default::default()
        };
        Object::create(&self.gd, &request, (), |resp| DeregisterFilter {
            filter: resp.filter,
        })
        .map(|(object, _)| object)
    }

    /// Binds the vPort to the kernel's PD and doorbell page.
    #[doc(alias = "mana_cfg_vport")]
    pub(crate) fn configure_tx(&self) -> Result<TxConfig> {
        self.gd.run(&ConfigureTx {
            port: self.config.port,
            pd: self.gd.pd().into(),
            doorbell: self.gd.doorbell_id().into(),
        })
    }

    /// Creates an SQ or RQ and its CQ on `memory`. The WQ object takes over both DMA regions.
    #[doc(alias = "mana_create_wq_obj")]
    pub(crate) fn create_wq_obj<B: Send + 'static>(
        &self,
        kind: QueueKind,
        memory: &QueueMemory<B>,
        eq: &Arc<EventQueue>,
        delay: Delay,
    ) -> Result<(WqObject<B>, WorkQueue, CompletionQueue)> {
        let resources = WqResources {
            wq: Ring::on(&self.gd, &memory.wq)?,
            cq: Ring::on(&self.gd, &memory.cq)?,
            _eq: eq.clone(),
            packets: memory.packets.clone(),
        };
        let request = CreateWq {
            port: self.config.port,
            kind,
            wq_region: resources.wq.region().begin_transfer()?.into(),
            cq_region: resources.cq.region().begin_transfer()?.into(),
            wq_size: resources.wq.size().into(),
            cq_size: resources.cq.size().into(),
            eq: eq.id().into(),
            moderate: self.gd.caps().moderation().into(),
            moderation_microseconds: u16::try_from(delay.usecs)?.into(),
            moderation_completions: u16::try_from(delay.frames)?.into(),
            ..Default::default()
        };
        let (object, created) =
            gdma::create_wq(&self.gd, &request, resources, |resources, each| {
                each(resources.wq.region());
                each(resources.cq.region());
            })?;

        let WqResources { wq, cq, .. } = object.resources();
        let new_wq = if kind == QueueKind::SQ {
            WorkQueue::new_sq
        } else {
            WorkQueue::new_rq
        };
        let wq = new_wq(wq, created.wq_id.get())?;
        let cq = CompletionQueue::new(cq, created.cq_id.get())?;
        Ok((WqObject(object), wq, cq))
    }

    /// Returns the size of the indirection table, or the default if the device's value is invalid.
    #[doc(alias = "indir_table_sz")]
    pub(crate) fn table_size(&self) -> usize {
        match self.config.table_size.get() as usize {
            size @ ..=MAX_TABLE_SIZE if size.is_power_of_two() => size,
            _ => DEFAULT_TABLE_SIZE,
        }
    }

    /// Steers RX to the WQ objects in `handles`, or disables RX if `steering` is `None`.
    #[doc(alias("mana_cfg_vport_steering", "rxobj_table", "default_rxobj"))]
    #[doc(alias = "rss_state")]
    pub(crate) fn steer(
        &self,
        handles: &[U64],
        steering: Option<(&Steering, Changes)>,
    ) -> Result<RxConfig> {
        let mut table = KVec::from_elem(U64::ZERO, self.table_size(), GFP_KERNEL)?;
        let mut request = ConfigureRx {
            port: self.config.port,
            table_size: (table.len() as u16).into(),
            table_offset: ConfigureRx::TABLE_OFFSET.into(),
            receive: steering.is_some().into(),
            rss: Switch::from(steering.is_some() && handles.len() > 1),
            default_wq: *handles.first().ok_or(EINVAL)?,
            hash_types: HashTypes::STANDARD,
            ..Default::default()
        };
        if let Some((steering, changes)) = steering {
            request.update_default = 1;
            request.coalesce = (steering.rx_cqe_frames > 1).into();
            request.coalesce_8 = (steering.rx_cqe_frames as usize == MAX_COALESCED).into();
            if changes.key {
                (request.update_key, request.key) = (1, steering.key);
            }
            if changes.table {
                request.update_table = 1;
                // The device's table may have another size after a reset.
                for (entry, &channel) in table.iter_mut().zip(steering.table.iter().cycle()) {
                    *entry = *handles.get(channel as usize).ok_or(EINVAL)?;
                }
            }
        }
        self.gd.run_with(&request, table.as_bytes())
    }
}
