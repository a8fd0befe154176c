// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion counters.

use std::io;
use std::sync::Arc;

use super::{query, status, Context, Handle};
use crate::sys;

/// An `ibv_comp_cntr`, which counts successful and failed work requests.
#[derive(Clone)]
pub struct CompCounter(pub(crate) Arc<Handle<sys::ibv_comp_cntr>>);

impl Context {
    /// The capabilities of the device's completion counters.
    pub fn comp_counter_caps(&self) -> io::Result<sys::ibv_comp_cntr_caps> {
        // SAFETY: The context is live and `out` has the right type.
        query(|out| unsafe { sys::ibv_query_comp_cntr_caps(self.0.raw(), out) })
    }

    /// Creates a counter of work requests.
    pub fn create_comp_counter(&self) -> io::Result<CompCounter> {
        // SAFETY: The context is live, and is the new object's only parent.
        let handle = unsafe {
            let counter = sys::ibv_create_comp_cntr(self.0.raw(), &mut Default::default());
            Handle::new(counter, sys::ibv_destroy_comp_cntr, vec![self.0.clone()])
        };
        Ok(CompCounter(Arc::new(handle?)))
    }
}

impl CompCounter {
    /// The successes and the errors.
    pub fn read(&self) -> io::Result<[u64; 2]> {
        // SAFETY: The counter is live and `out` has the right type.
        unsafe {
            Ok([
                query(|out| sys::ibv_read_comp_cntr(self.0.raw(), out))?,
                query(|out| sys::ibv_read_err_comp_cntr(self.0.raw(), out))?,
            ])
        }
    }

    /// Sets the successes, and then the errors.
    pub fn set(&self, [successes, errors]: [u64; 2]) -> io::Result<()> {
        // SAFETY: The counter is live.
        unsafe {
            status(sys::ibv_set_comp_cntr(self.0.raw(), successes))?;
            status(sys::ibv_set_err_comp_cntr(self.0.raw(), errors))
        }
    }

    /// Adds to the successes, and then to the errors.
    pub fn add(&self, [successes, errors]: [u64; 2]) -> io::Result<()> {
        // SAFETY: The counter is live.
        unsafe {
            status(sys::ibv_inc_comp_cntr(self.0.raw(), successes))?;
            status(sys::ibv_inc_err_comp_cntr(self.0.raw(), errors))
        }
    }
}

super::impl_destroy!(CompCounter: 0);
