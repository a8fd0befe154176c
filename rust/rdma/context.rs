// SPDX-License-Identifier: GPL-2.0

//! User contexts: one for each time that a process opens the device.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! A context is created before its verbs objects and mmap entries, and is dropped after the last of
//! its objects. All ops may sleep.

use crate::{
    bindings,
    device::{
        errno,
        run_verb, //
    },
    mmap,
    object::Object,
    Caller,
    Driver,
    Udata,
    User,
    Verb, //
};
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::atomic::{
        AtomicFlag,
        Relaxed, //
    }, //
};

/// A driver's data for a user context. `dealloc_ucontext` drops it.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{context::Context, Driver, Udata};
///
/// struct MyContext;
///
/// impl<D: Driver> Context<D> for MyContext {
///     fn new(_: &D, udata: &Udata) -> Result<Self> {
///         udata.expect_unused().map(|()| Self)
///     }
/// }
/// ```
#[doc(alias("ib_ucontext", "dealloc_ucontext"))]
pub trait Context<D: Driver>: Send + Sync + Sized + 'static {
    /// Creates the context. This is the first half of `alloc_ucontext`.
    #[doc(alias = "alloc_ucontext")]
    fn new(driver: &D, udata: &Udata) -> Result<Self>;

    /// The second half of `alloc_ucontext`, in which the context exists and can have mmap entries.
    /// The first entry gets the key 0.
    fn open(&self, _driver: &D, _user: &User<'_, D>) -> Result {
        Ok(())
    }
}

/// A context's reference to the driver's module. `ib_uverbs_open()` takes one only for a driver
/// that has no `disassociate_ucontext`.
///
/// The module's own code may drop the last reference, in a callback. That is safe because the
/// module cannot be freed before it has unregistered the device, and `ib_unregister_device()` waits
/// for running `alloc_ucontext` and `dealloc_ucontext` calls.
struct ModulePin<D: Driver>(PhantomData<D>);

impl<D: Driver> ModulePin<D> {
    fn module() -> *mut kernel::bindings::module {
        kernel::module::this_module::<D::OwnerModule>().as_ptr()
    }

    /// Fails with `ENODEV` if the module is being unloaded.
    fn new() -> Result<Self> {
        // SAFETY: The module is valid while its code runs, or null if it is built in.
        let pinned = unsafe { bindings::try_module_get(Self::module().cast()) };
        pinned.then(|| Self(PhantomData)).ok_or(ENODEV)
    }
}

impl<D: Driver> Drop for ModulePin<D> {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference, and the module outlives the running callback.
        unsafe { bindings::module_put(Self::module().cast()) }
    }
}

/// This crate's data for a user context, with the driver's.
pub(crate) struct State<D: Driver> {
    pub(crate) data: D::Context,
    pub(crate) mappings: mmap::Table,
    closing: AtomicFlag,
    _module: Option<ModulePin<D>>,
}

impl<D: Driver> State<D> {
    /// Returns whether the core has begun to destroy the objects that the process left behind.
    pub(crate) fn is_closing(&self) -> bool {
        // The task that sets the flag is the one that destroys the objects.
        self.closing.load(Relaxed)
    }
}

pub(crate) type ContextObject<D> = Object<bindings::ib_ucontext, State<D>>;

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn alloc<D: Driver>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let body = |driver: &D| {
        // SAFETY: The udata is valid, by the callback contract.
        let request = unsafe { Udata::from_raw(udata) }.ok_or(EINVAL)?;
        let state = State {
            _module: D::PINS_MODULE.then(ModulePin::new).transpose()?,
            mappings: mmap::Table::new()?,
            data: D::Context::new(driver, request)?,
            closing: AtomicFlag::new(false),
        };
        // SAFETY: The core has just allocated the context with our size, and has not published it.
        unsafe { ContextObject::<D>::init(context, state) };

        // SAFETY: The udata is this callback's, and its context now has its data.
        let opened = unsafe { Caller::<D>::new(udata) }.and_then(|caller| {
            let user = caller.user()?;
            user.context().open(driver, user)
        });
        // SAFETY: Nothing else has used the context, and after an error the core only frees it.
        opened.inspect_err(|_| unsafe { dealloc::<D>(context) })
    };
    // SAFETY: The arguments are valid, by the callback contract.
    errno(unsafe { run_verb((*context).device, Verb::AllocUcontext, body) })
}

/// The core calls this before it destroys the remaining objects of a context.
///
/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn begin_cleanup<D: Driver>(file: *mut bindings::ib_uverbs_file) {
    // SAFETY: The core cleans up only a file that has a context, and drops that afterwards.
    let state = unsafe { ContextObject::<D>::get((*file).ucontext) };
    state.closing.store(true, Relaxed);
}

/// With this op, even an empty one, the core can remove a device that processes have open.
extern "C" fn disassociate(_: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn dealloc<D: Driver>(context: *mut bindings::ib_ucontext) {
    // SAFETY: `alloc` has stored this context's data, the table is its own, and the core has ended
    // every verb and mapping on it.
    unsafe { ContextObject::<D>::get(context).mappings.close(context) };
    // SAFETY: This is the context's last callback.
    unsafe { ContextObject::<D>::drop_data(context) }
}

pub(crate) fn set_ops<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ucontext = ContextObject::<D>::SIZE;
    ops.alloc_ucontext = Some(alloc::<D>);
    ops.ufile_hw_cleanup = Some(begin_cleanup::<D>);
    ops.disassociate_ucontext = Some(disassociate);
    ops.dealloc_ucontext = Some(dealloc::<D>);
}
