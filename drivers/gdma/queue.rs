// SPDX-License-Identifier: GPL-2.0

//! Work queues and completion queues that the kernel drives itself.

use crate::{
    doorbell::Doorbell,
    DmaRegion,
    GdmaDev,
    Object,
    RegionLayout, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mana_wire::{
    doorbell::{
        self,
        ModerationDoorbell,
        WorkDoorbell, //
    },
    eth::{
        CreateWq,
        CreatedWq,
        DestroyWq,
        NO_HANDLE, //
    },
    ring::Cqe,
    wqe::{
        Wqe,
        UNIT, //
    },
    PAGE_SIZE, //
};

mod memory;
mod reader;
mod writer;

pub(crate) use memory::RingMemory;
pub use memory::{
    RingPages,
    RingView, //
};
pub(crate) use reader::Reader;
use writer::Writer;

/// Checks an id from the device against the 24 bits that a doorbell has for it.
fn queue_id(id: u32) -> Result<u32> {
    (id >> 24 == 0).then_some(id).ok_or(EPROTO)
}

/// Creates an Ethernet work queue and its completion queue, whose rings are among `resources`.
///
/// `regions` is as for [`GdmaDev::create_on`].
pub fn create_wq<R: Send + 'static>(
    gd: &Arc<GdmaDev>,
    request: &CreateWq,
    resources: R,
    regions: fn(&R, fn(&DmaRegion)),
) -> Result<(Object<DestroyWq, R>, CreatedWq)> {
    let kind = request.kind;
    gd.create_on(request, resources, regions, move |created| {
        (created.wq.get() != NO_HANDLE).then(|| DestroyWq {
            kind,
            wq: created.wq,
            ..Default::default()
        })
    })
}

/// The memory of a queue. It belongs among the resources of the [`Object`] that is made of it.
pub struct Ring {
    region: DmaRegion,
    pub(crate) memory: Arc<RingMemory>,
    doorbell: Doorbell,
}

impl Ring {
    /// Allocates the smallest ring with room for `entries` entries of `entry_size` bytes. May
    /// sleep.
    pub fn new(gd: &Arc<GdmaDev>, entries: u32, entry_size: usize) -> Result<Self> {
        Self::on(gd, &RingPages::new(gd, entries, entry_size)?)
    }

    /// Tells the device of `pages`, which must be new or reclaimed. May sleep.
    pub fn on(gd: &Arc<GdmaDev>, pages: &RingPages) -> Result<Self> {
        let memory = pages.0.clone();
        let size = u32::try_from(memory.len())?;
        let layout = RegionLayout {
            length: size.into(),
            offset: 0,
            page_size: PAGE_SIZE as u64,
        };
        let pages = (0..size)
            .step_by(PAGE_SIZE)
            .map(|offset| memory.address(offset as usize));
        Ok(Self {
            region: DmaRegion::new(gd, layout, pages)?,
            memory,
            doorbell: gd.doorbell.clone(),
        })
    }

    /// Returns the region by which requests name the ring.
    pub fn region(&self) -> &DmaRegion {
        &self.region
    }

    /// Returns a look at the ring.
    pub fn view(&self) -> RingView {
        RingView(self.memory.clone())
    }

    /// Returns the size in bytes, which is a power of two.
    pub fn size(&self) -> u32 {
        self.memory.len() as u32
    }
}

/// The driver's end of a send or receive queue. No method sleeps, but dropping it may.
///
/// It must not be rung once its object is destroyed.
pub struct WorkQueue {
    memory: Arc<RingMemory>,
    writer: Writer,
    doorbell: Doorbell,
    /// The offset of the doorbell in its page.
    doorbell_offset: usize,
    id: u32,
}

impl WorkQueue {
    /// Drives the send queue `id`, which the device has made of `ring`.
    pub fn new_sq(ring: &Ring, id: u32) -> Result<Self> {
        Self::new(&ring.memory, &ring.doorbell, doorbell::SQ, id)
    }

    /// Drives the receive queue `id`, which the device has made of `ring`.
    pub fn new_rq(ring: &Ring, id: u32) -> Result<Self> {
        Self::new(&ring.memory, &ring.doorbell, doorbell::RQ, id)
    }

    pub(crate) fn new(
        memory: &Arc<RingMemory>,
        doorbell: &Doorbell,
        doorbell_offset: usize,
        id: u32,
    ) -> Result<Self> {
        Ok(Self {
            memory: memory.clone(),
            writer: Writer::new(memory.len().try_into()?)?,
            doorbell: doorbell.clone(),
            doorbell_offset,
            id: queue_id(id)?,
        })
    }

    /// Returns the queue's id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Returns how many bytes are free.
    pub fn space(&self) -> u32 {
        self.writer.space()
    }

