// SPDX-License-Identifier: GPL-2.0

//! The requests about one virtual port.

use gdma::{
    CompletionQueue,
    EventQueue,
    Function,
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
        DestroyWq,
        HashTypes,
        PortConfig,
        QueryLink,
        QueryPort,
        Switch,
        TxConfig,
        DEFAULT_TABLE_SIZE,
        MAX_TABLE_SIZE,
        NO_HANDLE, //
    },
    gdma::QueueKind,
    ring::CQE_SIZE,
    wqe::UNIT,
    U64, //
};

/// What a work queue and its completion queue use.
pub(crate) struct Backing<B> {
    work: Ring,
    completions: Ring,
    _eq: Arc<EventQueue>,
    /// The packets that were still posted when the queue was stopped.
    pub(crate) packets: Option<B>,
}

/// A work queue and its completion queue in the device.
pub(crate) type HwQueue<B> = Object<DestroyWq, Backing<B>>;

#[derive(Clone)]
pub(crate) struct Vport {
    pub(crate) function: Arc<Function>,
    index: u16,
    config: PortConfig,
}

impl Vport {
    pub(crate) fn query(function: &Arc<Function>, index: u16) -> Result<Self> {
        let config = function.run(&QueryPort {
            index: u32::from(index).into(),
        })?;
        let this = Self {
            function: function.clone(),
            index,
            config,
        };
        if this.max_queues() == 0 {
            function.log().error(fmt!("port {} has no queues\n", index));
            return Err(EPROTO);
        }
        function.describe_port(index, config)?;
        Ok(this)
    }

    /// Keeps raw QPs off the port, or gives `EBUSY` if a process has it.
    pub(crate) fn reserve(&self) -> Result<PortClaim> {
        self.function.claim_port(self.index)
    }

    /// Asks for the port's properties again.
    pub(crate) fn refresh(&mut self) -> Result {
        *self = Self::query(&self.function, self.index)?;
        Ok(())
    }

    pub(crate) fn mac(&self) -> netdev::MacAddress {
        self.config.mac
    }

    pub(crate) fn max_queues(&self) -> u16 {
        let own = self.config.max_sq.get().min(self.config.max_rq.get());
        self.function
            .max_queues()
            .min(own.try_into().unwrap_or(u16::MAX))
    }

    /// Returns the speed in Mb/s that the port may reach.
    pub(crate) fn speed(&self) -> Result<u32> {
        let link = self.function.run(&QueryLink {
            port: self.config.port,
        })?;
        (link.unconfigured == 0)
            .then_some(link.max_mbps.get())
            .ok_or(ENODATA)
    }

    /// Gives the port to the kernel's queues.
    pub(crate) fn claim(&self) -> Result<TxConfig> {
        self.function.run(&ConfigureTx {
            port: self.config.port,
            pd: self.function.pd().into(),
            doorbell: self.function.doorbell_id().into(),
        })
    }

    /// Creates a work queue of `units` units, and its completion queue of `completions` entries.
    pub(crate) fn create_queue<B: Send + 'static>(
        &self,
        kind: QueueKind,
        units: u32,
        completions: u32,
        eq: &Arc<EventQueue>,
    ) -> Result<(HwQueue<B>, WorkQueue, CompletionQueue)> {
        let backing = Backing {
            work: Ring::new(&self.function, units, UNIT)?,
            completions: Ring::new(&self.function, completions, CQE_SIZE)?,
            _eq: eq.clone(),
            packets: None,
        };
        let request = CreateWq {
            port: self.config.port,
            kind,
            wq_region: backing.work.region().handle().into(),
            cq_region: backing.completions.region().handle().into(),
            wq_size: backing.work.size().into(),
            cq_size: backing.completions.size().into(),
            eq: eq.id().into(),
            // With no delay, rather than with one that the device chooses.
            moderate: 1,
            ..Default::default()
        };
        let outcome = self.function.run(&request);
        let outcome = outcome.and_then(|created| {
            (created.wq.get() != NO_HANDLE)
                .then_some(created)
                .ok_or(EPROTO)
        });
        let (object, created) =
            Object::adopt(&self.function, outcome, backing, |created| DestroyWq {
                kind,
                wq: created.wq,
                ..Default::default()
            })?;

        let Backing {
            work, completions, ..
        } = object.resources();
        work.region().hand_over();
        completions.region().hand_over();
        let drive = if kind == QueueKind::SQ {
            WorkQueue::send
        } else {
            WorkQueue::receive
        };
        let work = drive(work, created.wq_id.get())?;
        let completions = CompletionQueue::new(completions, created.cq_id.get())?;
        Ok((object, work, completions))
    }

    fn table_size(&self) -> usize {
        match self.config.table_size.get() as usize {
            size @ ..=MAX_TABLE_SIZE if size.is_power_of_two() => size,
            _ => DEFAULT_TABLE_SIZE,
        }
    }

    /// Spreads received frames evenly over the receive queues with these `handles`, or stops them.
    pub(crate) fn steer(
        &self,
        handles: impl ExactSizeIterator<Item = U64> + Clone,
        receive: bool,
    ) -> Result {
        let mut table = KVec::from_elem(U64::ZERO, self.table_size(), GFP_KERNEL)?;
        let mut request = ConfigureRx {
            port: self.config.port,
            table_size: (table.len() as u16).into(),
            table_offset: ConfigureRx::TABLE_OFFSET.into(),
            receive: receive.into(),
            rss: Switch::from(receive && handles.len() > 1),
            default_wq: handles.clone().next().ok_or(EINVAL)?,
            hash_types: HashTypes::STANDARD,
            ..Default::default()
        };
        if receive {
            (
                request.update_default,
                request.update_key,
                request.update_table,
            ) = (1, 1, 1);
            request.key = netdev::rss_key();
            table
                .iter_mut()
                .zip(handles.cycle())
                .for_each(|(entry, handle)| *entry = handle);
        }
        self.function.run_with(&request, table.as_bytes()).map(drop)
    }
}
