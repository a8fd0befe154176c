// SPDX-License-Identifier: GPL-2.0

//! Allocating and accessing coherent memory.

use super::{
    gfp_mayfail,
    DmaDevice, //
};
use kernel::{
    dma::Coherent,
    io::{
        io_project,
        Io, //
    },
    prelude::*, //
};

/// Memory that a device may read or write at any time. An access outside it gives `ERANGE`.
pub trait Memory {
    /// Copies from `offset` to `bytes`.
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result;

    /// Copies `bytes` to `offset`.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result;

    /// Copies a value from `offset`.
    fn load<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read(offset, value.as_mut_bytes())?;
        Ok(value)
    }
}

impl Memory for Coherent<[u8]> {
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result {
        let end = offset.checked_add(bytes.len()).ok_or(ERANGE)?;
        io_project!(self, [try: offset..end]).copy_to_slice(bytes);
        Ok(())
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        let end = offset.checked_add(bytes.len()).ok_or(ERANGE)?;
        io_project!(self, [try: offset..end]).copy_from_slice(bytes);
        Ok(())
    }
}

/// Stands in for coherent memory in a test that plays the device.
#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
pub struct TestMemory(core::cell::RefCell<KVec<u8>>);

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
impl TestMemory {
    /// Allocates `size` zero bytes.
    pub fn new(size: usize) -> Result<Self> {
        Ok(Self(KVec::from_elem(0, size, GFP_KERNEL)?.into()))
    }

    fn with(&self, offset: usize, len: usize, access: impl FnOnce(&mut [u8])) -> Result {
        let end = offset.checked_add(len).ok_or(ERANGE)?;
        self.0
            .try_borrow_mut()
            .map_err(|_| EBUSY)?
            .get_mut(offset..end)
            .map(access)
            .ok_or(ERANGE)
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
impl Memory for &TestMemory {
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result {
        self.with(offset, bytes.len(), |memory| {
            bytes
                .iter_mut()
                .zip(memory)
                .for_each(|(to, from)| *to = *from)
        })
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        self.with(offset, bytes.len(), |memory| {
            memory
                .iter_mut()
                .zip(bytes)
                .for_each(|(to, from)| *to = *from)
        })
    }
}

impl DmaDevice {
    /// Allocates `size` zero bytes of coherent memory, or gives `ENODEV` after unbind. May sleep.
    ///
    /// A size that cannot be served gives `ENOMEM`, with no warning and no OOM kill, so it may
    /// come from a user.
    ///
    /// Only the allocation is guarded. The result is the `kernel` crate's, with its rule that the
    /// driver drops it before it is unbound.
    pub fn coherent(&self, size: usize) -> Result<Coherent<[u8]>> {
        self.with(|| {
            // SAFETY: The reference serves only to allocate, and DMA is set up inside `with`.
            let dev = unsafe { self.device().as_bound() };
            Coherent::zeroed_slice(dev, size, gfp_mayfail())
        })?
    }
}
