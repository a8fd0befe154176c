// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects that live in a device.

use crate::quarantine::Quarantine;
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

/// A way to send the command `C` to a device.
pub trait Channel<C> {
    /// What the device answers.
    type Response;

    /// Sends a command and sleeps until it is answered. `ETIME` means that it may yet be carried
    /// out.
    fn execute(&self, command: &C) -> Result<Self::Response>;

    /// Returns where memory waits that the device has not let go of.
    fn quarantine(&self) -> &Quarantine;
}

/// An object in a device, which the command `D` on `H` destroys, and the resources `R` that it
/// uses.
///
/// The resources are its memory and its parent objects. They are released only once the device has
/// confirmed the destruction, or else has been stopped.
pub struct HwObject<H: Channel<D>, D, R: Send + 'static = ()> {
    channel: Arc<H>,
    destroy: D,
    /// No destroy command is to be sent any more.
    settled: AtomicFlag,
    /// The device may go on using the resources, whatever it answers.
    in_doubt: AtomicFlag,
    /// Taken by `drop` alone.
    resources: ManuallyDrop<R>,
}

impl<H: Channel<D>, D, R: Send + 'static> HwObject<H, D, R> {
    /// Runs `create`. Its response names the object, so `undo` makes the destroy command from it.
    pub fn create<C, T>(
        channel: &Arc<H>,
        create: &C,
        resources: R,
        undo: impl FnOnce(&T) -> D,
    ) -> Result<(Self, T)>
    where
        H: Channel<C, Response = T>,
    {
        Self::adopt(
            channel,
            <H as Channel<C>>::execute(channel, create),
            resources,
            undo,
        )
    }

    /// Like [`Self::create`], given the `outcome` of a command that the caller has run.
    pub fn adopt<T>(
        channel: &Arc<H>,
        outcome: Result<T>,
        resources: R,
        undo: impl FnOnce(&T) -> D,
    ) -> Result<(Self, T)> {
        let response = match outcome {
            Ok(response) => response,
            Err(error) => return Err(channel.quarantine().settle(error, resources)),
        };
        let this = Self {
            channel: channel.clone(),
            destroy: undo(&response),
            settled: AtomicFlag::new(false),
            in_doubt: AtomicFlag::new(false),
            resources: ManuallyDrop::new(resources),
        };
        Ok((this, response))
    }

    /// Returns the channel that the object was created on.
    pub fn channel(&self) -> &Arc<H> {
        &self.channel
    }

    /// Returns the destroy command, whose fields are the object's name in the device.
    pub fn name(&self) -> &D {
        &self.destroy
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
    /// and succeeds. The resources are then held until the device stops.
    pub fn destroy(&self) -> Result {
        if self.settled.load(Relaxed) {
            return Ok(());
        }
        let outcome = self.channel.execute(&self.destroy).map(drop);
        if outcome == Err(ETIME) {
            self.doubt();
        }
        self.settled
            .store(matches!(outcome, Ok(()) | Err(ETIME)), Relaxed);
        outcome.map_err(|error| if error == ENODEV { EIO } else { error })
    }

    /// Holds the resources until the device stops, even if it confirms the destruction. This is for
    /// an object whose name has proved untrue, as the confirmation may then be about another.
    pub fn doubt(&self) {
        self.in_doubt.store(true, Relaxed);
    }

    /// Sends no destroy command from now on, because the device destroys the object by other means.
    pub fn disown(&self) {
        self.settled.store(true, Relaxed);
    }
}

impl<H: Channel<D>, D, R: Send + 'static> Drop for HwObject<H, D, R> {
    fn drop(&mut self) {
        // SAFETY: The field is taken here alone, and `destroy` does not use it.
        let resources = unsafe { ManuallyDrop::take(&mut self.resources) };
        if self.destroy().is_err() || self.in_doubt.load(Relaxed) {
            self.channel.quarantine().hold(resources);
        }
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(rdma_rs_hw_object)]
mod tests {
    use super::*;
    use kernel::sync::atomic::Atomic;

    /// Fails its first command with the error that is the command.
    #[pin_data]
    struct Device {
        commands: Atomic<u32>,
        #[pin]
        quarantine: Quarantine,
    }

    impl Channel<Error> for Device {
        type Response = ();

        fn execute(&self, error: &Error) -> Result {
            let first = self.commands.fetch_add(1, Relaxed) == 0;
            first.then_some(*error).map_or(Ok(()), Err)
        }

        fn quarantine(&self) -> &Quarantine {
            &self.quarantine
        }
    }

    struct Memory(Arc<AtomicFlag>);

    impl Drop for Memory {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    /// Returns how many commands two destroys and a drop send, and whether they free the memory.
    fn destroy_after(error: Error, doubted: bool) -> Result<(u32, bool)> {
        let device =
            pin_init!(Device { commands: Atomic::new(0), quarantine <- Quarantine::new() });
        let device = Arc::pin_init(device, GFP_KERNEL)?;
        let freed = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let (object, ()) = HwObject::adopt(&device, Ok(()), Memory(freed.clone()), |()| error)?;
        if doubted {
            object.doubt();
        }
        if (object.destroy(), object.destroy()) != (Err(error), Ok(())) {
            return Err(EINVAL);
        }
        drop(object);
        Ok((device.commands.load(Relaxed), freed.load(Relaxed)))
    }

    #[test]
    fn a_destroy_that_was_refused_is_sent_again() {
        assert_eq!(destroy_after(EPROTO, false), Ok((2, true)));
    }

    #[test]
    fn one_that_timed_out_is_not() {
        assert_eq!(destroy_after(ETIME, false), Ok((1, false)));
    }

    #[test]
    fn a_confirmation_does_not_free_what_is_in_doubt() {
        assert_eq!(destroy_after(EPROTO, true), Ok((2, false)));
    }
}
