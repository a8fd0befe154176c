// SPDX-License-Identifier: GPL-2.0

//! Tests of when objects are destroyed and their memory is freed.

use super::*;

#[kunit_tests(rdma_rs_hw_object)]
mod suite {
    use super::*;
    use kernel::sync::atomic::Atomic;

    #[pin_data]
    struct Device {
        commands: Atomic<u32>,
        /// For the command that times out.
        late: LateReply,
        #[pin]
        quarantine: Quarantine,
    }

    /// A device fails its first command with the error that is the command.
    impl Channel<Error> for Device {
        type Response = ();

        fn execute(&self, error: &Error) -> Result<(), Failure> {
            match (self.commands.fetch_add(1, Relaxed), *error) {
                (0, ETIME) => Err(Failure::Overdue(self.late.clone())),
                (0, error) => Err(Failure::NotDone(error)),
                _ => Ok(()),
            }
        }

        fn quarantine(&self) -> &Quarantine {
            &self.quarantine
        }
    }

    /// Destroys the object with this number, which the device refuses if that is odd.
    #[derive(Clone, Copy)]
    struct Destroy(u8);

    impl Channel<Destroy> for Device {
        type Response = ();

        fn execute(&self, command: &Destroy) -> Result<(), Failure> {
            self.commands.add(1, Relaxed);
            (command.0 & 1 == 0)
                .then_some(())
                .ok_or(Failure::NotDone(EBUSY))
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
        let late = LateReply::new()?;
        let device =
            pin_init!(Device { commands: Atomic::new(0), late, quarantine <- Quarantine::new() });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Returns an object that `destroy` destroys.
    fn made<D: Copy + Send + 'static, R: Send + 'static>(
        device: &Arc<Device>,
        resources: R,
        destroy: D,
    ) -> Result<(HwObject<Device, D, R>, ())>
    where
        Device: Channel<D>,
    {
        HwObject::adopt(device, Ok(()), resources, move |(), _| Some(destroy))
    }

    /// Returns how many commands two destroys and a drop send, and whether they free the memory.
    fn destroy_after(error: Error, doubted: bool) -> Result<(u32, bool)> {
        let device = device()?;
        let freed = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let (object, ()) = made(&device, Memory(freed.clone()), error)?;
        if doubted {
            object.doubt();
        }
        if (object.destroy(), object.destroy()) != (Err(error), Ok(())) {
            return Err(EINVAL);
        }
        drop(object);
        let outcome = (device.commands.load(Relaxed), freed.load(Relaxed));
        device.quarantine.release();
        Ok(outcome)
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

    /// Delivers `response`, and returns how many commands were sent and whether `freed` is set.
    fn after_reply(device: &Device, response: Option<&[u8]>, freed: &AtomicFlag) -> (u32, bool) {
        device.quarantine.sweep();
        let early = freed.load(Relaxed);
        device.late.deliver(response);
        device.quarantine.sweep();
        (device.commands.load(Relaxed), !early && freed.load(Relaxed))
    }

    #[test]
    fn a_late_reply_to_a_destroy_frees_the_memory() -> Result {
        // A late refusal has the command sent again.
        for (response, commands) in [(Some(&[][..]), 1), (None, 2)] {
            let (device, freed) = (device()?, Arc::new(AtomicFlag::new(false), GFP_KERNEL)?);
            drop(made(&device, Memory(freed.clone()), ETIME)?);
            assert_eq!(after_reply(&device, response, &freed), (commands, true));
        }
        Ok(())
    }

    #[test]
    fn an_object_that_is_made_late_is_destroyed() -> Result {
        // The device refuses to destroy object 3.
        for (response, outcome) in [
            (Some(&[2][..]), (1, true)),
            (Some(&[3][..]), (1, false)),
            (None, (0, true)),
        ] {
            let (device, freed) = (device()?, Arc::new(AtomicFlag::new(false), GFP_KERNEL)?);
            let (timeout, memory) = (Failure::Overdue(device.late.clone()), Memory(freed.clone()));
            let undo = |number: &u8, _: &_| Some(Destroy(*number));
            let object = HwObject::adopt(&device, Err(timeout), memory, undo);
            assert_eq!(object.err(), Some(ETIME));
            assert_eq!(after_reply(&device, response, &freed), outcome);
        }
        Ok(())
    }

    #[test]
    fn a_parent_is_destroyed_after_its_children() -> Result {
        let device = device()?;
        let parent = Shared::new(made(&device, (), Destroy(3))?.0)?;
        let child = parent.clone();
        assert_eq!(
            (parent.destroy(), device.commands.load(Relaxed)),
            (Ok(()), 0)
        );
        drop(child);
        assert_eq!(parent.destroy(), Err(EBUSY));
        Ok(())
    }

    #[test]
    fn twins_keep_their_memory() -> Result {
        let (device, freed) = (device()?, Arc::new(AtomicFlag::new(false), GFP_KERNEL)?);
        let make = || made(&device, Memory(freed.clone()), Destroy(2));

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
        let make = |number| made(&device, (), Destroy(number));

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
        let make = |number| made(&device, (), Destroy(number));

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
        let make = |number| made(&device, (), Destroy(number));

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
            let outcome = made(&device, (), Destroy(3));
            assert_eq!(outcome.err(), None);
        }
        Ok(())
    }

    #[test]
    fn the_entry_of_a_later_object_vouches_for_no_other() -> Result {
        let (device, name) = (device()?, Name::new(0, &[]).ok_or(EINVAL)?);
        let names = &device.quarantine.names;
        let [first, second, third] = [(); 3].map(|()| names.ticket());
        names.enter(name, first)?;
        let refuse = || {
            names
                .enter(name, second)
                .and(Err(EBUSY))
                .map_err(Failure::NotDone)
        };
        let (outcome, unique) = names.retire(name, first, refuse);
        assert_eq!((outcome.map_err(Error::from), unique), (Err(EBUSY), false));
        assert!(matches!(
            names.retire(name, first, || Ok(())),
            (Ok(()), false)
        ));

        names.enter(name, third)?;
        assert!(matches!(
            names.retire(name, second, || Ok(())),
            (Ok(()), false)
        ));
        Ok(())
    }

    #[test]
    fn the_heir_of_an_abandoned_name_is_in_doubt() -> Result {
        let (device, freed) = (device()?, Arc::new(AtomicFlag::new(false), GFP_KERNEL)?);
        drop(made(&device, (), Destroy(3))?);

        let (heir, ()) = made(&device, Memory(freed.clone()), Destroy(3))?;
        heir.disown();
        drop(heir);
        assert!(!freed.load(Relaxed));
        Ok(())
    }
}
