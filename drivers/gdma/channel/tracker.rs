// SPDX-License-Identifier: GPL-2.0

//! Matching replies to the requests that are waiting.
//!
//! Each request has an activity id of its own, which the device echoes. A reply that comes after
//! its request was given up therefore matches no other.

use kernel::prelude::*;
use mana_wire::message::{
    RequestHeader,
    ResponseHeader, //
};

/// The most requests in flight. Their completions fit in a ring of one page.
pub(super) const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, Default)]
enum Slot {
    #[default]
    Free,
    /// The flag says that the caller has to be woken.
    Waiting(RequestHeader, bool),
    /// The header and the length of the reply, until the caller fetches them.
    Answered(ResponseHeader, usize),
    GivenUp(RequestHeader),
}

pub(super) struct Tracker {
    slots: [Slot; MAX_DEPTH],
    /// How many of the slots the device allows.
    depth: usize,
    /// How many requests were sent, which is also the activity id of the last.
    sent: u32,
    /// How many of them the device has finished reading.
    read: u32,
    /// Whether no reply at all has come since a request was given up.
    silent: bool,
}

impl Tracker {
    pub(super) fn new(depth: usize) -> Self {
        Self {
            slots: Default::default(),
            depth,
            sent: 0,
            read: 0,
            silent: false,
        }
    }

    /// Returns how many requests have a caller.
    pub(super) fn in_flight(&self) -> usize {
        let busy = |slot: &&Slot| matches!(slot, Slot::Waiting(..) | Slot::Answered(..));
        self.slots.iter().filter(busy).count()
    }

    /// Gives a request its number and a slot, and returns that. Gives `EBUSY` if it has to wait
    /// for another request, and `EIO` if the device may yet read the buffer of every slot.
    pub(super) fn begin(&mut self, header: &mut RequestHeader) -> Result<usize> {
        let slots = || self.slots.iter().take(self.depth);
        let was_read = |old: &RequestHeader| self.read.wrapping_sub(old.activity.get()) as i32 >= 0;
        let index = slots()
            .position(|slot| matches!(slot, Slot::Free))
            .or_else(|| {
                slots().position(|slot| matches!(slot, Slot::GivenUp(old) if was_read(old)))
            })
            .ok_or_else(|| if self.in_flight() == 0 { EIO } else { EBUSY })?;
        self.sent = self.sent.wrapping_add(1);
        (header.activity, header.request.slot) = (self.sent.into(), (index as u16).into());
        *self.slots.get_mut(index).ok_or(EINVAL)? = Slot::Waiting(*header, false);
        Ok(index)
    }

    pub(super) fn request_was_read(&mut self) {
        self.read = self.read.wrapping_add(1);
    }

    pub(super) fn is_silent(&self) -> bool {
        self.silent
    }

    pub(super) fn is_waiting(&self, index: usize) -> bool {
        matches!(self.slots.get(index), Some(Slot::Waiting(..)))
    }

    /// Notes that the caller of a request has to be woken.
    pub(super) fn sleep(&mut self, index: usize) {
        if let Some(Slot::Waiting(_, asleep)) = self.slots.get_mut(index) {
            *asleep = true;
        }
    }

    pub(super) fn has_sleeper(&self) -> bool {
        self.slots
            .iter()
            .any(|slot| matches!(slot, Slot::Waiting(_, true)))
    }

    /// Notes a reply of `len` bytes. If it is awaited, returns its slot and whether to wake that.
    pub(super) fn accept(&mut self, reply: &ResponseHeader, len: usize) -> Option<(usize, bool)> {
        self.silent = false;
        let index = usize::from(reply.response.slot.get());
        let slot = self.slots.get_mut(index)?;
        match *slot {
            Slot::Waiting(request, asleep) if reply.answers(&request) => {
                *slot = Slot::Answered(*reply, len);
                return Some((index, asleep));
            }
            Slot::GivenUp(request) if reply.answers(&request) => *slot = Slot::Free,
            _ => (),
        }
        None
    }

