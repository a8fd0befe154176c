// SPDX-License-Identifier: GPL-2.0

//! Ownership of an object in a device.

use crate::{
    failure::ReplyCell,
    handles::State,
    Failure,
    HandleKey,
    LateReply,
    OnceArc,
    Quarantine,
    MAX_REPLY, //
};
use core::mem::ManuallyDrop;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

mod shared;
#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod tests;

pub use shared::Shared;

/// A device's command queue. A queue implements this trait once for each command type `C`.
pub trait CommandQueue<C>: Send + Sync + 'static {
    /// The device's response to `C`.
    type Response: FromBytes;

    /// Sends a command, and sleeps until its response arrives or it times out.
    fn execute(&self, command: &C) -> Result<Self::Response, Failure>;

    /// Returns the device's quarantine.
    fn quarantine(&self) -> &Quarantine;

    /// Returns the handle in a destroy command, if handles of that type are to be checked for
    /// duplicates.
    fn handle_key(_destroy: &C) -> Option<HandleKey> {
        None
    }

    /// Called when the device has given the handle in `destroy` to two live objects.
    ///
    /// From then on, no object's memory is freed until the device is reset. The driver must
    /// therefore treat the device as failed.
    fn report_duplicate_handle(&self, _destroy: &C) {}
}

/// An object in a device, which the command `D` on the queue `Q` destroys.
///
/// The resources `R` are the object's memory and its parent objects. They are dropped only after
/// the device has confirmed the destroy command, or has been reset.
///
/// Creating, destroying and dropping the object sleep. [`Self::destroy`], [`Self::stop_checking`],
/// [`Self::resume_checking`] and [`Self::disown`] must not run concurrently on one object.
///
/// # Examples
///
/// ```
/// use hwobj::{CommandQueue, HwObject};
/// use kernel::{prelude::*, sync::Arc};
/// use kernel_ext::dma::CoherentBuffer;
///
/// struct CreateCq {
///     ring: u64,
/// }
///
/// #[derive(Clone, Copy)]
/// struct DestroyCq {
///     cqn: u32,
/// }
///
/// fn create_cq<Q>(queue: &Arc<Q>, ring: CoherentBuffer) -> Result<HwObject<Q, DestroyCq, CoherentBuffer>>
/// where
///     Q: CommandQueue<CreateCq, Response = u32> + CommandQueue<DestroyCq>,
/// {
///     let command = CreateCq { ring: ring.dma_address() };
///     // If the command times out, `ring` goes to the quarantine instead of being freed.
///     let (cq, _) = HwObject::create(queue, &command, ring, |&cqn| DestroyCq { cqn })?;
///     Ok(cq)
/// }
/// ```
pub struct HwObject<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static = ()> {
    queue: Arc<Q>,
    destroy: D,
    /// The object is, or may be, destroyed, so no further destroy command may be sent.
    destroyed: AtomicFlag,
    /// The resources must be kept until a reset, whatever the device replies.
    distrusted: AtomicFlag,
    /// The handle is in the quarantine's table.
    checked: AtomicFlag,
    /// Set if the destroy command has timed out.
    late_reply: OnceArc<ReplyCell>,
    /// Dropped or taken only by `drop`.
    resources: ManuallyDrop<R>,
}

impl<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static> HwObject<Q, D, R> {
    /// Sends `create`. `undo` builds the destroy command from the handle in the response.
    ///
    /// If `create` times out and succeeds later, the object is destroyed then. A duplicate handle
    /// fails with `EPROTO`.
    pub fn create<C, T: FromBytes>(
        queue: &Arc<Q>,
        create: &C,
        resources: R,
        undo: impl FnOnce(&T) -> D + Send + 'static,
    ) -> Result<(Self, T)>
    where
        Q: CommandQueue<C, Response = T>,
    {
        let outcome = <Q as CommandQueue<C>>::execute(queue, create);
        Self::adopt(queue, outcome, resources, |created, _| Some(undo(created)))
    }

