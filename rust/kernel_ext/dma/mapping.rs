// SPDX-License-Identifier: GPL-2.0

//! Streaming DMA mappings.

use super::DmaDevice;
use crate::{
    bindings,
    raw_device, //
};
use core::mem::ManuallyDrop;
use kernel::{
    dma::{
        DataDirection,
        DmaAddress, //
    },
    error::to_result,
    prelude::*, //
};

/// Memory that is mapped for DMA, and the `T` that owns it.
///
/// Mapping and unmapping do not sleep, unless this holds the last clone of its [`DmaDevice`].
///
/// After the device is unbound the memory cannot be unmapped, so its owner is leaked.
///
/// # Invariants
///
/// While `owner` is present, `size` bytes of it are mapped for `dev` at `address`, in `direction`.
#[doc(alias = "dma_map_single")]
pub struct Mapping<T> {
    owner: Option<T>,
    dev: DmaDevice,
    address: DmaAddress,
    size: usize,
    direction: DataDirection,
}

impl<T> Mapping<T> {
    /// Maps `size` bytes at `start`.
    ///
    /// # Safety
    ///
    /// The bytes must be in the linear mapping, and `owner` must keep them allocated. If the device
    /// may write them, Rust code must not access them while they are mapped.
    pub unsafe fn new(
        dev: &DmaDevice,
        owner: T,
        start: *mut c_void,
        size: usize,
        direction: DataDirection,
    ) -> Result<Self> {
        if size == 0 || direction == DataDirection::None {
            return Err(EINVAL);
        }
        let raw = raw_device(dev.device()).cast();
        // SAFETY: The device's DMA ops stay in place during `with`. By the safety requirements, the
        // range is in the linear map and outlives the mapping.
        let address = dev.with(|| unsafe {
            let address = bindings::dma_map_single(raw, start, size, direction.into());
            to_result(bindings::dma_mapping_error(raw, address)).map(|()| address)
        })??;
        // INVARIANT: The mapping was just made with these values.
        Ok(Self {
            owner: Some(owner),
            dev: dev.clone(),
            address,
            size,
            direction,
        })
    }

    /// Returns the address at which the device sees the memory.
    pub fn address(&self) -> DmaAddress {
        self.address
    }

    /// Returns the size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Unmaps the memory and returns its owner, or fails with `ENODEV` after unbind.
    #[doc(alias = "dma_unmap_single")]
    pub fn unmap(mut self) -> Result<T> {
        self.take().ok_or(ENODEV)
    }

    fn take(&mut self) -> Option<T> {
        let owner = ManuallyDrop::new(self.owner.take()?);
        let raw = raw_device(self.dev.device()).cast();
        // SAFETY: The device's DMA ops stay in place during `with`. By the type invariant, these
        // are the arguments of a live mapping.
        let unmap = || unsafe {
            bindings::dma_unmap_single(raw, self.address, self.size, self.direction.into())
        };
        self.dev.with(unmap).ok()?;
        Some(ManuallyDrop::into_inner(owner))
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        self.take();
    }
}
