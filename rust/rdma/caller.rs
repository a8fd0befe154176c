// SPDX-License-Identifier: GPL-2.0

//! Who asks for a verb.

use crate::{
    bindings,
    context::{
        ContextObject,
        State, //
    },
    device,
    Driver,
    Udata, //
};
use kernel::prelude::*;
use kernel_ext::dma::DmaDevice;

/// The origin of a verb.
pub enum Caller<'a, D: Driver> {
    /// Code in the kernel.
    Kernel,
    /// A process, through uverbs.
    User(User<'a, D>),
}

impl<'a, D: Driver> Caller<'a, D> {
    /// # Safety
    ///
    /// `udata` must be what the core passed, null or not, to a callback of a `D` device that runs
    /// for all of `'a`. In `alloc_ucontext`, the context's data must have been stored.
    pub(crate) unsafe fn new(udata: *mut bindings::ib_udata) -> Result<Self> {
        // SAFETY: The caller vouches for the pointer.
        let Some(udata) = (unsafe { Udata::from_raw(udata) }) else {
            return Ok(Self::Kernel);
        };
        // SAFETY: A `Udata` is part of an attribute bundle.
        let context = unsafe { bindings::ib_udata_context(udata.as_raw()) };
        if context.is_null() {
            return Err(EINVAL);
        }
        // INVARIANT: A bundle's context is initialised, by the caller's promise, and the core drops
        // it only after every verb on it has returned.
        Ok(Self::User(User {
            udata,
            context,
            // SAFETY: As for the invariant.
            state: unsafe { ContextObject::<D>::get(context) },
        }))
    }

    /// Returns the calling process, or `EOPNOTSUPP` for the kernel.
    pub fn user(&self) -> Result<&User<'a, D>> {
        match self {
            Self::Kernel => Err(EOPNOTSUPP),
            Self::User(user) => Ok(user),
        }
    }
}

/// A process in the middle of a verb.
///
/// # Invariants
///
/// For all of `'a`, `context` is a live context of a `D` device with `state` as its data, and the
/// current task is in a callback for it.
pub struct User<'a, D: Driver> {
    udata: &'a Udata,
    pub(crate) context: *mut bindings::ib_ucontext,
    pub(crate) state: &'a State<D>,
}

impl<'a, D: Driver> User<'a, D> {
    /// Returns the verb's driver-specific request and response.
    pub fn udata(&self) -> &'a Udata {
        self.udata
    }

    /// Returns the context in which the verb runs.
    pub fn context(&self) -> &'a D::Context {
        &self.state.data
    }

    /// Returns the device to map memory for.
    pub fn dma_device(&self) -> &'a DmaDevice {
        // SAFETY: A callback runs for all of `'a`, by the type invariant.
        unsafe { device::dma(self.ib_device()) }
    }

    pub(crate) fn ib_device(&self) -> *mut bindings::ib_device {
        // SAFETY: The context is live, by the type invariant.
        unsafe { (*self.context).device }
    }
}
