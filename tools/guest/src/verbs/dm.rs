// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device memory (`ibv_dm`) and its MRs.

use std::io;
use std::sync::Arc;

use super::{Context, Handle, Pd, RemoteAddress};
use crate::sys;

/// Device memory.
pub struct Dm(Arc<Handle<sys::ibv_dm>>);

/// A zero-based MR on a part of a [`Dm`].
pub struct DmMr(Handle<sys::ibv_mr>);

impl Context {
    /// Allocates device memory with an alignment of 2 to the `log_alignment` bytes.
    pub fn alloc_dm(&self, length: usize, log_alignment: u32) -> io::Result<Dm> {
        let mut attr = sys::ibv_alloc_dm_attr {
            length,
            log_align_req: log_alignment,
            comp_mask: 0,
        };
        // SAFETY: The context is live, and is the new object's only parent.
        let handle = unsafe {
            let dm = sys::ibv_alloc_dm(self.0.raw(), &mut attr);
            Handle::new(dm, sys::ibv_free_dm, vec![self.0.clone()])
        };
        Ok(Dm(Arc::new(handle?)))
    }
}

impl Pd {
    /// Registers `length` bytes of `dm`, from `offset` on.
    pub fn register_dm(
        &self,
        dm: &Dm,
        offset: u64,
        length: usize,
        access: u32,
    ) -> io::Result<DmMr> {
        // SAFETY: The PD and the memory are live, and are the parents.
        let handle = unsafe {
            let mr = sys::ibv_reg_dm_mr(self.0.raw(), dm.0.raw(), offset, length, access);
            Handle::new(mr, sys::ibv_dereg_mr, vec![self.0.clone(), dm.0.clone()])
        };
        handle.map(DmMr)
    }
}

impl DmMr {
    /// The rkey and address of `offset`, for a peer's RDMA read or write.
    pub fn remote(&self, offset: usize) -> RemoteAddress {
        RemoteAddress {
            // SAFETY: The region is live.
            rkey: unsafe { (*self.0.raw()).rkey },
            address: offset as u64,
        }
    }
}

super::impl_destroy!(Dm: 0);
