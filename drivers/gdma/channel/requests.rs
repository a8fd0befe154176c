// SPDX-License-Identifier: GPL-2.0

//! Typed requests on the channel, and the checks of their replies.

use super::{
    Channel,
    Message,
    MAX_DEPTH, //
};
use kernel::prelude::*;
use mana_wire::message::{
    DeviceId,
    MessageType,
    Request,
    RequestHeader,
    ResponseHeader,
    Status, //
};

/// The answer to a request that has succeeded.
pub(crate) struct Reply<T> {
    pub(crate) header: ResponseHeader,
    pub(crate) body: T,
}

fn message<'a, R: Request>(device: DeviceId, request: &'a R, tail: &'a [u8]) -> Message<'a> {
    Message {
        header: RequestHeader::new::<R>(device, tail.len()),
        body: request.as_bytes(),
        tail,
    }
}

impl Channel {
    /// Fetches and checks the reply to a request that was `sent` in a slot. Up to `optional` bytes
    /// may be missing from it.
    fn check(
        &self,
        request: RequestHeader,
        sent: Result<usize>,
        out: &mut [u8],
        optional: usize,
    ) -> Result<ResponseHeader> {
        let (log, kind) = (&self.registers.log, request.request.message_type);
        let (header, len) = sent
            .and_then(|slot| self.collect(slot, kind, out))
            .map_err(|error| match error {
                // It will never carry the request out.
                ETIME if self.registers.bus_master.device_is_gone() => ENODEV,
                _ => error,
            })
            .inspect_err(|error| match *error {
                ENODEV => (),
                ETIME => log.error(fmt!("request {:?} has timed out\n", kind)),
                _ => log.error(fmt!("cannot send request {:?}: {:?}\n", kind, error)),
            })?;
        if header.status == Status::UNSUPPORTED {
            return Err(EOPNOTSUPP);
        }
        if !header.status.is_ok() {
            log.error(fmt!(
                "request {:?} was refused with status {:#x}\n",
                kind,
                header.status.get()
            ));
            return Err(EPROTO);
        }
        // An older version of a response lacks fields at its end, which then read as zero.
        let older = header.response.version.get() < request.response.version.get();
        if len > out.len() || (len + optional < out.len() && !older) {
            log.error(fmt!(
                "the reply to {:?} has {} bytes instead of {}\n",
                kind,
                len,
                out.len()
            ));
            // Whatever the device has done, it may be using the memory that the request named.
            return Err(ETIME);
        }
        Ok(header)
    }

    fn reply<R: Request>(
        &self,
        device: DeviceId,
        sent: Result<usize>,
    ) -> Result<Reply<R::Response>> {
        let mut body = <R::Response as zerocopy::FromZeros>::new_zeroed();
        // The list of devices has grown without a new version.
        let optional = if R::TYPE == MessageType::LIST_DEVICES {
            size_of::<R::Response>()
        } else {
            0
        };
        let request = RequestHeader::new::<R>(device, 0);
        let header = self.check(request, sent, body.as_mut_bytes(), optional)?;
        Ok(Reply { header, body })
    }

    /// Sends `request` and `tail` to `device`, and sleeps until they are answered.
    pub(crate) fn exchange<R: Request>(
        &self,
        device: DeviceId,
        request: &R,
        tail: &[u8],
    ) -> Result<Reply<R::Response>> {
        let mut slots = [0];
        let sent = self.send(
            &mut core::iter::once(message(device, request, tail)),
            &mut slots,
        );
        self.reply::<R>(device, sent.map(|_| slots[0]))
    }

    /// Like [`Self::exchange`], for requests that do not depend on each other and so can share a
    /// doorbell. Returns the outcome of each, unless none was sent.
    pub(crate) fn exchange_all<R: Request>(
        &self,
        device: DeviceId,
        requests: &[(R, &[u8])],
    ) -> Result<KVec<Result<Reply<R::Response>>>> {
        let mut outcomes = KVec::with_capacity(requests.len(), GFP_KERNEL)?;
        while let Some(rest @ [_, ..]) = requests.get(outcomes.len()..) {
            let mut slots = [0; MAX_DEPTH];
            let mut messages = rest
                .iter()
                .map(|(request, tail)| message(device, request, tail));
            let sent = self.send(&mut messages, &mut slots);
            // An error is that of the first.
            for &slot in slots.iter().take(sent.unwrap_or(1)) {
                outcomes.push_within_capacity(self.reply::<R>(device, sent.map(|_| slot)))?;
            }
        }
        Ok(outcomes)
    }

    /// Like [`Self::exchange`], for a request that has no tail and names no device.
    pub(crate) fn run<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.exchange(DeviceId::NONE, request, &[])
            .map(|reply| reply.body)
    }
}
