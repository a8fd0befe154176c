// SPDX-License-Identifier: GPL-2.0

//! Matching replies to the request that is waiting.
//!
//! Each request has an activity id of its own, which the device echoes. A reply that comes after
//! its request was given up therefore matches no other.

use kernel::prelude::*;
use mana_wire::message::{
    RequestHeader,
    ResponseHeader, //
};

#[derive(Clone, Copy, Default)]
enum Last {
    /// There was no request yet, or it was answered.
    #[default]
    Settled,
    Waiting(RequestHeader),
    /// The header and the length of the reply, until the caller fetches them.
    Answered(ResponseHeader, usize),
    GivenUp(RequestHeader),
}

#[derive(Default)]
pub(super) struct Tracker {
    last: Last,
    /// How many requests were sent, which is also the activity id of the last.
    sent: u32,
    /// How many of them the device has finished reading.
    read: u32,
    /// Whether no reply at all has come since a request was given up.
    silent: bool,
}

impl Tracker {
    /// Numbers a request. Gives `EIO` while the device may yet read the send buffer for the last.
    pub(super) fn begin(&mut self, header: &mut RequestHeader) -> Result {
        if matches!(self.last, Last::GivenUp(_)) && self.read != self.sent {
            return Err(EIO);
        }
        self.sent = self.sent.wrapping_add(1);
        header.activity = self.sent.into();
        self.last = Last::Waiting(*header);
        Ok(())
    }

    pub(super) fn request_was_read(&mut self) {
        self.read = self.read.wrapping_add(1);
    }

    pub(super) fn is_silent(&self) -> bool {
        self.silent
    }

    /// Notes a reply of `len` bytes, and returns whether it is the awaited one.
    pub(super) fn accept(&mut self, reply: &ResponseHeader, len: usize) -> bool {
        self.silent = false;
        match self.last {
            Last::Waiting(request) if reply.answers(&request) => {
                self.last = Last::Answered(*reply, len);
                return true;
            }
            Last::GivenUp(request) if reply.answers(&request) => self.last = Last::Settled,
            _ => (),
        }
        false
    }

    /// Ends the wait, and returns the header and the length of the reply if that has come.
    pub(super) fn finish(&mut self) -> Option<(ResponseHeader, usize)> {
        match core::mem::take(&mut self.last) {
            Last::Answered(header, len) => Some((header, len)),
            Last::Waiting(request) | Last::GivenUp(request) => {
                self.last = Last::GivenUp(request);
                self.silent = true;
                None
            }
            Last::Settled => None,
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
            MessageType, //
        }, //
    };

    /// Sends the same request as ever, and returns the reply that it is due.
    fn send(tracker: &mut Tracker) -> Result<ResponseHeader> {
        let mut request = RequestHeader::new::<CreatePd>(DeviceId::NONE, 0);
        tracker.begin(&mut request)?;
        Ok(ResponseHeader {
            response: request.response,
            device: request.device,
            activity: request.activity,
            ..Default::default()
        })
    }

    #[test]
    fn a_reply_is_accepted_once() -> Result {
        let mut tracker = Tracker::default();
        let reply = send(&mut tracker)?;
        assert!(tracker.accept(&reply, 48));
        assert!(!tracker.accept(&reply, 32));
        assert_eq!(tracker.finish(), Some((reply, 48)));
        send(&mut tracker)?;
        assert!(!tracker.accept(&reply, 48));
        Ok(())
    }

    #[test]
    fn a_reply_of_another_type_or_device_is_not() -> Result {
        let mut tracker = Tracker::default();
        let mut reply = send(&mut tracker)?;
        assert!(!tracker.accept(
            &ResponseHeader {
                device: DeviceId::HWC,
                ..reply
            },
            48
        ));
        reply.response.message_type = MessageType::DESTROY_PD;
        assert!(!tracker.accept(&reply, 48));
        assert_eq!(tracker.finish(), None);
        Ok(())
    }

    #[test]
    fn a_late_reply_does_not_complete_the_next_request() -> Result {
        let mut tracker = Tracker::default();
        let late = send(&mut tracker)?;
        tracker.request_was_read();
        assert_eq!(tracker.finish(), None);
        assert!(tracker.is_silent());

        let own = send(&mut tracker)?;
        assert!(!tracker.accept(&late, 48));
        assert!(!tracker.is_silent());
        assert!(tracker.accept(&own, 48));
        assert_eq!(tracker.finish(), Some((own, 48)));
        Ok(())
    }

    #[test]
    fn a_request_that_was_never_read_holds_up_the_next() -> Result {
        let mut tracker = Tracker::default();
        let late = send(&mut tracker)?;
        assert_eq!(tracker.finish(), None);
        assert_eq!(send(&mut tracker), Err(EIO));
        assert!(!tracker.accept(&late, 48));
        assert!(send(&mut tracker).is_ok());
        Ok(())
    }
}
