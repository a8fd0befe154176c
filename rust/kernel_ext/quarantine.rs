// SPDX-License-Identifier: GPL-2.0

//! Holding on to memory that a device has not let go of.

use crate::{
    bindings,
    late::{
        Failure,
        LateReply,
        MAX_REPLY, //
    },
    names::Names,
    this_module, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

pub(crate) mod unloading;

use unloading::Handover;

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

/// How long one sweep goes on. Releasing a value may take commands, and those may time out.
const SWEEP_LIMIT: Delta = Delta::from_secs(1);

/// The fields are in drop order.
struct Held {
    _value: KBox<dyn Send>,
    /// The module that has the code to drop the value, if that is not the quarantine's.
    _module: Option<ModuleRef>,
    /// The reply that releases the value before the device is stopped.
    until: Option<LateReply>,
}

/// Runs `then` when it is dropped, if the reply has come.
struct OnReply<F: FnOnce(Option<&[u8; MAX_REPLY]>)> {
    reply: LateReply,
    then: Option<F>,
}

impl<F: FnOnce(Option<&[u8; MAX_REPLY]>)> Drop for OnReply<F> {
    fn drop(&mut self) {
        if let (Some(response), Some(then)) = (self.reply.get(), self.then.take()) {
            then(response);
        }
    }
}

#[derive(Default)]
struct Contents {
    held: KVec<Held>,
    /// Present once an unloading module keeps a value.
    handover: Option<Arc<Handover>>,
}

/// Keeps values alive until the device has been stopped, or has sent the reply that they wait for.
///
/// A value from another module than the one that made the quarantine keeps its module loaded. If
/// that is already unloading, it waits a while for the value's release, and then leaks the value and
/// goes away. Nothing outside the module, such as an interrupt handler, may therefore be able to
/// call into a value that is held.
#[pin_data]
pub struct Quarantine {
    /// `None` once the device is stopped.
    #[pin]
    contents: Mutex<Option<Contents>>,
    /// The address of the module that made the quarantine.
    owner: usize,
    /// The handles of live objects. If two objects share one, their memory is held.
    #[pin]
    pub(crate) names: Names,
}

impl Quarantine {
    /// Creates an empty quarantine, for a device that is running.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            contents <- Mutex::new(Some(Contents::default()), LOCK_NAME, kernel::static_lock_class!()),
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
        self.insert(value, None);
    }

    /// Has a [`Self::sweep`] after `reply` has come pass its response to `then`.
    ///
    /// If the device is stopped first, `then` is dropped with all that it owns.
    pub(crate) fn on_reply(
        &self,
        reply: &LateReply,
        then: impl FnOnce(Option<&[u8; MAX_REPLY]>) + Send + 'static,
    ) {
        let value = OnReply {
            reply: reply.clone(),
            then: Some(then),
        };
        self.insert(value, Some(reply.clone()));
    }

    fn insert<T: Send + 'static>(&self, value: T, until: Option<LateReply>) {
        // Dropping a value may come back here, so that happens only after the lock is released.
        let mut guard = self.contents.lock();
        let Some(Contents { held, handover }) = &mut *guard else {
            return;
        };
        // Without the few bytes to track it, leaking the value is the only safe course.
        match (
            held.reserve(1, GFP_KERNEL),
            KBox::<T>::new_uninit(GFP_KERNEL),
            self.pin_caller(),
        ) {
            (Ok(()), Ok(slot), Ok(module)) => {
                let value: KBox<T> = slot.write(value);
                core::mem::forget(held.push_within_capacity(Held {
                    _value: value,
                    _module: module,
                    until,
                }));
            }
            (_, Ok(slot), Err(_)) => {
                *handover = handover.take().or_else(|| Handover::new().ok());
                let value: KBox<T> = slot.write(value);
                match handover {
                    Some(handover) => unloading::keep(value, handover, until),
                    None => core::mem::forget(value),
                }
            }
            _ => core::mem::forget(value),
        }
    }

    /// Frees the `memory` that a command pointed to as soon as its `failure` allows, and returns
    /// the errno of that.
    pub fn settle<T: Send + 'static>(&self, failure: &Failure, memory: T) -> Error {
        match failure {
            Failure::NotDone(_) => drop(memory),
            Failure::Unknown(_) => self.hold(memory),
            Failure::Overdue(reply) => self.insert(memory, Some(reply.clone())),
        }
        failure.error()
    }

    /// Releases the values whose late replies have come. May send commands, and so sleep.
    ///
    /// The module that made the quarantine calls this from its periodic work.
    pub fn sweep(&self) {
        let take = || {
            let mut guard = self.contents.lock();
            let held = &mut (*guard).as_mut()?.held;
            let is_due = |held: &Held| held.until.as_ref().is_some_and(LateReply::has_come);
            held.remove(held.iter().position(is_due)?).ok()
        };
        let start = Instant::<Monotonic>::now();
        while start.elapsed() < SWEEP_LIMIT && take().is_some() {}
    }

    /// Returns whether nothing is held.
    pub fn is_empty(&self) -> bool {
        (*self.contents.lock())
            .as_ref()
            .is_none_or(|contents| contents.held.is_empty())
    }

    /// Drops everything, as the device can no longer reach memory.
    ///
    /// This is for the module that made the quarantine.
    pub fn release(&self) {
        let contents = self.contents.lock().take();
        if let Some(handover) = contents.and_then(|contents| contents.handover) {
            handover.release();
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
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
        let (unknown, refused) = (Failure::Unknown(EPROTO), Failure::NotDone(ENOMEM));
        assert_eq!(quarantine.settle(&unknown, witness()), EPROTO);
        quarantine.sweep();
        assert_eq!(drops.load(Relaxed), 0);
        assert_eq!(quarantine.settle(&refused, witness()), ENOMEM);
        assert_eq!(drops.load(Relaxed), 1);

        quarantine.release();
        assert_eq!(drops.load(Relaxed), 3);
        quarantine.hold(witness());
        assert_eq!(drops.load(Relaxed), 4);
        Ok(())
    }

    #[test]
    fn a_late_reply_releases_its_own_memory() -> Result {
        let drops = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let quarantine = Arc::pin_init(Quarantine::new(), GFP_KERNEL)?;
        let replies = [LateReply::new()?, LateReply::new()?];
        for reply in &replies {
            let witness = Witness(drops.clone(), quarantine.clone());
            let failure = Failure::Overdue(reply.clone());
            assert_eq!(quarantine.settle(&failure, witness), ETIME);
        }
        quarantine.sweep();
        assert_eq!(drops.load(Relaxed), 0);

        replies[1].deliver(None);
        quarantine.sweep();
        assert_eq!(drops.load(Relaxed), 1);
        assert!(!quarantine.is_empty());
        quarantine.release();
        assert_eq!(drops.load(Relaxed), 2);
        assert!(quarantine.is_empty());
        Ok(())
    }
}
