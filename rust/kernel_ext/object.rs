// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects that live in a device.

use crate::{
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
pub struct HwObject<H: Channel<D>, D, R: Send + 'static = ()> {
    channel: Arc<H>,
    destroy: D,
    /// No destroy command is to be sent any more.
    settled: AtomicFlag,
    /// The device may go on using the resources, whatever it answers.
    in_doubt: AtomicFlag,
    /// Its name was entered among the quarantine's, with `ticket`, and has not been released.
    listed: AtomicFlag,
    ticket: Ticket,
    /// Taken by `drop` alone.
    resources: ManuallyDrop<R>,
}

impl<H: Channel<D>, D, R: Send + 'static> HwObject<H, D, R> {
    /// Runs `create`. Its response names the object, so `undo` makes the destroy command from it.
    ///
    /// Gives `EPROTO` if a live object has that name. Either may be its true bearer, so the
    /// resources of both are held until the device stops.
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
        let (destroy, quarantine) = (undo(&response), channel.quarantine());
        let ticket = quarantine.names.ticket();
        let entered = H::unique_name(&destroy).map(|name| quarantine.names.enter(name, ticket));
        if entered == Some(Err(EEXIST)) {
            channel.report_twins(&destroy);
            quarantine.hold(resources);
            return Err(EPROTO);
        }
        let this = Self {
            channel: channel.clone(),
            destroy,
            settled: AtomicFlag::new(false),
            in_doubt: AtomicFlag::new(false),
            // The object exists, so a lack of memory for the entry costs only the check.
            listed: AtomicFlag::new(entered == Some(Ok(()))),
            ticket,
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
        let (outcome, unique) = self.retire(|| self.channel.execute(&self.destroy).map(drop));
        if outcome == Err(ETIME) || !unique {
            self.doubt();
        }
        self.settled
            .store(matches!(outcome, Ok(()) | Err(ETIME)), Relaxed);
        outcome.map_err(|error| if error == ENODEV { EIO } else { error })
    }

    fn listed_name(&self) -> Option<Name> {
        H::unique_name(&self.destroy).filter(|_| self.listed.load(Relaxed))
    }

    /// Runs `destroy`, and also returns whether no other object was seen with this one's name.
    fn retire(&self, destroy: impl FnOnce() -> Result) -> (Result, bool) {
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

impl<H: Channel<D>, D, R: Send + 'static> Drop for HwObject<H, D, R> {
    fn drop(&mut self) {
        // SAFETY: The field is taken here alone, and `destroy` does not use it.
        let resources = unsafe { ManuallyDrop::take(&mut self.resources) };
        let (outcome, quarantine) = (self.destroy(), self.channel.quarantine());
        if let (Some(name), false) = (self.listed_name(), self.settled.load(Relaxed)) {
            quarantine.names.abandon(name);
        }
        if outcome.is_err() || self.in_doubt.load(Relaxed) {
            quarantine.hold(resources);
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

    /// Destroys the object with this number, which the device refuses if that is odd.
    struct Destroy(u8);

    impl Channel<Destroy> for Device {
        type Response = ();

        fn execute(&self, command: &Destroy) -> Result {
            self.commands.add(1, Relaxed);
            (command.0 & 1 == 0).then_some(()).ok_or(EBUSY)
        }

        fn quarantine(&self) -> &Quarantine {
            &self.quarantine
        }

        fn unique_name(destroy: &Destroy) -> Option<Name> {
            Name::new(0, &[destroy.0])
        }
    }

    struct Memory(Arc<AtomicFlag>);

    impl Drop for Memory {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    fn device() -> Result<Arc<Device>> {
        let device =
            pin_init!(Device { commands: Atomic::new(0), quarantine <- Quarantine::new() });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Returns how many commands two destroys and a drop send, and whether they free the memory.
    fn destroy_after(error: Error, doubted: bool) -> Result<(u32, bool)> {
        let device = device()?;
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

    #[test]
    fn twins_keep_their_memory() -> Result {
        let (device, freed) = (device()?, Arc::new(AtomicFlag::new(false), GFP_KERNEL)?);
        let make = || HwObject::adopt(&device, Ok(()), Memory(freed.clone()), |()| Destroy(2));

        let first = make()?;
        assert_eq!(make().err(), Some(EPROTO));
        assert_eq!(device.commands.load(Relaxed), 0);
        drop(first);
        assert_eq!(device.commands.load(Relaxed), 1);
        assert!(!freed.load(Relaxed));
        Ok(())
    }

    #[test]
    fn a_name_is_taken_until_its_object_is_gone() -> Result {
        let device = device()?;
        let make = |number| HwObject::adopt(&device, Ok(()), (), |()| Destroy(number));

        let objects = [make(2)?.0, make(3)?.0, make(5)?.0];
        assert_eq!(objects[0].destroy(), Ok(()));
        assert_eq!(objects[1].destroy(), Err(EBUSY));
        objects[2].disown();
        assert_eq!(make(2).err(), None);
        assert_eq!(make(3).err(), Some(EPROTO));
        assert_eq!(make(5).err(), None);
        Ok(())
    }

    #[test]
    fn a_released_name_may_be_given_again_unless_it_had_twins() -> Result {
        let device = device()?;
        let make = |number| HwObject::adopt(&device, Ok(()), (), |()| Destroy(number));

        let (single, twin) = (make(2)?.0, make(4)?.0);
        assert_eq!(single.release_name(), Ok(()));
        let heir = make(2)?.0;
        drop(single);
        assert_eq!(heir.release_name(), Ok(()));

        assert_eq!(make(4).err(), Some(EPROTO));
        assert_eq!(twin.release_name(), Err(EPROTO));
        assert_eq!(twin.release_name(), Err(EPROTO));
        Ok(())
    }

    #[test]
    fn a_reclaimed_name_is_checked_again() -> Result {
        let device = device()?;
        let make = |number| HwObject::adopt(&device, Ok(()), (), |()| Destroy(number));

        let (early, late) = (make(2)?.0, make(4)?.0);
        early.reclaim_name();
        assert_eq!(early.release_name().and(late.release_name()), Ok(()));
        early.reclaim_name();
        assert_eq!(make(2).err(), Some(EPROTO));

        let twin = make(4)?.0;
        late.reclaim_name();
        assert_eq!(late.release_name(), Err(EPROTO));
        assert_eq!(twin.release_name(), Err(EPROTO));
        Ok(())
    }

    #[test]
    fn a_name_can_be_abandoned_again_and_again() -> Result {
        let device = device()?;
        for _ in 0..3 {
            let made = HwObject::adopt(&device, Ok(()), (), |()| Destroy(3));
            assert_eq!(made.err(), None);
        }
        Ok(())
    }

    #[test]
    fn the_entry_of_a_later_object_vouches_for_no_other() -> Result {
        let (device, name) = (device()?, Name::new(0, &[]).ok_or(EINVAL)?);
        let names = &device.quarantine.names;
        let [first, second, third] = [(); 3].map(|()| names.ticket());
        names.enter(name, first)?;
        let refuse = || names.enter(name, second).and(Err(EBUSY));
        assert_eq!(names.retire(name, first, refuse), (Err(EBUSY), false));
        assert_eq!(names.retire(name, first, || Ok(())), (Ok(()), false));

        names.enter(name, third)?;
        assert_eq!(names.retire(name, second, || Ok(())), (Ok(()), false));
        Ok(())
    }

    #[test]
    fn the_heir_of_an_abandoned_name_is_in_doubt() -> Result {
        let (device, freed) = (device()?, Arc::new(AtomicFlag::new(false), GFP_KERNEL)?);
        drop(HwObject::adopt(&device, Ok(()), (), |()| Destroy(3))?);

        let (heir, ()) = HwObject::adopt(&device, Ok(()), Memory(freed.clone()), |()| Destroy(3))?;
        heir.disown();
        drop(heir);
        assert!(!freed.load(Relaxed));
        Ok(())
    }
}
