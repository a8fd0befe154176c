// SPDX-License-Identifier: GPL-2.0

//! User memory that is pinned and mapped for DMA.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)
//!
//! Pinning needs a [`User`], as it must run in the process that owns the memory. Pinning and
//! unpinning may sleep.

use crate::{
    bindings,
    device,
    mr::Access,
    Driver,
    User, //
};
use core::ptr::NonNull;
use kernel::{
    dma::DmaAddress,
    error::from_err_ptr,
    prelude::*, //
};
use kernel_ext::dma::DmaDevice;

mod pages;

pub use pages::DevicePages;

/// The origin of user memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The address space of the calling process.
    Virtual {
        /// The address of the first byte.
        address: u64,
    },
    /// A dma-buf.
    #[doc(alias = "ib_umem_dmabuf")]
    DmaBuf {
        /// The dma-buf's file descriptor.
        fd: c_int,
        /// The offset of the first byte.
        offset: u64,
    },
}

impl<D: Driver> User<'_, D> {
    /// Pins `length` bytes of user memory, and maps them for DMA.
    #[doc(alias("ib_umem_get_va", "ib_umem_dmabuf_get_pinned"))]
    pub fn pin(&self, source: Source, length: u64, access: Access) -> Result<Umem> {
        let ibdev = self.ib_device();
        let length = length.try_into()?;
        let access = u32::from(access) as c_int;
        // SAFETY: The current task is in a callback of the device, by `User`'s invariant. The core
        // checks the other arguments.
        let umem = from_err_ptr(unsafe {
            match source {
                Source::Virtual { address } => {
                    bindings::ib_umem_get_va(ibdev, address.try_into()?, length, access)
                }
                // CAST: `umem` is the first field of `ib_umem_dmabuf`.
                Source::DmaBuf { fd, offset } => {
                    let offset = offset.try_into()?;
                    bindings::ib_umem_dmabuf_get_pinned(ibdev, offset, length, fd, access).cast()
                }
            }
        })?;
        // SAFETY: The umem is new and this device's, on which a callback is running.
        unsafe { Umem::from_raw(ibdev, umem) }.ok_or(EINVAL)
    }
}

static_assert!(core::mem::offset_of!(bindings::ib_umem_dmabuf, umem) == 0);

/// Pinned user memory. Dropping it unmaps and unpins the memory.
///
/// It may outlive its user context and the registration, so a driver can keep it until the device
/// has stopped using the memory. If it is dropped after the DMA device was unbound, the memory
/// stays pinned.
///
/// # Invariants
///
/// This value owns `raw`, which is pinned and mapped for DMA, and a reference to its `ibdev`.
/// `dma` is that device's DMA device.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel_ext::page_list::{ListEntry, PageAddresses};
/// use rdma::umem::Umem;
///
/// /// Returns the page shift and the page list for a device that has 4 KiB and 2 MiB pages.
/// fn page_list(umem: &mut Umem, iova: u64) -> Result<(u32, KVec<ListEntry>)> {
///     let mut pages = umem.pages(1 << 12 | 1 << 21, iova)?;
///     let mut list = KVec::from_elem([0; 8], pages.remaining(), GFP_KERNEL)?;
///     pages.fill(&mut list)?;
///     Ok((pages.shift(), list))
/// }
/// ```
#[doc(alias("ib_umem", "ib_umem_release"))]
pub struct Umem {
    raw: NonNull<bindings::ib_umem>,
    dma: DmaDevice,
}

// SAFETY: Any thread may release a umem.
unsafe impl Send for Umem {}

// SAFETY: A shared reference gives no access to the umem.
unsafe impl Sync for Umem {}

impl Umem {
    /// # Safety
    ///
    /// A callback must be running on `ibdev`. `raw` must be null, or a pinned and mapped umem of
    /// that device which the caller owns.
    #[inline]
    pub(crate) unsafe fn from_raw(
        ibdev: *mut bindings::ib_device,
        raw: *mut bindings::ib_umem,
    ) -> Option<Self> {
        let raw = NonNull::new(raw)?;
        // SAFETY: The device is alive while a callback runs.
        unsafe { kernel::bindings::get_device(bindings::ib_device_dev(ibdev).cast()) };
        // INVARIANT: The caller passes ownership, and the reference was just taken.
        Some(Self {
            raw,
            // SAFETY: A callback is running.
            dma: unsafe { device::dma(ibdev) }.clone(),
        })
    }

    /// Returns the DMA address of the first byte.
    #[doc(alias = "ib_umem_start_dma_addr")]
    pub fn start_address(&mut self) -> DmaAddress {
        // SAFETY: We own the umem, which is mapped.
        unsafe { bindings::ib_umem_start_dma_addr(self.raw.as_ptr()) }
    }

    /// Returns the DMA address of the memory, if it is contiguous in DMA address space.
    #[doc(alias = "ib_umem_is_contiguous")]
    pub fn contiguous_address(&mut self) -> Option<DmaAddress> {
        let raw = self.raw.as_ptr();
        // SAFETY: We own the umem, and have it to ourselves while the check writes its `iova`.
        unsafe {
            bindings::ib_umem_is_contiguous(raw).then(|| bindings::ib_umem_start_dma_addr(raw))
        }
    }

    /// Splits the memory into the largest pages with which the device can map it at `iova`.
    ///
    /// `page_sizes` is a bitmap of the sizes that the device supports. Fails with `EOPNOTSUPP` if
    /// none fits.
    #[doc(alias = "ib_umem_find_best_pgsz")]
    #[inline]
    pub fn pages(&mut self, page_sizes: u64, iova: u64) -> Result<DevicePages<'_>> {
        // SAFETY: We own the umem. It is pinned and mapped, so neither it nor its scatterlist
        // changes while `self` is borrowed.
        unsafe { DevicePages::new(self.raw.as_ref(), page_sizes, iova) }.ok_or(EOPNOTSUPP)
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        let raw = self.raw.as_ptr();
        // SAFETY: By the type invariant the umem and its device are alive.
        let device = unsafe { bindings::ib_device_dev((*raw).ibdev) };
        // SAFETY: By the type invariant we own the umem and its devices are alive. `with` runs this
        // only while the DMA device is bound.
        let _ = self.dma.with(|| unsafe { bindings::ib_umem_release(raw) });
        // SAFETY: By the type invariant we own a reference, which nothing needs any more.
        unsafe { kernel::bindings::put_device(device.cast()) };
    }
}
