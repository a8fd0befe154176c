// SPDX-License-Identifier: GPL-2.0

//! Handing a part of a device to another driver, over the auxiliary bus.

use crate::bindings;
use kernel::{
    auxiliary,
    device::{
        Bound,
        Device, //
    },
    devres::Devres,
    error::to_result,
    prelude::*,
    sync::Arc,
    types::ForLt, //
};

mod driver;

pub use driver::Adapter;

/// How a shared `T` is known to the bus, which checks that both sides name the same type.
struct Shared<T>(core::marker::PhantomData<T>);

impl<T: 'static> ForLt for Shared<T> {
    type Of<'a> = Arc<T>;
}

/// A number that no other auxiliary device of this module has.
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
        // SAFETY: The number is allocated, and ours.
        unsafe { bindings::auxiliary_id_free(self.0) }
    }
}

/// An auxiliary device that carries a `T`. Dropping it unbinds its driver.
///
/// A registration that is leaked ends when its parent is unbound.
pub struct Registration<T: Send + Sync + 'static> {
    _registered: Devres<(auxiliary::Registration<'static, Shared<T>>, Id)>,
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
        // SAFETY: The lifetime stands for the parent being bound, and `Devres` drops the value
        // before unbinding ends.
        let registration = unsafe {
            core::mem::transmute::<
                auxiliary::Registration<'_, Shared<T>>,
                auxiliary::Registration<'static, Shared<T>>,
            >(registration)
        };
        Ok(Self {
            _registered: Devres::new(parent, (registration, id))?,
        })
    }
}

/// Returns what `adev` carries, or an error if it does not come from a [`Registration<T>`].
///
/// The bus knows `T` by its `TypeId`, which does not follow its layout. Two modules that share a
/// type must be tied to one build, as `Kbuild` does for MANA.
pub fn data<T: 'static>(adev: &auxiliary::Device<Bound>) -> Result<Arc<T>> {
    adev.registration_data_with::<Shared<T>, _>(|data| Arc::clone(&data))
}
