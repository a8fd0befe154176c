// SPDX-License-Identifier: GPL-2.0

//! DMA regions, which is how the device is told about memory.

use crate::{
    hwc::Outcome,
    GdmaDev,
    Object, //
};
use hwobj::CommandQueue;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mana_wire::{
    gdma::{
        AddPages,
        CreateRegion,
        DestroyRegion,
        NO_REGION, //
    },
    message::{
        list_capacity,
        Request,
        Status, //
    },
    PAGE_SHIFT,
    U64, //
};

/// How a region lies in its pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionLayout {
    /// The number of bytes.
    pub length: u64,
    /// Where in the first page they start.
    pub offset: u32,
    /// The size of each page, a power of two of at least 4 KiB.
    pub page_size: u64,
}

/// A list of pages that the device knows by a handle.
///
/// The device reaches the pages only through an object that has taken the region over, so the
/// memory belongs among that object's resources, along with this.
pub struct DmaRegion(Object<DestroyRegion>);

/// Takes as many of `pages` as fit in an `R`, and returns the status that the device is to give.
fn next_list<R: Request>(
    gd: &GdmaDev,
    pages: &mut impl ExactSizeIterator<Item = u64>,
) -> Result<(KVec<U64>, Status)> {
    let left = pages.len();
    let count = left.min(list_capacity::<R>(gd.gc.hwc.max_request()));
    let mut list = KVec::with_capacity(count, GFP_KERNEL)?;
    for page in pages.take(count) {
        list.push(page.into(), GFP_KERNEL)?;
    }
    if list.is_empty() || list.len() != count {
        return Err(EINVAL);
    }
    Ok((
        list,
        if count < left {
            Status::MORE_ENTRIES
        } else {
            Status::SUCCESS
        },
    ))
}

/// The first request for a region.
struct FirstRequest {
    request: CreateRegion,
    list: KVec<U64>,
    expected: Status,
}

impl FirstRequest {
    fn new(
        gd: &GdmaDev,
        layout: RegionLayout,
        pages: &mut impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        let order = layout.page_size.trailing_zeros().checked_sub(PAGE_SHIFT);
        let order = order
            .filter(|_| layout.page_size.is_power_of_two())
            .ok_or(EINVAL)?;
        let page_count = u32::try_from(pages.len())?;
        let (list, expected) = next_list::<CreateRegion>(gd, pages)?;
        let request = CreateRegion {
            length: layout.length.into(),
            offset: layout.offset.into(),
            page_order: order.into(),
            page_count: page_count.into(),
            list_length: (list.len() as u32).into(),
        };
        Ok(Self {
            request,
            list,
            expected,
        })
    }
}

impl DmaRegion {
    /// Describes `pages`, by their DMA addresses, in as many requests as that takes.
    pub fn new(
        gd: &Arc<GdmaDev>,
        layout: RegionLayout,
        mut pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        let first = FirstRequest::new(gd, layout, &mut pages)?;
        let outcome = gd.exchange(&first.request, first.list.as_bytes());
        Self::complete(gd, outcome, first.expected, &mut pages)
    }

    /// Makes a region of each of `parts`, sooner than one by one.
    pub fn new_batch(
        gd: &Arc<GdmaDev>,
        parts: &mut [(RegionLayout, impl ExactSizeIterator<Item = u64>)],
    ) -> Result<KVec<Self>> {
        let mut regions = KVec::with_capacity(parts.len(), GFP_KERNEL)?;
        let mut firsts = KVec::with_capacity(parts.len(), GFP_KERNEL)?;
        for (layout, pages) in parts.iter_mut() {
            firsts.push(FirstRequest::new(gd, *layout, pages)?, GFP_KERNEL)?;
        }
        let mut requests = KVec::with_capacity(parts.len(), GFP_KERNEL)?;
        for first in &firsts {
            requests.push((first.request, first.list.as_bytes()), GFP_KERNEL)?;
        }
        // All are taken over even after a failure, so that they are destroyed.
        let mut result = Ok(());
        let outcomes = gd.exchange_all(&requests)?;
        for (outcome, (first, (_, pages))) in outcomes.into_iter().zip(firsts.iter().zip(parts)) {
            let region = Self::complete(gd, outcome, first.expected, pages);
            result = result.and(region.and_then(|region| Ok(regions.push(region, GFP_KERNEL)?)));
        }
        result.map(|()| regions)
    }

    /// Takes over what an [`FirstRequest`] has made, and adds the other `pages`.
    fn complete(
        gd: &Arc<GdmaDev>,
        outcome: Outcome<CreateRegion>,
        mut expected: Status,
        pages: &mut impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        let mut status = outcome.as_ref().map_or(expected, |it| it.header.status);
        let outcome = outcome.map(|reply| reply.body);
        let (object, _) = Object::adopt(gd, outcome, (), |made, ()| {
            let region = made.region;
            (region.get() != NO_REGION).then_some(DestroyRegion { region })
        })?;

        while status == expected && expected == Status::MORE_ENTRIES {
            let list;
            (list, expected) = next_list::<AddPages>(gd, pages)?;
            let request = AddPages {
                region: object.handle().region,
                list_length: (list.len() as u32).into(),
                ..Default::default()
            };
            status = gd.exchange(&request, list.as_bytes())?.header.status;
        }
        if status != expected {
            gd.log().error(fmt!(
                "a DMA region got status {:?} instead of {:?}\n",
                status,
                expected
            ));
            return Err(EPROTO);
        }
        Ok(Self(object))
    }

    /// Returns the handle for a request that takes the region over, after which the device may give
    /// it to another.
    ///
    /// Gives `EPROTO` if another region may have it too, whose pages the request might take, and
    /// `EINVAL` if the region may have been destroyed.
    pub fn begin_transfer(&self) -> Result<u64> {
        self.0.stop_checking()?;
        Ok(self.0.live_handle()?.region.get())
    }

    /// Undoes [`Self::begin_transfer`], and returns `false` if an object has taken the region over.
    pub fn cancel_transfer(&self) -> bool {
        self.0.resume_checking();
        self.0.is_live()
    }

    /// Returns the handle. No request may take the region over before [`Self::begin_transfer`].
    pub fn handle(&self) -> u64 {
        self.0.handle().region.get()
    }

    /// Destroys a region that no object has taken over, ahead of the drop.
    pub fn destroy(&self) -> Result {
        self.0.destroy()
    }

    /// Notes that an object has taken the region over, and will destroy it along with itself.
    fn finish_transfer(&self) {
        self.0.disown();
    }
}

impl GdmaDev {
    /// Creates an object of DMA regions that have been offered to it.
    ///
    /// `regions` passes each of those among the `resources` to its second argument. `undo` makes the
    /// destroy request, unless the response has no valid handle. Both also serve a late reply.
    pub fn create_on<Q: Request, D: Request + Send + 'static, R: Send + 'static>(
        self: &Arc<Self>,
        request: &Q,
        resources: R,
        regions: fn(&R, fn(&DmaRegion)),
        undo: impl FnOnce(&Q::Response) -> Option<D> + Send + 'static,
    ) -> Result<(Object<D, R>, Q::Response)> {
        Object::adopt(
            self,
            self.execute(request),
            resources,
            move |made, resources| {
                regions(resources, DmaRegion::finish_transfer);
                undo(made)
            },
        )
    }
}
