// SPDX-License-Identifier: GPL-2.0

//! Typed requests on the HWC, and the checks of their replies. See `mana_hwc_send_request`.
//!
//! A failure says whether the device may have run the request. That decides whether the memory in
//! the request can be freed, or must go to the quarantine.

use super::{
    Hwc,
    Message,
    MAX_DEPTH, //
};
use hwobj::Failure;
use kernel::prelude::*;
use mana_wire::message::{
    DeviceId,
    MessageType,
    Request,
    RequestHeader,
    ResponseHeader,
    Status, //
};

/// The reply to a request that has succeeded.
pub(crate) struct Reply<T> {
    pub(crate) header: ResponseHeader,
    pub(crate) body: T,
}

/// The result of request `R`.
pub(crate) type Outcome<R> = Result<Reply<<R as Request>::Response>, Failure>;

fn message<'a, R: Request>(device: DeviceId, request: &'a R, tail: &'a [u8]) -> Message<'a> {
    Message {
        header: RequestHeader::new::<R>(device, tail.len()),
        body: request.as_bytes(),
        tail,
    }
}

impl Hwc {
    /// Collects and checks a reply. `sent` is the request's slot, or the error from sending it.
    ///
    /// Older firmware gives shorter replies. The bytes of `out` past the end of the reply are not
    /// changed.
    #[doc(alias = "mana_hwc_verify_resp_msg")]
    fn check(
        &self,
        kind: MessageType,
        sent: Result<usize>,
        out: &mut [u8],
    ) -> Result<ResponseHeader, Failure> {
        let log = &self.registers.log;
        let (header, len) = sent
            .map_err(Failure::Refused)
            .and_then(|slot| self.collect(slot, kind, out))
            .map_err(|failure| match failure.error() {
                // An unplugged device will never run the request.
                ETIME if self.registers.bus_master.device_is_gone() => Failure::Refused(ENODEV),
                _ => failure,
            })
            .inspect_err(|failure| match failure.error() {
                ENODEV => (),
                ETIME => log.error(fmt!("request {:?} has timed out\n", kind)),
                error => log.error(fmt!("cannot send request {:?}: {:?}\n", kind, error)),
            })?;
        if header.status == Status::UNSUPPORTED {
            return Err(Failure::Refused(EOPNOTSUPP));
        }
        if !header.status.is_ok() {
            log.error(fmt!(
                "request {:?} was refused with status {:#x}\n",
                kind,
                header.status.get()
            ));
            return Err(Failure::Refused(EPROTO));
        }
        if len > out.len() {
            log.error(fmt!(
                "the reply to {:?} has {} bytes instead of {}\n",
                kind,
                len,
                out.len()
            ));
            return Err(Failure::MayHaveRun(EPROTO));
        }
        Ok(header)
    }

    fn reply<R: Request>(&self, sent: Result<usize>) -> Outcome<R> {
        let mut body = <R::Response as zerocopy::FromZeros>::new_zeroed();
        let header = self.check(R::TYPE, sent, body.as_mut_bytes())?;
        Ok(Reply { header, body })
    }

    /// Sends `request`, followed by `tail`, to `device`. Sleeps until the reply arrives.
    #[doc(alias = "mana_hwc_send_request")]
    pub(crate) fn exchange<R: Request>(
        &self,
        device: DeviceId,
        request: &R,
        tail: &[u8],
    ) -> Outcome<R> {
        let mut slots = [0];
        let sent = self.send(
            &mut core::iter::once(message(device, request, tail)),
            &mut slots,
        );
        self.reply::<R>(sent.map(|_| slots[0]))
    }

    /// Like [`Self::exchange`], for independent requests, which can share a doorbell.
    ///
    /// Returns the outcome of each request. An error means that none was sent.
    pub(crate) fn exchange_all<R: Request>(
        &self,
        device: DeviceId,
        requests: &[(R, &[u8])],
    ) -> Result<KVec<Outcome<R>>> {
        let mut outcomes = KVec::with_capacity(requests.len(), GFP_KERNEL)?;
        while let Some(rest @ [_, ..]) = requests.get(outcomes.len()..) {
            let mut slots = [0; MAX_DEPTH];
            let mut messages = rest
                .iter()
                .map(|(request, tail)| message(device, request, tail));
            let sent = self.send(&mut messages, &mut slots);
            // An error from `send` is about the first request only.
            for &slot in slots.iter().take(sent.unwrap_or(1)) {
                outcomes.push_within_capacity(self.reply::<R>(sent.map(|_| slot)))?;
            }
        }
        Ok(outcomes)
    }

    /// Like [`Self::exchange`], for a request to the PCI function as a whole that has no tail.
    pub(crate) fn run<R: Request>(&self, request: &R) -> Result<R::Response> {
        Ok(self.exchange(DeviceId::NONE, request, &[])?.body)
    }
}
