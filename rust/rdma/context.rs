// SPDX-License-Identifier: GPL-2.0

//! User contexts: one for each time a process opens the device.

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

/// A driver's data for a user context. It is dropped after all of the context's objects.
pub trait Context<D: Driver>: Send + Sync + Sized + 'static {
    /// Opens a context.
    fn new(driver: &D, udata: &Udata) -> Result<Self>;

    /// Finishes opening it, now that it can offer mappings. The first of those gets the key 0.
    fn open(&self, _driver: &D, _user: &User<'_, D>) -> Result {
        Ok(())
    }
}

/// A context's reference to the driver's module, which `ib_uverbs_open` takes only for a driver
/// that has no `disassociate_ucontext`.
///
/// The last one is dropped by the module's own code, in a callback. That is safe for the reason
/// that any callback is: the module cannot be freed before it has unregistered the device, and
/// `ib_unregister_device` waits for a callback that opens or closes a context to return.
struct ModulePin<D: Driver>(PhantomData<D>);

impl<D: Driver> ModulePin<D> {
    fn module() -> *mut kernel::bindings::module {
        kernel::module::this_module::<D::OwnerModule>().as_ptr()
    }

    /// Gives `ENODEV` if the module is being unloaded.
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

pub(crate) struct State<D: Driver> {
    pub(crate) data: D::Context,
    pub(crate) mappings: mmap::Table,
    closing: AtomicFlag,
    _module: Option<ModulePin<D>>,
}

impl<D: Driver> State<D> {
    /// Returns whether the core has begun to destroy what the process left behind.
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
        // SAFETY: The udata is this callback's.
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

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn begin_cleanup<D: Driver>(file: *mut bindings::ib_uverbs_file) {
    // SAFETY: The core cleans up only a file that has a context, and drops that afterwards.
    let state = unsafe { ContextObject::<D>::get((*file).ucontext) };
    state.closing.store(true, Relaxed);
}

/// Its presence lets the core remove a device that processes still have open.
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