    /// Ends a wait, and returns the header and the length of the reply if that has come.
    pub(super) fn finish(&mut self, index: usize) -> Option<(ResponseHeader, usize)> {
        let slot = self.slots.get_mut(index)?;
        match core::mem::take(slot) {
            Slot::Answered(header, len) => Some((header, len)),
            Slot::Waiting(request, _) | Slot::GivenUp(request) => {
                *slot = Slot::GivenUp(request);
                self.silent = true;
                None
            }
            Slot::Free => None,
        }
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(mana_rs_replies)]
mod tests {
    use super::*;
    use mana_wire::{
        gdma::CreatePd,
        message::{
            DeviceId,
            MessageHeader,
            MessageType, //
        }, //
    };

    /// Sends the same request as ever, and returns the reply that it is due.
    fn send(tracker: &mut Tracker) -> Result<ResponseHeader> {
        let mut request = RequestHeader::new::<CreatePd>(DeviceId::NONE, 0);
        tracker.begin(&mut request)?;
        Ok(ResponseHeader {
            response: MessageHeader {
                slot: request.request.slot,
                ..request.response
            },
            device: request.device,
            activity: request.activity,
            ..Default::default()
        })
    }

    #[test]
    fn a_reply_is_accepted_once() -> Result {
        let mut tracker = Tracker::new(1);
        let reply = send(&mut tracker)?;
        assert_eq!(tracker.accept(&reply, 48), Some((0, false)));
        assert_eq!(tracker.accept(&reply, 32), None);
        assert_eq!(tracker.finish(0), Some((reply, 48)));
        send(&mut tracker)?;
        assert_eq!(tracker.accept(&reply, 48), None);
        Ok(())
    }

    #[test]
    fn a_reply_of_another_type_or_device_is_not() -> Result {
        let mut tracker = Tracker::new(1);
        let mut reply = send(&mut tracker)?;
        assert_eq!(
            tracker.accept(
                &ResponseHeader {
                    device: DeviceId::HWC,
                    ..reply
                },
                48
            ),
            None
        );
        reply.response.message_type = MessageType::DESTROY_PD;
        assert_eq!(tracker.accept(&reply, 48), None);
        assert_eq!(tracker.finish(0), None);
        Ok(())
    }

    #[test]
    fn a_late_reply_does_not_complete_the_next_request() -> Result {
        let mut tracker = Tracker::new(1);
        let late = send(&mut tracker)?;
        tracker.request_was_read();
        assert_eq!(tracker.finish(0), None);
        assert!(tracker.is_silent());

        let own = send(&mut tracker)?;
        assert_eq!(tracker.accept(&late, 48), None);
        assert!(!tracker.is_silent());
        assert_eq!(tracker.accept(&own, 48), Some((0, false)));
        assert_eq!(tracker.finish(0), Some((own, 48)));
        Ok(())
    }

    #[test]
    fn a_request_that_was_never_read_holds_up_the_next() -> Result {
        let mut tracker = Tracker::new(1);
        let late = send(&mut tracker)?;
        assert_eq!(tracker.finish(0), None);
        assert_eq!(send(&mut tracker), Err(EIO));
        assert_eq!(tracker.accept(&late, 48), None);
        assert!(send(&mut tracker).is_ok());
        Ok(())
    }

    #[test]
    fn replies_in_any_order_find_their_slots() -> Result {
        let mut tracker = Tracker::new(2);
        let (first, second) = (send(&mut tracker)?, send(&mut tracker)?);
        assert_eq!(send(&mut tracker), Err(EBUSY));
        tracker.sleep(0);
        assert_eq!(tracker.accept(&second, 40), Some((1, false)));
        assert!(tracker.is_waiting(0) && tracker.has_sleeper());
        assert_eq!(tracker.accept(&first, 48), Some((0, true)));
        assert_eq!(tracker.finish(1), Some((second, 40)));
        assert_eq!(send(&mut tracker)?.response.slot.get(), 1);
        Ok(())
    }
}
