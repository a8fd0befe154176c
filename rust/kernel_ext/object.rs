// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects that live in a device.

use crate::{
    late::{
        Failure,
        LateReply,
        MAX_REPLY, //
    },
    names::{
        Name,
        Ticket, //
    },
    quarantine::Quarantine, //
};
use core::mem::ManuallyDrop;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SetOnce, //
    }, //
};

mod shared;
#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod tests;

pub use shared::Shared;

/// A way to send the command `C` to a device.
pub trait Channel<C>: Send + Sync + 'static {
    /// What the device answers.
    type Response: FromBytes;

    /// Sends a command and sleeps until it is answered.
    fn execute(&self, command: &C) -> Result<Self::Response, Failure>;

    /// Returns where memory waits that the device has not let go of.
    fn quarantine(&self) -> &Quarantine;

    /// Returns the name in a destroy command, if no two objects may have it. That is then checked.
    fn unique_name(_destroy: &C) -> Option<Name> {
        None
    }

    /// Logs that the device has given two objects the name in `destroy`.
    fn report_twins(&self, _destroy: &C) {}
}

/// An object in a device, which the command `D` on `H` destroys, and the resources `R` that it
/// uses.
///
/// The resources are its memory and its parent objects. They are released only once the device has
/// confirmed the destruction, or else has been stopped.
pub struct HwObject<H: Channel<D>, D: Copy + Send + 'static, R: Send + 'static = ()> {
    channel: Arc<H>,
    destroy: D,
    /// No destroy command is to be sent any more.
    settled: AtomicFlag,
    /// The device may go on using the resources, whatever it answers.
    in_doubt: AtomicFlag,
    /// Its name was entered among the quarantine's, with `ticket`, and has not been released.
    listed: AtomicFlag,
    ticket: Ticket,
    /// Set if the destroy command has timed out.
    overdue: SetOnce<LateReply>,
    /// Taken by `drop` alone.
    resources: ManuallyDrop<R>,
}

impl<H: Channel<D>, D: Copy + Send + 'static, R: Send + 'static> HwObject<H, D, R> {
    /// Runs `create`. Its response names the object, so `undo` makes the destroy command from it.
    ///
    /// If the command times out and the response comes later, the object is destroyed then.
    ///
    /// Gives `EPROTO` if a live object has the same name. The resources of both are then held until
    /// the device stops.
    pub fn create<C, T: FromBytes>(
        channel: &Arc<H>,
        create: &C,
        resources: R,
        undo: impl FnOnce(&T) -> D + Send + 'static,
    ) -> Result<(Self, T)>
    where
        H: Channel<C, Response = T>,
    {
        let outcome = <H as Channel<C>>::execute(channel, create);
        Self::adopt(channel, outcome, resources, |made, _| Some(undo(made)))
    }

    /// Like [`Self::create`], given the `outcome` of a command that the caller has run.
    ///
    /// `undo` also sees the resources that the object has taken. If it finds no usable name in the
    /// response, the result is `EPROTO` and the resources are held until the device stops.
    pub fn adopt<T: FromBytes>(
        channel: &Arc<H>,
        outcome: Result<T, Failure>,
        resources: R,
        undo: impl FnOnce(&T, &R) -> Option<D> + Send + 'static,
    ) -> Result<(Self, T)> {
        const { assert!(size_of::<T>() <= MAX_REPLY) };
        let quarantine = channel.quarantine();
        match outcome {
            Ok(made) => Ok((
                Self::own(channel, undo(&made, &resources), resources)?,
                made,
            )),
            Err(Failure::Overdue(reply)) => {
                let channel = channel.clone();
                quarantine.on_reply(&reply, move |response| {
                    if let Some(Ok((made, _))) = response.map(|bytes| T::read_from_prefix(bytes)) {
                        drop(Self::own(&channel, undo(&made, &resources), resources));
                    }
                });
                Err(ETIME)
            }
            Err(failure) => Err(quarantine.settle(&failure, resources)),
        }
    }

    /// Takes over an object that exists in the device.
    fn own(channel: &Arc<H>, destroy: Option<D>, resources: R) -> Result<Self> {
        let quarantine = channel.quarantine();
        let Some(destroy) = destroy else {
            quarantine.hold(resources);
            return Err(EPROTO);
        };
        let ticket = quarantine.names.ticket();
        let entered = H::unique_name(&destroy).map(|name| quarantine.names.enter(name, ticket));
        if entered == Some(Err(EEXIST)) {
            channel.report_twins(&destroy);
            quarantine.hold(resources);
            return Err(EPROTO);
        }
        Ok(Self {
            channel: channel.clone(),
            destroy,
            settled: AtomicFlag::new(false),
            in_doubt: AtomicFlag::new(false),
            // The object exists, so a lack of memory for the entry costs only the check.
            listed: AtomicFlag::new(entered == Some(Ok(()))),
            ticket,
            overdue: SetOnce::new(),
            resources: ManuallyDrop::new(resources),
        })
    }

    /// Returns the channel that the object was created on.
    pub fn channel(&self) -> &Arc<H> {
        &self.channel
    }

