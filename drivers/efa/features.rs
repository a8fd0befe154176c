// SPDX-License-Identifier: GPL-2.0

//! Reading the device's attributes and limits with `GET_FEATURE` (`efa_com_cmd.c`).
//!
//! The device attributes come first, as their mask says which other features the device has. A
//! feature that is not in the mask must not be read.

use crate::admin::AdminQueue;
use efa_wire::{
    admin::Payload,
    event::AenqGroups,
    feature::{
        AenqConfig,
        DeviceAttr,
        EventQueueAttr,
        Feature,
        GetFeature,
        HwHints,
        NetworkAttr,
        QueueAttr1,
        QueueAttr2, //
    }, //
};
use kernel::prelude::*;

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod tests;

/// The speed of the devices that are too old to report one.
#[doc(alias = "EFA_DEFAULT_LINK_SPEED_GBPS")]
const DEFAULT_LINK_GBPS: u16 = 100;

/// The largest power of two in the 16-bit depth of an event queue.
const MAX_EVENT_QUEUE_DEPTH: u32 = 1 << 15;

/// Answers feature queries: the admin queue, or fake firmware in tests.
pub(crate) trait FeatureSource {
    fn get(&self, query: &GetFeature) -> Result<Payload>;
}

impl FeatureSource for AdminQueue {
    fn get(&self, query: &GetFeature) -> Result<Payload> {
        self.run(query)
    }
}

/// A feature that could not be read, or that makes the device unusable.
#[derive(Debug, PartialEq)]
pub(crate) struct QueryError {
    /// The feature's name, for the log.
    pub(crate) feature: &'static str,
    pub(crate) error: Error,
}

/// A feature that the driver reads.
trait ReadFeature: Feature {
    const NAME: &'static str;

    fn failure(error: Error) -> QueryError {
        QueryError {
            feature: Self::NAME,
            error,
        }
    }

    fn read(source: &impl FeatureSource) -> Result<Self, QueryError> {
        let payload = source.get(&GetFeature::of::<Self>());
        Ok(payload.map_err(Self::failure)?.parse())
    }

    /// Reads the feature if the device advertises it. Failing to read it is then an error.
    fn optional(
        source: &impl FeatureSource,
        device: &DeviceAttr,
    ) -> Result<Option<Self>, QueryError> {
        device
            .supports(Self::ID)
            .then(|| Self::read(source))
            .transpose()
    }

    fn required(source: &impl FeatureSource, device: &DeviceAttr) -> Result<Self, QueryError> {
        Self::optional(source, device)?.ok_or(Self::failure(EOPNOTSUPP))
    }
}

macro_rules! names {
    ($($feature:ty: $name:literal,)*) => {$(
        impl ReadFeature for $feature {
            const NAME: &'static str = $name;
        }
    )*};
}

names! {
    DeviceAttr: "device attributes",
    QueueAttr1: "queue attributes 1",
    QueueAttr2: "queue attributes 2",
    NetworkAttr: "network attributes",
    EventQueueAttr: "event queue attributes",
    HwHints: "hardware hints",
    AenqConfig: "asynchronous event groups",
}

/// The device's attributes and limits, which are fixed from one reset to the next.
#[doc(alias("efa_com_get_device_attr_result", "dev_attr"))]
#[derive(Clone)]
pub(crate) struct Features {
    pub(crate) device: DeviceAttr,
    pub(crate) queues: QueueAttr1,
    pub(crate) network: NetworkAttr,
    pub(crate) hints: HwHints,
    queues2: Option<QueueAttr2>,
    event_queues: EventQueueAttr,
}

impl Features {
    #[doc(alias("efa_com_get_device_attr", "efa_com_get_hw_hints"))]
    pub(crate) fn query(source: &impl FeatureSource) -> Result<Self, QueryError> {
        let device = DeviceAttr::read(source)?;
        if device.admin_api_version == 0 {
            return Err(DeviceAttr::failure(EINVAL));
        }
        let this = Self {
            queues: QueueAttr1::required(source, &device)?,
            queues2: QueueAttr2::optional(source, &device)?,
            network: NetworkAttr::required(source, &device)?,
            event_queues: EventQueueAttr::optional(source, &device)?.unwrap_or_default(),
            hints: HwHints::required(source, &device)?,
            device,
        };
        if !AenqConfig::required(source, &device)?
            .supported
            .contains(AenqGroups::ALL)
        {
            return Err(AenqConfig::failure(EOPNOTSUPP));
        }
        Ok(this)
    }

    /// Returns whether all the attributes that the RDMA core and programs see are equal.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        let shown = |it: &Self| {
            let DeviceAttr {
                page_sizes,
                caps,
                max_rdma_size,
                guid,
                ..
            } = it.device;
            let device = (page_sizes, caps, max_rdma_size, guid, it.link_gbps());
            (device, it.queues, it.queues2, it.network)
        };
        shown(self) == shown(other)
    }

    /// Returns how many bytes fit inline in a 64-byte work request.
    #[doc(alias = "inline_buf_size")]
    pub(crate) fn inline_size(&self) -> u16 {
        self.queues.inline_size.get().try_into().unwrap_or(u16::MAX)
    }

    /// Returns how many bytes fit inline in the largest work request that the device takes.
    #[doc(alias = "inline_buf_size_ex")]
    pub(crate) fn extended_inline_size(&self) -> u16 {
        self.queues2
            .map_or(self.inline_size(), |queues| queues.inline_size_ex.get())
    }

    /// Returns queue attributes 2, or all zeroes if the device lacks that feature.
    pub(crate) fn queues2(&self) -> QueueAttr2 {
        self.queues2.unwrap_or_default()
    }

    pub(crate) fn link_gbps(&self) -> u16 {
        match self.device.max_link_speed_gbps.get() {
            0 => DEFAULT_LINK_GBPS,
            gbps => gbps,
        }
    }

    /// Returns how many event queues the device can have.
    pub(crate) fn event_queue_count(&self) -> usize {
        match self.event_queue_depth() {
            0 => 0,
            _ => self.event_queues.max_eq.get() as usize,
        }
    }

    /// Returns the greatest EQ depth that the device allows and is a power of two, or zero.
    pub(crate) fn event_queue_depth(&self) -> u16 {
        let limit = self
            .event_queues
            .max_eq_depth
            .get()
            .min(MAX_EVENT_QUEUE_DEPTH);
        limit.checked_ilog2().map_or(0, |shift| 1 << shift)
    }
}
