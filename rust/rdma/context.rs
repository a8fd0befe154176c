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
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        SetOnce, //
    }, //
};
use kernel_ext::module::ModuleRef;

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

/// This crate's data for a user context, with the driver's.
pub(crate) struct State<D: Driver> {
    pub(crate) data: D::Context,
    pub(crate) open_flag: mmap::OpenFlag,
    /// Holds `None` once the context has had an mmap entry, as the first of those has the key 0.
    pub(crate) mapping_at_zero: SetOnce<Option<mmap::BarPages>>,
    closing: AtomicFlag,
    /// `ib_uverbs_open()` pins the driver's module only if it has no `disassociate_ucontext`.
    _module: Option<ModuleRef>,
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
    let module = kernel::module::this_module::<D::OwnerModule>();
    let body = |driver: &D| {
        // SAFETY: The udata is valid, by the callback contract.
        let request = unsafe { Udata::from_raw(udata) }.ok_or(EINVAL)?;
        let state = State {
            // SAFETY: The module drops the reference in `alloc_ucontext` or `dealloc_ucontext`. Its
            // exit unregisters the device, and `ib_unregister_device()` waits for those calls.
            _module: (D::PINS_MODULE.then(|| unsafe { ModuleRef::new(module) })).transpose()?,
            open_flag: mmap::OpenFlag::new()?,
            data: D::Context::new(driver, request)?,
            mapping_at_zero: SetOnce::new(),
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
    // SAFETY: `alloc` has stored this context's data, `open_flag` is this context's, and the core
    // has ended every verb and mapping on it.
    unsafe { ContextObject::<D>::get(context).open_flag.close(context) };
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