    /// Like [`Self::create`], given the `outcome` of a create command that the caller has sent.
    ///
    /// `undo` also gets the resources. If it returns `None` because the response has no valid
    /// handle, the result is `EPROTO` and the resources are kept until a reset.
    #[inline]
    pub fn adopt<T: FromBytes>(
        queue: &Arc<Q>,
        outcome: Result<T, Failure>,
        resources: R,
        undo: impl FnOnce(&T, &R) -> Option<D> + Send + 'static,
    ) -> Result<(Self, T)> {
        const { assert!(size_of::<T>() <= MAX_REPLY) };
        let quarantine = queue.quarantine();
        match outcome {
            Ok(created) => {
                let destroy = undo(&created, &resources);
                Ok((Self::new(queue, destroy, resources)?, created))
            }
            Err(Failure::TimedOut(reply)) => {
                let queue = queue.clone();
                quarantine.on_reply(&reply, move |response| {
                    if let Some(Ok((created, _))) = response.map(|it| T::read_from_prefix(it)) {
                        drop(Self::new(&queue, undo(&created, &resources), resources));
                    }
                });
                Err(ETIME)
            }
            Err(failure) => Err(quarantine.free_after(&failure, resources)),
        }
    }

    /// Takes ownership of an object that exists in the device.
    #[inline]
    fn new(queue: &Arc<Q>, destroy: Option<D>, resources: R) -> Result<Self> {
        let Some(destroy) = destroy else {
            queue.quarantine().hold(resources);
            return Err(EPROTO);
        };
        let this = Self {
            queue: queue.clone(),
            destroy,
            destroyed: AtomicFlag::new(false),
            distrusted: AtomicFlag::new(false),
            checked: AtomicFlag::new(false),
            late_reply: OnceArc::default(),
            resources: ManuallyDrop::new(resources),
        };
        if this.check_handle().is_err() {
            // A destroy command would hit the other object.
            this.disown();
            return Err(EPROTO);
        }
        Ok(this)
    }

    /// Puts the handle in the table, or fails with `EEXIST` if a live object has it.
    fn check_handle(&self) -> Result {
        let Some(key) = Q::handle_key(&self.destroy) else {
            return Ok(());
        };
        match self.queue.quarantine().handles().insert(&key) {
            Ok(Some(State::Live)) => {
                self.queue.report_duplicate_handle(&self.destroy);
                return Err(EEXIST);
            }
            // An earlier object with this handle could not be destroyed, and may still exist. The
            // device could apply our destroy command to that object instead.
            Ok(Some(State::Abandoned)) => self.distrust(),
            Ok(None) => (),
            // The object exists already, so a failed allocation only skips the check.
            Err(_) => return Ok(()),
        }
        self.checked.store(true, Relaxed);
        Ok(())
    }

    /// Returns the key to take out of the table, if the handle is in it.
    #[inline]
    fn take_key(&self) -> Option<HandleKey> {
        let key = Q::handle_key(&self.destroy).filter(|_| self.checked.load(Relaxed))?;
        self.checked.store(false, Relaxed);
        Some(key)
    }

    fn remove_handle(&self) {
        if let Some(key) = self.take_key() {
            self.queue.quarantine().handles().remove(&key);
        }
    }

    /// Returns the queue that the object was created on.
    pub fn queue(&self) -> &Arc<Q> {
        &self.queue
    }

    /// Returns the destroy command, whose fields hold the object's handle.
    pub fn handle(&self) -> &D {
        &self.destroy
    }

    /// Like [`Self::handle`], for a handle that goes into another command.
    ///
    /// Fails with `EINVAL` once the object may be destroyed, because the device may have reused the
    /// handle for an object of another process.
    pub fn live_handle(&self) -> Result<&D> {
        self.is_live().then_some(&self.destroy).ok_or(EINVAL)
    }

    /// Returns `false` once the object is disowned, is destroyed, or may be destroyed.
    pub fn is_live(&self) -> bool {
        !self.destroyed.load(Relaxed)
    }