    /// Returns the destroy command, whose fields are the object's name in the device.
    pub fn name(&self) -> &D {
        &self.destroy
    }

    /// Like [`Self::name`], for a handle that is to go into another command.
    ///
    /// Gives `EINVAL` after a destroy command that may have been carried out, as the device may have
    /// given the handle to an object of another process.
    pub fn handle(&self) -> Result<&D> {
        (!self.is_settled()).then_some(&self.destroy).ok_or(EINVAL)
    }

    /// Returns the resources.
    pub fn resources(&self) -> &R {
        &self.resources
    }

    /// Returns the resources, for a caller that lends the device more of them.
    pub fn resources_mut(&mut self) -> &mut R {
        &mut self.resources
    }

    /// Destroys the object ahead of the drop, for a caller that wants to know if that fails.
    ///
    /// Calls must not overlap. A channel that is closed gives `EIO`, as a device that has been
    /// removed does: that is the error that libibverbs lets a program overlook.
    ///
    /// After `ETIME` the device may give the name to another object, so the next call sends nothing
    /// and succeeds. The resources are then held until the reply comes.
    pub fn destroy(&self) -> Result {
        if self.settled.load(Relaxed) {
            return Ok(());
        }
        let (outcome, unique) = self.retire(|| self.channel.execute(&self.destroy).map(drop));
        if !unique || matches!(outcome, Err(Failure::Unknown(_))) {
            self.doubt();
        }
        if let Err(Failure::Overdue(reply)) = &outcome {
            self.overdue.populate(reply.clone());
        }
        self.settled
            .store(!matches!(outcome, Err(Failure::NotDone(_))), Relaxed);
        outcome.map_err(|failure| match failure.error() {
            ENODEV => EIO,
            error => error,
        })
    }

    /// Returns whether the object has been destroyed or disowned, or may have been destroyed.
    pub fn is_settled(&self) -> bool {
        self.settled.load(Relaxed)
    }

    fn listed_name(&self) -> Option<Name> {
        H::unique_name(&self.destroy).filter(|_| self.listed.load(Relaxed))
    }

    /// Runs `destroy`, and also returns whether no other object was seen with this one's name.
    fn retire(&self, destroy: impl FnOnce() -> Result<(), Failure>) -> (Result<(), Failure>, bool) {
        let names = &self.channel.quarantine().names;
        match self.listed_name() {
            Some(name) => names.retire(name, self.ticket, destroy),
            None => (destroy(), true),
        }
    }

    /// Holds the resources until the device stops, even if it confirms the destruction. This is for
    /// an object whose name has proved untrue, as the confirmation may then be about another.
    pub fn doubt(&self) {
        self.in_doubt.store(true, Relaxed);
    }

    /// Stops checking the name, ahead of a command after which the device may give it away.
    ///
    /// Gives `EPROTO` if the object is in doubt, as that command might then be about another. Calls
    /// must not overlap with each other or with [`Self::destroy`].
    pub fn release_name(&self) -> Result {
        if !self.settled.load(Relaxed) && !self.retire(|| Ok(())).1 {
            self.doubt();
        }
        self.listed.store(false, Relaxed);
        (!self.in_doubt.load(Relaxed)).then_some(()).ok_or(EPROTO)
    }

    /// Undoes [`Self::release_name`] after the device has refused that command. The same calls must
    /// not overlap.
    pub fn reclaim_name(&self) {
        let released = !self.listed.load(Relaxed) && !self.settled.load(Relaxed);
        let Some(name) = H::unique_name(&self.destroy).filter(|_| released) else {
            return;
        };
        match self.channel.quarantine().names.enter(name, self.ticket) {
            Ok(()) => self.listed.store(true, Relaxed),
            Err(EEXIST) => self.doubt(),
            Err(_) => (),
        }
    }

    /// Sends no destroy command from now on, because the device destroys the object by other means.
    pub fn disown(&self) {
        // A doubt only decides what becomes of the resources.
        let _ = self.release_name();
        self.settled.store(true, Relaxed);
    }
}

impl<H: Channel<D>, D: Copy + Send + 'static, R: Send + 'static> Drop for HwObject<H, D, R> {
    fn drop(&mut self) {
        // SAFETY: The field is taken here alone, and `destroy` does not use it.
        let resources = unsafe { ManuallyDrop::take(&mut self.resources) };
        // The flags tell what has come of it.
        let _ = self.destroy();
        let (settled, quarantine) = (self.settled.load(Relaxed), self.channel.quarantine());
        if let (Some(name), false) = (self.listed_name(), settled) {
            quarantine.names.abandon(name);
        }
        if !settled || self.in_doubt.load(Relaxed) {
            quarantine.hold(resources);
        } else if let Some(reply) = self.overdue.as_ref() {
            let (channel, destroy) = (self.channel.clone(), self.destroy);
            quarantine.on_reply(reply, move |response| {
                // After a refusal the object still exists, so the command is sent again.
                if response.is_none() {
                    drop(Self::own(&channel, Some(destroy), resources));
                }
            });
        }
    }
}
