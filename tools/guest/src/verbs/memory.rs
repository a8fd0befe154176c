// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use super::{Handle, Parent, Pd};
use crate::buffer::Buffer;
use crate::sys;

/// Where an RDMA read or write goes.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    /// The region's remote key.
    pub rkey: u32,
    /// An address within the region.
    pub address: u64,
}

/// A registered part of a [`Buffer`]. Offsets count from the region's start.
pub struct Mr {
    pub(crate) handle: Handle<sys::ibv_mr>,
    buffer: Arc<Buffer>,
    range: Range<usize>,
    iova: u64,
}

impl Pd {
    /// Registers the whole of `buffer` at its own address.
    pub fn register(&self, buffer: Buffer, access: u32) -> io::Result<Mr> {
        let (len, iova) = (buffer.size(), buffer.address());
        self.register_range(buffer, 0..len, iova, access)
    }

    /// Registers `range` of `buffer`, at the device address `iova`.
    pub fn register_range(
        &self,
        buffer: impl Into<Arc<Buffer>>,
        range: Range<usize>,
        iova: u64,
        access: u32,
    ) -> io::Result<Mr> {
        let buffer: Arc<Buffer> = buffer.into();
        assert!(range.end <= buffer.size(), "the range exceeds the buffer");
        let (start, len) = ((buffer.address() + range.start as u64) as _, range.len());
        // SAFETY: The PD is live, and a `Buffer` may change at any time.
        let register = || unsafe { sys::ibv_reg_mr_iova2(self.0.raw(), start, len, iova, access) };
        self.adopt(register, buffer, range, iova)
    }

    /// Registers `range` of a dma-buf, which `mapping` maps.
    pub fn register_dma_buf(
        &self,
        (dma_buf, mapping): (File, Buffer),
        range: Range<usize>,
        iova: u64,
        access: u32,
    ) -> io::Result<Mr> {
        let (start, len, fd) = (range.start as u64, range.len(), dma_buf.as_raw_fd());
        // SAFETY: The PD is live, and the kernel checks everything else.
        let register =
            || unsafe { sys::ibv_reg_dmabuf_mr(self.0.raw(), start, len, iova, fd, access as i32) };
        self.adopt(register, mapping.into(), range, iova)
    }

    fn adopt(
        &self,
        register: impl FnOnce() -> *mut sys::ibv_mr,
        buffer: Arc<Buffer>,
        range: Range<usize>,
        iova: u64,
    ) -> io::Result<Mr> {
        // SAFETY: Both callers register `buffer` in this PD.
        let handle = unsafe {
            let parents: Vec<Parent> = vec![self.0.clone(), buffer.clone()];
            Handle::new(register(), sys::ibv_dereg_mr, parents)
        }?;
        Ok(Mr {
            handle,
            buffer,
            range,
            iova,
        })
    }
}

impl Mr {
    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// Copies bytes out of the region.
    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        self.buffer.read(self.range.start + offset, len)
    }

    /// Copies bytes into the region.
    pub fn write(&self, offset: usize, data: &[u8]) {
        self.buffer.write(self.range.start + offset, data);
    }

    /// An SGE for a part of the MR. Only the device checks its bounds.
    pub fn sge(&self, offset: usize, len: usize) -> sys::ibv_sge {
        // SAFETY: The region is live.
        let lkey = unsafe { (*self.handle.raw()).lkey };
        sys::ibv_sge {
            addr: self.iova + offset as u64,
            length: len as u32,
            lkey,
        }
    }

    /// The rkey and address of `offset`, for a peer's RDMA read or write.
    pub fn remote(&self, offset: usize) -> RemoteAddress {
        // SAFETY: The region is live.
        let rkey = unsafe { (*self.handle.raw()).rkey };
        RemoteAddress {
            rkey,
            address: self.iova + offset as u64,
        }
    }
}

super::impl_destroy!(Mr: handle);
