// SPDX-License-Identifier: GPL-2.0

//! User memory that is pinned and mapped for DMA.
//!
//! C headers: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h) and
//! [`include/rdma/iter.h`](srctree/include/rdma/iter.h)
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
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    device::Device,
    dma::DmaAddress,
    error::from_err_ptr,
    prelude::*,
    sync::aref::ARef, //
};
use kernel_ext::dma::DmaDevice;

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
/// This value owns `raw`, which is mapped for DMA. `_ib_device` keeps the umem's `ibdev` alive, and
/// `dma` is its DMA device.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel::dma::DmaAddress;
/// use rdma::umem::Umem;
///
/// /// Returns the page shift and the page list for a device that has 4 KiB and 2 MiB pages.
/// fn page_list(umem: &mut Umem, iova: u64) -> Result<(u32, KVec<DmaAddress>)> {
///     let pages = umem.pages(1 << 12 | 1 << 21, iova)?;
///     let (shift, mut list) = (pages.shift(), KVec::new());
///     for address in pages {
///         list.push(address, GFP_KERNEL)?;
///     }
///     Ok((shift, list))
/// }
/// ```
#[doc(alias("ib_umem", "ib_umem_release"))]
pub struct Umem {
    raw: NonNull<bindings::ib_umem>,
    _ib_device: ARef<Device>,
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
    pub(crate) unsafe fn from_raw(
        ibdev: *mut bindings::ib_device,
        raw: *mut bindings::ib_umem,
    ) -> Option<Self> {
        // INVARIANT: The caller passes ownership. A umem points to its RDMA device, which points to
        // the DMA device.
        NonNull::new(raw).map(|raw| Self {
            raw,
            // SAFETY: The device is alive while a callback runs.
            _ib_device: unsafe { Device::get_device(bindings::ib_device_dev(ibdev).cast()) },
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
    pub fn pages(&mut self, page_sizes: u64, iova: u64) -> Result<DevicePages<'_>> {
        let raw = self.raw.as_ptr();
        // SAFETY: We own the umem, and have it to ourselves while the search writes its `iova`.
        let size = unsafe { bindings::ib_umem_find_best_pgsz(raw, page_sizes as c_ulong, iova) };
        if size == 0 {
            return Err(EOPNOTSUPP);
        }
        let mut iter = bindings::ib_block_iter::default();
        // SAFETY: The umem is mapped, and `size` is the power of two that was chosen for it.
        unsafe { bindings::rdma_umem_block_iter_start(&mut iter, raw, size) };
        // INVARIANT: The iterator was started on this umem, which stays borrowed.
        Ok(DevicePages {
            remaining: iter.__sg_numblocks,
            iter,
            _umem: PhantomData,
        })
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own the umem and its devices are alive. `with` runs this
        // only while the DMA device is bound.
        let _ = self
            .dma
            .with(|| unsafe { bindings::ib_umem_release(self.raw.as_ptr()) });
    }
}

/// The DMA addresses of a [`Umem`]'s pages, in order.
///
/// # Invariants
///
/// `iter` walks the scatterlist of a umem that lives for `'a`.
#[doc(alias(
    "ib_block_iter",
    "rdma_umem_for_each_dma_block",
    "ib_umem_num_dma_blocks"
))]
pub struct DevicePages<'a> {
    iter: bindings::ib_block_iter,
    remaining: usize,
    _umem: PhantomData<&'a mut Umem>,
}

impl DevicePages<'_> {
    /// Returns the base-2 logarithm of the page size.
    pub fn shift(&self) -> u32 {
        self.iter.__pg_bit
    }
}

impl Iterator for DevicePages<'_> {
    type Item = DmaAddress;

    #[inline]
    fn next(&mut self) -> Option<DmaAddress> {
        self.remaining = self.remaining.checked_sub(1)?;
        // SAFETY: The scatterlist is alive, by the type invariant.
        unsafe {
            bindings::__rdma_block_iter_next(&mut self.iter)
                .then(|| bindings::rdma_block_iter_dma_address(&mut self.iter))
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for DevicePages<'_> {}
