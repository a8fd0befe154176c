// SPDX-License-Identifier: GPL-2.0

//! Registration of an auxiliary driver under its module's name, as C drivers have by default.
//!
//! The `kernel` crate's adapter would name the driver `abc.abc` in a module called `abc`, but user
//! space matches on the name `abc`. This adapter also waits at module exit for the module's
//! [`ModuleBox`](crate::module::ModuleBox)es.

use crate::{
    bindings,
    module, //
};
use core::marker::PhantomData;
use kernel::{
    auxiliary::{
        self,
        Device,
        DeviceId,
        Driver, //
    },
    device::CoreInternal,
    device_id::RawDeviceIdIndex,
    driver::{
        DriverLayout,
        RegistrationOps, //
    },
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    types::Opaque, //
};

/// Registers a `T`, with `kernel::module_driver!(<T>, kernel_ext::auxiliary::Adapter<T>, { .. })`.
#[doc(alias = "auxiliary_driver_register")]
pub struct Adapter<T>(PhantomData<T>);

// SAFETY: The driver's struct and the devices' data are those of the `kernel` crate's adapter.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = bindings::auxiliary_driver;
    type DriverData<'bound> = T::Data<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = auxiliary::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: `unregister` undoes exactly what a successful `register` has done.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::auxiliary_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        crate::announce_driver(name);
        // SAFETY: `driver` is initialised and not yet shared with the bus.
        let table = unsafe { &mut *driver.get() };
        table.probe = Some(probe::<T>);
        table.remove = Some(remove::<T>);
        table.id_table = T::ID_TABLE.as_ptr();
        // SAFETY: The caller keeps `driver` in place until `unregister`, and the rest is static.
        to_result(unsafe {
            bindings::__auxiliary_driver_register(driver.get(), module.as_ptr(), name.as_char_ptr())
        })
    }

    unsafe fn unregister(driver: &Opaque<bindings::auxiliary_driver>) {
        // SAFETY: The caller has registered `driver`.
        unsafe { bindings::auxiliary_driver_unregister(driver.get()) };
        module::wait_for_boxes();
    }
}

/// # Safety
///
/// Only the bus may call this, for a driver that an `Adapter<T>` has registered.
unsafe extern "C" fn probe<T: Driver>(
    adev: *mut bindings::auxiliary_device,
    id: *const bindings::auxiliary_device_id,
) -> c_int {
    // SAFETY: Both types are transparent wrappers. The bus holds the device's lock during the call,
    // and has taken the id from `T::ID_TABLE`, which has a `T::IdInfo` for each.
    let (adev, info) = unsafe {
        (
            &*adev.cast::<Device<CoreInternal<'_>>>(),
            (*id.cast::<DeviceId>()).info_unchecked::<T::IdInfo>(),
        )
    };
    from_result(|| adev.as_ref().set_drvdata(T::probe(adev, info)).map(|()| 0))
}

/// # Safety
///
/// As for [`probe`], and only after that has succeeded for `adev`.
unsafe extern "C" fn remove<T: Driver>(adev: *mut bindings::auxiliary_device) {
    // SAFETY: The type is a transparent wrapper, and the bus holds the device's lock.
    let adev = unsafe { &*adev.cast::<Device<CoreInternal<'_>>>() };
    // SAFETY: `probe` has stored this type, which is dropped only after this call.
    T::unbind(adev, unsafe { adev.as_ref().drvdata_borrow() });
}
