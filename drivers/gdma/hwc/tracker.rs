// SPDX-License-Identifier: GPL-2.0

//! Matching the HWC's replies to requests.
//!
//! A reply carries the slot (`hwc_msg_id`) of its request, which is all that the C driver checks. A
//! slot is reused after a timeout, so a late reply could be taken for the next request's. Each
//! request therefore also gets a unique `activity_id`. If the device echoes that, a late or
//! repeated reply is always recognised. If not, the opcode is compared.
//!
//! A request is "overdue" from its timeout until its late reply arrives.

use hwobj::LateReply;
use kernel::prelude::*;
use mana_wire::message::{
    RequestHeader,
    ResponseHeader, //
};

/// The most requests in flight. Their CQEs fit in a ring of one page. C allows only one.
#[doc(alias = "HW_CHANNEL_VF_BOOTSTRAP_QUEUE_DEPTH")]
pub(crate) const MAX_DEPTH: usize = 8;

/// The most overdue requests that are remembered. The oldest is forgotten first.
const MAX_OVERDUE: usize = 256;

/// Where activity ids start. It is far from the small values that a device which does not echo the
/// field may leave there.
const FIRST_ACTIVITY: u32 = 0x4000_0000;

/// A reply's activity id counts as an echo if it is among this many of the latest.
const ACTIVITY_WINDOW: u32 = 1 << 16;

/// The request that a reply belongs to.
pub(super) enum Match {
    /// The request in this slot. The flag is set if its caller sleeps and must be woken.
    Waiting(usize, bool),
    /// An overdue request.
    Overdue(LateReply),
    None,
}

#[doc(alias = "hwc_caller_ctx")]
#[derive(Clone, Copy, Default)]
enum Slot {
    #[default]
    Free,
    /// The request has no reply yet. The flag is set if its caller sleeps.
    Waiting(RequestHeader, bool),
    /// The header and the length of the reply, until the caller collects it.
    Answered(ResponseHeader, usize),
    /// The request has timed out. The slot is reusable once the device has read the request.
    GivenUp(RequestHeader),
}

/// The state of each slot, and the overdue requests.
#[doc(alias("inflight_msg_res", "gdma_resource"))]
pub(super) struct Tracker {
    #[doc(alias = "caller_ctx")]
    slots: [Slot; MAX_DEPTH],
    /// How many of the slots the device allows.
    depth: usize,
    /// The overdue requests, oldest first.
    overdue: KVec<(RequestHeader, Option<LateReply>)>,
    /// The activity id of the last request.
    sent: u32,
    /// The activity id of the last request that the device has finished reading.
    read: u32,
    /// Whether a request has timed out and no reply of any kind has come since.
    silent: bool,
}

impl Tracker {
    #[doc(alias("mana_hwc_init_inflight_msg", "mana_gd_alloc_res_map"))]
    pub(super) fn new(depth: usize) -> Result<Self> {
        Ok(Self {
            slots: Default::default(),
            depth,
            overdue: KVec::with_capacity(MAX_OVERDUE, GFP_KERNEL)?,
            sent: FIRST_ACTIVITY,
            read: FIRST_ACTIVITY,
            silent: false,
        })
    }

