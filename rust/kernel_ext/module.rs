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

/// What keeps the code of a [`ModuleBox`]'s value loaded.
enum Owner {
    /// The value is from the module that drops it.
    Holder,
    /// A reference from `try_module_get`.
    Pinned(*mut bindings::module),
    /// The module was exiting, in this generation.
    Exiting(usize),
}

/// Owns a value, and keeps the module that has its code loaded.
///
/// A module that is already exiting cannot be pinned. Its exit then waits up to 15 seconds for the
/// box to be dropped, and leaks the value after that. The exit of an
/// [auxiliary driver](crate::auxiliary::Adapter) does so.
///
/// Dropping the box may sleep. The value must not own another `ModuleBox`.
#[doc(alias("try_module_get", "module_put"))]
pub struct ModuleBox {
    /// Present until the drop.
    value: Option<KBox<dyn Send>>,
    owner: Owner,
}

// SAFETY: The value is `Send`, and any thread may drop a reference to a module.
unsafe impl Send for ModuleBox {}

impl ModuleBox {
    /// Wraps a `value` from the calling `module`. `None` stands for the module that drops the box.
    pub fn new(value: KBox<dyn Send>, module: Option<&ThisModule>) -> Self {
        let owner = match module.map(ThisModule::as_ptr) {
            None => Owner::Holder,
            // SAFETY: A `ThisModule` is null or points to a module that has not been freed.
            Some(module) if unsafe { bindings::try_pin_module(module) } => Owner::Pinned(module),
            Some(_) => {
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
        let value = self.value.take();
        match self.owner {
            Owner::Holder => drop(value),
            Owner::Pinned(module) => {
                drop(value);
                // SAFETY: `new` took this reference.
                unsafe { bindings::unpin_module(module) }
            }
            Owner::Exiting(generation) => {
                let _guard = exit_lock().lock();
                if generation != GENERATION.load(Relaxed) {
                    return core::mem::forget(value);
                }
                drop(value);
                PENDING.fetch_sub(1, Relaxed);
            }
        }
    }
}

/// Waits until the boxes that were made during this module's exit are dropped, or leaks their values.
///
/// The module must call this last, when only the drop of such a box can make another.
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
