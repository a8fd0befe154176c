// SPDX-License-Identifier: GPL-2.0

//! Offering queues and doorbells to a process.
//!
//! The driver registers a [`MmapEntry`] and sends its key in a response. The process passes the key
//! to `mmap` as the offset, and this module does the rest.

use crate::{
    bindings,
    device::{
        errno,
        run_verb, //
    },
    object::Object,
    Driver,
    User,
    Verb, //
};
use kernel::{
    error::to_result,
    mm::virt::VmaRef,
    page::{
        page_align,
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    types::ScopeGuard, //
};
use kernel_ext::{
    dma::DmaPages,
    pci::Region, //
};

/// How the CPU's accesses to a BAR reach the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// One by one and in order, as doorbells need.
    Uncached,
    /// Gathered into bursts.
    WriteCombined,
}

enum Backing {
    Pages(Arc<DmaPages>),
    Io { pfn: c_ulong, caching: Caching },
}

/// The core counts references to an entry, and hands the last one to [`free`].
type Entry = Object<bindings::rdma_user_mmap_entry, Backing>;

/// Whether a context is still open, which its [`MmapEntry`]s must know: an entry points to its
/// context, and a driver may keep a `MmapEntry` for longer.
#[derive(Clone)]
pub(crate) struct Table(Arc<Mutex<bool>>);

impl Table {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(true), GFP_KERNEL).map(Self)
    }

    /// Removes the entries that are left, and disarms their `MmapEntry`s.
    ///
    /// # Safety
    ///
    /// `context` must be this table's, with no verb running on it and no VMA holding an entry.
    pub(crate) unsafe fn close(&self, context: *mut bindings::ib_ucontext) {
        let mut open = self.0.lock();
        *open = false;
        let mut index = 0;
        loop {
            // SAFETY: The context is valid, by the caller's promise.
            let entry = unsafe { bindings::find_mmap_entry(context, &mut index) };
            if entry.is_null() {
                break;
            }
            // SAFETY: With no VMA left, an entry that is still listed has only its `MmapEntry`'s
            // reference, which that has now given up. Removing it frees it and clears its slots.
            unsafe { bindings::rdma_user_mmap_entry_remove(entry) };
        }
    }
}

/// Memory that a process may map.
///
/// Dropping it withdraws the offer, and may sleep. What the process has mapped stays: RAM until it
/// is unmapped, and a BAR until then or until the device is removed.
///
/// # Invariants
///
/// While `table` is open, `entry` is in its context and this value owns a reference to it.
pub struct MmapEntry {
    entry: *mut bindings::rdma_user_mmap_entry,
    table: Table,
    key: u64,
}

// SAFETY: Any thread may remove an entry.
unsafe impl Send for MmapEntry {}

// SAFETY: A shared reference gives no access to the entry.
unsafe impl Sync for MmapEntry {}

impl MmapEntry {
    /// Returns the offset that the process must pass to `mmap`.
    pub fn key(&self) -> u64 {
        self.key
    }
}

impl Drop for MmapEntry {
    fn drop(&mut self) {
        let open = self.table.0.lock();
        if *open {
            // SAFETY: By the type invariant the reference is ours, and the lock keeps the context.
            unsafe { bindings::rdma_user_mmap_entry_remove(self.entry) }
        }
    }
}

impl<D: Driver> User<'_, D> {
    /// Lets the process map `pages`.
    pub fn mmap_entry_for_pages(&self, pages: Arc<DmaPages>) -> Result<MmapEntry> {
        let size = pages.size();
        self.offer(Backing::Pages(pages), size)
    }

    /// Lets the process map the pages of `bar` that hold `len` bytes at `offset`.
    ///
    /// Those bytes start at `offset % PAGE_SIZE` in the mapping. Gives `ERANGE` if the pages are not
    /// wholly inside the BAR, so both numbers may come from the device.
    pub fn mmap_entry_for_bar(
        &self,
        bar: &Region,
        offset: u64,
        len: usize,
        caching: Caching,
    ) -> Result<MmapEntry> {
        // Only the parent's BARs are sure to stay in place for as long as the context.
        if !core::ptr::eq(bar.device(), self.dma_device().device()) || len == 0 {
            return Err(EINVAL);
        }
        let lead = offset % PAGE_SIZE as u64;
        let size = len
            .checked_add(lead as usize)
            .and_then(page_align)
            .ok_or(ERANGE)?;
        // A BAR is aligned to its size, so one that holds a whole page starts on a page boundary.
        let address = bar.address(offset - lead, size as u64)?;
        let pfn = (address >> PAGE_SHIFT).try_into()?;
        self.offer(Backing::Io { pfn, caching }, size)
    }

    fn offer(&self, backing: Backing, size: usize) -> Result<MmapEntry> {
        // The core counts an entry's pages in 32 bits.
        u32::try_from(size >> PAGE_SHIFT)?;
        let entry = Entry::allocate(backing)?;
        // SAFETY: The entry is ours alone until it has been inserted.
        let guard = ScopeGuard::new(|| unsafe { Entry::free(entry) });
        // SAFETY: The context is live, by `User`'s invariant, and the entry is new.
        to_result(unsafe { bindings::rdma_user_mmap_entry_insert(self.context, entry, size) })?;
        guard.dismiss();
        // INVARIANT: Inserting made one reference, and the table is this context's.
        Ok(MmapEntry {
            entry,
            table: self.state.mappings.clone(),
            // SAFETY: We hold a reference to the entry.
            key: unsafe { bindings::rdma_user_mmap_get_offset(entry) },
        })
    }
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn mmap<D: Driver>(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    let body = |_: &D| {
        // SAFETY: The arguments are this callback's. An entry is found only if the VMA is shared
        // and has exactly its size.
        let entry = unsafe { bindings::rdma_user_mmap_entry_get(context, vma) };
        if entry.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The lookup took a reference, which nothing uses after the guard.
        let _reference = ScopeGuard::new(|| unsafe { bindings::rdma_user_mmap_entry_put(entry) });
        // SAFETY: The VMA is being set up under the mmap lock. All entries come from `offer`, and
        // we hold a reference.
        let (area, backing) = unsafe { (VmaRef::from_raw(vma.cast()), Entry::get(entry)) };

        match *backing {
            Backing::Pages(ref pages) => (area.start()..area.end())
                .step_by(PAGE_SIZE)
                .zip(pages.raw_pages())
                .try_for_each(|(address, page)| {
                    // SAFETY: The address is in the new VMA. The page holds nothing but what is
                    // meant for the process, and the VMA takes its own reference to it.
                    to_result(unsafe {
                        kernel::bindings::vm_insert_page(vma.cast(), address, page)
                    })
                }),
            // SAFETY: `mmap_entry_for_bar` checked that the entry's pages are in a BAR of the parent, and the
            // core takes them out of the VMA before the device goes.
            Backing::Io { pfn, caching } => to_result(unsafe {
                let protection = match caching {
                    Caching::Uncached => bindings::vma_noncached(vma),
                    Caching::WriteCombined => bindings::vma_writecombine(vma),
                };
                let size = area.end() - area.start();
                bindings::rdma_user_mmap_io(context, vma, pfn, size, protection, entry)
            }),
        }
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*context).device, Verb::Mmap, body) })
}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn free(entry: *mut bindings::rdma_user_mmap_entry) {
    // SAFETY: `offer` allocated the entry, and its last reference is gone.
    unsafe { Entry::free(entry) }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.mmap = Some(mmap::<D>);
    ops.mmap_free = Some(free);
}