    /// Returns the slots that the device allows.
    fn slots(&self) -> core::slice::Iter<'_, Slot> {
        self.slots.get(..self.depth).unwrap_or(&self.slots).iter()
    }

    /// Returns how many slots have a caller.
    pub(super) fn in_flight(&self) -> usize {
        let busy = |slot: &&Slot| matches!(slot, Slot::Waiting(..) | Slot::Answered(..));
        self.slots().filter(busy).count()
    }

    /// Assigns a slot and an activity id to `header`, and returns the slot.
    ///
    /// Fails with `EBUSY` if the caller must wait for a request in flight. Fails with `EIO` if
    /// every slot has a timed-out request that the device has not read, so that no buffer can be
    /// reused.
    #[doc(alias = "mana_hwc_get_msg_index")]
    #[inline]
    pub(super) fn begin(&mut self, header: &mut RequestHeader) -> Result<usize> {
        let was_read = |old: &RequestHeader| self.read.wrapping_sub(old.activity.get()) as i32 >= 0;
        let index = self
            .slots()
            .position(|slot| matches!(slot, Slot::Free))
            .or_else(|| {
                self.slots()
                    .position(|slot| matches!(slot, Slot::GivenUp(old) if was_read(old)))
            })
            .ok_or_else(|| if self.in_flight() == 0 { EIO } else { EBUSY })?;
        self.sent = self.sent.wrapping_add(1);
        (header.activity, header.request.slot) = (self.sent.into(), (index as u16).into());
        *self.slots.get_mut(index).ok_or(EINVAL)? = Slot::Waiting(*header, false);
        Ok(index)
    }

    /// Records an SQ completion. The device reads requests in order.
    pub(super) fn request_was_read(&mut self) {
        self.read = self.read.wrapping_add(1);
    }

    pub(super) fn is_silent(&self) -> bool {
        self.silent
    }

    pub(super) fn is_waiting(&self, index: usize) -> bool {
        matches!(self.slots.get(index), Some(Slot::Waiting(..)))
    }

    /// Records that the caller in slot `index` is going to sleep.
    pub(super) fn sleep(&mut self, index: usize) {
        if let Some(Slot::Waiting(_, asleep)) = self.slots.get_mut(index) {
            *asleep = true;
        }
    }

    pub(super) fn has_sleeper(&self) -> bool {
        self.slots()
            .any(|slot| matches!(slot, Slot::Waiting(_, true)))
    }

    /// Returns whether a late reply may still come.
    pub(super) fn has_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    /// Finds the request for a reply of `len` bytes, and records the reply.
    #[inline]
    pub(super) fn accept(&mut self, reply: &ResponseHeader, len: usize) -> Match {
        self.silent = false;
        let (index, activity) = (usize::from(reply.response.slot.get()), reply.activity.get());
        let Some(slot) = self.slots.get_mut(index) else {
            return Match::None;
        };
        let echoed = activity != 0 && self.sent.wrapping_sub(activity) < ACTIVITY_WINDOW;
        let may_answer = |request: &RequestHeader| match echoed {
            true => request.activity == reply.activity,
            false => {
                request.request.slot == reply.response.slot
                    && request.request.message_type == reply.response.message_type
            }
        };
        let late = self.overdue.iter().position(|(old, _)| may_answer(old));
        match *slot {
            Slot::Waiting(request, asleep)
                if may_answer(&request) || (!echoed && late.is_none()) =>
            {
                // Without an echo, this reply may be the overdue request's. The outcome of the
                // overdue request can then no longer be known, so its `LateReply` is dropped. The
                // entry stays, so that a second reply is not given to a request with another
                // opcode.
                if let Some((_, place)) = late.and_then(|position| self.overdue.get_mut(position)) {
                    *place = None;
                }
                *slot = Slot::Answered(*reply, len);
                return Match::Waiting(index, asleep);
            }
            Slot::GivenUp(request) if may_answer(&request) => *slot = Slot::Free,
            _ => (),
        }
        let place = late.and_then(|position| self.overdue.remove(position).ok()?.1);
        place.map_or(Match::None, Match::Overdue)
    }

    /// Ends the wait in slot `index`, and returns the reply's header and length.
    ///
    /// If there is no reply yet, the request becomes overdue, and a late reply will go to `late`.
    #[doc(alias = "mana_hwc_put_msg_index")]
    #[inline]
    pub(super) fn finish(
        &mut self,
        index: usize,
        late: Option<&LateReply>,
    ) -> Option<(ResponseHeader, usize)> {
        let slot = self.slots.get_mut(index)?;
        match core::mem::take(slot) {
            Slot::Answered(header, len) => Some((header, len)),
            Slot::Waiting(request, _) | Slot::GivenUp(request) => {
                *slot = Slot::GivenUp(request);
                self.silent = true;
                let entry = (request, Some(late?.clone()));
                if self.overdue.len() == MAX_OVERDUE {
                    self.overdue.remove(0).ok()?;
                }
                self.overdue.push_within_capacity(entry).ok().and(None)
            }
            Slot::Free => None,
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_replies)]
mod tests {
    use super::*;
    use mana_wire::{
        gdma::{
            CreatePd,
            DestroyPd, //
        },
        message::{
            DeviceId,
            MessageHeader,
            Request, //
        }, //
    };