    /// Writes an entry and returns its size, or gives `ENOSPC`. One with no SGE gets a dummy.
    pub fn post<const N: usize>(&mut self, wqe: &mut Wqe<N>) -> Result<u32> {
        let size = self.writer.write(&*self.memory, wqe.finish())?;
        self.update_head_tail();
        Ok(size)
    }

    /// Tells the device about all that has been posted.
    pub fn ring_doorbell(&mut self) {
        let value = WorkDoorbell::posted(self.id, self.writer.posted());
        self.doorbell.ring(self.doorbell_offset, value.get());
    }

    #[inline]
    fn update_head_tail(&self) {
        let (posted, used) = (
            self.writer.posted(),
            self.memory.len() as u32 - self.space(),
        );
        self.memory.set_head_tail(
            posted / UNIT as u32,
            posted.wrapping_sub(used) / UNIT as u32,
        );
    }

    /// Frees the oldest `bytes`, which the device has completed.
    #[inline]
    pub fn retire(&mut self, bytes: u32) {
        self.writer.retire(bytes);
        self.update_head_tail();
    }
}

/// The driver's end of a completion queue. No method sleeps, but dropping it may.
///
/// It must not be read or armed once its object is destroyed. Doorbells take exclusive access, so
/// they cannot reach the device out of order.
pub struct CompletionQueue {
    memory: Arc<RingMemory>,
    reader: Reader<Cqe>,
    doorbell: Doorbell,
    id: u32,
}

impl CompletionQueue {
    /// Drives the completion queue `id`, which the device has made of `ring`.
    pub fn new(ring: &Ring, id: u32) -> Result<Self> {
        Self::on(&ring.memory, &ring.doorbell, id)
    }

    pub(crate) fn on(memory: &Arc<RingMemory>, doorbell: &Doorbell, id: u32) -> Result<Self> {
        Ok(Self {
            memory: memory.clone(),
            reader: Reader::new(memory.len())?,
            doorbell: doorbell.clone(),
            id: queue_id(id)?,
        })
    }

    /// Returns the queue's id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Returns how many entries the ring has.
    pub fn entries(&self) -> u32 {
        self.reader.entries()
    }

    /// Consumes the next entry, and rings as often as a queue that is never armed must.
    pub fn pop(&mut self) -> Option<Cqe> {
        let entry = self.reader.pop(&*self.memory).unwrap_or_else(|_| {
            self.doorbell
                .log()
                .error(fmt!("completion queue {} has overflowed\n", self.id));
            None
        });
        if self.reader.needs_doorbell() {
            self.ring_doorbell(false);
        }
        entry
    }

    /// Passes at most `budget` entries to `handle` and returns how many, and arms if they run out.
    pub fn poll(&mut self, budget: u32, mut handle: impl FnMut(&Cqe)) -> u32 {
        for done in 0..budget {
            let Some(entry) = self.pop() else {
                self.arm();
                return done;
            };
            handle(&entry);
        }
        budget
    }

    /// Asks for one event when there is an entry, which comes at once if there already is.
    pub fn arm(&mut self) {
        self.ring_doorbell(true);
    }

    fn ring_doorbell(&mut self, arm: bool) {
        let value = self.reader.doorbell(self.id, arm);
        self.doorbell.ring(doorbell::CQ, value.get());
        self.memory.set_head_tail(value.position(), 0);
    }

    /// Returns the means to delay the queue's events, on a device that has moderation.
    pub fn moderator(&self) -> Moderator {
        Moderator {
            doorbell: self.doorbell.clone(),
            id: self.id,
        }
    }
}

/// The moderation doorbell of a completion queue. It must not be used once that is destroyed.
pub struct Moderator {
    doorbell: Doorbell,
    id: u32,
}

impl Moderator {
    /// The least delay and count. With 0 for either, the device can hold an event back for ever.
    pub const MIN: u32 = 1;
    /// The longest delay.
    pub const MAX_MICROSECONDS: u32 = 1023;
    /// The highest count.
    pub const MAX_COMPLETIONS: u32 = 255;

    /// Lets an event wait so long, or for so many completions. Each is clamped to its range.
    pub fn set(&self, microseconds: u32, completions: u32) {
        let value = ModerationDoorbell::default()
            .with_queue(self.id)
            .with_microseconds(microseconds.clamp(Self::MIN, Self::MAX_MICROSECONDS) as u16)
            .with_set_microseconds(true)
            .with_completions(completions.clamp(Self::MIN, Self::MAX_COMPLETIONS) as u8)
            .with_set_completions(true);
        self.doorbell.ring(doorbell::MODERATION, value.get());
    }
}
