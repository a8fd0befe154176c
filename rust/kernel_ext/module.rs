// SPDX-License-Identifier: GPL-2.0

//! Values that one module hands to another, which drops them later.
//!
//! The code that drops such a value is in the first module, so that module must stay loaded until
//! the value is gone.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use crate::bindings;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
    },
    time::Delta, //
};

/// How long a module's exit waits for its values. A failed device is reset well within that time.
const EXIT_TIMEOUT: Delta = Delta::from_secs(15);
const EXIT_POLL: Delta = Delta::from_millis(20);

/// How many values of exiting modules have not been dropped or leaked yet.
static PENDING: Atomic<usize> = Atomic::new(0);
/// Counts the exits that have given up waiting. A value from an earlier generation is leaked.
static GENERATION: Atomic<usize> = Atomic::new(0);

/// Returns the lock that is held while a value of an exiting module is dropped, and by that
/// module's exit while it looks at [`PENDING`] or changes [`GENERATION`].
fn exit_lock() -> &'static Mutex<()> {
    // SAFETY: The helper returns a static mutex that is initialised.
    unsafe { Mutex::from_raw(bindings::module_exit_lock()) }
}

/// A reference to a module, which keeps `rmmod` from unloading it.
///
/// # Invariants
///
/// The pointer is null, for built-in code, or is to a module that this value has a reference to.
#[doc(alias("try_module_get", "module_put"))]
pub struct ModuleRef(*mut bindings::module);

// SAFETY: Any thread may drop a reference to a module.
unsafe impl Send for ModuleRef {}

// SAFETY: A shared reference gives no access to the module.
unsafe impl Sync for ModuleRef {}

impl ModuleRef {
    /// Takes a reference to `module`, or fails with `ENODEV` if the module is exiting.
    ///
    /// # Safety
    ///
    /// If the module's own code drops the result, something else must keep the module loaded until
    /// that code has returned.
    pub unsafe fn new(module: &ThisModule) -> Result<Self> {
        // SAFETY: A `ThisModule` is null or points to a module that has not been freed.
        let pinned = unsafe { bindings::try_module_get(module.as_ptr()) };
        // INVARIANT: The reference was just taken.
        pinned.then(|| Self(module.as_ptr())).ok_or(ENODEV)
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, `self` owns a reference.
        unsafe { bindings::module_put(self.0) }
    }
}

/// What keeps the code of a [`ModuleBox`]'s value loaded.
enum Owner {
    /// The module is pinned, or is the one that drops the value.
    Loaded { _module: Option<ModuleRef> },
    /// The module was exiting, in this generation.
    Exiting(usize),
}

/// Owns a value, and keeps the module that has its code loaded.
///
/// A module that is already exiting cannot be pinned. Its exit then waits up to 15 seconds for the
/// box to be dropped, and leaks the value after that. Only an [auxiliary
/// driver](crate::auxiliary::Adapter)'s exit has this wait.
///
/// Dropping the box may sleep. The value must not own another `ModuleBox`.
pub struct ModuleBox {
    /// Declared before `owner`, so that it is dropped while its module is still pinned.
    value: Option<KBox<dyn Send>>,
    owner: Owner,
}

impl ModuleBox {
    /// Wraps a `value`.
    ///
    /// As with every registration that takes a [`ThisModule`], `module` must be the one that has
    /// the value's code. A different module must drop the box. Pass `None` if the value's code is
    /// in the module that drops the box.
    pub fn new(value: KBox<dyn Send>, module: Option<&ThisModule>) -> Self {
        // SAFETY: The reference is dropped with the box, by another module.
        let pinned = module.map(|module| unsafe { ModuleRef::new(module) });
        let owner = match pinned.transpose() {
            Ok(_module) => Owner::Loaded { _module },
            Err(_) => {
                PENDING.add(1, Relaxed);
                Owner::Exiting(GENERATION.load(Relaxed))
            }
        };
        let value = Some(value);
        Self { value, owner }
    }
}

impl Drop for ModuleBox {
    fn drop(&mut self) {
        // `Owner::Loaded` needs nothing here: `value` is dropped before the module reference.
        if let Owner::Exiting(generation) = self.owner {
            let _guard = exit_lock().lock();
            let value = self.value.take();
            if generation != GENERATION.load(Relaxed) {
                return core::mem::forget(value);
            }
            drop(value);
            PENDING.fetch_sub(1, Relaxed);
        }
    }
}

/// Waits until the boxes that were made during this module's exit are dropped, or leaks their
/// values.
///
/// The module must call this at the end of its exit. By then, a new box can come only from the drop
/// of an existing one.
pub(crate) fn wait_for_boxes() {
    let pending = || Ok(PENDING.load(Relaxed));
    // What is left after the timeout is counted below.
    let _ = read_poll_timeout(pending, |count| *count == 0, EXIT_POLL, EXIT_TIMEOUT);
    let _guard = exit_lock().lock();
    let leaked = PENDING.xchg(0, Relaxed);
    if leaked != 0 {
        GENERATION.add(1, Relaxed);
        pr_err!(
            "a device may still use the memory of {} objects, which will not be freed\n",
            leaked
        );
    }
}
