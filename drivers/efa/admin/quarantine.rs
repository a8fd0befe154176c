// SPDX-License-Identifier: GPL-2.0

//! Holding on to memory that the device has not let go of.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};

/// Keeps values alive until the device has been stopped.
#[pin_data]
pub(crate) struct Quarantine {
    /// `None` once the device is stopped.
    #[pin]
    held: Mutex<Option<KVec<KBox<dyn Send>>>>,
}

impl Quarantine {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            held <- new_mutex!(Some(KVec::new())),
        })
    }

    /// Keeps `value` until [`Self::release`], or drops it now if that is over.
    pub(crate) fn hold<T: Send + 'static>(&self, value: T) {
        // Dropping a value may come back here, so that happens only after the lock is released.
        let mut guard = self.held.lock();
        let Some(held) = &mut *guard else {
            return;
        };
        // Without the few bytes to track it, leaking the value is the only safe course.
        match (
            held.reserve(1, GFP_KERNEL),
            KBox::<T>::new_uninit(GFP_KERNEL),
        ) {
            (Ok(()), Ok(slot)) => {
                let boxed: KBox<dyn Send> = KBox::write(slot, value);
                core::mem::forget(held.push_within_capacity(boxed));
            }
            _ => core::mem::forget(value),
        }
    }

    /// Disposes of the `memory` that a failed command pointed to, and passes its `error` on.
    ///
    /// A command that has timed out may yet be carried out, so its memory is held.
    pub(crate) fn settle<T: Send + 'static>(&self, error: Error, memory: T) -> Error {
        if error == ETIME {
            self.hold(memory);
        }
        error
    }

    /// Drops everything, as the device can no longer reach memory.
    pub(crate) fn release(&self) {
        let held = self.held.lock().take();
        drop(held);
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(efa_rs_quarantine)]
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
