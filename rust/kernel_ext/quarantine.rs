// SPDX-License-Identifier: GPL-2.0

//! Holding on to memory that a device has not let go of.

use crate::{
    bindings,
    names::Names,
    this_module, //
};
use kernel::{
    prelude::*,
    sync::Mutex, //
};

/// Lockdep wants one address for a class's name, and an initialiser has a literal in each crate.
static LOCK_NAME: &CStr = c"quarantine";

/// A reference to a module, which keeps it from being unloaded.
struct ModuleRef(*mut bindings::module);

// SAFETY: Any thread may drop a reference to a module.
unsafe impl Send for ModuleRef {}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: We own a reference.
        unsafe { bindings::module_put(self.0) }
    }
}

/// A value, and after it the module that has the code to drop it, if that is not the quarantine's.
type Held = (KBox<dyn Send>, Option<ModuleRef>);

/// Keeps values alive until the device has been stopped.
///
/// A value from another module than the one that made the quarantine keeps its module loaded. If
/// that is already unloading the value is leaked, and its code goes away. Nothing outside the
/// module, such as an interrupt handler, may therefore be able to call into a value that is held.
#[pin_data]
pub struct Quarantine {
    /// `None` once the device is stopped.
    #[pin]
    held: Mutex<Option<KVec<Held>>>,
    /// The address of the module that made the quarantine.
    owner: usize,
    /// It shows whose confirmed destruction is no reason to free memory.
    #[pin]
    pub(crate) names: Names,
}

impl Quarantine {
    /// Creates an empty quarantine, for a device that is running.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            held <- Mutex::new(Some(KVec::new()), LOCK_NAME, kernel::static_lock_class!()),
            owner: this_module().addr(),
            names <- Names::new(),
        })
    }

    /// Returns the reference that a value from the running module needs, unless that is unloading.
    fn pin_caller(&self) -> Result<Option<ModuleRef>> {
        let module = this_module();
        if module.addr() == self.owner {
            return Ok(None);
        }
        // SAFETY: The module is valid while its code runs.
        let pinned = unsafe { bindings::try_module_get(module) };
        pinned.then(|| Some(ModuleRef(module))).ok_or(ENODEV)
    }

    /// Keeps `value` until [`Self::release`], or drops it now if that is over.
    pub fn hold<T: Send + 'static>(&self, value: T) {
        // Dropping a value may come back here, so that happens only after the lock is released.
        let mut guard = self.held.lock();
        let Some(held) = &mut *guard else {
            return;
        };
        // Without the few bytes to track it or the code to drop it, leaking the value is the only
        // safe course.
        match (
            held.reserve(1, GFP_KERNEL),
            KBox::<T>::new_uninit(GFP_KERNEL),
            self.pin_caller(),
        ) {
            (Ok(()), Ok(slot), Ok(module)) => {
                let boxed: KBox<dyn Send> = slot.write(value);
                core::mem::forget(held.push_within_capacity((boxed, module)));
            }
            _ => core::mem::forget(value),
        }
    }

    /// Disposes of the `memory` that a failed command pointed to, and passes its `error` on.
    ///
    /// A command that has timed out may yet be carried out, so its memory is held.
    pub fn settle<T: Send + 'static>(&self, error: Error, memory: T) -> Error {
        if error == ETIME {
            self.hold(memory);
        }
        error
    }

    /// Drops everything, as the device can no longer reach memory.
    ///
    /// This is for the module that made the quarantine.
    pub fn release(&self) {
        let held = self.held.lock().take();
        drop(held);
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(rdma_rs_quarantine)]
mod tests {
    use super::*;
    use kernel::sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    };

    /// Counts its drops, and like a parent object uses the quarantine while it is dropped.
    struct Witness(Arc<Atomic<u32>>, Arc<Quarantine>);

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.add(1, Relaxed);
            self.1.hold(0);
        }
    }

    #[test]
    fn memory_is_held_until_the_device_stops() -> Result {
        let drops = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let quarantine = Arc::pin_init(Quarantine::new(), GFP_KERNEL)?;
        let witness = || Witness(drops.clone(), quarantine.clone());

        quarantine.hold(witness());
        assert_eq!(quarantine.settle(ETIME, witness()), ETIME);
        assert_eq!(drops.load(Relaxed), 0);
        assert_eq!(quarantine.settle(ENOMEM, witness()), ENOMEM);
        assert_eq!(drops.load(Relaxed), 1);

        quarantine.release();
        assert_eq!(drops.load(Relaxed), 3);
        quarantine.hold(witness());
        assert_eq!(drops.load(Relaxed), 4);
        Ok(())
    }
}
