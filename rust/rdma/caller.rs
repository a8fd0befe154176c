// SPDX-License-Identifier: GPL-2.0

//! The caller of a verb: a kernel consumer, or user space.
//!
//! C header: [`include/rdma/uverbs_ioctl.h`](srctree/include/rdma/uverbs_ioctl.h)
//!
//! A C driver tests `udata` for `NULL`, and finds its context with `rdma_udata_to_drv_context()`. A
//! Rust driver matches on [`Caller`]. A [`User`] is borrowed for the length of one op, and cannot
//! leave the calling task.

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

/// The caller of an op that both the kernel and user space can reach.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{Caller, Driver};
///
/// fn respond_with_pdn<D: Driver>(caller: &Caller<'_, D>, pdn: u32) -> Result {
///     match caller {
///         Caller::User(user) => user.udata().respond(&pdn),
///         Caller::Kernel => Ok(()),
///     }
/// }
/// ```
pub enum Caller<'a, D: Driver> {
    /// A kernel consumer: `udata` is `NULL`.
    Kernel,
    /// User space, through uverbs.
    User(User<'a, D>),
}

impl<'a, D: Driver> Caller<'a, D> {
    /// # Safety
    ///
    /// `udata` must be what the core passed, null or not, to a callback of a `D` device that runs
    /// for all of `'a`. In `alloc_ucontext`, the context's data must have been stored.
    pub(crate) unsafe fn new(udata: *mut bindings::ib_udata) -> Result<Self> {
        // SAFETY: `udata` is null or the running callback's, by the safety requirements.
        let Some(udata) = (unsafe { Udata::from_raw(udata) }) else {
            return Ok(Self::Kernel);
        };
        // SAFETY: A `Udata` is embedded in a `struct uverbs_attr_bundle`.
        let context = unsafe { bindings::ib_udata_context(udata.as_raw()) };
        if context.is_null() {
            return Err(EINVAL);
        }
        // INVARIANT: A bundle's context is initialised, by the safety requirements, and the core
        // drops it only after every verb on it has returned.
        Ok(Self::User(User {
            udata,
            context,
            // SAFETY: As for the invariant.
            state: unsafe { ContextObject::<D>::get(context) },
        }))
    }

    /// Returns the user-space caller, or fails with `EOPNOTSUPP` for a kernel consumer.
    pub fn user(&self) -> Result<&User<'a, D>> {
        match self {
            Self::Kernel => Err(EOPNOTSUPP),
            Self::User(user) => Ok(user),
        }
    }
}

/// The udata and user context of a running uverbs command.
///
/// # Invariants
///
/// For all of `'a`, `context` is a live context of a `D` device with `state` as its data, and the
/// current task is in a callback for it.
#[doc(alias = "uverbs_attr_bundle")]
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

    /// Returns the driver's data for the user context.
    #[doc(alias = "rdma_udata_to_drv_context")]
    pub fn context(&self) -> &'a D::Context {
        &self.state.data
    }

    /// Returns the device that does the DMA.
    pub fn dma_device(&self) -> &'a DmaDevice {
        // SAFETY: A callback runs for all of `'a`, by the type invariant.
        unsafe { device::dma(self.ib_device()) }
    }

    pub(crate) fn ib_device(&self) -> *mut bindings::ib_device {
        // SAFETY: The context is live, by the type invariant.
        unsafe { (*self.context).device }
    }
}
