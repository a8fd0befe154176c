// SPDX-License-Identifier: GPL-2.0

//! The requests about one virtual port.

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

/// What a work queue and its completion queue use.
pub(crate) struct WqResources<B> {
    pub(crate) work: Ring,
    pub(crate) completions: Ring,
    _eq: Arc<EventQueue>,
    packets: Packets<B>,
}

/// A work queue and its completion queue in the device.
pub(crate) struct WqObject<B: Send + 'static>(Object<DestroyWq, WqResources<B>>);

impl<B: Send + Unpin + 'static> WqObject<B> {
    /// Takes the packets that are still posted, and keeps them until the queue is destroyed.
    pub(crate) fn keep(&self, packets: B) {
        *self.resources().packets.lock() = Some(packets);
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
        // A port cannot start while it has a queue left. So the object gets a second try, in its own
        // drop, if this one is refused.
        let _ = self.0.destroy();
    }
}

#[derive(Clone)]
pub(crate) struct Vport {
    pub(crate) gd: Arc<GdmaDev>,
    pub(crate) properties: Properties,
    pub(crate) index: u16,
    config: PortConfig,
}

impl Vport {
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

    /// Keeps raw QPs off the port, or gives `EBUSY` if a process has it.
    pub(crate) fn claim(&self) -> Result<PortClaim> {
        self.gd.claim_port(self.index)
    }

    /// Takes the carrier from a port that is up and has no queues, or gives it back.
    pub(crate) fn set_failed(&self, failed: bool) {
        self.gd.set_port_failed(self.index, failed);
    }

    /// Asks for the port's properties again.
    pub(crate) fn refresh(&mut self) -> Result {
        *self = Self::query(&self.gd, self.properties, self.index)?;
        Ok(())
    }

    pub(crate) fn config(&self) -> &PortConfig {
        &self.config
    }

    /// Returns the vector of the first channel, and how many follow from it.
    pub(crate) fn vectors(&self) -> (u32, u16) {
        self.properties
            .vectors(self.index, self.gd.vectors(), self.gd.max_queues())
    }

    pub(crate) fn max_queues(&self) -> u16 {
        let own = self.config.max_sq.get().min(self.config.max_rq.get());
        self.vectors().1.min(own.try_into().unwrap_or(u16::MAX))
    }

    /// Asks for the port's speeds, or gives `EINVAL` if it has none.
    pub(crate) fn query_link(&self) -> Result<LinkConfig> {
        let link = self.gd.run(&QueryLink {
            port: self.config.port,
        })?;
        (link.unconfigured == 0).then_some(link).ok_or(EINVAL)
    }

    /// Limits what the port sends to so many Mb/s, or lifts the limit.
    pub(crate) fn set_bw_clamp(&self, mbps: Option<u32>) -> Result {
        let request = SetBandwidth {
            port: self.config.port,
            clamp: mbps.is_some().into(),
            mbps: mbps.unwrap_or(0).into(),
        };
        self.gd.run(&request).map(drop)
    }

    /// Makes the port in the adapter's switch if that is the driver's job, and names it so from now
    /// on.
    pub(crate) fn register(&mut self) -> Result<Option<Object<DeregisterPort>>> {
        if !self.gd.is_physical() || self.properties.bare_metal {
            return Ok(None);
        }
        let request = RegisterPort {
            function: RegisterPort::OWN_FUNCTION.into(),
            is_default: 1,
            any_ethertype: 1,
            ..Default::default()
        };
        let (object, made) = Object::create(&self.gd, &request, (), |made| DeregisterPort {
            port: made.port,
        })?;
        self.config.port = made.port;
        Ok(Some(object))
    }

    /// Has the frames for its address switched to a port that has been registered.
    pub(crate) fn add_filter(&self) -> Result<Object<DeregisterFilter>> {
        let request = RegisterFilter {
            port: self.config.port,
            mac: self.config.mac,
            ..Default::default()
        };
        Object::create(&self.gd, &request, (), |made| DeregisterFilter {
            filter: made.filter,
        })
        .map(|(object, _)| object)
    }

    /// Gives the port to the kernel's queues.
    pub(crate) fn configure_tx(&self) -> Result<TxConfig> {
        self.gd.run(&ConfigureTx {
            port: self.config.port,
            pd: self.gd.pd().into(),
            doorbell: self.gd.doorbell_id().into(),
        })
    }

    /// Creates a work queue and its completion queue on `memory`.
    pub(crate) fn create_wq_obj<B: Send + 'static>(
        &self,
        kind: QueueKind,
        memory: &QueueMemory<B>,
        eq: &Arc<EventQueue>,
        delay: Delay,
    ) -> Result<(WqObject<B>, WorkQueue, CompletionQueue)> {
        let resources = WqResources {
            work: Ring::on(&self.gd, &memory.work)?,
            completions: Ring::on(&self.gd, &memory.completions)?,
            _eq: eq.clone(),
            packets: memory.packets.clone(),
        };
        let request = CreateWq {
            port: self.config.port,
            kind,
            wq_region: resources.work.region().offer()?.into(),
            cq_region: resources.completions.region().offer()?.into(),
            wq_size: resources.work.size().into(),
            cq_size: resources.completions.size().into(),
            eq: eq.id().into(),
            moderate: self.gd.caps().moderation().into(),
            moderation_microseconds: u16::try_from(delay.usecs)?.into(),
            moderation_completions: u16::try_from(delay.frames)?.into(),
            ..Default::default()
        };
        let (object, created) =
            gdma::create_wq(&self.gd, &request, resources, |resources, each| {
                each(resources.work.region());
                each(resources.completions.region());
            })?;

        let WqResources {
            work, completions, ..
        } = object.resources();
        let drive = if kind == QueueKind::SQ {
            WorkQueue::send
        } else {
            WorkQueue::receive
        };
        let work = drive(work, created.wq_id.get())?;
        let completions = CompletionQueue::new(completions, created.cq_id.get())?;
        Ok((WqObject(object), work, completions))
    }

    pub(crate) fn table_size(&self) -> usize {
        match self.config.table_size.get() as usize {
            size @ ..=MAX_TABLE_SIZE if size.is_power_of_two() => size,
            _ => DEFAULT_TABLE_SIZE,
        }
    }

    /// Spreads received frames over the receive queues with these `handles`, or else stops them.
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