    /// Sends an `R`, and returns the header of the reply that it should get.
    fn send<R: Request>(tracker: &mut Tracker) -> Result<ResponseHeader> {
        let mut request = RequestHeader::new::<R>(DeviceId::NONE, 0);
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

    /// Sends an `R` that the device reads, and does not answer in time.
    fn time_out<R: Request>(tracker: &mut Tracker) -> Result<ResponseHeader> {
        let reply = send::<R>(tracker)?;
        tracker.request_was_read();
        let answer = tracker.finish(0, Some(&LateReply::new()?));
        answer.map_or(Ok(reply), |_| Err(EINVAL))
    }

    fn without_id(reply: ResponseHeader) -> ResponseHeader {
        ResponseHeader {
            activity: 0.into(),
            ..reply
        }
    }

    #[test]
    fn a_reply_is_accepted_once() -> Result {
        let mut tracker = Tracker::new(1)?;
        let reply = send::<CreatePd>(&mut tracker)?;
        assert!(matches!(
            tracker.accept(&reply, 48),
            Match::Waiting(0, false)
        ));
        assert!(matches!(tracker.accept(&reply, 32), Match::None));
        assert_eq!(tracker.finish(0, None), Some((reply, 48)));
        send::<CreatePd>(&mut tracker)?;
        assert!(matches!(tracker.accept(&reply, 48), Match::None));
        Ok(())
    }

    #[test]
    fn a_reply_needs_to_echo_only_its_slot() -> Result {
        let mut tracker = Tracker::new(1)?;
        for activity in [0, 1, 2, u32::MAX] {
            send::<CreatePd>(&mut tracker)?;
            let reply = ResponseHeader {
                device: DeviceId::HWC,
                activity: activity.into(),
                ..Default::default()
            };
            assert!(matches!(
                tracker.accept(&reply, 48),
                Match::Waiting(0, false)
            ));
            assert_eq!(tracker.finish(0, None), Some((reply, 48)));
        }
        Ok(())
    }

    #[test]
    fn a_late_reply_does_not_complete_the_next_request() -> Result {
        let mut tracker = Tracker::new(1)?;
        let late = time_out::<CreatePd>(&mut tracker)?;
        assert!(tracker.is_silent() && tracker.has_overdue());

        let own = send::<CreatePd>(&mut tracker)?;
        assert!(matches!(tracker.accept(&late, 48), Match::Overdue(_)));
        assert!(!tracker.is_silent() && !tracker.has_overdue());
        assert!(matches!(tracker.accept(&late, 48), Match::None));
        assert!(matches!(tracker.accept(&own, 48), Match::Waiting(0, false)));
        assert_eq!(tracker.finish(0, None), Some((own, 48)));
        Ok(())
    }

    #[test]
    fn a_late_reply_without_its_id_is_known_by_its_type() -> Result {
        let mut tracker = Tracker::new(1)?;
        let late = without_id(time_out::<CreatePd>(&mut tracker)?);
        send::<DestroyPd>(&mut tracker)?;
        assert!(matches!(tracker.accept(&late, 48), Match::Overdue(_)));
        assert!(tracker.is_waiting(0));
        Ok(())
    }

    #[test]
    fn a_lost_reply_costs_a_device_without_ids_one_request() -> Result {
        let mut tracker = Tracker::new(1)?;
        time_out::<CreatePd>(&mut tracker)?;
        let own = without_id(send::<CreatePd>(&mut tracker)?);
        assert!(matches!(tracker.accept(&own, 48), Match::Waiting(0, false)));
        tracker.finish(0, None);

        // If the first request's reply was late rather than lost, a second reply comes.
        send::<DestroyPd>(&mut tracker)?;
        assert!(matches!(tracker.accept(&own, 48), Match::None));
        assert!(tracker.is_waiting(0) && !tracker.has_overdue());
        Ok(())
    }

    #[test]
    fn the_oldest_overdue_request_is_forgotten_first() -> Result {
        let mut tracker = Tracker::new(1)?;
        let oldest = time_out::<CreatePd>(&mut tracker)?;
        let second = time_out::<CreatePd>(&mut tracker)?;
        for _ in 1..MAX_OVERDUE {
            time_out::<CreatePd>(&mut tracker)?;
        }
        assert!(matches!(tracker.accept(&oldest, 48), Match::None));
        assert!(matches!(tracker.accept(&second, 48), Match::Overdue(_)));
        Ok(())
    }

    #[test]
    fn a_request_that_was_never_read_holds_up_the_next() -> Result {
        let mut tracker = Tracker::new(1)?;
        let late = send::<CreatePd>(&mut tracker)?;
        assert_eq!(tracker.finish(0, None), None);
        assert_eq!(send::<CreatePd>(&mut tracker), Err(EIO));
        assert!(matches!(tracker.accept(&late, 48), Match::None));
        assert!(send::<CreatePd>(&mut tracker).is_ok());
        Ok(())
    }

    #[test]
    fn replies_in_any_order_find_their_slots() -> Result {
        let mut tracker = Tracker::new(2)?;
        let first = send::<CreatePd>(&mut tracker)?;
        let second = send::<CreatePd>(&mut tracker)?;
        assert_eq!(send::<CreatePd>(&mut tracker), Err(EBUSY));
        tracker.sleep(0);
        assert!(matches!(
            tracker.accept(&second, 40),
            Match::Waiting(1, false)
        ));
        assert!(tracker.is_waiting(0) && tracker.has_sleeper());
        assert!(matches!(
            tracker.accept(&first, 48),
            Match::Waiting(0, true)
        ));
        assert_eq!(tracker.finish(1, None), Some((second, 40)));
        assert_eq!(send::<CreatePd>(&mut tracker)?.response.slot.get(), 1);
        Ok(())
    }
}