    /// Returns the resources.
    pub fn resources(&self) -> &R {
        &self.resources
    }

    /// Returns the resources, for a caller that gives the object more memory.
    pub fn resources_mut(&mut self) -> &mut R {
        &mut self.resources
    }

    /// Destroys the object before it is dropped, for a caller that needs the errno.
    ///
    /// After a refusal the object is still live, and the call may be repeated. After any other
    /// failure the next call sends nothing and succeeds, as the device may have reused the handle.
    ///
    /// A queue that is shut down fails with `EIO`, like a device that has been removed. That is the
    /// only errno that libibverbs lets a program ignore here.
    pub fn destroy(&self) -> Result {
        if !self.is_live() {
            return Ok(());
        }
        self.remove_handle();
        let outcome = self.queue.execute(&self.destroy).map(drop);
        let refused = outcome.as_ref().is_err_and(Failure::is_refused);
        self.destroyed.store(!refused, Relaxed);
        match &outcome {
            Ok(()) => (),
            Err(Failure::Refused(_)) => self.resume_checking(),
            Err(Failure::MayHaveRun(_)) => self.distrust(),
            Err(Failure::TimedOut(reply)) => _ = self.late_reply.get_or_set(reply.0.clone()),
        }
        outcome.map_err(|failure| match failure.error() {
            ENODEV => EIO,
            error => error,
        })
    }

    /// Keeps the resources until a reset, even if the device confirms the destroy command.
    ///
    /// This is for an object whose handle has turned out to be wrong.
    pub fn distrust(&self) {
        self.distrusted.store(true, Relaxed);
    }

    fn is_trusted(&self) -> bool {
        !self.distrusted.load(Relaxed) && !self.queue.quarantine().saw_duplicate_handle()
    }

    /// Stops checking for duplicates, before a command that lets the device reuse the handle.
    ///
    /// Fails with `EPROTO` if another object may have the handle. The command must not be sent
    /// then.
    pub fn stop_checking(&self) -> Result {
        self.remove_handle();
        self.is_trusted().then_some(()).ok_or(EPROTO)
    }

    /// Undoes [`Self::stop_checking`], after the device has refused that command.
    pub fn resume_checking(&self) {
        if self.is_live() && !self.checked.load(Relaxed) {
            // A duplicate has been reported, and makes every object untrusted.
            let _ = self.check_handle();
        }
    }

    /// Marks the object as destroyed without sending a destroy command.
    ///
    /// This is for an object that the device destroys along with the object that took it over.
    pub fn disown(&self) {
        self.remove_handle();
        self.destroyed.store(true, Relaxed);
    }

    /// Gives the resources to the quarantine, because the device may still use them.
    #[cold]
    fn keep(&self, resources: R) {
        let quarantine = self.queue.quarantine();
        if let Some(key) = self.take_key() {
            quarantine.handles().abandon(&key);
        }
        let Some(reply) = self.late_reply.get().filter(|_| self.is_trusted()) else {
            return quarantine.hold(resources);
        };
        let (queue, destroy) = (self.queue.clone(), self.destroy);
        quarantine.on_reply(&LateReply(reply.into()), move |response| {
            // After a refusal the object still exists, so the command is sent again.
            if response.is_none() {
                drop(Self::new(&queue, Some(destroy), resources));
            }
        });
    }
}

impl<Q: CommandQueue<D>, D: Copy + Send + 'static, R: Send + 'static> Drop for HwObject<Q, D, R> {
    fn drop(&mut self) {
        if !*self.destroyed.get_mut() {
            // The outcome is recorded in the flags.
            let _ = self.destroy();
        }
        if *self.destroyed.get_mut() && !self.late_reply.is_set() && self.is_trusted() {
            // SAFETY: The field is dropped or taken only in this function, and is not used again.
            unsafe { ManuallyDrop::drop(&mut self.resources) };
        } else {
            // SAFETY: As above. `keep` does not use the field.
            let resources = unsafe { ManuallyDrop::take(&mut self.resources) };
            self.keep(resources);
        }
    }
}
