// SPDX-License-Identifier: GPL-2.0

//! Auxiliary devices that carry a Rust value from their parent's driver to their own driver.
//!
//! All functions may sleep.
//!
//! C header: [`include/linux/auxiliary_bus.h`](srctree/include/linux/auxiliary_bus.h)

use crate::bindings;
use core::marker::PhantomData;
use kernel::{
    auxiliary,
    device::{
        Bound,
        Device, //
    },
    devres::DevresLt,
    error::to_result,
    prelude::*,
    sync::Arc,
    types::ForLt, //
};

mod driver;

pub use driver::Adapter;

/// The registration data, whose type the `kernel` crate checks when a driver asks for it.
struct Shared<T>(PhantomData<T>);

impl<T: 'static> ForLt for Shared<T> {
    type Of<'a> = Arc<T>;
}

/// What devres owns for a [`Registration`]. The device is deleted before its id is freed.
struct Managed<T>(PhantomData<T>);

impl<T: 'static> ForLt for Managed<T> {
    type Of<'a> = (auxiliary::Registration<'a, Shared<T>>, Id);
}

/// The `id` of an auxiliary device, from the module's IDA.
struct Id(u32);

impl Id {
    fn new() -> Result<Self> {
        // SAFETY: The function has no requirements.
        let id = unsafe { bindings::auxiliary_id_alloc() };
        to_result(id).map(|()| Self(id as u32))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the id, and only this drop frees it.
        unsafe { bindings::auxiliary_id_free(self.0) }
    }
}

/// An auxiliary device that carries a `T`. Dropping this unbinds and deletes the device.
///
/// If this is leaked, the device is deleted when its parent is unbound.
///
/// # Examples
///
/// ```
/// use kernel::{auxiliary, device::{Bound, Device}, prelude::*, sync::Arc};
/// use kernel_ext::auxiliary::{data, Registration};
///
/// struct Adapter;
///
/// /// The parent's driver adds the device `nic.rdma.N`.
/// fn add(parent: &Device<Bound>, adapter: Arc<Adapter>) -> Result<Registration<Adapter>> {
///     Registration::new(parent, c"nic", c"rdma", adapter)
/// }
///
/// /// The auxiliary driver gets the same `Adapter`.
/// fn probe(adev: &auxiliary::Device<Bound>) -> Result<Arc<Adapter>> {
///     data(adev)
/// }
/// ```
#[doc(alias("auxiliary_device_add", "auxiliary_device_delete"))]
pub struct Registration<T: Send + Sync + 'static> {
    _managed: DevresLt<Managed<T>>,
}

impl<T: Send + Sync + 'static> Registration<T> {
    /// Adds the device `module.name.N` below `parent`. A driver may be probed before this returns.
    pub fn new(
        parent: &Device<Bound>,
        module: &CStr,
        name: &'static CStr,
        data: Arc<T>,
    ) -> Result<Self> {
        let id = Id::new()?;
        let registration = auxiliary::Registration::new(parent, name, id.0, module, data)?;
        // SAFETY: The registration borrows only `parent`, and is valid for as long as that is
        // bound.
        let _managed = unsafe { DevresLt::new(parent, (registration, id)) }?;
        Ok(Self { _managed })
    }
}

/// Returns the value that `adev` carries, or an error unless a [`Registration<T>`] added `adev`.
///
/// The check compares `TypeId`s, which stay the same when a layout changes. Two modules that share
/// a type must therefore come from one build, which `Kbuild` enforces for MANA.
pub fn data<T: 'static>(adev: &auxiliary::Device<Bound>) -> Result<Arc<T>> {
    adev.registration_data_with::<Shared<T>, _>(|data| Arc::clone(&data))
}
